"""In float32, a fit that says it converged agrees with a float64 solve."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import jaxbandit as jb
from helpers import quick_only
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

SOLVERS = pytest.mark.parametrize("solver", quick_only(["newton", "lbfgs"], "newton"))


def expectile_fit(p, X, y, reg):
    """By reweighted least squares on a QR factorisation, in float64."""
    theta, dim = np.zeros(X.shape[1]), X.shape[1]
    for step in range(300):
        root = np.sqrt(2 * np.abs(p - (y < X @ theta)))
        rows = np.vstack([X * root[:, None], reg**0.5 * np.eye(dim)])
        q, r = np.linalg.qr(rows)
        move = np.linalg.solve(r, q.T @ np.append(y * root, np.zeros(dim))) - theta
        theta += move if step < 30 else move / 4
    return theta


def trend(seed, first=2015):
    years = np.repeat(np.arange(first, first + 10.0), 10)
    noise = np.random.default_rng(seed).normal(0, 0.3, 100)
    return np.stack([np.ones(100), years], axis=1), 0.5 * (years - first) + noise


@SOLVERS
@pytest.mark.parametrize("seed", range(3))
def test_a_year_among_the_features(solver, seed):
    X, y = trend(seed)
    result = jb.fit(Mean(), X, y, reg=1e-6, solver=solver)
    assert result.converged
    np.testing.assert_allclose(result.theta, expectile_fit(0.5, X, y, 1e-6), rtol=1e-3)


@SOLVERS
@pytest.mark.parametrize("level", [1e3, 1e4, 1e6])
def test_an_entropic_fit_far_from_0(solver, level):
    y = np.random.default_rng(0).normal(level, 1, 100).astype(np.float32).astype(float)
    result = jb.fit(Entropic(5), np.ones((100, 1)), y, reg=1e-12, solver=solver)
    expected = special.logsumexp(5 * (y - level), b=1 / 100) / 5
    assert result.converged
    assert float(result.theta[0]) - level == pytest.approx(expected, abs=level * 1e-7)


@pytest.mark.slow
@SOLVERS
@settings(max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_converged_implies_agreement_with_float64(solver, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 4))
    y = X @ rng.normal(size=4) + rng.standard_t(3, 100) + rng.choice([0, 1e2, 1e4])
    X[:, 0] = 1
    X[:, 1] += rng.choice([0, 10, 1e3, 1e5])
    X[:, 2] = X[:, 3] + X[:, 2] * rng.choice([1, 1e-2, 1e-4, 0])
    X, y = (a.astype(np.float32).astype(float) for a in (X * 10.0 ** rng.integers(-2, 3, 4), y))
    p, reg = rng.choice([0.05, 0.5, 0.8]), 10.0 ** rng.integers(-8, 2)
    result = jb.fit(Expectile(p), X, y, reg, solver=solver)
    if result.converged:
        expected, norms = expectile_fit(p, X, y, reg), np.linalg.norm(X, axis=0)
        error = np.abs(np.array(result.theta) - expected) * norms
        assert error.max() < 2e-3 * (
            np.max(np.abs(expected) * norms) + np.linalg.norm(y - y.mean())
        )


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 2015, 100_000])
@pytest.mark.parametrize("refit_growth", [None, 1.0])
def test_a_policys_fit_is_right_or_reported(first, refit_growth):
    X, y = trend(0, first)
    order = np.random.default_rng(0).permutation(100)
    policy = jb.Thompson(Expectile(0.2), reg=1e-6, refit_growth=refit_growth)
    env = jb.envs.Scripted(X[order, None], y[order, None])
    run = jb.rollout(policy, env, jax.random.key(0), 100)
    if not any(run.faults.values()):
        np.testing.assert_allclose(
            X @ np.array(run.state.theta, float), X @ expectile_fit(0.2, X, y, 1e-6), atol=0.01
        )
    assert first or not any(run.faults.values())


@jax.jit
def followed(estimator, X, y):
    """θ̂ after each sample, and whether a fault was set then."""

    def learn(state, sample):
        state = estimator.update(state, *sample)
        return state, (state.theta, jnp.array(list(estimator.faults(state).values())).any())

    return jax.lax.scan(learn, estimator.start(jb.Spec(1, X.shape[1], len(y))), (X, y))[1]


@pytest.mark.parametrize(
    "loss", [Expectile(0.1), from_function(lambda y, xi: Expectile(0.1)(y, xi))]
)
@pytest.mark.parametrize(("scale", "reg"), [(300, 1), (1000, 1), (1e4, 1), (1, 1e-6), (1, 1e-8)])
def test_a_ridge_lost_to_rounding_is_reported_until_the_samples_make_up_for_it(
    loss, scale, reg, fewer
):
    for seed in range(15 // min(fewer, 5)):
        rng = np.random.default_rng(seed)
        X, y = scale * rng.normal(size=(120, 30)), rng.normal(size=120)
        thetas, faulty = map(np.asarray, followed(jb.estimators.Exact(loss, reg), X, y))
        assert not faulty[60:].any()
        for n in (n for n in (6, 26, 41, 120) if not faulty[n - 1]):
            expected = expectile_fit(0.1, X[:n], y[:n], reg)
            error = np.linalg.norm(thetas[n - 1] - expected) / np.linalg.norm(expected)
            # Until then the ridge alone holds some directions, and is barely above the rounding.
            assert error < (1e-3 if n > 40 else 0.5), (seed, n)


@pytest.mark.parametrize(("p", "reported"), [(1e-6, True), (1e-3, False), (1 - 1e-6, True)])
def test_an_expectile_too_extreme_for_float32_is_reported(p, reported):
    X = np.random.default_rng(0).normal(size=(9, 2))
    assert followed(jb.estimators.Exact(Expectile(p)), X, X[:, 0] ** 2)[1][-1] == reported


@pytest.mark.parametrize(
    ("loss", "samples", "expected"),
    [
        (lambda y, xi: jax.nn.softplus(xi) - y * xi, [1, 1, 1], np.nan),
        (lambda y, xi: jnp.log1p(jnp.exp(xi)) - y * xi, [1, 1, 1], np.nan),
        (lambda y, xi: jax.nn.softplus(xi) - y * xi, [0, 0, 0], np.nan),
        (lambda y, xi: jax.nn.softplus(xi) - y * xi, [0, 1, 1], np.log(2)),
        (lambda y, xi: jnp.exp(xi) - y * xi, [0, 0, 0], np.nan),
        (lambda y, xi: jnp.exp(xi) - y * xi, [0, 0, 9], np.log(3)),
    ],
)
def test_a_loss_that_only_tends_to_its_least_value_has_no_risk(loss, samples, expected):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(jb.risk(from_function(loss), samples), expected, rtol=1e-5)
