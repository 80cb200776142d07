"""`discount=` and `window=` against NumPy, and the environment that calls for them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
import reference
from helpers import EXPECTILE, keys, one_hot_tape, quick_only, random_tape

pytestmark = pytest.mark.usefixtures("x64")
HORIZON, REG, SIGMA = 120, 0.3, 0.4
FEATURES, REWARDS, MASK = random_tape(5, HORIZON)
TAPE = jb.envs.Scripted(FEATURES, REWARDS, mask=MASK)
WAYS = {"discount": {"discount": 0.93}, "window": {"window": 17}}


def weights_of(count, discount=1.0, window=np.inf):
    ages = np.arange(count)[::-1]
    return discount**ages * (ages < window)


def assert_scores_are(policy, scores_of, env=TAPE):
    """`scores_of(rows, arms)` gives them, after the arms that were played."""
    shown = jnp.asarray(env.features)
    record = {"next": lambda state, _: policy.scores(state, shown[0])}
    run = jb.rollout(policy, env, keys(1)[0], HORIZON, record=record)
    arms, following = np.array(run.action), np.array(run.records["next"])
    for t in range(1, HORIZON):
        scores = np.where(MASK[t], scores_of(env.features[t], arms[:t]), -np.inf)
        assert scores[arms[t]] == scores.max()
        expected = scores_of(env.features[0], arms[:t])
        finite = np.isfinite(expected)
        np.testing.assert_allclose(following[t - 1][finite], expected[finite], rtol=1e-7)


@pytest.mark.parametrize("way", quick_only(WAYS, "window"))
def test_ucb_equals_a_numpy_version(way):
    rewards = np.random.default_rng(0).beta([2, 3, 2, 1], [2, 2, 3, 2], (HORIZON, 4))
    log_horizon = np.log(weights_of(HORIZON, **WAYS[way]).sum())

    def scores(_, arms):
        weights, paid = weights_of(len(arms), **WAYS[way]), rewards[np.arange(len(arms)), arms]
        pairs = np.bincount(arms, weights * paid, 4), np.bincount(arms, weights, 4)
        return np.array(
            [
                s / n + 0.3 * np.sqrt(log_horizon / n) if n else np.inf
                for s, n in np.transpose(pairs)
            ]
        )

    assert_scores_are(jb.UCB(exploration=0.3, **WAYS[way]), scores, one_hot_tape(rewards, MASK))


def history(arms):
    return FEATURES[np.arange(len(arms)), arms], REWARDS[np.arange(len(arms)), arms]


def norms(rows, matrix):
    return np.sqrt(np.sum(rows @ matrix * rows, axis=1))


def test_discounted_linucb_follows_the_recursion_of_its_paper():
    def scores(rows, arms, g=0.93):
        V, W, b = REG * np.eye(3), REG * np.eye(3), np.zeros(3)
        for x, y in zip(*history(arms), strict=True):
            V = g * V + np.outer(x, x) + (1 - g) * REG * np.eye(3)
            W = g**2 * W + np.outer(x, x) + (1 - g**2) * REG * np.eye(3)
            b = g * b + y * x
        gain = 3 * np.log(1 + (1 - g ** (2 * len(arms))) / (3 * REG * (1 - g**2)))
        beta, inverse = np.sqrt(REG) + SIGMA * np.sqrt(2 * np.log(20) + gain), np.linalg.inv(V)
        return rows @ inverse @ b + beta * norms(rows, inverse @ W @ inverse)

    assert_scores_are(jb.LinUCB(reg=REG, sigma=SIGMA, discount=0.93), scores)


@pytest.mark.slow
def test_windowed_linucb_equals_a_numpy_version():
    def scores(rows, arms):
        X, y = (each[-17:] for each in history(arms))
        inverse, gain = np.linalg.inv(X.T @ X + REG * np.eye(3)), 3 * np.log1p(len(y) / (3 * REG))
        beta = np.sqrt(REG) + SIGMA * np.sqrt(2 * np.log(20) + gain)
        return rows @ inverse @ X.T @ y + beta * norms(rows, inverse)

    assert_scores_are(jb.LinUCB(reg=REG, sigma=SIGMA, window=17), scores)


@pytest.mark.slow
@pytest.mark.parametrize("p", [0.2, 0.5])
def test_discounted_convex_linucb_equals_a_numpy_version(p):
    def scores(rows, arms):
        (X, y), weights, loss = history(arms), weights_of(len(arms), 0.93), reference.Expectile(p)
        theta = reference.fit(loss, X, y, REG, weights)
        H = X.T * weights * loss.curvature(y - X @ theta) @ X + 2 * REG * np.eye(3)
        spread = np.sqrt(2 * np.log(20) + np.linalg.slogdet(H / (2 * REG))[1])
        radius = 2 * (2 * SIGMA * spread + np.sqrt(2 * REG))
        return rows @ theta + radius * norms(rows, np.linalg.inv(H))

    loss = jb.losses.Mean() if p == 0.5 else EXPECTILE
    assert_scores_are(jb.ConvexLinUCB(loss, reg=REG, sigma=SIGMA, kappa=2, discount=0.93), scores)


FORGETFUL = {
    "ucb": lambda **way: jb.UCB(exploration=0.05, reward_range=(-3, 3), **way),
    "linucb": lambda **way: jb.LinUCB(sigma=0.1, theta_bound=2, per_arm=True, **way),
    "convex": lambda **way: jb.ConvexLinUCB(EXPECTILE, sigma=0.02, kappa=1, **way),
    "auto": lambda **way: jb.AutoBandit(EXPECTILE, **way),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORGETFUL)
def test_it_follows_a_switch_that_the_plain_policy_misses_and_a_discount_of_1_is_plain(name):
    env = jb.envs.Drifting(jb.envs.Gaussian([1, 0.6, 0], 0.2), {1000: [1, 0.6, 2]})
    policies = {str(g): FORGETFUL[name](discount=g) for g in (None, 1.0, 0.98)}
    results = jb.simulate(policies, env, 2000, 8, record="action")
    np.testing.assert_array_equal(results.action[0], results.action[1])
    plain, _, forgetful = results.regret[..., -1].mean("run")
    assert forgetful < plain / 2


@pytest.mark.parametrize(
    "policy",
    [
        jb.UCB(discount=0.999, reward_range=(0, 2)),
        jb.LinUCB(discount=0.999),
        jb.ConvexLinUCB(EXPECTILE, discount=0.999, refit_growth=1.1),
        jb.AutoBandit(EXPECTILE, discount=0.999),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_many_float32_updates_with_an_idle_arm_leave_everything_finite(policy, fewer):
    # In either size, the idle arm's weight falls far below the least float32.
    rows, rounds = np.eye(3, dtype="float32"), 10**6 // fewer**2
    policy = dataclasses.replace(
        policy, discount=1 - (1 - policy.discount) * (1 if fewer == 1 else 20)
    )
    rewards = np.random.default_rng(0).uniform(0, [1, 2], (rounds // 2, 2)).ravel()

    def learn(state, pair):
        return policy.learn(state, rows, jb.Choice(pair[0], 0.0, True), pair[1]), None

    with jax.enable_x64(False):
        state = policy.start(jb.Spec(3, 3, rounds))
        state = jax.lax.scan(learn, state, (jnp.arange(rounds) % 2, jnp.float32(rewards)))[0]
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
        assert not any(policy.faults(state).values())
        busy = jax.jit(type(policy).choose)(policy, state, keys(1)[0], rows, np.arange(3) < 2)
        assert busy.ok
        assert jax.jit(type(policy).choose)(policy, state, keys(1)[0], rows, np.ones(3, bool)).ok
        if isinstance(policy, jb.IndexPolicy):
            scores = policy.scores(state, rows)
            assert np.isfinite(scores).all()
            assert busy.arm == 1


@pytest.mark.parametrize("kind", ["switches", "function"])
def test_a_drifting_theta_pays_and_is_judged_round_by_round(kind):
    first, rows, t = np.array([1.0, 0]), np.array([[1.0, 0], [0, 1], [0.5, 0.6]]), np.arange(12)
    path, thetas = {
        "switches": ({7: [-1, -2], 3: [0, 1]}, np.repeat([first, [0, 1], [-1, -2]], [3, 4, 5], 0)),
        "function": (lambda theta, t: theta + t * np.array([-1, 2]), first + np.outer(t, [-1, 2])),
    }[kind]
    env = jb.envs.Drifting(jb.envs.Linear(first, rows, lambda *_: 0.0), path)
    run = jb.rollout(jb.Uniform(), env, keys(1)[0], 12)
    values = thetas @ rows.T
    np.testing.assert_allclose(run.reward, values[t, run.action])
    np.testing.assert_allclose(run.regret, np.cumsum(values.max(axis=1) - run.reward))
