"""A sweep's folder never mixes the results of different code, and an untouched one resumes."""

import functools
import importlib
import json
import tracemalloc
import types
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from helpers import CountingExecutor, quick_only, run_python

config = types.ModuleType("config")
config.SHIFT = 0.0
helpers = types.ModuleType("helpers_of_the_user")
helpers.pay = lambda key: jax.random.normal(key)


def through_a_module(key, action, arm):
    return jax.random.normal(key) + config.SHIFT


def through_a_helper(key, action, arm):
    return helpers.pay(key)


def through_a_callback(key, action, arm):
    shape = jax.ShapeDtypeStruct((), jnp.float32)
    return jax.pure_callback(lambda z: np.float32(z + config.SHIFT), shape, jax.random.normal(key))


def only_rarely(key, action, arm):
    z = jax.random.normal(key)
    return z + jnp.where(z > 2.4, config.SHIFT, 0)


def sweep(out, noise=through_a_module, sigmas=(0.5, 1.0), runs=6, **options):
    def build(sigma):
        return jb.LinUCB(sigma=sigma), jb.envs.Linear([0.5, 0], np.eye(2), noise)

    return jb.sweep(build, {"sigma": sigmas}, 40, runs, out=out, record="reward", **options)


def runs_played(out, **options):
    with CountingExecutor(1) as executor:
        results = sweep(out, executor=executor, **options)
    return executor.runs, results


def edit(monkeypatch):
    monkeypatch.setattr(config, "SHIFT", 3.0)
    monkeypatch.setattr(helpers, "pay", lambda key: jax.random.normal(key) + 3)


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


NOISES = [through_a_module, through_a_helper, through_a_callback, only_rarely]


@pytest.mark.parametrize("noise", quick_only(NOISES, through_a_module))
def test_an_edit_is_refused_wherever_it_is_made_and_a_new_folder_gets_it(
    noise, tmp_path, monkeypatch
):
    old = sweep(tmp_path / "old", noise)
    before = contents(tmp_path / "old")
    assert sweep(tmp_path / "old", noise).identical(old)
    edit(monkeypatch)
    with pytest.raises(ValueError, match="The environment has changed") as error:
        sweep(tmp_path / "old", noise)
    assert noise is not through_a_module or "config.SHIFT was 0.0, and is now 3.0" in str(
        error.value
    )
    assert contents(tmp_path / "old") == before
    new = sweep(tmp_path / "new", noise)
    assert (new.reward - old.reward).max() > 2.4


class Shifted(jb.LinUCB):
    def scores(self, state, features):
        return super().scores(state, features) + config.SHIFT * jnp.arange(2)


def shifted_loss(y, xi):
    return (y + config.SHIFT - xi) ** 2


ENV, LOSS = jb.envs.Gaussian([0.5, 0]), jb.losses.from_function(shifted_loss)
PROBE = {"seen": lambda *_: config.SHIFT}
CALLS = {
    "policy": lambda: jb.simulate(Shifted(), ENV, 9, 2).regret.sum(),
    "record": lambda: jb.simulate(jb.Uniform(), ENV, 9, 2, record=PROBE).seen.sum(),
    "rollout": lambda: jb.rollout(Shifted(), ENV, jax.random.key(0), 9).regret[-1],
    "gradient": lambda: jb.expected_regret(jb.Softmax(Shifted(), 1), ENV, jax.random.key(0), 9, 2),
    "risk": lambda: jb.risk(LOSS, [1.0, 2.0]),
    "fit": lambda: jb.fit(LOSS, [[1.0]], [1.0]).theta[0],
    "loss": lambda: jb.simulate(
        jb.Thompson(LOSS, warmup=9), ENV, 9, 2, record={"theta": lambda state, _: state.theta}
    ).theta.sum(),
}


@pytest.mark.parametrize("name", quick_only(CALLS, "risk"))
def test_no_program_outlives_an_edit(name, monkeypatch):
    before = CALLS[name]()
    with monkeypatch.context() as patch:
        edit(patch)
        assert CALLS[name]() > before + 0.5
    assert CALLS[name]() == before


def test_a_rule_that_has_changed_is_refused(tmp_path, monkeypatch):
    sweep(tmp_path)
    monkeypatch.setattr(jb.LinUCB, "radius", lambda self, state: 20.0)
    with pytest.raises(ValueError, match="The policy has changed"):
        sweep(tmp_path)


def as_if_from_another_release(folder):
    manifest = json.loads((folder / "sweep.json").read_text())
    for job in manifest["jobs"]:
        job.update(toolchain="older", traces=dict.fromkeys(job["traces"], "older"))
    (folder / "sweep.json").write_text(json.dumps(manifest))


def test_runs_of_another_release_are_kept_if_they_hold_and_else_replayed(tmp_path, monkeypatch):
    old = sweep(tmp_path, only_rarely)
    as_if_from_another_release(tmp_path)
    assert sweep(tmp_path, only_rarely).identical(old)
    assert runs_played(tmp_path, noise=only_rarely)[0] == 0

    as_if_from_another_release(tmp_path)
    edit(monkeypatch)
    with pytest.warns(UserWarning, match="2 of 2 jobs are played again"):
        new = sweep(tmp_path, only_rarely)
    assert new.identical(sweep(None, only_rarely))
    assert not new.equals(old)
    assert jb.load(tmp_path).identical(new)
    assert jb.load(*tmp_path.glob("replaced-*")).equals(old)


def test_an_edit_that_changes_nothing_resumes(tmp_path):
    def renamed(key, action, arm):
        return jax.random.normal(key) + 0.0

    old = sweep(tmp_path)
    played, new = runs_played(tmp_path, noise=renamed)
    assert played == 0
    xr.testing.assert_equal(new, old)


def test_a_new_field_with_a_default_changes_nothing(tmp_path):
    class Mine(jb.LinUCB):
        pass

    def run(policy, **options):
        return jb.sweep(lambda: (policy, ENV), {}, 9, 2, out=tmp_path, **options)

    old = run(Mine())

    class Mine(jb.LinUCB):
        patience: float = 0.3

    with CountingExecutor(1) as executor:
        xr.testing.assert_equal(run(Mine(), executor=executor), old)
    assert executor.runs == 0
    with pytest.raises(ValueError, match=r"policy\.patience was 0.3, and is now 1"):
        run(Mine(patience=1.0))


def test_a_finished_sweep_takes_more_runs_and_points_and_plays_only_those(tmp_path):
    small = sweep(tmp_path)
    assert runs_played(tmp_path, runs=10)[0] == 2 * 4
    played, grown = runs_played(tmp_path, runs=10, sigmas=[2, 1, 0.7, 0.5])
    assert played == 2 * 10
    assert grown.identical(sweep(None, runs=10, sigmas=[2, 1, 0.7, 0.5]))
    assert jb.load(tmp_path).identical(grown)
    played, fewer = runs_played(tmp_path, runs=6, sigmas=[0.5, 1, 2, 0.7])
    assert played == 0
    xr.testing.assert_equal(fewer.sel(sigma=[0.5, 1]), small)
    assert jb.load(tmp_path).sizes["run"] == 10


def test_a_half_finished_folder_loads_and_is_summarised_on_its_finished_runs(tmp_path):
    sweep(tmp_path, runs=4)
    whole = sweep(tmp_path)
    for path in tmp_path.glob("job1-runs[45]-*"):
        path.unlink()
    half = jb.load(tmp_path)
    assert half.finished.sum("run").values.tolist() == [[6, 4]]
    xr.testing.assert_equal(half.regret, whole.regret.where(half.finished))
    assert jb.summary(half).equals(jb.summary(whole.isel(run=slice(4))))
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="no finished runs"):
        jb.load(tmp_path / "empty")


def test_a_build_that_sets_a_global_is_refused(monkeypatch):
    def build(shift):
        monkeypatch.setattr(config, "SHIFT", shift)
        return Shifted(), ENV

    with pytest.raises(ValueError, match="build changes something"):
        jb.sweep(build, {"shift": [0.0, 1.0]}, 9, 2)


def scaled(key, action, arm, scale):
    return scale * jax.random.normal(key)


def with_a_partial(out, scale=2.0):
    print(runs_played(out, noise=functools.partial(scaled, scale=scale))[0])


@pytest.mark.slow
def test_a_partial_resumes_in_a_new_process(tmp_path):
    code = "import sys, test_resume; test_resume.with_a_partial(sys.argv[1])"
    assert [run_python(code, tmp_path).strip() for _ in range(2)] == ["12", "0"]
    with pytest.raises(ValueError, match="other code"):
        with_a_partial(tmp_path, scale=3.0)


@pytest.mark.slow
def test_a_worker_with_other_code_is_refused(tmp_path, monkeypatch):
    (tmp_path / "noises.py").write_text("SHIFT = 0.0\ndef noise(key, action, arm): return SHIFT")
    monkeypatch.syspath_prepend(tmp_path)
    noises = importlib.import_module("noises")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert sweep(None, noises.noise, executor=pool).identical(sweep(None, noises.noise))
        noises.SHIFT = 1.0
        with pytest.raises(RuntimeError, match="something else on a worker"):
            sweep(None, noises.noise, executor=pool)


@pytest.mark.parametrize("litter", [".DS_Store", "Thumbs.db"])
def test_what_a_file_manager_leaves_is_no_obstacle(tmp_path, litter):
    (tmp_path / litter).write_bytes(b"\0")
    assert sweep(tmp_path).identical(sweep(None))


@pytest.mark.slow
def test_an_environment_that_points_share_is_held_once(tmp_path):
    tape = np.random.default_rng(0).random((250_000, 4))

    def build(exploration):
        return jb.UCB(exploration=exploration), jb.envs.Adversarial(tape)

    tracemalloc.start()
    try:
        jb.sweep(build, {"exploration": np.linspace(0, 1, 60)}, 5, 1, out=tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * 4e6  # A copy for each point would be 60 × 4 MB.
