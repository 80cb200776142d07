import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxbandit as jb
import reference
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

pytestmark = pytest.mark.usefixtures("x64")
SEEDS = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("loss", "truth"),
    [
        (Mean(), reference.MEAN),
        (Expectile(0.1), reference.Expectile(0.1)),
        (Entropic(0.7), reference.Entropic(0.7)),
        (Entropic(-2), reference.Entropic(-2)),
    ],
)
def test_derivatives_equal_those_worked_out_by_hand(loss, truth):
    residuals = np.array([-3, -0.5, 0, 0.25, 2])
    y, xi = 1 + residuals, 1.0
    np.testing.assert_allclose(loss(y, xi), truth.value(residuals))
    np.testing.assert_allclose(loss.slope(y, xi), truth.slope(residuals))
    np.testing.assert_allclose(loss.curvature(y, xi), truth.curvature(residuals))
    np.testing.assert_allclose(loss.curvature_bounds(3.0), truth.bounds(3.0))


@given(seed=SEEDS, p=st.floats(0.001, 0.999))
def test_expectile_equals_scipys(seed, p):
    rng = np.random.default_rng(seed)
    samples, weights = rng.standard_t(2, 40) * 10.0 ** rng.integers(-3, 4), rng.random(40)
    expected = stats.expectile(samples, p, weights=weights)
    assert jb.risk(Expectile(p), samples, weights) == pytest.approx(expected, rel=1e-8)


@given(seed=SEEDS, gamma=st.sampled_from([-500.0, -2.0, -1e-3, 1e-3, 1.0, 500.0]))
def test_entropic_risk_is_a_log_mean_exp_even_where_exp_overflows(seed, gamma):
    samples = np.random.default_rng(seed).normal(5, 3, 40)
    expected = special.logsumexp(gamma * samples, b=1 / 40) / gamma
    assert jb.risk(Entropic(gamma), samples) == pytest.approx(expected, rel=1e-9)


def test_a_tiny_gamma_keeps_its_digits_in_float32():
    with jax.enable_x64(False):
        assert jb.risk(Entropic(1e-7), [1.0, 2.0, 6.0]) == pytest.approx(3, rel=1e-5)


def test_a_users_risk_may_lie_outside_the_samples():
    moment = from_function(lambda y, xi, power: (y**power - xi) ** 2, power=2)
    assert jb.risk(moment, [3.0, 5.0]) == pytest.approx(17)


def test_a_loss_without_a_minimum_has_no_risk():
    assert jnp.isnan(jb.risk(from_function(lambda y, xi: y * xi), [1.0, 2.0]))


def test_weightless_samples_are_ignored_and_one_sample_is_its_own_risk():
    assert jb.risk(Entropic(1), [2.0, 1e9], [1, 0]) == 2
    assert jb.risk(Expectile(0.1), [-7]) == -7
