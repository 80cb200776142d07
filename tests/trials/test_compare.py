"""`compare` and `plan`, against SciPy, least squares and laws whose risk is known."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from helpers import needs_data
from jaxbandit.losses import Expectile, Mean
from jaxbandit.risks import CVaR, Quantile
from reference import cvar

pytestmark = pytest.mark.filterwarnings("ignore:.*too small for the")
COLUMNS = {"arm": "arm", "reward": "y"}
MEASURES = {
    "expectile": (Expectile(0.1), lambda y: stats.expectile(y, 0.1)),
    "cvar": (CVaR(0.25), lambda y: np.sort(y)[: len(y) // 4].mean()),
}
LAWS = {
    "gaussian": stats.norm.ppf,
    "skewed": stats.lognorm(1).ppf,
    "skewed down": np.log,
    "heavy": stats.t(3).ppf,
}


def frame_of(rewards):
    """A row of the array for each arm, and a column for each block."""
    arms, blocks = np.indices(np.shape(rewards)).reshape(2, -1)
    return pd.DataFrame({"arm": arms, "block": blocks, "y": np.ravel(rewards)}).dropna()


def compared(rewards, risk=Mean(), **options):  # noqa: B008
    return jb.compare(frame_of(rewards), **COLUMNS, risk=risk, **options)


def holds(table, name, value):
    return (table[f"{name}_low"] <= value) & (value <= table[f"{name}_high"])


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", MEASURES)
def test_the_intervals_cover_at_usual_sizes(name, law, fewer):
    (measure, truth), quantile = MEASURES[name], LAWS[law]
    population, rng = quantile((np.arange(100_000) + 0.5) / 100_000), np.random.default_rng(0)
    arms, sizes = (300, (8, 16, 50)) if fewer == 1 else (100, (16,))
    for n in sizes:
        table = compared(quantile(rng.random((arms, n))), measure)
        assert holds(table, "risk", truth(population)).mean() >= 0.88
        assert holds(table, "mean", population.mean()).mean() >= 0.88
        assert table.too_few.mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", MEASURES)
def test_at_50_rows_they_are_at_most_twice_as_wide_as_the_plain_bootstraps(name):
    rng, (measure, _) = np.random.default_rng(0), MEASURES[name]
    rewards = rng.normal(size=(30, 50))
    draws = np.sort(rewards[:, rng.integers(50, size=(400, 50))])
    risks = (draws[..., :12].sum(-1) + draws[..., 12] / 2) / 12.5
    for _ in range(20 if name == "expectile" else 0):
        weights = np.where(draws < risks[..., None], 0.9, 0.1)
        risks = np.sum(weights * draws, -1) / weights.sum(-1)
    table, plain = compared(rewards, measure), np.ptp(np.quantile(risks, [0.025, 0.975], 1), 0)
    assert 1 < (table.risk_high - table.risk_low).mean() / plain.mean() <= 2


@pytest.mark.parametrize(("n", "block"), [(4, None), (50, None), (4, "block"), (16, "block")])
def test_equal_arms_seldom_have_a_winner(n, block, fewer):
    trials = 200 // min(fewer, 5)
    rng, wins = np.random.default_rng(0), np.zeros(2)
    for _ in range(trials):
        rewards = rng.normal(size=(2, n)) + bool(block) * 3 * rng.normal(size=n)
        verdict = compared(rewards, Expectile(0.1), block=block).attrs["verdict"]
        wins += ["has the best mean" in verdict, "has the best 0.1-expectile" in verdict]
    assert wins.max() <= trials / 10


@pytest.mark.parametrize(("clicks", "n"), [(0, 302), (3, 40), (40, 40), (500, 90_000)])
def test_clicks_get_the_interval_of_clopper_and_pearson(clicks, n):
    row = compared([np.arange(n) < clicks]).iloc[0]
    exact = stats.binomtest(clicks, n).proportion_ci()
    np.testing.assert_allclose([row.mean_low, row.mean_high], exact, atol=0.08 * np.ptp(exact))


@pytest.mark.slow
def test_large_arms_get_the_textbook_intervals_and_chances():
    rewards = np.random.default_rng(0).normal([[0], [0.01]], [[1], [2]], (2, 40_000))
    table, errors = compared(rewards, Quantile(0.5)), stats.sem(rewards, axis=1)
    gap, error = np.diff(rewards.mean(axis=1))[0], np.hypot(*errors)
    np.testing.assert_allclose(table.risk, np.quantile(rewards, 0.5, 1, method="inverted_cdf"))
    np.testing.assert_allclose(table.mean_high - table.mean_low, 3.92 * errors, rtol=0.07)
    np.testing.assert_allclose(table.risk_high - table.risk_low, 4.91 * errors, rtol=0.25)
    ends = table.loc[1, ["mean_diff_low", "mean_diff_high"]].to_numpy(float)
    np.testing.assert_allclose(ends, gap + np.array([-1.96, 1.96]) * error, atol=0.2 * error)
    assert table.p_best_mean[1] == pytest.approx(stats.norm.cdf(gap / error), abs=0.04)


def test_minimising_judges_the_high_results_and_mirrors_everything():
    rewards = np.random.default_rng(0).gamma([[2], [9]], 1, (2, 24))
    low, high = compared(rewards, CVaR(0.25), minimise=True), compared(-rewards, CVaR(0.25))
    np.testing.assert_allclose(low.risk, np.sort(rewards)[:, -6:].mean(axis=1))
    np.testing.assert_allclose(
        low[["risk_low", "mean_diff_high"]], -high[["risk_high", "mean_diff_low"]]
    )
    assert low.p_best[0] > 0.99
    assert low.attrs["verdict"] == "0 has the best mean.\n0 has the best CVaR at 0.25."


def test_the_verdict_names_the_trade_off_and_what_cannot_be_told():
    verdict = compared([[4, 5] * 50, [0, 16] * 50, [0, 16.1] * 50], Expectile(0.1)).attrs["verdict"]
    assert verdict.splitlines() == [
        "By the mean, the data cannot tell 2 apart from 1.",
        "0 has the best 0.1-expectile.",
        "Compared with 2, 0 has so far been 3.55 lower on average, and 2.49 higher by the "
        "0.1-expectile.",
    ]


def test_a_tail_that_the_sample_cannot_show_is_marked_and_wins_nothing():
    rewards = np.random.default_rng(0).normal([[0], [50]], 1, (2, 30))
    with pytest.warns(UserWarning, match="n is too small for the CVaR at 0.01 of every arm"):
        table = compared(rewards, CVaR(0.01))
    assert "1 has the best mean" in table.attrs["verdict"]
    assert "has the best CVaR" not in table.attrs["verdict"]


@pytest.mark.parametrize("block", [None, "block"])
@pytest.mark.parametrize("rewards", [[[3], [4]], [[7] * 9] * 2, [[1, 2], [5, np.nan]], [[2, 3]]])
def test_next_to_no_data_gives_numbers_and_no_winner(rewards, block):
    table = compared(rewards, CVaR(0.25), block=block)
    assert np.isfinite(table.to_numpy(float)).all()
    assert table.too_few.all()
    assert "has the best" not in table.attrs["verdict"]


def test_blocks_give_the_paired_t_interval_and_cancel_the_years():
    rng = np.random.default_rng(0)
    rewards = rng.normal([[0], [1]], 1, (2, 200)) + 30 * rng.normal(size=200)
    table, paired = compared(rewards, CVaR(0.25), block="block"), stats.ttest_rel(*rewards[::-1])
    ends = table.loc[1, ["mean_diff_low", "mean_diff_high"]].to_numpy(float)
    np.testing.assert_allclose(ends, paired.confidence_interval(), atol=0.06)
    np.testing.assert_allclose(table.risk, [cvar(each, 0.25) for each in rewards])
    assert "1 has the best mean" in table.attrs["verdict"]
    assert "cannot tell" in compared(rewards).attrs["verdict"]


def test_many_rows_of_few_years_are_no_more_certain_than_those_years():
    rng = np.random.default_rng(0)
    years = rng.normal(size=(2, 10))
    frame = pd.concat([frame_of(years + rng.normal(size=(2, 10))) for _ in range(300)])
    table = jb.compare(frame, **COLUMNS, risk=Mean(), block="block")
    widths = (table.mean_high - table.mean_low) / (2 * 2.26 * stats.sem(years, axis=1))
    assert widths.between(0.95, 1.3).all()


def test_arms_that_missed_years_get_the_means_of_the_additive_model():
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(4, 12)) + np.linspace(0, 20, 12)
    rewards[0, 6:] = rewards[1, :6] = rewards[2, ::3] = np.nan
    frame = frame_of(rewards)
    design = np.c_[np.eye(4)[frame.arm], np.eye(12)[frame.block]]
    effects = np.linalg.lstsq(design, frame.y)[0]
    with pytest.warns(UserWarning, match="share no block.*: 0 and 1"):
        table = compared(rewards, block="block")
    np.testing.assert_allclose(table["mean"], effects[:4] + effects[4:].mean())
    assert table.blocks.tolist() == [6, 6, 8, 12]
    assert holds(table, "mean_diff", 0).all()


def test_arms_that_no_chain_of_blocks_joins_are_not_ranked():
    rewards = np.random.default_rng(0).normal([[0], [0], [9]], 1, (3, 12))
    rewards[:2, 6:] = rewards[2, :6] = np.nan
    with pytest.warns(UserWarning, match="2 groups that share no block"):
        table = compared(rewards, block="block")
    assert table.p_best.isna().all()
    assert table.mean_diff.isna().tolist() == [False, False, True]
    shares = jb.plan(frame_of(rewards), **COLUMNS, risk=Mean(), block="block", plots=9).plots
    assert shares[2] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arm": "variety"}, "no column 'variety'"),
        ({"block": "arm"}, "named twice"),
        ({"baseline": 7}, "baseline must be one of 0 and 1"),
        ({"reward": "note"}, "must hold numbers"),
        ({"reward": "wild"}, "infinite"),
    ],
)
def test_bad_input_is_named(options, message):
    frame = frame_of(np.eye(2)).assign(note="wet", wild=np.inf)
    with pytest.raises(ValueError, match=message):
        jb.compare(frame, **COLUMNS | options, risk=Mean())


@needs_data
def test_the_four_published_trials():
    def table(name, reward="yield", **options):
        frame = pd.read_csv(Path(os.environ["JAXBANDIT_DATA"], f"{name}.txt"), sep="\t")
        return jb.compare(frame, reward=reward, risk=Expectile(0.1), **options)

    means = table("theobald.covariate", arm="gen", block=["year", "env"])["mean"].nlargest(4)
    assert means.round(3).to_dict() == {"G04": 6.82, "G10": 6.82, "G02": 6.641, "G08": 6.633}
    oats = table("yates.oats", arm=["gen", "nitro"])["mean"]
    assert (len(oats), oats.idxmax(), round(oats.max(), 3)) == (12, ("Marvellous", 0.6), 126.833)
    worms = table("beall.webworms", "y", arm="trt", minimise=True)
    assert (worms.p_best_mean.idxmax(), round(worms["mean"].min(), 3)) == ("T4", 0.412)
    with pytest.warns(UserWarning, match="18 rows lack a value"):
        nursery = table("stroup.nin", arm="gen")
    assert len(nursery) == 56
    assert "has the best" not in nursery.attrs["verdict"]


def test_a_plan_follows_the_chances_and_gives_new_arms_their_share():
    frame = frame_of(np.random.default_rng(0).normal([[0], [0.1], [-5]], 1, (3, 30)))
    chances = jb.compare(frame, **COLUMNS, risk=CVaR(0.25)).p_best
    plots = jb.plan(frame, **COLUMNS, risk=CVaR(0.25), plots=100, new=[7]).plots
    assert (plots.sum(), plots[2], plots[7]) == (100, 0, 25)
    np.testing.assert_allclose(plots.iloc[:3], 75 * chances, atol=1)
    with pytest.raises(ValueError, match="has results already"):
        jb.plan(frame, **COLUMNS, risk=Mean(), plots=5, new=[1])


@pytest.mark.parametrize(("plots", "new"), [(1, 0), (3, 2), (2, 5), (24, 1)])
def test_a_small_batch_is_used_up_and_reaches_the_new_arms_first(plots, new):
    frame, names = frame_of(np.random.default_rng(0).normal(size=(40, 4))), range(40, 40 + new)
    table = jb.plan(frame, **COLUMNS, risk=Mean(), plots=plots, new=names)
    assert table.plots.sum() == plots
    assert table.plots.min() == 0
    assert (table.plots[table.n == 0] > 0).sum() == min(plots, new)


def test_one_wild_result_does_not_take_the_whole_batch():
    frame = frame_of([[4, 5, 6], [6, 7, 8], [50, np.nan, np.nan]])
    assert jb.plan(frame, **COLUMNS, risk=Mean(), plots=24).plots.min() == 4


def test_a_steady_gap_shows_in_six_uneven_years():
    years = np.array([3.1, 5.9, 4.4, 7.2, 4.9, 5.5])
    table = compared([years, years - [0.6, 0.55, 0.1, 0.76, 0.72, 0.59]], block="block")
    assert -1 < table.mean_diff_low[1] < -0.79 < -0.31 < table.mean_diff_high[1] < -0.1


@pytest.mark.parametrize("sign", [1, -1])
def test_an_arm_that_missed_the_bad_years_is_not_called_the_safest(sign):
    years = np.repeat([-1.5, 1, -2, 0.3, 0.9, 0.2, 0.5, 0.8], 6)
    noise = np.random.default_rng(0).normal(0, 0.1, (2, len(years)))
    steady, frail = 9 + 0.5 * years + noise[0], 10 + 2 * years + noise[1]
    assert stats.expectile(frail, 0.1) < stats.expectile(steady, 0.1)
    frame = pd.concat(
        pd.DataFrame({"arm": arm, "y": sign * y, "year": years})
        for arm, y in {"steady": steady, "frail": frail}.items()
    ).query("arm == 'steady' or year > 0")
    given = COLUMNS | {"block": "year", "minimise": sign < 0}
    with pytest.warns(UserWarning, match="too small|holds no result of frail"):
        table = jb.compare(frame, **given, risk=Expectile(0.1))
    assert table.risk.idxmax() == ("frail" if sign > 0 else "steady")
    assert table.attrs["winner"] is None
    assert "holds no result of frail" in table.attrs["verdict"]
    assert "has the best 0.1-expectile" not in table.attrs["verdict"]
    assert jb.plan(frame, **given, risk=Expectile(0.1), plots=40).plots["steady"] >= 10
    assert "holds no" not in jb.compare(frame, **given, risk=Mean()).attrs["verdict"]
