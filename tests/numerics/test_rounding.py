"""Measures in float32, on samples whose largest dwarfs the rest, against NumPy in float64."""

import numpy as np
import pytest
from scipy import optimize, special

import jaxbandit as jb
from jaxbandit.losses import Entropic, Expectile, Mean, Poisson
from jaxbandit.risks import CVaR, MeanVariance, Quantile


def cvar(y, w, alpha):
    order = np.argsort(y)
    above = np.cumsum(w[order][::-1])[::-1]
    return y[order] @ np.clip(above - (1 - alpha), 0, w[order]) / alpha


def expectile(y, w, p):
    return optimize.brentq(lambda e: w * np.where(y < e, 1 - p, p) @ (y - e), y.min(), y.max())


MEASURES = {
    CVaR(1.0): lambda y, w: w @ y,
    CVaR(1 - 2**-16): lambda y, w: cvar(y, w, 1 - 2**-16),
    CVaR(0.125): lambda y, w: cvar(y, w, 0.125),
    Quantile(1.0): lambda y, w: y.max(),
    MeanVariance(1e-3): lambda y, w: w @ y - 1e-3 * w @ (y - w @ y) ** 2,
    Expectile(0.125): lambda y, w: expectile(y, w, 0.125),
    Entropic(-1e-3): lambda y, w: special.logsumexp(-1e-3 * y, b=w) / -1e-3,
}


def sample(size, sign, weighted):
    rng = np.random.default_rng(0)
    y, w = sign * rng.pareto(0.9, size), rng.lognormal(0, 3 * weighted, size)
    y, w = (each.astype(np.float32).astype(float) for each in (y, w))
    return y, w


def check(measures, y, w):
    for measure in measures:
        expected = MEASURES[measure](y, w / w.sum())
        assert jb.risk(measure, y, w) == pytest.approx(expected, rel=1e-5), measure


@pytest.mark.parametrize(("sign", "weighted"), [(1, False), (1, True), (-1, True)])
def test_a_heavy_tail_costs_no_digits(sign, weighted):
    check(list(MEASURES)[:4], *sample(20_000, sign, weighted))


@pytest.mark.slow
def test_nor_does_it_in_a_million_samples():
    check([CVaR(1.0), MeanVariance(1e-3), Expectile(0.125)], *sample(10**6, 1, weighted=True))


@pytest.mark.slow
def test_nor_does_it_for_the_other_losses_or_a_fit():
    y, w = sample(20_000, 1, weighted=True)
    check([Entropic(-1e-3)], y, w)
    mean = np.average(y, weights=w)
    assert jb.risk(Poisson(), y, w) == pytest.approx(np.log(mean), rel=1e-5)
    fitted = jb.fit(Mean(), np.ones((len(y), 1)), y, reg=1e-6, weights=w)
    assert fitted.theta[0] == pytest.approx(mean, rel=1e-4)


def test_the_mean_variance_of_a_whole_run_is_the_regret_of_the_literature():
    """Two sure arms pay 0 and 1. Uniform play has the mean 1/2 and the variance 1/4."""
    measure = MeanVariance(10.0)
    env = jb.envs.Discrete([0.0, 1.0], [[1, 0], [0, 1]], measure)
    results = jb.simulate(jb.Uniform(), env, 1000, 20, record="reward")
    assert results.regret[0, :, -1].mean() == pytest.approx(1000 / 2, rel=0.03)
    whole_run = jb.reward_summary(results, measure)["risk"].item()
    assert 1000 * (1 - whole_run) == pytest.approx(1000 * (1 - (1 / 2 - 10 / 4)), rel=0.01)
