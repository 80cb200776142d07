"""`evaluate` and `envs.Replay`, against reference values and direct simulation."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxbandit as jb
from helpers import keys, needs_data
from jaxbandit.losses import Expectile, Mean
from jaxbandit.risks import CVaR

COLUMNS = {"arm": "arm", "reward": "y"}


def logged(rng, n, odds, pay):
    arms = rng.choice(len(odds), n, p=odds)
    return pd.DataFrame({"arm": arms, "y": pay(arms), "p": np.take(odds, arms)})


@needs_data
@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (lambda log: 1, [393.559607, 403.172414, 171.850575, 282.692810]),
        (lambda log: 2, [364.559140, 372.038168, 174.816794, 270.105943]),
        (lambda log: 2 - (log.age >= 35), [387.971950, 399.745665, 186.352601, 288.038095]),
    ],
)
def test_the_reference_values_on_a_clinical_trial(wanted, expected):
    given = {"arm": "arms", "reward": "cd420", "propensity": "propensity"}
    given["target"] = lambda log: log.arms == wanted(log)
    log = jb.datasets.actg175()
    results = [jb.evaluate(log, **given, risk=r) for r in (Mean(), CVaR(0.1), Expectile(0.1))]
    np.testing.assert_allclose([results[0].ips, *(r.value for r in results)], expected, rtol=1e-8)


@needs_data
def test_the_reference_values_on_the_open_bandit_sample():
    given = {"arm": "item_id", "reward": "click", "propensity": "propensity_score"}
    result = jb.evaluate(jb.datasets.open_bandit(), **given, target=1 / 34)
    np.testing.assert_allclose([result.ips, result.value], [0.0030086263, 0.0031894232], rtol=1e-7)
    assert result.effective_samples == pytest.approx(655.7, abs=0.05)
    assert result.low < jb.datasets.open_bandit("random").click.mean() < result.high


def test_every_form_of_a_target_gives_the_value_worked_out_by_hand():
    log = pd.DataFrame({"arm": [*"aaab"], "y": [1, 2, 3, 10], "p": [0.75, 0.75, 0.75, 0.25]})
    log = pd.concat([log] * 40, ignore_index=True).assign(half=0.5)
    for target in (0.5, "half", log.half, [0.5] * 160, {"a": 0.5, "b": 0.5}, lambda log: log.half):
        result = jb.evaluate(log, **COLUMNS, propensity="p", target=target, risk=CVaR(0.25))
        # The weights are 2/3, 2/3, 2/3 and 2, so the lowest quarter is 1/6 of 1 and 1/12 of 2.
        assert [result.value, result.ips, result.effective_samples] == pytest.approx(
            [4 / 3, 6, 120]
        )


@pytest.mark.parametrize(
    ("risk", "truth"),
    [(Mean(), 1), (CVaR(0.25), 1 - 2 * stats.norm.pdf(stats.norm.ppf(0.25)) / 0.25)],
)
def test_the_intervals_cover_the_truth_under_a_logger_that_depends_on_a_context(risk, truth, fewer):
    trials = 200 // min(fewer, 5)
    rng, held = np.random.default_rng(0), 0
    for _ in range(trials):
        x = rng.normal(size=400)
        odds = special.expit(x - 0.5)
        arm = rng.random(400) < odds
        y = np.where(arm, 1 + 1.2 * x + 1.6 * rng.normal(size=400), 0)
        log = pd.DataFrame({"arm": arm, "y": y, "p": np.where(arm, odds, 1 - odds)})
        with warnings.catch_warnings(action="ignore"):
            result = jb.evaluate(log, **COLUMNS, propensity="p", target={True: 1}, risk=risk)
        held += result.low <= truth <= result.high
    assert held >= 0.9 * trials


def test_poor_overlap_is_warned_of():
    rng = np.random.default_rng(0)
    log = logged(rng, 1000, [0.99, 0.01], rng.normal)
    with pytest.warns(UserWarning, match=f"worth only {log.arm.sum()}.0"):
        jb.evaluate(log, **COLUMNS, propensity="p", target={1: 1})
    with pytest.warns(UserWarning, match="more often than its propensities allow"):
        jb.evaluate(log, **COLUMNS, propensity=0.5, target=0.5)
    # The target also plays a third arm, which the logger never did.
    with pytest.warns(UserWarning, match="weights have a mean of 0.6"):
        jb.evaluate(
            logged(rng, 1000, [0.5, 0.5], rng.normal), **COLUMNS, propensity=0.5, target=1 / 3
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity": 0}, "propensity must be above 0"),
        ({"propensity": 25}, "at most 1"),
        ({"target": [1, 2, 0]}, "target must be a probability"),
        ({"target": [1, 0]}, "one value for each of 3 rows"),
        ({"target": pd.Series([1, 0, 0], [2, 1, 0])}, "another index"),
        ({"target": {"c": 1}}, "never holds"),
        ({"target": {"a": 0.5}}, "total of target must be 1"),
        ({"target": [*"abb"]}, "probability of each row's logged arm"),
        ({"target": 0}, "says nothing"),
        ({"reward": "late"}, "missing or infinite in 1 rows"),
    ],
)
def test_bad_input_is_named(options, message):
    log = pd.DataFrame({"arm": [*"aba"], "y": [1, 2, 3], "late": [1, np.nan, 3]})
    with pytest.raises(ValueError, match=message):
        jb.evaluate(log, **COLUMNS | {"propensity": 0.5, "target": 0.5} | options)


def test_rows_that_the_logger_seldom_tried_are_allowed_for(fewer):
    rng, held, trials = np.random.default_rng(0), 0, 1000 // fewer
    for _ in range(trials):
        rare = rng.random(5000) < 0.1
        odds = np.where(rare, 0.01, 0.5)
        arm = rng.random(5000) < odds
        clicks = rng.random(5000) < np.where(rare & arm, 0.3, 0.02)
        log = pd.DataFrame({"arm": arm, "y": clicks, "p": np.where(arm, odds, 1 - odds)})
        with warnings.catch_warnings(action="ignore"):
            result = jb.evaluate(log, **COLUMNS, propensity="p", target_arm=True)
        held += result.low <= 0.048 <= result.high
    assert held >= 0.9 * trials


def customers(seed, n=2000):
    """Arm 1 pays 0.2 more than arm 0 to half of them, and 0.2 less to the others."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "arm": rng.integers(2, size=n),
            "best": rng.integers(2, size=n),
            "x": 3 * rng.normal(size=n),
        }
    )
    return log.assign(y=log.x + 0.2 * (log.arm == log.best) + rng.normal(size=n) / 3)


def test_a_target_can_be_arms_and_those_are_not_taken_for_probabilities():
    log, given = customers(0), COLUMNS | {"propensity": 0.5}
    expected = jb.evaluate(log, **given, target=log.arm == log.best)
    for arms in ("best", log.best, log.best.to_numpy(), lambda log: log.best):
        assert jb.evaluate(log, **given, target_arm=arms) == expected
    with pytest.warns(UserWarning, match="pass them as target_arm"):
        jb.evaluate(log, **given, target=log.best)
    over_logger = jb.evaluate(log, **given, target_arm="best", baseline="arm")
    assert over_logger.value == pytest.approx(expected.value - log.y.mean())
    assert jb.evaluate(log, **given, target={1: 1}, baseline=1).value == 0
    with pytest.raises(TypeError, match="either target"):
        jb.evaluate(log, **given)
    with pytest.raises(ValueError, match="never holds"):
        jb.evaluate(log, **given, target_arm=log.best + 1)


def test_a_model_and_a_baseline_narrow_the_interval_and_it_still_covers(fewer):
    found, given = [], COLUMNS | {"propensity": 0.5, "target_arm": "best", "baseline": 0}
    for seed in range(400 // fewer):
        log = customers(seed)
        wrong_model = pd.DataFrame({0: 0.9 * log.x + 1, 1: log.x - 0.5})
        found.append(
            [jb.evaluate(log, **given, predicted=each)[:3] for each in (None, wrong_model)]
        )
    _, low, high = np.transpose(found)
    assert np.mean((low < 0.1) & (high > 0.1), axis=1).min() >= 0.9
    assert np.mean(high[1] - low[1]) < np.mean(high[0] - low[0]) / 2
    assert jb.evaluate(log, **given | {"baseline": "best"})[:3] == pytest.approx([0] * 3)


def test_replay_refuses_an_arm_that_was_added_late():
    rng = np.random.default_rng(0)
    log = pd.concat(
        [logged(rng, 3000, [0.5] * 2, rng.normal), logged(rng, 1000, [1 / 3] * 3, rng.normal)]
    )
    with pytest.raises(ValueError, match=r"arm .*2.* seems to have had a chance in only 2\d%"):
        jb.envs.Replay(log, **COLUMNS, propensity="p")
    log = pd.concat(
        [
            logged(rng, 1200, [0.98, 0.02], rng.normal),
            logged(rng, 1800, [0.49, 0.02, 0.49], rng.normal),
        ]
    )
    with pytest.warns(UserWarning, match="arm 2 seems to have had a chance in only"):
        jb.envs.Replay(log, **COLUMNS, propensity="p")
    with pytest.warns(UserWarning, match="lasts only about 4 rounds"):
        jb.envs.Replay(logged(rng, 4000, [0.999, 0.001], rng.normal), **COLUMNS, propensity="p")


@pytest.mark.slow
def test_replay_keeps_the_rows_of_the_picked_arm_and_says_when_the_log_ends():
    log = pd.DataFrame({"arm": [0, 1, 1, 0, 1, 0, 0, 1], "y": np.arange(8.0)})

    class Alternate(jb.IndexPolicy):
        def start(self, spec):
            return jax.numpy.array([0.0, 1.0])

        def scores(self, state, features):
            return state

        def learn(self, state, features, choice, reward):
            return 1 - state

    env = jb.envs.Replay(log, **COLUMNS, propensity=0.5, order="given")
    run = jb.rollout(Alternate(), env, keys(1)[0], 5)
    assert run.reward.tolist() == [1, 3, 4, 5, 7]
    assert run.regret[-1] == 5 * 3.5 - 20
    assert not any(run.faults.values())
    with pytest.warns(RuntimeWarning, match="in 1 rounds, the log had run out"):
        jb.simulate(Alternate(), env, 6, 1)


@pytest.mark.parametrize(
    "odds", [pytest.param([1 / 3] * 3, marks=pytest.mark.validate), [0.6, 0.2, 0.2]]
)
def test_replay_agrees_with_direct_simulation(odds, fewer):
    rng, weights = np.random.default_rng(0), np.array([[0, 0.3], [1, 0], [-1, 0]])
    rows = np.c_[rng.choice([-1.0, 1.0], 200_000), np.ones(200_000)]
    rewards = rows @ weights.T + rng.normal(size=(200_000, 3))
    log = logged(rng, 200_000, odds, lambda arms: rewards[np.arange(len(arms)), arms])
    log = log.assign(x=rows[:, 0], one=1)
    replay = jb.envs.Replay(log, **COLUMNS, propensity="p", context=["x", "one"])
    policy = jb.Thompson(Mean(), per_arm=True)
    played = [
        jb.simulate(policy, env, 60, 2000 // fewer, record=("reward", "action")).squeeze()
        for env in (replay, jb.envs.Supervised(rows, rewards))
    ]
    for early in (10, 60):
        for summary in (lambda r: r.reward, lambda r: r.action == 0):
            ours, direct = (summary(each)[:, :early].mean("t") for each in played)
            assert abs(stats.ttest_ind(ours, direct).statistic) < 3.5


def test_a_shuffled_replay_uses_no_row_twice():
    log = pd.DataFrame({"arm": np.arange(600) % 2, "y": np.arange(600.0)})
    env = jb.envs.Replay(log, **COLUMNS, propensity=0.5)
    runs = jb.simulate(jb.Uniform(), env, env.safe_horizon, 20, record=("reward", "action"))
    assert {len(set(run)) for run in runs.reward.values[0]} == {env.safe_horizon}
    np.testing.assert_array_equal(runs.reward % 2, runs.action)
    assert len(set(runs.reward.values[0, :, 0])) > 15


def test_the_column_of_arms_as_the_target_is_the_logger():
    log = logged(np.random.default_rng(0), 400, [0.8, 0.2], lambda arms: 1.0 + arms)
    log["arm"] = log.arm.map({0: "a", 1: "b"})
    given = COLUMNS | {"propensity": "p"}
    assert jb.evaluate(log, **given, target_arm="arm").value == pytest.approx(log.y.mean())
    with pytest.raises(ValueError, match="To name an arm, use target_arm"):
        jb.evaluate(log, **given, target="a")
    with pytest.raises(ValueError, match=r"plays \['c'\]"):
        jb.evaluate(log, **given, target_arm=np.full(400, "c"))
