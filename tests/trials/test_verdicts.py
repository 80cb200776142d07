"""The errors and the power of `compare`, and that its parts agree with each other."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_compare import COLUMNS, compared, frame_of

import jaxbandit as jb
from benchmarks import verdicts
from helpers import needs_data
from jaxbandit._cli import main
from jaxbandit._trials.pairs import Law, Pair
from jaxbandit._trials.spreads import least_lead
from jaxbandit.losses import Expectile, Mean
from jaxbandit.risks import CVaR, MeanVariance, Quantile, from_function

pytestmark = pytest.mark.filterwarnings("ignore:.*too small for the")
ENDS = ["mean_diff_low", "mean_diff_high"]


def test_the_chance_of_two_small_arms_is_scipys_exact_permutation_test():
    rewards = np.random.default_rng(0).lognormal([[0], [1]], 1, (2, 6))

    def welch(x, y, axis):
        return stats.ttest_ind(x, y, axis=axis, equal_var=False).statistic

    p = stats.permutation_test(rewards[::-1], welch, alternative="greater").pvalue
    assert 1 - compared(rewards).p_best[1] == pytest.approx(p - 0.5 / 924, abs=5e-4)


@pytest.mark.parametrize("paired", [False, True])
def test_the_bootstrap_with_own_spreads_is_that_of_plain_numpy(paired):
    rng, shape = np.random.default_rng(0), (2, 10**5, 12)
    rewards = [[3], [1]] * (rng.normal(size=12) - rng.exponential(size=(2, 12)))
    sides, places = rng.integers(2, size=shape), rng.integers(12, size=shape)
    if paired:
        sides[1], places[1] = 1 - sides[0], places[0]
    dealt = rewards.std(axis=1)[:, None, None] * stats.zscore(rewards, axis=1)[sides, places]
    test, value = stats.ttest_rel if paired else stats.ttest_ind, np.subtract(*rewards.mean(axis=1))
    reach = np.quantile(test(*dealt, axis=1).statistic, 0.97) * value / test(*rewards).statistic

    laws = (Law(np.sort(y), np.ones(12), np.argsort(y) if paired else None) for y in rewards)
    given = Pair(*laws, paired), Mean(), 2, np.array([[-np.inf, np.inf]] * 2)
    assert value - least_lead(*given) == pytest.approx(reach, rel=0.08)


def test_a_wide_arm_does_not_win_by_having_missed_its_tail():
    narrow = stats.gumbel_l.ppf((np.arange(14) + 0.5) / 14)
    lucky = stats.gumbel_l.ppf((np.arange(2, 16) + 0.5) / 16)  # Without its worst two.
    rewards = np.array([narrow, 3 * (lucky + 1.82) - 1.82])  # Both laws have the expectile −1.82.
    for each in (rewards, rewards[::-1], 1e6 + 1e3 * rewards):
        assert compared(each, Expectile(0.1)).attrs["winner"] is None
    assert compared(rewards + np.c_[[0, 1]], Expectile(0.1)).attrs["winner"] == 1


def test_blocks_that_add_nothing_leave_the_doubt_about_a_wide_arm():
    levels = (np.arange(14) + 0.5) / 14
    wide = 24 + 6 * np.random.default_rng(0).permutation(stats.laplace.ppf(levels))
    rewards = np.array([stats.norm.ppf(levels), wide])
    tables = (compared(rewards, CVaR(0.25), block=block) for block in (None, "block"))
    apart, paired = ((table.risk_diff - table.risk_diff_low)[1] for table in tables)
    assert paired == pytest.approx(apart, rel=0.2)


def test_many_narrow_rows_do_not_beat_a_few_wide_ones_where_welch_sees_no_lead():
    narrow, wide = (stats.norm.ppf((np.arange(size) + 0.5) / size) for size in (30, 10))
    rewards = np.array([narrow + 1.9, np.r_[3 * wide, np.full(20, np.nan)]])
    assert stats.ttest_ind(*rewards, equal_var=False, nan_policy="omit").pvalue > 0.05
    for each in (rewards, rewards[::-1]):
        assert compared(each).attrs["winner"] is None
    assert compared(rewards + np.c_[[0.3, 0]]).attrs["winner"] == 0


@pytest.mark.parametrize("block", [None, "block"])
def test_a_windfall_does_not_cost_an_arm_its_win(block):
    rewards = np.random.default_rng(0).uniform([[9], [19]], [[11], [21]], (2, 14))
    rewards[1, -1] = 1e4
    table = compared(rewards, CVaR(0.25), block=block)
    assert table.attrs["winner"] == 1
    assert 5 < table.risk_diff_low[1] < 10
    assert block or table.mean_diff_low[1] > 0


def test_the_verdict_and_the_interval_agree_where_a_tail_differs_alike_in_every_block():
    rewards = np.linspace([9, 19], [11, 21], 14).T
    rewards[1, -1] = 1e3
    table = compared(rewards, CVaR(0.25), block="block")
    assert (table.attrs["winner"] == 1) == (table.risk_diff_low[1] > 0)


def test_a_wide_arm_is_doubted_no_further_than_its_imagined_reward():
    table = compared(np.linspace([9, 94], [11, 106], 14).T, CVaR(0.05))
    assert table.too_few.all()
    assert table.risk_diff_low[1] == 0


def test_rewards_in_tiny_units_are_not_taken_for_yes_or_no():
    rewards = np.linspace([9, 14], [11, 22], 14).T
    np.testing.assert_allclose(compared(1e-9 * rewards)[ENDS], 1e-9 * compared(rewards)[ENDS])


@pytest.mark.slow
def test_nothing_is_imagined_beyond_the_bounds_in_blocks():
    rewards, utility = (
        np.geomspace([9, 12], [11, 120], 14).T,
        from_function(lambda y, w: w @ jnp.log(y)),
    )
    assert compared(rewards, utility, block="block", bounds=(1, None)).attrs["winner"] == 1
    with pytest.raises(ValueError, match="give bounds within which it is finite"):
        compared(rewards, utility, block="block")


@pytest.mark.parametrize("block", [None, "block"])
@pytest.mark.parametrize(
    "risk",
    [
        Expectile(0.1),
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (Quantile(0.3), MeanVariance(0.2), from_function(lambda y, w: w @ y**3))
        ),
    ],
    ids=lambda risk: type(risk).__name__,
)
def test_the_winner_the_chances_and_the_intervals_agree(risk, block):
    rng, named = np.random.default_rng(0), []
    for arms, gap in [(2, 0.3), (2, 0.8), (2, 1.2), (2, 4), (4, 1), (4, 4)]:
        rewards = rng.normal(size=(arms, 14)) + gap * np.eye(arms)[:, :1]
        leader = compared(rewards, risk, block=block).risk.idxmax()
        table = compared(rewards, risk, block=block, baseline=leader)
        beaten = (table.risk_diff_high < 0).drop(leader).all()
        assert table.attrs["winner"] == (leader if beaten else None)
        assert ("has the best" in table.attrs["verdict"].splitlines()[1]) == beaten
        assert table.p_best.sum() == pytest.approx(1)
        if arms == 2 or not beaten:
            assert (table.p_best[leader] >= 0.975) == beaten
        named.append(beaten)
    assert 0 < sum(named) < 6


def test_the_table_depends_on_neither_the_seed_nor_the_order_of_the_rows():
    frame = frame_of(np.random.default_rng(0).normal(size=(3, 9)))
    first, second = (
        jb.compare(each, **COLUMNS, risk=Expectile(0.1), seed=seed)
        for seed, each in enumerate([frame, frame[::-1]])
    )
    pd.testing.assert_frame_equal(first, second)


def test_a_baseline_is_told_who_beats_it_and_who_may_do_so_by_chance():
    noise = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    verdict = compared(noise + np.c_[[0, 0, 0, 0, 0.7, 3]], baseline=0).attrs["verdict"]
    assert "4 and 5 beat the baseline, 0. Among 5 comparisons, 4 may do so by chance" in verdict


def test_bounds_are_given_and_never_guessed():
    rewards = np.array([[0, 0, 1, 9, 2, 0, 14, 3.0]])
    plain, shifted = (compared(rewards + each, CVaR(0.5)).iloc[0] for each in (0, 1e-9))
    assert plain.risk_low == pytest.approx(shifted.risk_low)
    assert plain.risk_low < compared(rewards, CVaR(0.5), bounds=(0, None)).risk_low[0] == 0
    assert compared(-rewards, CVaR(0.5), minimise=True, bounds=(None, 0)).risk_high[0] == 0
    with pytest.raises(ValueError, match="within the bounds, from 0 to 10"):
        compared(rewards, bounds=(0, 10))


def test_the_mean_of_eight_gaussians_is_nearly_as_narrow_as_students():
    rewards = np.random.default_rng(0).normal(size=(100, 8))
    table, student = compared(rewards), 2 * stats.t.isf(0.025, 7) * stats.sem(rewards, axis=1)
    assert 1 <= np.mean((table.mean_high - table.mean_low) / student) <= 1.3


def test_blocks_in_which_two_yes_or_no_arms_agree_leave_room():
    table = compared([[0, 1, 1, 0, 1, 0, 0, 1]] * 2, block="block")
    np.testing.assert_allclose(table.loc[1, ENDS].tolist(), [-0.37, 0.37], atol=0.02)


@pytest.mark.parametrize("block", [None, "block"])
def test_a_median_that_sits_on_a_step_names_no_winner_by_a_few_rows(block):
    def ratings(*counts):
        return np.random.default_rng(counts).permutation(np.repeat([1, 2, 3, 4, 5], counts))

    even = ratings(100, 150, 255, 295, 200)
    table = compared([even, ratings(100, 150, 245, 305, 200)], Quantile(0.5), block=block)
    assert (table.risk.tolist(), table.attrs["winner"]) == ([3, 4], None)
    table = compared(
        [ratings(100, 150, 320, 230, 200), ratings(100, 150, 180, 370, 200)],
        Quantile(0.5),
        block=block,
    )
    assert table.attrs["winner"] == 1


def test_one_rating_does_not_decide_between_two_medians():
    ratings = [np.repeat([1, 2, 3, 4, 5], each) for each in ([6, 9, 8, 4, 3], [3, 4, 7, 10, 6])]
    table = compared(ratings, Quantile(0.5))
    assert (table.risk.tolist(), table.attrs["winner"]) == ([2, 4], None)
    assert compared([ratings[0], ratings[1] + 1], Quantile(0.5)).attrs["winner"] == 1


@pytest.mark.slow
def test_a_median_of_ones_own_is_as_wary_of_ties():
    ratings = [np.repeat([1, 2, 3, 4, 5], each) for each in ([6, 10, 7, 4, 3], [3, 4, 7, 10, 6])]
    median = jb.losses.from_function(lambda y, z: jnp.abs(y - z))
    assert compared(ratings, median).attrs["winner"] is None
    assert compared([ratings[0], ratings[1] + 1], median).attrs["winner"] == 1


@pytest.mark.parametrize(("blocks", "leads"), [(12, 1), (12, 4), (12, 6), (40, 15), (40, 20)])
def test_arms_that_mostly_agree_and_else_differ_by_one_get_the_sign_test(blocks, leads):
    ratings = np.resize([1, 2, 3, 4], blocks)
    table = compared([ratings, ratings + (np.arange(blocks) < leads)], block="block")
    assert table.attrs["winner"] == (1 if 0.5**leads < 0.025 else None)
    assert table.p_best[1] == pytest.approx(1 - 0.5**leads / 2, abs=0.06)


@needs_data
def test_the_differences_in_blocks_are_those_of_statsmodels():
    import statsmodels.formula.api as smf

    frame = pd.read_csv(Path(os.environ["JAXBANDIT_DATA"], "theobald.covariate.txt"), sep="\t")
    table = jb.compare(frame, arm="gen", reward="yield", risk=Mean(), block=["year", "env"])[1:]
    frame = frame.assign(y=frame["yield"], block=frame.year.astype(str) + frame.env)
    fit, names = smf.ols("y ~ gen + block", frame).fit(), [f"gen[T.{each}]" for each in table.index]
    np.testing.assert_allclose(table.mean_diff, fit.params[names])
    ratios = np.ptp(table[ENDS].values, axis=1) / np.ptp(fit.conf_int().loc[names].values, axis=1)
    assert ratios.max() <= 1.3


def test_clusters_give_the_tests_on_their_own_means():
    rng = np.random.default_rng(0)
    frame = verdicts.Design((5, 5), "years of 8 sites").drawn(stats.norm.ppf, rng)
    years = frame.groupby(["arm", "cluster"]).y.mean()
    table = jb.compare(frame, **COLUMNS, risk=Mean(), block=["cluster", "block"], cluster="cluster")
    np.testing.assert_allclose(
        table.loc[1, ENDS].tolist(), stats.ttest_rel(years[1], years[0]).confidence_interval()
    )
    frame = verdicts.Design((4, 4), "whole clusters").drawn(stats.norm.ppf, rng)
    clinics = frame.groupby(["arm", "cluster"]).y.mean()
    table = jb.compare(frame, **COLUMNS, risk=Mean(), cluster="cluster")
    welch = stats.ttest_ind(clinics[1], clinics[0], equal_var=False).confidence_interval()
    np.testing.assert_allclose(table.loc[1, ENDS].tolist(), welch)
    frame.iloc[0, 0] = 1
    with pytest.warns(UserWarning, match="Of 8 clusters, only 1 had more than one arm"):
        jb.compare(frame, **COLUMNS, risk=Mean(), cluster="cluster")


def test_the_commands_take_the_new_flags(tmp_path, capsys):
    frame = verdicts.Design((6, 6), "years of 8 sites").drawn(
        stats.lognorm(1).ppf, np.random.default_rng(0)
    )
    frame.assign(y=frame.y + 5 + 9 * frame.arm).to_csv(tmp_path / "t.csv", index=False)
    given = [
        str(tmp_path / "t.csv"),
        "--arm=arm",
        "--reward=y",
        "--risk=mean",
        "--bounds",
        "0",
        "none",
    ]
    given += ["--block=cluster", "--block=block", "--cluster=cluster"]
    main(["trial", *given, "--tables-only", "--baseline=0"])
    assert "1 beats the baseline, 0" in capsys.readouterr().out
    main(
        [
            "plan",
            *given,
            "--plots=10",
            "--goal=identify",
            "--at-least=2",
            "--csv",
            str(tmp_path / "p.csv"),
        ]
    )
    assert pd.read_csv(tmp_path / "p.csv").plots.tolist() == [5, 5]


def test_the_chance_of_a_coin_is_its_posterior_under_a_uniform_prior():
    table = compared([[1, 1, 1, 0], [1, 0, 0, np.nan]])
    exact = stats.beta(4, 2).expect(stats.beta(2, 3).cdf)
    assert table.p_best[0] == pytest.approx(exact, abs=1e-3)


def test_a_plan_to_identify_goes_by_the_doubt_and_keeps_a_floor():
    frame = frame_of(np.random.default_rng(0).normal([[0.5], [0], [0.1], [-9]], 1, (4, 30)))
    table = jb.plan(frame, **COLUMNS, risk=Mean(), plots=108, goal="identify", at_least=2)
    doubts = table.p_best * (1 - table.p_best)
    np.testing.assert_allclose(table.plots, 2 + 100 * doubts / doubts.sum(), atol=1)
    with pytest.raises(ValueError, match="7 plots cannot give at least 2 to each of 4 arms"):
        jb.plan(frame, **COLUMNS, risk=Mean(), plots=7, at_least=2)


@pytest.mark.validate
# SciPy's test, which is run for comparison, warns when an arm's four counts are all equal.
@pytest.mark.filterwarnings("ignore:Precision loss occurred in moment calculation")
@pytest.mark.parametrize("design", verdicts.EQUAL, ids=str)
def test_equal_arms_have_a_winner_in_at_most_7_percent_of_trials(design):
    for law in verdicts.laws_of(design):
        assert verdicts.named(design, verdicts.ALL_LAWS[law])[1:].max() <= 0.07, law


@pytest.mark.validate
@pytest.mark.parametrize("name", verdicts.BETTER)
def test_the_power_is_near_that_of_the_textbook_and_of_the_reference(name):
    design, law, last, reference = verdicts.BETTER[name]
    textbook, *ours = verdicts.named(design, verdicts.LAWS[law], last, verdicts.POWER_TRIALS)
    assert ours[0] >= 0.9 * textbook
    assert all(own >= 0.85 * theirs for own, theirs in zip(ours, reference, strict=False))


@pytest.mark.validate
@pytest.mark.parametrize(
    "law",
    ["Gaussian", "Laplace", "Negated gamma(3)", "Negative binomial counts", *verdicts.FRESH_LAWS],
)
@pytest.mark.parametrize("design", verdicts.UNEQUAL, ids=str)
def test_equal_risks_with_unequal_spreads_have_a_winner_in_at_most_a_tenth_of_trials(
    design, law, request
):
    if law == "Laplace" and min(design.sizes) <= 10:
        reason = "So few rows of a heavy tail give about 11%."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert verdicts.with_spread(design, verdicts.ALL_LAWS[law])[1:].max() <= 0.1


@pytest.mark.validate
@pytest.mark.parametrize("name", verdicts.GOALS)
def test_the_interval_of_a_difference_holds_on_mostly_zero_revenue(name):
    assert (
        verdicts.difference_held(verdicts.LAWS["Mostly-zero revenue"], 100, verdicts.GOALS[name])
        >= 0.88
    )
