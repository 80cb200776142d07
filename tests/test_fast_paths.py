"""Each fast path against the generic solve, which a user's copy of the same loss takes."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbandit as jb
from helpers import quick_only
from jaxbandit.estimators._fast.action_summary import ActionSummary
from jaxbandit.estimators._ridge import Steps
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

pytestmark = pytest.mark.usefixtures("x64")
HORIZON = 700
SEEDS = st.integers(0, 10**6)
PER_ARM = pytest.mark.parametrize("per_arm", quick_only([False, True], False))
RECORD = ("action", {"theta": lambda state, _: state.theta})


def own_expectile(y, xi, p):
    return jnp.where(y < xi, 1 - p, p) * (y - xi) ** 2


def own_entropic(y, xi, gamma):
    return jnp.sign(gamma) * (jnp.expm1(gamma * (y - xi)) / gamma - (y - xi))


def own_mean(y, xi):
    return (y - xi) ** 2 / 2


def hard_tape(kind, seed):
    rng = np.random.default_rng(seed)
    features, noise = rng.normal(size=(HORIZON, 3, 4)), rng.normal(size=(HORIZON, 3))
    if kind == "heavy tails":
        noise = rng.standard_cauchy(noise.shape)
    if kind == "collinear":
        features[..., 1] = 3 * features[..., 0]
        features[..., 2] = features[..., 0] + 1e-4 * features[..., 2]
    if kind == "drifting":
        noise += np.linspace(-10, 10, HORIZON)[:, None] * features[..., 0]
    if kind in ("repeated", "constant"):
        features[:] = features[0]
        noise = rng.integers(3 if kind == "repeated" else 1, size=noise.shape)
    if kind == "sparse":
        features *= rng.random(features.shape) < 0.3
    rewards = features @ rng.normal(size=4) / 5 + noise
    return jb.envs.Scripted(features, rewards)


def assert_same_play(fast, generic, env, per_arm, seed):
    options = {"sigma": 0.3, "reg": 0.1, "kappa": 2, "per_arm": per_arm}
    policies = {
        "fast": jb.ConvexLinUCB(fast, **options),
        "generic": jb.ConvexLinUCB(generic, **options),
    }
    results = jb.simulate(policies, env, HORIZON, 1, seed, record=RECORD)
    np.testing.assert_array_equal(*results.action.values)
    np.testing.assert_allclose(*results.theta.values, rtol=1e-6, atol=1e-7)


@PER_ARM
@pytest.mark.parametrize(
    "kind", ["plain", "heavy tails", "collinear", "drifting", "repeated", "constant", "sparse"]
)
@pytest.mark.parametrize("p", quick_only([0.01, 0.2, 0.95], 0.01))
@settings(max_examples=5)
@given(seed=SEEDS)
def test_the_working_set_is_exact(per_arm, kind, p, seed):
    generic = from_function(own_expectile, p=p)
    assert_same_play(Expectile(p), generic, hard_tape(kind, seed), per_arm, seed)


@PER_ARM
@given(seed=SEEDS, gamma=st.sampled_from([-3.0, -0.5, 0.01, 2.0]))
@pytest.mark.slow
def test_the_summary_of_fixed_actions_is_exact(per_arm, seed, gamma):
    rng = np.random.default_rng(seed)
    noise = jb.envs.GaussianNoise(Mean(), rng.random(3) * 2)
    env = jb.envs.Linear(rng.normal(size=2), rng.normal(size=(3, 2)), noise)
    assert_same_play(Entropic(gamma), from_function(own_entropic, gamma=gamma), env, per_arm, seed)


@given(seed=SEEDS, kind=st.sampled_from(["heavy tails", "collinear", "repeated"]))
def test_recursive_least_squares_is_exact(seed, kind):
    assert_same_play(Mean(), from_function(own_mean), hard_tape(kind, seed), False, seed)


def test_the_paths_that_are_compared_really_differ():
    def estimator(loss):
        spec = jb.Spec(3, 4, HORIZON, fixed_actions=True)
        return jb.ConvexLinUCB(loss, kappa=1).start(spec).fit

    assert estimator(Expectile(0.1)).working_sets is not None
    assert estimator(from_function(own_expectile, p=0.1)).working_sets is None
    assert isinstance(estimator(Entropic(1)).data, ActionSummary)
    assert isinstance(estimator(Mean()), Steps)
