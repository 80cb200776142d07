"""On an accelerator, the points of a sweep are played side by side. A CPU stands in for it."""

import warnings

import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from helpers import CountingExecutor
from internals import job_of
from jaxbandit._engine import chunks, planning, strategy
from jaxbandit._engine.program import Program

pytestmark = pytest.mark.usefixtures("x64")
HORIZON, RUNS = 37, 40  # A prime, so that the last block of rounds is short.
GRID = {"exploration": np.linspace(0, 1, 10), "gap": np.linspace(0.1, 0.4, 10)}


def build(exploration, gap):
    return jb.UCB(exploration=exploration), jb.envs.Bernoulli([0.5, 0.5 - gap, 0.2])


def sweep(grid=GRID, runs=RUNS, **options):
    return jb.sweep(build, grid, HORIZON, runs, record="action", **options)


@pytest.fixture(scope="module")
def in_turn():
    with jax.default_device(jax.devices("cpu")[0]):
        return sweep()


@pytest.fixture
def rounds(monkeypatch, in_turn):
    """Plays in lockstep, and lists the rounds of each call."""
    lengths, timed = [], Program._timed

    def counted(program, job, span, saved):
        lengths.append(int(span.end - span.begin))
        return timed(program, job, span, saved)

    for module in (strategy, chunks):
        monkeypatch.setattr(module, "in_lockstep", lambda device: True)
    monkeypatch.setattr(Program, "_timed", counted)
    return lengths


def test_a_sweep_plays_one_horizon_of_rounds_and_gives_the_same_results(in_turn, rounds):
    with warnings.catch_warnings(action="error"):
        results = sweep()
    assert sum(rounds) == HORIZON
    np.testing.assert_array_equal(results.action, in_turn.action)
    xr.testing.assert_allclose(results, in_turn, rtol=1e-12)


def test_it_resumes_with_only_the_runs_that_are_missing(in_turn, rounds, tmp_path):
    sweep(runs=25, out=tmp_path)
    next(tmp_path.glob("*.npz")).unlink()
    kept = {path: path.read_bytes() for path in tmp_path.glob("*.npz")}
    xr.testing.assert_allclose(sweep(out=tmp_path), in_turn, rtol=1e-12)
    assert sum(rounds) == 2 * HORIZON
    assert kept == {path: path.read_bytes() for path in kept}


@pytest.mark.slow
def test_an_executor_still_gets_a_task_for_each_point(in_turn, rounds):
    with CountingExecutor(2) as executor:
        results = sweep({"exploration": [0.0], "gap": [0.1, 0.4]}, executor=executor)
    assert sum(rounds) == 2 * HORIZON
    np.testing.assert_array_equal(results.action, in_turn.action[:, :1, [0, -1]])


@pytest.mark.slow
def test_too_few_runs_are_told_once_how_to_reach_the_cpu(rounds):
    with pytest.warns(UserWarning, match=r'with jax.default_device\("cpu"\)') as caught:
        jb.simulate({"a": jb.Uniform(), "b": jb.UCB()}, build(1, 0.1)[1], 32, runs=2)
    assert [warning.filename for warning in caught] == [__file__]


def plan(jobs, runs):
    return planning.plan_chunks(jobs, np.ones((len(jobs), runs), bool))


@pytest.mark.parametrize("devices", [1, 2, 3])
@pytest.mark.parametrize("runs", [41, 30_000])
def test_every_run_is_planned_once_and_the_devices_get_even_shares(
    devices, runs, rounds, monkeypatch
):
    monkeypatch.setattr(planning, "default_devices", lambda: jax.devices()[:1] * devices)
    planned = plan([job_of(*build(c, 0.1), HORIZON) for c in range(5)], runs)
    played = [(job, run) for chunk in planned for job, own in chunk.pieces for run in own]
    assert sorted(played) == [(job, run) for job in range(5) for run in range(runs)]
    sizes = [sum(len(piece.runs) for piece in chunk.pieces) for chunk in planned]
    assert len(sizes) % devices == 0
    assert max(sizes) - min(sizes) < len(sizes)
    assert max(sizes) <= planned[0].strategy.width
    assert len(planned[0].strategy.varied) == 1  # All else is held once.


@pytest.mark.slow
def test_points_with_another_schedule_of_refits_are_played_apart(rounds):
    def job(growth, sigma):
        policy = jb.ConvexLinUCB(jb.losses.Expectile(0.2), sigma=sigma, refit_growth=growth)
        return job_of(policy, jb.envs.linear_expectile(), HORIZON)

    planned = plan([job(growth, sigma) for sigma in (0.1, 1) for growth in (1.1, 2)], 4)
    assert [[piece.job for piece in chunk.pieces] for chunk in planned] == [[0, 2], [1, 3]]
