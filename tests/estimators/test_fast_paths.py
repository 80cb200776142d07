"""Each fast path against the generic solve, which a user's copy of the same loss takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbandit as jb
from helpers import in_pairs, quick_only
from jaxbandit._core.rarely import rarely
from jaxbandit.estimators._fast import signs
from jaxbandit.estimators._fast.action_summary import ActionSummary
from jaxbandit.estimators._ridge import Steps
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

pytestmark = pytest.mark.usefixtures("x64")
HORIZON = 700
KINDS = "plain", "heavy tails", "collinear", "drifting", "repeated", "constant", "sparse"
SEEDS = st.integers(0, 10**6)
PER_ARM = pytest.mark.parametrize("per_arm", quick_only([False, True], False))
RECORD = ("action", {"theta": lambda state, _: state.theta})


def own_expectile(y, xi, p):
    return jnp.where(y < xi, 1 - p, p) * (y - xi) ** 2


def own_entropic(y, xi, gamma):
    return jnp.sign(gamma) * (jnp.expm1(gamma * (y - xi)) / gamma - (y - xi))


def own_mean(y, xi):
    return (y - xi) ** 2 / 2


def hard_tape(kind, seed, dim=4):
    rng = np.random.default_rng(seed)
    features, noise = rng.normal(size=(HORIZON, 3, dim)), rng.normal(size=(HORIZON, 3))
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
    rewards = features @ rng.normal(size=dim) / 5 + noise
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
@pytest.mark.parametrize(("kind", "p"), in_pairs(KINDS, [0.01, 0.2, 0.95], ("plain", 0.01)))
@settings(max_examples=5)
@given(seed=SEEDS)
def test_following_the_signs_is_exact(per_arm, kind, p, seed):
    generic = from_function(own_expectile, p=p)
    assert_same_play(Expectile(p), generic, hard_tape(kind, seed), per_arm, seed)


@pytest.mark.parametrize("kind", ["plain", "heavy tails", "collinear", "repeated"])
@pytest.mark.parametrize(
    ("seed", "p"),
    [
        (0, 0.01),
        *(pytest.param(*case, marks=pytest.mark.validate) for case in [(1, 0.2), (2, 0.2)]),
    ],
)
@pytest.mark.slow
def test_following_the_signs_is_exact_with_60_features(kind, p, seed):
    generic = from_function(own_expectile, p=p)
    assert_same_play(Expectile(p), generic, hard_tape(kind, seed, dim=60), False, seed)


@jax.jit
def followed(exact, X, y):
    start = exact.start(jb.Spec(1, X.shape[1], len(y), X.dtype))
    return jax.lax.scan(lambda state, xy: (exact.update(state, *xy), None), start, (X, y))[0]


def learnt(p, X, y, dtype):
    exact = jb.estimators.Exact(Expectile(p), reg=0.1)
    state = followed(exact, X.astype(dtype), y.astype(dtype))
    assert not any(exact.faults(state).values())
    return state


def reweighted_least_squares(p, X, y):
    """θ̂, its Hessian and its sandwich standard errors."""
    theta = np.zeros(X.shape[1])
    for _ in range(100):
        weights = 2 * np.where(y < X @ theta, 1 - p, p)
        hessian = X.T * weights @ X + 0.1 * np.eye(len(theta))
        theta = np.linalg.solve(hessian, X.T @ (weights * y))
    influence = np.linalg.solve(hessian, X.T * weights * (y - X @ theta))
    return theta, hessian, np.linalg.norm(influence, axis=1)


def test_a_sample_that_turns_more_signs_than_a_round_may_mend_is_still_fitted():
    rng = np.random.default_rng(0)
    X, y = np.ones((120, 1)), np.append(rng.normal(size=119), -1e4)
    before, after = (reweighted_least_squares(0.7, X[:n], y[:n])[0] for n in (119, 120))
    assert np.sum((y < before) != (y < after)) > signs._MOST_CHANGES + 12
    # So wide that the working set holds every sample, and needs no certificate.
    state = learnt(0.7, np.pad(X, ((0, 0), (0, 11))), y, np.float64)
    assert state.fit.signs.working_set.certificate is None
    np.testing.assert_allclose(state.theta[0], after[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("p", "kind"), in_pairs([0.01, 0.2], ["correlated, with an offset", "heavy tails", "gaussian"])
)
def test_float32_does_not_drift_in_100_000_rounds(p, kind):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(100_000, 10)), rng.normal(size=100_000)
    if kind == "heavy tails":
        noise = rng.standard_t(2.5, noise.shape)
    if kind == "correlated, with an offset":
        X, noise = X[:, :1] + X / 10, noise + 100
    X[:, 0] = 1
    y = X @ rng.normal(size=10) + noise
    theta, hessian, errors = reweighted_least_squares(p, X, y)
    with jax.enable_x64(False):
        state = learnt(p, X, y, np.float32)
        widths = state.metric.widths(jnp.eye(10))
    assert np.max(np.abs(state.theta - theta) / errors) < 0.1
    np.testing.assert_allclose(widths, np.diag(np.linalg.inv(hessian)) ** 0.5, rtol=0.01)


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_rare_work_in_lockstep_is_done_for_just_the_runs_that_need_it(share):
    rng = np.random.default_rng(0)
    needed, values, terms = rng.random(50) < share, rng.random((50, 3)), rng.random(50)

    def run(needed, value, term):
        return rarely(needed, lambda v, c: v * c[0] + c[1], value, (jnp.array(2.0), term), one_in=8)

    expected = np.where(needed[:, None], 2 * values + terms[:, None], values)
    np.testing.assert_allclose(jax.vmap(run)(needed, values, terms), expected)


@PER_ARM
@given(seed=SEEDS, gamma=st.sampled_from([-3.0, -0.5, 0.01, 2.0]))
@pytest.mark.slow
def test_the_summary_of_fixed_actions_is_exact(per_arm, seed, gamma):
    rng = np.random.default_rng(seed)
    noise = jb.envs.GaussianNoise(Mean(), rng.random(3) * 2)
    env = jb.envs.Linear(rng.normal(size=2), rng.normal(size=(3, 2)), noise)
    assert_same_play(Entropic(gamma), from_function(own_entropic, gamma=gamma), env, per_arm, seed)


@pytest.mark.slow
@given(seed=SEEDS, kind=st.sampled_from(["heavy tails", "collinear", "repeated"]))
def test_recursive_least_squares_is_exact(seed, kind):
    assert_same_play(Mean(), from_function(own_mean), hard_tape(kind, seed), False, seed)


def test_the_paths_that_are_compared_really_differ():
    def estimator(loss):
        spec = jb.Spec(3, 4, HORIZON, fixed_actions=True)
        return jb.ConvexLinUCB(loss, kappa=1).start(spec).fit

    assert estimator(Expectile(0.1)).signs is not None
    assert estimator(from_function(own_expectile, p=0.1)).signs is None
    assert isinstance(estimator(Entropic(1)).data, ActionSummary)
    assert isinstance(estimator(Mean()), Steps)
