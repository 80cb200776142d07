import os
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
import released
from helpers import CountingExecutor, count_compilations, run_python
from jaxbandit._storage.folder import SweepFolder

GRID = {"sigma": [0.05, 0.3, 1], "p": [0.1, 0.3]}
HORIZON, RUNS = 20_000, 40


def build(sigma, p):
    loss = jb.losses.Expectile(p)
    env = jb.envs.random_linear(loss, dim=2, arms=3, noise_scale=lambda x: 1 + x[0])
    return {"ogd": jb.LinUCBOGD(loss, sigma=sigma)}, env


def run_sweep(out=None, build=build, grid=GRID, **options):
    options = {"horizon": HORIZON, "runs": RUNS, "every": 5000, "record": "action"} | options
    return jb.sweep(build, grid, out=out, **options)


@pytest.fixture(scope="module", autouse=True)
def on_the_cpu():
    """There a sweep has many chunks, and the processes of a test do not compete for a GPU."""
    with jax.default_device(jax.devices("cpu")[0]), pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture(scope="module")
def unbroken():
    return run_sweep()


def chunk_files(folder):
    return sorted(folder.glob("*.npz"))


@pytest.mark.full_size
def test_each_point_equals_its_own_simulation(unbroken):
    assert unbroken.regret.dims == ("policy", "sigma", "p", "run", "t")
    alone = jb.simulate(*build(0.3, 0.1), HORIZON, RUNS, every=5000, record="action")
    xr.testing.assert_equal(unbroken.sel(sigma=0.3, p=0.1, drop=True), alone)


@pytest.mark.slow
def test_points_compile_once_per_structure_and_may_differ_in_shape():
    def build(dim, length, sigma):
        loss = jb.losses.Mean()
        env = jb.envs.random_linear(loss, dim=dim, arms=dim, noise_scale=lambda x: 1 + x[0])
        return jb.LinUCBOGD(loss, sigma=sigma, episode_length=length), env

    grid = {"dim": np.array([2, 3]), "length": {"short": 1, "long": 9}, "sigma": [0.1, 1, 2]}
    with count_compilations() as compiled:
        results = jb.sweep(build, grid, 23, 2, record={"theta": lambda _, env: env.theta})
    assert len(compiled) == 4
    assert results.length.values.tolist() == ["short", "long"]
    assert results.theta.sel(dim=3).notnull().all()
    assert results.theta.sel(dim=2).isnull().all(
        ["policy", "length", "sigma", "run", "t"]
    ).values.tolist() == [0, 0, 1]


def test_a_bad_point_is_named_before_anything_runs(tmp_path):
    with pytest.raises(ValueError, match=r"(?s)p must be .*'p': 1.5"):
        run_sweep(tmp_path / "out", grid={"sigma": [1], "p": [0.1, 1.5]})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        *(({name: [1]}, "cannot be a key") for name in ("policy", "run", "t")),
        ({"sigma": 1, "p": [0.1]}, "list of values"),
        ({"sigma": [], "p": [0.1]}, "one or more"),
        ({"sigma": [1, 1.0], "p": [0.1]}, "distinct"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run_sweep(grid=grid)


@pytest.mark.full_size
def test_a_rerun_plays_only_the_missing_and_the_damaged_chunks(tmp_path, unbroken):
    assert run_sweep(tmp_path).identical(unbroken)
    missing, truncated, emptied, flipped = chunk_files(tmp_path)[::17][:4]
    missing.unlink()
    truncated.write_bytes(truncated.read_bytes()[:-40])
    emptied.write_bytes(b"")
    content = bytearray(flipped.read_bytes())
    content[200] ^= 1
    flipped.write_bytes(content)
    for expected in (4, 0):
        with CountingExecutor(1) as executor:
            assert run_sweep(tmp_path, executor=executor).identical(unbroken)
        assert executor.submitted == expected


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
@pytest.mark.full_size
def test_a_failed_write_or_ctrl_c_loses_no_finished_chunk(tmp_path, monkeypatch, unbroken, failure):
    def savez(file, write=np.savez, **arrays):
        if len(chunk_files(tmp_path)) < 5:
            return write(file, **arrays)
        file.write(b"half a chunk")
        raise failure

    with monkeypatch.context() as patch, pytest.raises(type(failure)):  # noqa: PT012
        patch.setattr(np, "savez", savez)
        run_sweep(tmp_path)
    kept = {path: path.stat().st_mtime_ns for path in chunk_files(tmp_path)}
    assert len(kept) == 5 == len(list(tmp_path.iterdir())) - 1
    assert run_sweep(tmp_path).identical(unbroken)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


@pytest.mark.full_size
def test_a_sweep_that_is_killed_resumes_on_two_devices(tmp_path, unbroken):
    out = str(tmp_path / "out")
    code = f"import sys, test_sweep as t; t.jb.save(t.run_sweep({out!r}), sys.argv[1])"
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path / "a.nc"], env=os.environ | env
    ) as child:
        while len(chunk_files(tmp_path / "out")) < 3 and child.poll() is None:
            time.sleep(0.002)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert not (tmp_path / "a.nc").exists()
    run_python(code, tmp_path / "a.nc", JAX_NUM_CPU_DEVICES="2", **env)
    xr.testing.assert_equal(jb.load(tmp_path / "a.nc"), unbroken)


@pytest.mark.full_size
def test_a_dask_cluster_may_lose_a_worker(tmp_path, monkeypatch, unbroken):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim, write, killed = min(client.run(os.getpid).values()), SweepFolder.write, []

        def write_then_kill(*args):
            write(*args)
            if not killed:
                os.kill(victim, signal.SIGKILL)
                killed.append(client.processing())

        monkeypatch.setattr(SweepFolder, "write", write_then_kill)
        results = run_sweep(tmp_path, executor=client.get_executor())
    assert any(killed[0].values()), "the worker must die while there is work left"
    assert results.identical(unbroken)


SCALE = 1.0


def scaled_noise(action):
    return SCALE


@pytest.mark.slow
def test_a_folder_from_other_settings_is_refused_and_left_alone(tmp_path, monkeypatch):
    def small(noise_scale=scaled_noise, reg=1, **options):
        env = jb.envs.random_linear(jb.losses.Mean(), noise_scale=noise_scale)
        options = {"horizon": 5, "runs": 2, "grid": {"sigma": [1, 2]}} | options
        return jb.sweep(
            lambda sigma: (jb.LinUCB(sigma=sigma, reg=reg), env), out=tmp_path, **options
        )

    small()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    changes = [{"seed": 1}, {"horizon": 6}, {"every": 2}, {"record": "reward"}]
    changes += [{"noise_scale": lambda action: 2.0}]
    for change in changes:
        with pytest.raises(ValueError, match="other settings"):
            small(**change)
    with pytest.raises(ValueError, match=r"policy\.reg was 1.0, and is now 2.0"):
        small(reg=2)
    with jax.enable_x64(True), pytest.raises(ValueError, match="dtype"):
        small()
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    with pytest.raises(ValueError, match="SCALE"):
        small()
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(ValueError, match="holds files"):
        run_sweep(tmp_path)


def test_results_survive_saving_whole(tmp_path):
    def build(per_arm, reg):
        return {"θ̂ = $x$": jb.LinUCB(per_arm=per_arm, reg=reg or 1)}, jb.envs.gaussian_expectile()

    record = "action", {"positive": lambda state, _: state.theta.sum() > 0}
    results = jb.sweep(
        build, {"per_arm": [False, True], "reg": [None, 2]}, 5, 2, -(10**30), record=record
    )
    jb.save(results, tmp_path / "results.nc")
    loaded = jb.load(tmp_path / "results.nc")
    xr.testing.assert_identical(loaded, results.assign_attrs(format_version=1))
    assert loaded.dtypes == results.dtypes
    assert loaded.sel(per_arm=True, reg="None").regret.shape == (1, 2, 5)

    with pytest.raises(TypeError):
        jb.save(results.assign_attrs(note={"not": "storable"}), tmp_path / "results.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["results.nc"]
    xr.testing.assert_identical(jb.load(tmp_path / "results.nc"), loaded)


def test_other_files_are_not_loaded(tmp_path):
    for attrs, message in (({}, "no format_version"), ({"format_version": 99}, "newer jaxbandit")):
        xr.Dataset(attrs=attrs).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            jb.load(tmp_path / "other.nc")
    (tmp_path / "other.nc").write_text("regret\n1\n")
    with pytest.raises(ValueError, match="not a netCDF-4 file"):
        jb.load(tmp_path / "other.nc")


def stored_sweep(out, **options):
    def build(sigma):
        loss = jb.losses.Expectile(0.1)
        policies = {"mean": jb.LinUCB(sigma=sigma), "ogd": jb.LinUCBOGD(loss, sigma=sigma)}
        return policies, jb.envs.gaussian_expectile()

    return jb.sweep(build, {"sigma": [0.1]}, 6, 1, out=out, record="action", **options)


@pytest.mark.slow
def test_what_format_1_stored_still_opens(tmp_path):
    stored = released.FOLDER
    shutil.copytree(stored / "sweep", tmp_path / "sweep")
    with CountingExecutor(1) as executor:
        resumed = stored_sweep(tmp_path / "sweep", executor=executor)
    assert executor.submitted == 0
    xr.testing.assert_equal(jb.load(stored / "results.nc"), resumed)
