import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxbandit as jb
from helpers import keys
from jaxbandit._numerics.gamma import gamma

SHAPES = np.array([1, 1.01, 1.5, 2, 7.3, 100, 1e4, 1e6])


@pytest.mark.parametrize("others", [0, 60])
def test_the_draws_have_the_gamma_law_and_are_independent(others):
    shapes = jnp.append(SHAPES, np.full(others, 50))
    draws = jax.jit(jax.vmap(lambda key: gamma(key, shapes)[: len(SHAPES)]))(keys(200_000))
    levels = stats.gamma.cdf(np.asarray(draws, float), SHAPES)
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-4
    for tail in (levels < 1e-3, levels > 1 - 1e-3):
        assert np.all(np.abs(tail.sum(axis=0) - 200) < 4.5 * 200**0.5)
    assert np.abs(np.corrcoef(levels.T) - np.eye(len(SHAPES))).max() < 4.5 / 200_000**0.5


def test_a_bad_shape_gives_nan_and_no_endless_loop():
    draws = gamma(jax.random.key(0), jnp.array([np.nan, -1, 2]))
    assert np.isnan(draws).tolist() == [True, True, False]


def test_beta_thompson_plays_an_arm_as_often_as_its_posterior_is_highest():
    policy, mask = jb.BetaThompson(), np.array([True, True, True, False])
    state = policy.start(jb.Spec(4, 4, 99))
    for arm, reward in [(0, 1), (0, 0.5), (0, 0), (1, 1), (1, 1), (1, 0), (3, 1)]:
        state = policy.learn(state, np.eye(4), jb.Choice(arm, 0.0, True), reward)
    arms = jax.vmap(lambda key: policy.choose(state, key, np.eye(4), mask).arm)(keys(50_000))
    laws = stats.beta(2.5, 2.5), stats.beta(3, 2), stats.beta(1, 1)

    def chance(law):
        others = [other for other in laws if other is not law]
        return integrate.quad(lambda x: law.pdf(x) * others[0].cdf(x) * others[1].cdf(x), 0, 1)[0]

    expected = 50_000 * np.array([chance(law) for law in laws])
    assert stats.chisquare(np.bincount(arms), expected).pvalue > 1e-4
