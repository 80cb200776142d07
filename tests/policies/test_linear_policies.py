"""The linear policies against an independent implementation, and against known pitfalls."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
import reference
from catalogue import LINEAR_POLICIES
from helpers import EXPECTILE, in_pairs, keys, quick_only, random_tape, replay, run_python
from jaxbandit.losses import Entropic, Expectile, Mean
from jaxbandit.projections import Ball, Box

pytestmark = pytest.mark.usefixtures("x64")
EVERY_POLICY = pytest.mark.parametrize("policy", LINEAR_POLICIES.values(), ids=LINEAR_POLICIES)

SHARED = {"reg": 0.4, "sigma": 0.07, "delta": 0.1, "theta_bound": 0.6}
ALGORITHMS = {"linucb": jb.LinUCB, "convex": jb.ConvexLinUCB, "ogd": jb.LinUCBOGD}
LOSSES = {
    "mean": (Mean(), reference.MEAN),
    "expectile": (Expectile(0.15), reference.Expectile(0.15)),
    "averse": (Entropic(-0.6), reference.Entropic(-0.6)),
    "seeking": (Entropic(0.4), reference.Entropic(0.4)),
}
PROJECTIONS = {
    None: (None, None),
    "ball": (Ball(1.1), reference.ball(1.1)),
    "box": (Box(0.1, [0.3, 2, 0.7]), lambda theta: np.clip(theta, 0.1, [0.3, 2, 0.7])),
    "own": (jnp.abs, np.abs),
}
CASES = [
    ("linucb", None, None, {}),
    ("linucb", None, None, {"per_arm": True, "warmup": 3}),
    ("convex", "mean", None, {"per_arm": True}),
    ("convex", "expectile", None, {"warmup": 2}),
    ("convex", "expectile", "ball", {"per_arm": True}),
    ("convex", "expectile", "box", {"bonus": "global"}),
    ("convex", "expectile", None, {"solver": "lbfgs", "kappa": 2}),
    ("convex", "averse", "own", {"kappa": 1.5}),
    ("convex", "seeking", None, {"reward_range": (-1, 2), "bonus": "global", "per_arm": True}),
    ("convex", "expectile", None, {"refit_growth": 1.3, "per_arm": True}),
    ("convex", "averse", "ball", {"refit_growth": 1.1, "reward_range": (0, 1)}),
    ("ogd", "expectile", None, {}),
    ("ogd", "averse", "ball", {"per_arm": True, "kappa": 1, "episode_length": 3, "warmup": 2}),
    ("ogd", "expectile", "box", {"bonus": "global", "episode_reg": 0.01}),
    ("ogd", "mean", None, {"step_size": optax.linear_schedule(0.2, 0.01, 16)}),
]


@pytest.mark.parametrize("case", quick_only(range(len(CASES)), 0, 3, 11))
def test_actions_and_scores_equal_the_reference(case):
    algorithm, loss, projection, options = CASES[case]
    tape = features, rewards, mask = random_tape(seed=len(options))
    ours, theirs = SHARED | options, SHARED | options
    theirs.pop("solver", None)
    if loss:
        ours["loss"], theirs["loss"] = LOSSES[loss]
        ours["projection"], theirs["projection"] = PROJECTIONS[projection]
    policy = ALGORITHMS[algorithm](**ours)
    actions, scores = reference.play(algorithm, tape, **theirs)

    probe = {"scores": lambda state, _: policy.scores(state, features[-1])}
    env = jb.envs.Scripted(features, rewards, mask=mask)
    results = jb.simulate(policy, env, len(actions), 1, record=("action", probe)).squeeze()
    np.testing.assert_array_equal(results.action, actions)
    np.testing.assert_allclose(results.scores[-2], scores[-1], rtol=1e-6)
    first = jax.jit(lambda: policy.scores(policy.start(jb.Spec(4, 3, 120)), features[0]))()
    np.testing.assert_allclose(first, scores[0], rtol=1e-6)


def test_the_global_bonus_with_the_mean_loss_is_linucb():
    features, rewards, _ = random_tape(0)
    history, spec = (features, np.zeros(120, int), rewards[:, 0]), jb.Spec(4, 3, 120)
    policies = jb.LinUCB(**SHARED), jb.ConvexLinUCB(Mean(), bonus="global", **SHARED)
    np.testing.assert_allclose(*(replay(p, p.start(spec), *history)[1] for p in policies))


def test_a_users_bonus_replaces_ours():
    policy = jb.ConvexLinUCB(Mean(), reg=4, bonus=lambda state, x: 3 * state.metric.widths(x))
    scores = policy.scores(policy.start(jb.Spec(2, 2, 9)), np.array([[3.0, 4.0], [0.0, 1.0]]))
    np.testing.assert_allclose(scores, [7.5, 1.5])


def test_kappa_follows_a_change_of_p():
    changed = eqx.tree_at(lambda policy: policy.loss.p, jb.ConvexLinUCB(Expectile(0.1)), 0.25)
    policies, spec = (changed, jb.ConvexLinUCB(Expectile(0.25), kappa=3)), jb.Spec(2, 2, 9)
    np.testing.assert_allclose(*(p.scores(p.start(spec), np.eye(2)) for p in policies))


@EVERY_POLICY
@pytest.mark.slow
def test_learns_an_easy_problem(policy):
    env = jb.envs.random_linear(EXPECTILE, dim=3, arms=5, noise_scale=0.2)
    with jax.enable_x64(False):
        table = jb.summary(jb.simulate({"ours": policy, "uniform": jb.Uniform()}, env, 500, 20))
    assert table["mean"]["ours"] < table["mean"]["uniform"] / 10


@pytest.mark.parametrize(("name", "remedy"), in_pairs(LINEAR_POLICIES, ["theta_bound", "warmup"]))
def test_an_unplayed_arm_is_tried_although_all_rewards_are_large(name, remedy):
    env = jb.envs.Linear([100, 100, 101], np.eye(3), jb.envs.GaussianNoise(EXPECTILE, 0.1))
    policy = dataclasses.replace(
        LINEAR_POLICIES[name], **{remedy: 1 if remedy == "warmup" else 200}
    )
    actions = jb.rollout(policy, env, keys(1)[0], 12).action
    assert set(actions.tolist()) == {0, 1, 2}


@EVERY_POLICY
@pytest.mark.slow
def test_scores_are_finite_on_sparse_data(policy):
    features = np.tile([[1.0, 0.0, 0.0], [1.0, 0.0, 2.0], [0.0, 0.0, 0.0]], (300, 1, 1))
    arms, rewards = np.arange(300) % 3, np.zeros(300)
    for order in (arms, arms[::-1]):
        state, scores = replay(policy, policy.start(jb.Spec(3, 3, 300)), features, order, rewards)
        assert np.isfinite(scores).all()
        assert not any(policy.faults(state).values())


@pytest.mark.parametrize("name", quick_only([*LINEAR_POLICIES, "uniform"], "linucb", "uniform"))
def test_ties_are_uniform_over_the_available_arms_and_repeatable(name):
    policy = LINEAR_POLICIES.get(name, jb.Uniform())
    # Unit actions tie in theory, and differ by rounding.
    angles = np.array([0.1, 0.7, 1.9, 2.3])
    features, mask = np.stack([np.cos(angles), np.sin(angles)], 1), np.array([1, 1, 0, 1], bool)
    state = policy.start(jb.Spec(4, 2, 10))
    choose = jax.jit(jax.vmap(lambda key: policy.choose(state, key, features, mask)))
    choices = choose(keys(6000))
    np.testing.assert_allclose(np.bincount(choices.arm) / 6000, mask / 3, atol=0.025)
    np.testing.assert_allclose(choices.log_prob, -np.log(3))
    np.testing.assert_array_equal(choose(keys(6000)).arm, choices.arm)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [Mean(), Expectile(0.1), Entropic(-1), Entropic(1)], ids=repr)
def test_ogd_converges_to_theta_under_uniform_play(loss):
    theta = np.array([0.6, -0.3])
    actions = lambda key: jax.random.normal(key, (2, 2))  # noqa: E731
    env = jb.envs.Linear(theta, actions, jb.envs.GaussianNoise(loss, 0.5))
    policy = jb.LinUCBOGD(loss, kappa=1, warmup=20_000, episode_reg=0)
    state = jb.rollout(policy, env, keys(1)[0], 40_000).state
    np.testing.assert_allclose(state.theta, theta, atol=0.04)


@pytest.mark.parametrize("name", ["linucb", pytest.param("ogd", marks=pytest.mark.validate)])
@pytest.mark.full_size
def test_widths_stay_accurate_over_a_million_float32_updates(name):
    rng = np.random.default_rng(0)
    common = rng.normal(size=(10**6, 1)) + 2
    X = np.hstack([common, common, common + 1e-3 * rng.normal(size=common.shape)]) * [300, 1, 0.01]
    X = X.astype(np.float32)
    probes = np.vstack([X[:3], np.eye(3, dtype=np.float32)])
    policy = {"linucb": jb.LinUCB(), "ogd": jb.LinUCBOGD(Mean())}[name]
    with jax.enable_x64(False):
        start = policy.start(jb.Spec(1, 3, len(X)))
        state, _ = replay(policy, start, X[:, None], np.zeros(len(X), int), X[:, 1])
        widths, gain = state.metric.widths(probes), state.metric.information_gain()
    factor = np.linalg.qr(np.vstack([X, np.eye(3)]), mode="r")
    np.testing.assert_allclose(widths, np.linalg.norm(probes @ np.linalg.inv(factor), axis=1), 0.01)
    assert gain == pytest.approx(2 * np.log(np.abs(np.diag(factor))).sum(), rel=1e-3)


@pytest.mark.slow
def test_a_policy_that_outlives_its_horizon_says_so():
    policy, (features, rewards, _) = LINEAR_POLICIES["exact"], random_tape(0, horizon=11)
    state, _ = replay(
        policy, policy.start(jb.Spec(4, 3, 10)), features, np.zeros(11, int), rewards[:, 0]
    )
    assert policy.faults(state)["history_full"]


RESUME = """
import sys, equinox as eqx, jax, numpy as np, jaxbandit as jb
from catalogue import LINEAR_POLICIES
from helpers import random_tape, replay
features, rewards, _ = random_tape(0, horizon=200)
for name, policy in LINEAR_POLICIES.items():
    like = policy.start(jb.Spec(4, 3, 200))
    state = eqx.tree_deserialise_leaves(f"{sys.argv[1]}/{name}.eqx", like)
    scores = replay(policy, state, features[100:], np.zeros(100, int), rewards[100:, 0])[1]
    np.save(f"{sys.argv[1]}/{name}.npy", scores)
"""


@pytest.mark.slow
def test_a_state_restored_in_another_process_goes_on_unchanged(tmp_path):
    features, rewards, _ = random_tape(0, horizon=200)
    unbroken, arms = {}, np.zeros(100, int)
    for name, policy in LINEAR_POLICIES.items():
        start = policy.start(jb.Spec(4, 3, 200))
        state, _ = replay(policy, start, features[:100], arms, rewards[:100, 0])
        eqx.tree_serialise_leaves(tmp_path / f"{name}.eqx", state)
        unbroken[name] = replay(policy, state, features[100:], arms, rewards[100:, 0])[1]
    run_python(RESUME, tmp_path, JAX_ENABLE_X64="1")
    for name, scores in unbroken.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), scores, rtol=1e-12)
