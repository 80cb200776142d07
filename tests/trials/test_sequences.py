"""Intervals that hold at all times: `confidence_sequence`, `Agent.verdict` and `status`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import optimize, stats

import jaxbandit as jb
from benchmarks import sequential
from jaxbandit._cli import main
from jaxbandit.losses import Expectile, Mean
from jaxbandit.risks import CVaR, MeanVariance, Quantile

REWARDS = np.random.default_rng(0).beta(2, 5, 1000)


def test_the_ends_are_where_a_plain_numpy_gambler_has_won():
    shares, stakes = 0.9 / 2.0 ** np.arange(12), np.r_[np.ones(8), np.full(4, 0.25)] / 9

    def evidence(z, sign):
        slopes = np.abs(0.1 - (z > REWARDS)) * (REWARDS - z)
        gains = slopes / (0.9 * z) if sign > 0 else -slopes / (0.1 * (1 - z))
        return np.max(stakes @ np.cumprod(1 + np.outer(shares, gains), axis=1)) - 40

    low, high = (
        optimize.brentq(evidence, 0.12, 0.17, (1,)),
        optimize.brentq(evidence, 0.16, 0.2, (-1,)),
    )
    found = jb.confidence_sequence(Expectile(0.1), REWARDS, (0, 1))
    assert low - 3e-4 < found.low.iloc[-1] <= low < high <= found.high.iloc[-1] < high + 3e-4
    assert found.low.is_monotonic_increasing
    pd.testing.assert_frame_equal(
        jb.confidence_sequence(Expectile(0.1), REWARDS[:99], (0, 1)), found[:99]
    )


def test_a_mean_is_no_wider_than_two_other_packages_give():
    rewards = (np.arange(1, 1001) * (5**0.5 - 1) / 2 % 1) ** 2
    low, high = jb.confidence_sequence(Mean(), rewards, (0, 1)).iloc[-1]
    assert 0.298 <= low < 1 / 3 < high <= 0.366


@pytest.mark.parametrize("name", sequential.MEASURES)
def test_few_sequences_ever_miss(name, fewer):
    missed, width = sequential.missed(
        sequential.MEASURES[name], stats.beta(2, 5).ppf, 1000 if fewer == 1 else 40
    )
    assert missed <= 0.05
    assert width <= (0.03 if "expectile" in name else 0.04)


def test_a_quantile_needs_no_bounds_and_settles_on_an_atom():
    rng = np.random.default_rng(0)
    wild = jb.confidence_sequence(Quantile(0.5), rng.standard_cauchy(1000))
    assert wild.iloc[0].tolist() == [-np.inf, np.inf]
    assert -0.3 < wild.low.iloc[-1] < 0 < wild.high.iloc[-1] < 0.3
    assert jb.confidence_sequence(Quantile(0.5), rng.integers(3, size=1000)).iloc[-1].tolist() == [
        1,
        1,
    ]


def test_one_bound_gives_one_end_and_sorted_rewards_are_noticed():
    both, lower = (
        jb.confidence_sequence(Mean(), REWARDS, (0, high)).iloc[-1] for high in (1, None)
    )
    assert lower.tolist() == [pytest.approx(both.low, abs=3e-3), np.inf]
    with pytest.warns(UserWarning, match="law has changed, or they are sorted"):
        assert jb.confidence_sequence(Mean(), np.sort(REWARDS), (0, 1)).iloc[-1].isna().all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((Mean(), REWARDS), "give bounds"),
        ((Mean(), REWARDS, (0, 0.5)), "within the bounds"),
        ((Mean(), [0.5, np.nan], (0, 1)), "finite"),
        ((Mean(), REWARDS, (0, 1), 5), "delta"),
        ((MeanVariance(1), REWARDS, (0, 1)), "no confidence sequence"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        jb.confidence_sequence(*given)


def run(agent, rates, size=100, seed=0):
    rng = np.random.default_rng(seed)
    for rate in rates:
        chosen = agent.choose(size)
        agent.learn(
            chosen.id, rng.random(size) < chosen.arm.map(dict(zip("abc", rate, strict=False)))
        )
    return agent


@pytest.mark.slow
def test_an_agent_names_the_winner_under_drift_and_status_says_the_same(tmp_path, capsys):
    agent = jb.Agent(jb.BetaThompson(), [*"abc"], tmp_path / "log", least_probability=0.15)
    assert agent.verdict().attrs["winner"] is None
    run(agent, np.linspace(0.05, 0.65, 12)[:, None] + [0, 0.3, 0])
    table = agent.verdict(baseline="a")
    assert (table.attrs["winner"], table.attrs["stop"]) == ("b", True)
    assert table.mean_diff_low["b"] < 0.3 < table.mean_diff_high["b"]
    assert "have changed over time" in table.attrs["verdict"]
    history = agent.verdict(over_time=True)
    assert history.mean_diff_low["b"].iloc[-1] == table.mean_diff_low["b"]
    main(["status", str(tmp_path / "log"), "--baseline=a", "--out", str(tmp_path / "status.png")])
    assert table.attrs["verdict"] in capsys.readouterr().out
    assert imread(tmp_path / "status.png").shape[1] > 500
    given = {"arm": "arm", "reward": "reward", "risk": Mean()}
    with pytest.warns(UserWarning, match="agent's log"):
        jb.compare(agent.log, **given)
    assert "agent's log" in jb.plan(agent.log, **given, plots=5).attrs["verdict"]
    agent.log.to_csv(tmp_path / "log.csv")
    flags = [f"--{name}={value}" for name, value in (given | {"risk": "mean"}).items()]
    main(["trial", str(tmp_path / "log.csv"), *flags, "--tables-only"])
    assert "agent's log" in capsys.readouterr().out


@pytest.mark.slow
def test_under_drift_no_arm_keeps_an_interval_that_misses_its_own_mean():
    agent, rng, blank = jb.Agent(jb.Uniform(), [*"ab"]), np.random.default_rng(0), []
    for rate in np.linspace(0.1, 0.55, 16):
        chosen = agent.choose(100)
        agent.learn(chosen.id, rng.random(100) < rate + 0.15 * (chosen.arm == "b"))
        table = agent.verdict()
        assert not ((table.mean_low > table["mean"]) | (table.mean_high < table["mean"])).any()
        blank.append(table.mean_low.isna().sum())
    assert set(blank) == {0, 2}
    agent.correct(chosen.id.iloc[0], 7.0)
    with pytest.raises(ValueError, match="Yours run from 0 to 7"):
        agent.verdict()
    assert (
        "by the CVaR at 0.5 until both"
        in agent.verdict(CVaR(0.5), bounds=(0, None)).attrs["verdict"]
    )


@pytest.mark.slow
def test_rewards_that_come_late_by_their_size_name_no_winner():
    agent, rng = (
        jb.Agent(jb.BetaThompson(), [*"abc"], least_probability=1 / 3),
        np.random.default_rng(0),
    )
    chosen = agent.choose(900).assign(reward=rng.random(900) < 0.5)
    come = chosen[chosen.reward | (chosen.arm != "b")]  # The failures of b are slow to show.
    agent.learn(come.id, come.reward)
    for risk in (Mean(), CVaR(0.9)):
        table = agent.verdict(risk)
        assert (table["mean"]["b"], table.attrs["winner"]) == (1, None)
        assert "count at their worst" in table.attrs["verdict"]


@pytest.mark.slow
def test_a_starved_arm_is_named_with_the_remedy():
    verdict = run(jb.Agent(jb.BetaThompson(), [*"abc"]), [[0.1, 0.6, 0.1]] * 40, 10).verdict()
    assert "starved a and c" in verdict.attrs["verdict"]
    assert "least_probability" in verdict.attrs["verdict"]


@pytest.mark.slow
def test_contexts_that_the_logger_favoured_do_not_decide_the_verdict():
    rng = np.random.default_rng(0)
    rich = rng.random(3000) < 0.5
    odds = np.where(rich, 0.8, 0.2)
    log = pd.DataFrame(
        {"rich": 1.0 * rich, "b": rng.random(3000) < odds, "y": 0.7 * rich + 0.3 * rng.random(3000)}
    )
    log = log.assign(arm=np.where(log.b, "b", "a"), p=np.where(log.b, odds, 1 - odds))
    agent = jb.Agent(jb.Uniform(), [*"ab"])
    agent.learn_from(log, arm="arm", reward="y", context="rich", probability="p")
    table = agent.verdict(Expectile(0.1), (0, 1))
    assert table.mean_diff_low["b"] < 0 < table.mean_diff_high["b"] < 0.15
    assert table.attrs["winner"] is None
    # Both means are 0.5, and the plain averages 0.29 and 0.71.
    np.testing.assert_allclose(table[["mean_low", "mean", "mean_high"]], 0.5, atol=0.1)


@pytest.mark.parametrize("name", sequential.EQUAL)
def test_equal_arms_seldom_have_a_winner_however_often_it_is_asked(name, fewer):
    stops = sequential.stops(*sequential.EQUAL[name], trials=1000 if fewer == 1 else 40)
    assert np.isfinite(stops).mean() <= 0.05


@pytest.mark.slow
def test_given_rows_may_be_sorted_and_arms_that_never_met_are_pointed_out():
    log = pd.DataFrame(
        {"arm": np.repeat([*"ab"], 500), "y": np.r_[np.arange(500) < 100, np.arange(500) < 300]}
    )
    agent = jb.Agent(jb.Uniform(), [*"ab"])
    agent.learn_from(log, arm="arm", reward="y", probability=0.5)
    row = agent.verdict().loc["b"]
    assert 0.2 < row.mean_diff_low < 0.4 < row.mean_diff_high
    verdict = run(jb.Agent(jb.UCB(), [*"ab"]), [[0.1, 0.9]] * 50, 1).verdict().attrs["verdict"]
    assert "b has had few or none with a" in verdict
