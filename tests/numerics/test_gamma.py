import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from helpers import keys
from jaxbandit._numerics.gamma import gamma

SHAPES = np.array([1, 1.01, 1.5, 2, 7.3, 100, 1e4, 1e6])


@pytest.mark.parametrize("others", [0, 300])
def test_the_draws_have_the_gamma_law_and_are_independent(others, fewer):
    shapes, count = jnp.append(SHAPES, np.full(others, 50)), 200_000 // fewer
    draws = jax.jit(jax.vmap(lambda key: gamma(key, shapes)[: len(SHAPES)]))(keys(count))
    levels = stats.gamma.cdf(np.asarray(draws, float), SHAPES)
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-4
    for tail in (levels < 1e-3, levels > 1 - 1e-3):
        assert np.all(np.abs(tail.sum(axis=0) - count / 1000) < 4.5 * (count / 1000) ** 0.5)
    assert np.abs(np.corrcoef(levels.T) - np.eye(len(SHAPES))).max() < 4.5 / count**0.5


def test_a_bad_shape_gives_nan_and_no_endless_loop():
    draws = jax.jit(gamma)(jax.random.key(0), jnp.array([np.nan, -1, 2]))
    assert np.isnan(draws).tolist() == [True, True, False]


def test_a_shape_of_0_gives_0():
    draws = jax.jit(gamma)(jax.random.key(0), jnp.array([0.0, 1, 0]))
    assert np.sign(draws).tolist() == [0, 1, 0]
