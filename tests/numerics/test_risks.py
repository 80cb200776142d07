"""The risk measures that have no loss, against their definitions."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import jaxbandit as jb
from helpers import finite_differences, keys, quick_only
from jaxbandit._cli import main
from jaxbandit.risks import CVaR, MeanVariance, Quantile, from_function
from reference import cvar

pytestmark = pytest.mark.usefixtures("x64")


def semideviation(samples, weights, aversion):
    mean = weights @ samples
    return mean - aversion * weights @ jnp.maximum(mean - samples, 0)


MEASURES = {
    "cvar": CVaR(0.3),
    "quantile": Quantile(0.3),
    "mean_variance": MeanVariance(0.4),
    "own": from_function(semideviation, aversion=0.5),
}


@given(seed=st.integers(0, 10**6), alpha=st.floats(1e-3, 1))
def test_the_values_are_those_of_the_definitions(seed, alpha):
    rng = np.random.default_rng(seed)
    y = rng.integers(-4, 5, 9) * 10.0 ** rng.integers(-3, 4)  # With ties, in any order.
    weights = rng.random(9) * (np.arange(9) != rng.integers(9))
    mean = np.average(y, weights=weights)
    expected = {
        CVaR(alpha): cvar(y, alpha, weights),
        Quantile(alpha): np.quantile(y, alpha, weights=weights, method="inverted_cdf"),
        MeanVariance(alpha): mean - alpha * np.average((y - mean) ** 2, weights=weights),
        CVaR(1): mean,
    }
    for measure, value in expected.items():
        assert jb.risk(measure, y, weights) == pytest.approx(value, rel=1e-9, abs=1e-9)
    shortfall = np.average(np.maximum(mean - y, 0), weights=weights)
    assert jb.risk(MEASURES["own"], y, weights) == pytest.approx(mean - shortfall / 2, abs=1e-9)


@pytest.mark.parametrize("double", [False, True])
def test_a_quantile_on_a_step_of_the_distribution_function_is_the_lower_value(double):
    with jax.enable_x64(double):
        for n in (10, 100_000):
            for tenths in range(1, 11):
                assert jb.risk(Quantile(tenths / 10), np.arange(1.0, n + 1)) == n * tenths / 10
        assert jb.risk(Quantile(0.3), [1.0, 2, 3, 4], [0.1, 0.2, 0.3, 0.4]) == 2


@pytest.mark.parametrize("name", quick_only(MEASURES, "cvar"))
def test_gradients_in_the_samples_the_weights_and_the_level(name):
    rng = np.random.default_rng(0)
    point = jax.tree.map(np.float64, MEASURES[name]), rng.normal(size=6), rng.random(6)

    def value(point):
        return jb.risk(*point)

    slopes, expected = jax.grad(value)(point), finite_differences(value, point)
    for ours, theirs in zip(jax.tree.leaves(slopes), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize("name", quick_only(MEASURES, "cvar"))
def test_a_noise_is_shifted_by_its_risk(name):
    def mean_paid(noise):
        env = jb.envs.Linear([0.0], [[1.0]], noise)
        return np.array(jb.rollout(jb.Uniform(), env, keys(1)[0], 50).reward)

    law, outcomes, odds = stats.norm(scale=2), np.array([[-3.0, 1, 2]]), np.array([[0.2, 0.3, 0.5]])
    of_gaussian, of_atoms = {
        "cvar": (integrate.quad(law.ppf, 0, 0.3)[0] / 0.3, (0.2 * -3 + 0.1) / 0.3),
        "quantile": (law.ppf(0.3), 1),
        "mean_variance": (-0.4 * 4, 0.7 - 0.4 * (4.1 - 0.49)),
        "own": (0.5 * law.expect(lambda y: y, ub=0), 0.7 - 0.5 * 0.2 * 3.7),
    }[name]
    measure, mean = MEASURES[name], jb.losses.Mean()
    shifted, plain = (mean_paid(jb.envs.GaussianNoise(m, 2)) for m in (measure, mean))
    np.testing.assert_allclose(plain - shifted, of_gaussian, atol=1e-5)
    paid = mean_paid(jb.envs.DiscreteNoise(measure, outcomes, odds))
    np.testing.assert_allclose(np.unique(paid), outcomes[0] - of_atoms)


def test_a_table_and_a_report_judge_by_a_measure():
    rewards = {"safe": [3.0, 4, 5], "wild": [0.0, 2, 9, 9, 30]}
    frame = pd.DataFrame([(a, r) for a, rs in rewards.items() for r in rs], columns=["a", "r"])
    env = jb.envs.Table.from_frame(frame, arm="a", reward="r", loss=CVaR(0.5))
    results = jb.simulate(jb.Uniform(), env, 40, 3, record=("action", "reward"))
    gap = (3 + 4 / 2) / 1.5 - (0 + 2 + 9 / 2) / 2.5
    np.testing.assert_allclose(results.regret[0, :, -1], gap * results.action[0].sum("t"))
    reported = jb.reward_summary(results, CVaR(0.33))["risk"].item()
    assert reported == pytest.approx(np.mean([cvar(run, 0.33) for run in results.reward[0].values]))


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "value"), [("cvar:0.5", "2.6"), ("quantile:0.5", "9")])
def test_trial_takes_a_measure(tmp_path, capsys, flag, value):
    path = tmp_path / "trial.csv"
    path.write_text("a,r\n" + "safe,3\nsafe,4\nsafe,5\nwild,0\nwild,2\nwild,9\nwild,9\nwild,30\n")
    options = ["--risk", flag, "--horizon", "60", "--runs", "4", "--out", str(tmp_path / "a.png")]
    main(["trial", str(path), "--arm", "a", "--reward", "r", *options])
    assert re.search(rf"wild +5 +10(\.0+)? .* {value}(\.?0+)? ", capsys.readouterr().out)


def test_discrete_arms_pay_by_their_laws_and_are_judged_by_their_risks():
    outcomes, odds = np.array([[0, 5, 1], [2, 2, -1]]), np.array([[0.2, 0, 0.8], [0.5, 0.4, 0.1]])
    env = jb.envs.Discrete(outcomes, odds, CVaR(0.25))
    run = jb.rollout(jb.Uniform(), env, keys(1)[0], 20_000)
    paid = pd.crosstab(np.array(run.action), np.array(run.reward), normalize="index")
    assert list(paid) == [-1, 0, 1, 2]
    np.testing.assert_allclose(paid, [[0, 0.2, 0.8, 0], [0.1, 0, 0, 0.9]], atol=0.015)
    assert run.regret[-1] == pytest.approx((0.8 - 0.2) * np.sum(run.action == 0))


def test_drawn_laws_are_uniform_on_the_simplex():
    laws = jax.vmap(jb.envs.random_discrete(CVaR(0.1)).start)(keys(1000))
    odds = np.array(laws.probabilities)
    assert stats.kstest(odds[..., 3].ravel(), stats.beta(1, 10).cdf).pvalue > 1e-3
    np.testing.assert_allclose(laws.theta[0], [cvar(np.arange(11) / 10, 0.1, p) for p in odds[0]])


@pytest.mark.parametrize("kind", [jb.ConvexLinUCB, jb.LinUCBOGD, jb.Thompson, jb.SquareCB])
def test_a_policy_that_needs_a_loss_names_those_that_do_not(kind):
    with pytest.raises(TypeError, match=r"convex loss.*DirichletThompson.*AutoBandit.*CVaRUCB"):
        kind(CVaR(0.1))
