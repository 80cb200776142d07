import functools

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.losses import Entropic
from jaxbandit.risks import CVaR
from jaxbandit.theory import bayes_optimum

FLAT = 1, 1


@pytest.mark.parametrize(
    ("arms", "horizon", "risk", "value"),
    [
        ([0.5, FLAT], 60, None, 36.537602),
        ([FLAT, 0.5], 60, Entropic(-0.3), 30.715258),
        ([0.5, (6e9, 4e9)], 60, CVaR(0.1), 30.490639),
        ([FLAT] * 2, 60, None, 38.562343246635564),  # Published by Jacko.
        ([FLAT] * 5, 10, None, 6.659988),
        pytest.param([FLAT] * 2, 200, None, 400 / 3 - 2.239252, marks=pytest.mark.slow),
        ([0.5, FLAT], 60, Entropic(1e-9), 36.537602),
        ([0.5, FLAT], 60, CVaR(1.0), 36.537602),
        ([-2, 3, 1], 5, Entropic(-500), 15),
    ],
)
def test_the_exact_values(arms, horizon, risk, value):
    assert bayes_optimum(arms, horizon, risk).value == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("alpha", [0.05, 0.3, 0.8])
def test_cvar_equals_a_plain_recursion_over_every_threshold(alpha):
    pay, priors, horizon = 0.437, [(1, 1), (3, 2)], 6

    @functools.cache
    def shortfall(threshold, sure, counts):
        if sure + np.sum(counts) == horizon:
            return max(threshold - pay * sure - counts[0] - counts[2], 0)
        options = [shortfall(threshold, sure + 1, counts)]
        for coin, prior in enumerate(priors):
            odds = np.add(prior, counts[2 * coin : 2 * coin + 2])
            after = (tuple(counts + np.eye(4, dtype=int)[2 * coin + side]) for side in (0, 1))
            options.append(odds @ [shortfall(threshold, sure, each) for each in after] / odds.sum())
        return min(options)

    totals = [pay * sure + heads for sure in range(7) for heads in range(7 - sure)]
    best = max(q - shortfall(q, 0, (0, 0, 0, 0)) / alpha for q in totals)
    assert bayes_optimum([FLAT, pay, (3, 2)], horizon, CVaR(alpha)).value == pytest.approx(best)


@pytest.mark.slow
@pytest.mark.parametrize("risk", [None, Entropic(-0.5), CVaR(0.3)])
def test_the_policy_earns_the_value(risk):
    best = bayes_optimum([0.1, FLAT, 0.55, (3, 2)], 12, risk)
    found = jb.objective(best.policy, best.env, jax.random.key(0), 12, 40_000, "reward", risk)
    assert found == pytest.approx(best.value, abs=0.04)


@pytest.mark.slow
def test_the_policy_plays_like_any_other():
    policy, shown = bayes_optimum([FLAT, 0.3, 0.4], 9).policy, np.tile(np.eye(3), (9, 1, 1))
    masked = jb.envs.Scripted(
        shown, np.full((9, 3), 0.5), mask=np.tile([False, True, True], (9, 1))
    )
    assert (jb.simulate(policy, masked, 9, 2, record="action").action == 2).all()
    with pytest.warns(RuntimeWarning, match="range"):
        jb.simulate(policy, jb.envs.Scripted(shown, np.full((9, 3), 0.5)), 9, 2)
    with pytest.raises(ValueError, match="planned for 3 arms and 9 rounds"):
        policy.start(jb.Spec(3, 3, 10))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([FLAT] * 3, 200), "too large"),
        (([FLAT] * 400, 10**6), "too large"),
        (([(0, 1)], 5), "prior of arm 0"),
        (([(1, 2, 3)], 5), "a payment or a pair"),
        (([FLAT], 5, jb.losses.Expectile(0.1)), "learn a policy with tune"),
    ],
)
def test_what_cannot_be_solved_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bayes_optimum(*arguments)
