"""One contract for every estimator, against dense NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
import reference
from helpers import keys, quick_only
from jaxbandit.estimators import OGD, Exact, Lazy, Ridge
from jaxbandit.losses import Entropic, Expectile, Mean

pytestmark = pytest.mark.usefixtures("x64")
RNG, COUNT = np.random.default_rng(0), 300
ACTIONS, ARMS = RNG.normal(size=(4, 3)), RNG.integers(4, size=COUNT)
X, WEIGHTS = RNG.normal(size=(COUNT, 3)), RNG.choice([0, 0.3, 1, 2.5], COUNT)
Y, SPEC = X @ [1, -0.5, 0.2] + RNG.normal(size=COUNT), jb.Spec(4, 3, COUNT, np.float64)
PRIOR = np.array([3.0, -1.0, 0.0])
EXACT = {
    "ridge": (Ridge(reg=2.0), reference.MEAN),
    "mean": (Exact(Mean(), 2.0), reference.MEAN),
    "expectile": (Exact(Expectile(0.1), 2.0), reference.Expectile(0.1)),
    "entropic": (Exact(Entropic(-0.5), 2.0), reference.Entropic(-0.5)),
    "summary": (Exact(Entropic(0.5), 2.0), reference.Entropic(0.5)),
    "always refitted": (Lazy(Expectile(0.1), 2.0, growth=1), reference.Expectile(0.1)),
}


@jax.jit(static_argnames="spec")
def taught(estimator, x, y, arms=None, weights=None, spec=SPEC):
    def update(state, sample):
        return estimator.update(state, *sample), None

    weights = jnp.ones(len(y)) if weights is None else weights
    return jax.lax.scan(update, estimator.start(spec), (x, y, arms, weights))[0]


@pytest.mark.parametrize("per_arm", quick_only([False, True], False))
@pytest.mark.parametrize("name", quick_only(EXACT, "ridge", "expectile"))
def test_theta_and_widths_equal_a_dense_weighted_fit_around_the_prior(name, per_arm):
    estimator, loss = EXACT[name]
    estimator = dataclasses.replace(estimator, per_arm=per_arm, prior=PRIOR)
    x = ACTIONS[ARMS] if name == "summary" else X
    spec = dataclasses.replace(SPEC, fixed_actions=name == "summary")
    state = taught(estimator, x, Y, ARMS if per_arm else None, WEIGHTS, spec)
    assert not any(estimator.faults(state).values())
    for arm, action in enumerate(ACTIONS):
        weights = WEIGHTS * ((arm == ARMS) | (not per_arm))
        theta = PRIOR + reference.fit(loss, x, Y - x @ PRIOR, 2, weights)
        hessian = (x.T * weights * loss.curvature(Y - x @ theta)) @ x + 2 * np.eye(3)
        solved = np.linalg.solve(hessian, action)
        assert estimator.predict(state, ACTIONS)[arm] == pytest.approx(action @ theta)
        assert estimator.widths(state, ACTIONS)[arm] == pytest.approx(np.sqrt(action @ solved))
        ours = state.metric.solve(ACTIONS)[arm] if per_arm else state.metric.solve(action)
        np.testing.assert_allclose(ours, solved, rtol=1e-6)


def test_samples_have_the_mean_and_the_covariance_of_the_fit():
    state = taught(Ridge(reg=2.0), X[:5], Y[:5])
    draws = np.array(
        jax.jit(jax.vmap(lambda key: Ridge(reg=2.0).sample(state, key, 3)))(keys(50_000))
    )
    expected = 9 * np.linalg.inv(X[:5].T @ X[:5] + 2 * np.eye(3))
    np.testing.assert_allclose(draws.mean(axis=0), state.theta, atol=0.04)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.03 * expected.max())


@pytest.mark.parametrize("kind", quick_only([Lazy, OGD], OGD))
def test_an_approximation_comes_close_to_the_fit(kind):
    x = np.random.default_rng(1).normal(size=(20_000, 3))
    y = x @ [1, -0.5, 0.2] + np.random.default_rng(2).normal(size=len(x))
    state = taught(kind(Expectile(0.3)), x, y, spec=jb.Spec(1, 3, len(x)))
    expected = reference.fit(reference.Expectile(0.3), x, y, 1)
    np.testing.assert_allclose(state.theta, expected, atol=0.03 if kind is OGD else 1e-3)


def test_a_bad_sample_is_refused_or_left_out():
    ridge = Ridge(per_arm=True)
    good = {"x": X[0], "y": 1.0, "arm": 2, "weight": 1.0}
    state = ridge.update(ridge.start(SPEC), **good)
    for bad in ({"x": X[0] * np.nan}, {"y": np.inf}, {"arm": 4}, {"arm": 0.5}, {"weight": -1.0}):
        with pytest.raises(ValueError, match="must be"):
            ridge.update(state, **good | bad)
        after = jax.jit(Ridge.update)(ridge, state, **good | bad)
        np.testing.assert_allclose(after.theta, state.theta)
        assert ridge.faults(after)["rejected_feedback"]
    with pytest.raises(ValueError, match="needs the arm"):
        ridge.update(state, X[0], 1.0)
    with pytest.raises(ValueError, match=r"must have shape \(3,\)"):
        ridge.update(state, ACTIONS, 1.0, 0)
    with pytest.raises(ValueError, match="use Exact"):
        Ridge(Expectile(0.1))


@pytest.mark.slow
def test_features_that_break_the_promise_of_fixed_actions_are_reported():
    exact, spec = Exact(Entropic(1)), jb.Spec(4, 3, COUNT, fixed_actions=True)
    assert exact.faults(taught(exact, X, Y, spec=spec))["actions_changed"]


def test_a_subclass_with_its_own_formula_takes_no_shortcut():
    class Doubled(Mean):
        def __call__(self, y, xi):
            return (2 * y - xi) ** 2 / 2

    expected = reference.fit(reference.MEAN, X[:20], 2 * Y[:20], 1)
    np.testing.assert_allclose(taught(Exact(Doubled()), X[:20], Y[:20]).theta, expected)


@pytest.mark.parametrize("name", [name for name in jb.__all__ if name[0].isupper()])
def test_no_policy_is_more_than_three_classes_below_policy(name):
    assert sum(issubclass(base, jb.Policy) for base in getattr(jb, name).__mro__) <= 1 + 3
