"""Log-spaced rounds, and a horizon that a sweep varies."""

import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from internals import job_of, play
from jaxbandit._engine import strategy
from jaxbandit._engine.lockstep import compile_in_lockstep
from jaxbandit._study.timeline import Timeline

ENV = jb.envs.Bernoulli([0.2, 0.5, 0.6])
RECORD = "action", "reward"


@pytest.fixture(scope="module")
def full():
    return jb.simulate(jb.UCB(), ENV, 120, 4, record=RECORD)


def test_log_spaced_rounds_are_those_of_the_full_run(full):
    thinned = jb.simulate(jb.UCB(), ENV, 120, 4, record=RECORD, every="log")
    assert thinned.t.values[[0, 9, 22, -4, -3, -2, -1]].tolist() == [1, 10, 45, 90, 100, 110, 120]
    assert thinned.equals(full.sel(t=thinned.t))
    with pytest.raises(ValueError, match="every=1"):
        jb.reward_summary(thinned)
    rounds = Timeline.of("log", 2**31 - 1).t
    assert len(rounds) < 200
    assert (rounds[10:] / rounds[9:-1]).max() < 1.17


def test_listed_rounds_are_sorted_rounded_and_end_at_the_horizon():
    assert Timeline.of([500, 7, 3, 7], 120).t.tolist() == [3, 7, 120]
    assert Timeline.of(np.geomspace(1, 1000, 4), 1000).t.tolist() == [1, 10, 100, 1000]
    assert Timeline.of(range(2, 5), 4).t.tolist() == [2, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize("lockstep", [False, True])
def test_listed_rounds_do_not_depend_on_the_buffer_or_the_cuts(full, lockstep, monkeypatch, caplog):
    monkeypatch.setattr("jaxbandit._engine.lockstep._ROWS", 3)
    monkeypatch.setattr("jaxbandit._engine.in_turn._ROWS", 3)
    rounds = [1, 2, 3, 4, 9, 50, 51, 119, 120]
    job = job_of(jb.UCB(), ENV, 120, every=rounds)
    with caplog.at_level("INFO", "jaxbandit"):
        in_turn = strategy.Strategy(False, 4)
        program = (
            compile_in_lockstep(job, 4) if lockstep else strategy.compile_program(in_turn, job)
        )
    assert not caplog.records  # No shortcut was lost.
    monkeypatch.setattr("jaxbandit._engine.program._SECONDS_A_CALL", 0)
    for program.pace in 1000, 5:
        actions = play(program, job, range(4)).records["action"]
        np.testing.assert_array_equal(actions, full.action.sel(t=rounds)[0])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"every": "linear"}, ValueError, '"log" or a list'),
        ({"every": [0.25, 0.5]}, ValueError, "rounds from 1 on, got 0.25"),
        ({"every": [1, np.inf]}, ValueError, "rounds from 1 on"),
        ({"every": ["a"]}, TypeError, "numbers of rounds"),
        ({"horizon": []}, ValueError, "one or more"),
        ({"horizon": [10, 1e3]}, TypeError, "horizon must be an integer, got 1000.0"),
        ({"horizon": [10, 10]}, ValueError, "distinct"),
        ({"horizon": [10, 20], "grid": {"horizon": [1]}}, ValueError, "cannot be a key"),
    ],
)
def test_bad_rounds_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        jb.sweep(lambda: (jb.UCB(), ENV), **{"grid": {}, "horizon": 10, "runs": 2} | options)


def test_a_key_named_horizon_only_goes_to_build_and_says_so(full):
    with pytest.warns(UserWarning, match="every point plays 120 rounds"):
        swept = jb.sweep(
            lambda horizon: (jb.UCB(), ENV), {"horizon": [5, 9]}, 120, 4, record=RECORD
        )
    np.testing.assert_array_equal(jb.summary(swept)["mean"], [jb.summary(full)["mean"].item()] * 2)


def build(gap, horizon):
    return jb.ExploreThenCommit(), jb.envs.Bernoulli([0.9, 0.9 - gap / horizon**0.5])


@pytest.mark.slow
def test_each_horizon_of_a_sweep_is_a_simulation_of_that_length(tmp_path):
    options = {"runs": 6, "every": 20, "record": "action"}
    jb.sweep(build, {"gap": [1, 3]}, [50], out=tmp_path / "sweep", **options)
    swept = jb.sweep(build, {"gap": [1, 3]}, np.array([100, 50]), out=tmp_path / "sweep", **options)
    assert swept.t.values.tolist() == [20, 40, 50, 60, 80, 100]
    assert swept.regret.sel(horizon=100, t=50).isnull().all()
    finals = []
    for horizon in 50, 100:
        alone = jb.simulate(*build(3, horizon), horizon, **options)
        point = swept.sel(gap=3, horizon=horizon, drop=True)
        np.testing.assert_array_equal(point.action.sel(t=alone.t), alone.action)
        np.testing.assert_array_equal(jb.summary(point), jb.summary(alone))
        row = jb.summary(swept).loc["ExploreThenCommit", 3, horizon]
        np.testing.assert_array_equal(row, jb.summary(alone).iloc[0])
        np.testing.assert_array_equal(jb.plot_regret(point).lines[0].get_xdata(), alone.t)
        finals.append(row["median"])
    (line,) = jb.plot_regret(swept.sel(gap=3)).lines
    np.testing.assert_allclose(line.get_xydata(), np.transpose([[50, 100], finals]))
    assert len(jb.plot_facets(swept, col="horizon", row="gap").axes) == 4

    with pytest.warns(UserWarning, match="edge|easiest problem"):
        assert jb.best_point(swept).index.names == ["policy", "horizon"]
    with pytest.warns(UserWarning, match="edge"):
        assert jb.summary(jb.held_out(swept, "gap")).notna().all(axis=None)
    jb.save(swept, tmp_path / "results.nc")
    for stored in "sweep", "results.nc":
        assert jb.load(tmp_path / stored).equals(swept)
        assert jb.summary(jb.load(tmp_path / stored)).equals(jb.summary(swept))
    with pytest.raises(ValueError, match="horizon was a list"):
        jb.sweep(lambda gap: build(gap, 50), {"gap": [1, 3]}, 50, out=tmp_path / "sweep", **options)


def test_a_round_is_refused_if_a_horizon_that_reaches_it_did_not_keep_it():
    swept = jb.sweep(lambda a: (jb.Uniform(), ENV), {"a": [1, 2]}, [5, 13], 2, every=4)
    with pytest.raises(ValueError, match=r"round 5 was not kept at the horizons \[13\]"):
        jb.summary(swept, t=5)
    assert jb.summary(swept.sel(a=1), t=8)["mean"].isna().tolist() == [True, False]
    assert [ax.get_xlabel() for ax in jb.plot_panels(swept).axes] == ["horizon"] * 2


@pytest.mark.slow
def test_the_rewards_of_each_horizon_are_its_own():
    swept = jb.sweep(lambda: (jb.Uniform(), ENV), {}, [10, 30], 3, record="reward")
    table = jb.reward_summary(swept, jb.losses.Expectile(0.2))
    for horizon in 10, 30:
        rewards = swept.reward.sel(horizon=horizon).values[0, :, :horizon].astype(float)
        expected = rewards.mean(), np.mean([stats.expectile(run, 0.2) for run in rewards])
        np.testing.assert_allclose(table.loc["Uniform", horizon][["mean", "risk"]], expected, 1e-6)
