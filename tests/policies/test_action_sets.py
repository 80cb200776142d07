"""Infinite action sets, against a dense search."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxbandit as jb
from helpers import EXPECTILE, keys, quick_only
from jaxbandit.actions import Ball, Ellipsoid
from jaxbandit.losses import Logistic, Mean

pytestmark = pytest.mark.usefixtures("x64")
NOISE = jb.envs.GaussianNoise(Mean(), 0.3)
ANGLES = np.linspace(0, 2 * np.pi, 200_000)
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def searched(theta, covariance, axes):
    """The best score of many points on the surface, with the best few polished."""

    def score(u):
        x = u / np.linalg.norm(u, axis=-1, keepdims=True) @ axes
        return x @ theta + np.sqrt(np.maximum(np.sum(x @ covariance * x, axis=-1), 0))

    points = np.random.default_rng(0).normal(size=(20_000, len(axes)))
    starts = points[np.argsort(score(points))[-3:]]
    return max(-optimize.minimize(lambda u: -score(u), u, tol=1e-12).fun for u in starts)


CASES = ["general", "first_round", "degenerate", "nearly_degenerate", "no_doubt", "flat"]


@pytest.mark.parametrize("case", quick_only(CASES, "general", "degenerate"))
@given(seed=st.integers(0, 10**6))
def test_the_most_promising_action_matches_a_dense_search(case, seed):
    rng = np.random.default_rng(seed)
    basis = stats.ortho_group.rvs(3, random_state=rng)
    variances, theta = np.sort(10 ** rng.uniform(-3, 2, 3)), rng.normal(size=3)
    axes = rng.normal(size=(3, 3)) if case in ("general", "flat") else np.eye(3)
    if case == "first_round":
        variances, theta = np.full(3, variances[0]), 0 * theta
    elif "degenerate" in case:  # θ has no part along the widest axis, which still wins.
        theta *= np.sqrt(variances[-1]) * np.array([0.1, 0.1, 1e-8 * (case != "degenerate")])
    elif case == "no_doubt":
        variances *= 0
    elif case == "flat":
        axes[2] = 0
    theta, covariance = basis @ theta, basis * variances @ basis.T
    x = jax.jit(Ellipsoid.most_promising)(Ellipsoid(axes), theta, covariance, jax.random.key(seed))
    u = np.linalg.lstsq(axes.T, x)[0]
    assert np.linalg.norm(u) <= 1 + 1e-9
    np.testing.assert_allclose(u @ axes, x, atol=1e-9)
    ours = x @ theta + np.sqrt(x @ covariance @ x)
    assert ours == pytest.approx(searched(theta, covariance, axes), abs=1e-6)


OPTIMISTS = {
    "linucb": jb.LinUCB(reg=0.5, sigma=0.3),
    "discounted": jb.LinUCB(sigma=0.3, discount=0.8),
    "exact": jb.ConvexLinUCB(EXPECTILE, sigma=0.05),
    "logistic": jb.ConvexLinUCB(Logistic(), sigma=0.05),
    "ogd": jb.LinUCBOGD(EXPECTILE, sigma=0.05, episode_length=2),
}


@pytest.mark.parametrize("name", quick_only(OPTIMISTS, "linucb"))
def test_a_policy_chooses_the_action_of_its_highest_score_from_the_first_round_on(name):
    policy, actions = OPTIMISTS[name], Ellipsoid([[2.0, 1.0], [-0.25, 0.5]])

    @jax.jit
    def play(state, key):
        x = policy.choose_action(state, key, actions)
        score = jax.vmap(lambda x: policy.scores(state, x[None])[0])
        missed = score(CIRCLE @ actions.axes).max() - score(x[None])[0]
        reward = jax.nn.sigmoid(x[0] - x[1] + jax.random.normal(key))
        return policy.learn(state, x[None], jb.Choice(0, 0.0, True), reward), missed

    misses = jax.lax.scan(play, policy.start(jb.Spec(1, 2, 12)), keys(12))[1]
    np.testing.assert_allclose(misses, 0, atol=1e-6)


@pytest.mark.parametrize("policy", [jb.LinUCB(), jb.Thompson(Mean())], ids=["linucb", "thompson"])
def test_the_first_action_points_anywhere(policy):
    state = policy.start(jb.Spec(1, 2, 9))
    x = jax.jit(jax.vmap(lambda key: policy.choose_action(state, key, Ball(2, 3))))(keys(2000))
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), 3)
    angles = np.arctan2(*np.array(x).T)
    assert stats.kstest(angles, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_thompson_plays_the_best_action_of_a_draw_from_its_posterior():
    policy, actions, rng = (
        jb.Thompson(Mean(), sigma=0.7),
        Ellipsoid([2, 1]),
        np.random.default_rng(0),
    )
    state, X, y = policy.start(jb.Spec(1, 2, 9)), np.array([[1, 1], [2, 0.5]]), np.array([1, -1.0])
    for x, reward in zip(X, y, strict=True):
        state = jax.jit(jb.Thompson.learn)(policy, state, x[None], jb.Choice(0, 0.0, True), reward)
    ours = jax.jit(jax.vmap(lambda key: policy.choose_action(state, key, actions)))(keys(3000))
    inverse, rim = np.linalg.inv(X.T @ X + np.eye(2)), CIRCLE[::100] * [2, 1]
    draws = rng.multivariate_normal(inverse @ X.T @ y, 0.7**2 * inverse, 3000)
    expected = rim[np.argmax(draws @ rim.T, axis=1)]
    assert stats.ks_2samp(np.arctan2(*np.array(ours).T), np.arctan2(*expected.T)).pvalue > 1e-3


class Constant(jb.Uniform):
    action: jax.Array

    def choose_action(self, state, key, actions):
        return self.action


def test_regret_is_against_the_best_of_the_set_and_an_action_outside_it_is_reported():
    env = jb.envs.Linear([3.0, 4.0], Ellipsoid([1, 2]), lambda *_: 0.0)
    results = jb.simulate(Constant(np.array([0.5, -1.0])), env, 10, 1, record="reward")
    assert (results.reward == -2.5).all()
    assert results.regret[0, 0, -1] == pytest.approx(10 * (np.hypot(3, 8) + 2.5))
    with pytest.warns(RuntimeWarning, match="outside"):
        jb.simulate(Constant(np.array([1.5, 0.0])), env, 10, 1)


class Shrinking(jb.Env):
    def start(self, key):
        return ()

    def observe(self, state, key, t):
        radius = 1 / (1 + t)
        return jb.Round.over(Ball(2, radius), lambda x: x[0], radius)

    def respond(self, state, key, round, arm):
        return state, round.values[arm]


@pytest.mark.slow
def test_a_users_environment_may_offer_another_set_in_every_round():
    results = jb.simulate(jb.LinUCB(sigma=0), Shrinking(), 30, 2, record="reward")
    best = 1 / np.arange(1, 31)
    assert (np.abs(results.reward) <= best + 1e-12).all()
    np.testing.assert_allclose(results.regret, np.cumsum(best - results.reward.values, axis=-1))


def test_uniform_play_fills_the_set():
    x = jax.vmap(lambda key: jb.Uniform().choose_action((), key, Ball(3, 2)))(keys(2000))
    assert stats.kstest((np.linalg.norm(x, axis=1) / 2) ** 3, "uniform").pvalue > 1e-3


class OwnScores(jb.LinUCB):
    def scores(self, state, features):
        return -super().scores(state, features)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (jb.AutoBandit(Mean()), "AutoBandit cannot choose among infinitely many.*LinUCB"),
        (jb.UCB(), "UCB cannot choose"),
        (jb.Softmax(jb.LinUCB(), 1), "Softmax cannot choose"),
        (jb.LinUCB(per_arm=True), "has no arms"),
        (OwnScores(), "has its own scores"),
        (jb.ConvexLinUCB(Mean(), bonus=lambda _, x: jnp.zeros(len(x))), "a bonus of your own"),
    ],
)
def test_a_rule_that_cannot_be_solved_is_refused(policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.simulate(policy, jb.envs.Linear([1, 0], Ball(2), NOISE), 3, 1)
