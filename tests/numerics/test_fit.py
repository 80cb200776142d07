import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandit as jb
import reference
from helpers import quick_only
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

pytestmark = pytest.mark.usefixtures("x64")
SOLVERS = pytest.mark.parametrize("solver", quick_only(["newton", "lbfgs"], "newton"))


def regression(seed, count=60, dim=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, dim))
    return X, X @ rng.normal(size=dim) + rng.standard_t(4, count), rng.random(count)


@SOLVERS
@pytest.mark.parametrize(
    ("kind", "levels"), [("Expectile", (0.01, 0.3, 0.5, 0.99)), ("Entropic", (-2, -0.1, 1))]
)
@given(seed=st.integers(0, 10**6), data=st.data())
def test_fit_equals_scipys(solver, kind, levels, seed, data):
    level, (X, y, weights) = data.draw(st.sampled_from(levels)), regression(seed)
    result = jb.fit(getattr(jb.losses, kind)(level), X, y, 0.3, weights, solver)
    assert result.converged
    expected = reference.fit(getattr(reference, kind)(level), X, y, 0.3, weights)
    np.testing.assert_allclose(result.theta, expected, atol=1e-7)


def test_the_mean_loss_is_ridge_regression_in_many_dimensions():
    X, y, _ = regression(0, count=100, dim=40)
    result = jb.fit(Mean(), X, y, reg=2, start=np.ones(40))
    np.testing.assert_allclose(result.theta, np.linalg.solve(X.T @ X + 2 * np.eye(40), X.T @ y))
    assert result.iterations == 1


@SOLVERS
@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
@pytest.mark.slow
def test_float32_converges_under_vmap_in_any_units(solver, unit):
    X, y, _ = map(np.array, zip(*(regression(seed, count=2000) for seed in range(6)), strict=True))
    with jax.enable_x64(False):
        results = jax.vmap(lambda X, y: jb.fit(Expectile(0.1), X, y, solver=solver))(X, y * unit)
    assert results.theta.dtype == np.float32
    assert np.all(results.converged)
    expected = [
        reference.fit(reference.Expectile(0.1), *pair, 1) for pair in zip(X, y, strict=True)
    ]
    np.testing.assert_allclose(np.array(results.theta) / unit, expected, atol=2e-3)


@pytest.mark.parametrize("start", [-30.0, 30.0])
def test_damping_reaches_the_entropic_fit_from_far_away(start):
    X, y = np.ones((60, 1)), regression(1)[1]
    result = jb.fit(Entropic(-2), X, y, reg=1e-3, start=[start])
    assert result.converged
    np.testing.assert_allclose(result.theta, reference.fit(reference.Entropic(-2), X, y, 1e-3))


@SOLVERS
@pytest.mark.slow
def test_a_warm_start_at_the_solution_takes_no_step(solver):
    X, y, _ = regression(2)
    theta = reference.fit(reference.Expectile(0.1), X, y, 1)
    assert jb.fit(Expectile(0.1), X, y, solver=solver, start=theta).iterations == 0


@SOLVERS
@pytest.mark.slow
def test_one_failure_is_reported_and_spares_its_batch(solver):
    X, y, _ = regression(3)
    rewards = np.stack([y, np.where(np.arange(60) == 5, np.nan, y)])
    results = jax.vmap(lambda y: jb.fit(Expectile(0.1), X, y, solver=solver))(rewards)
    assert results.converged.tolist() == [True, False]


@pytest.mark.slow
def test_a_loss_whose_slope_cancels_still_converges_in_float32():
    poster = from_function(
        lambda y, xi, gamma: xi + jnp.expm1(gamma * (y - xi)) / gamma, gamma=0.01
    )
    X, y, _ = regression(4)
    with jax.enable_x64(False):
        result = jb.fit(poster, X, y, reg=0.01)
    assert result.converged
    expected = reference.fit(reference.Entropic(0.01), X, y, 0.01)
    np.testing.assert_allclose(result.theta, expected, atol=1e-3)
