"""A damaged file is refused or replayed, and is never read as other data."""

import errno
import os
import stat

import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit._storage.folder import SweepFolder

ENV, SPEC = jb.envs.Bernoulli([0.2, 0.7]), jb.Spec(2, 2, 5)


def sweep(out):
    return jb.sweep(lambda: (jb.Uniform(), ENV), {}, 5, 1, out=out)


def flips(path, stride=1):
    """Damage the file in one bit at a time, and restore it at the end."""
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for place in range(0, 8 * len(content), stride):
            byte, bit = divmod(place, 8)
            for value in (content[byte] ^ 1 << bit, content[byte]):
                file.seek(byte)
                file.write(bytes([value]))
                if value != content[byte]:
                    yield place


def read_or_none(read):
    try:
        return read()
    except ValueError as error:
        assert "damaged" in str(error)  # noqa: PT017
        return None


def test_results_are_refused_or_whole_after_any_flip(tmp_path):
    jb.save(sweep(None), path := tmp_path / "results.nc")
    whole = jb.load(path)
    for place in flips(path, stride=101):
        loaded = read_or_none(lambda: jb.load(path))
        assert loaded is None or loaded.identical(whole), place


def test_results_that_lose_their_seal_keep_the_checksums_of_their_arrays(tmp_path):
    results = sweep(None)
    results.regret[:] = marked = np.arange(5, dtype=np.float32) + 0.3
    jb.save(results, path := tmp_path / "results.nc")
    content = path.read_bytes()[:-40]
    path.write_bytes(content)
    assert jb.load(path).equals(results)
    path.write_bytes(content.replace(marked.tobytes(), bytes(20)))
    with pytest.raises(ValueError, match="damaged"):
        jb.load(path)


def test_other_tools_read_results_and_may_add_to_them(tmp_path):
    jb.save(results := sweep(None), path := tmp_path / "results.nc")
    assert xr.load_dataset(path).equals(results)
    xr.Dataset(attrs={"note": "mine"}).to_netcdf(path, mode="a", engine="h5netcdf")
    loaded = jb.load(path)
    assert loaded.attrs["note"] == "mine"
    for part in (loaded.isel(t=[1]), loaded.isel(policy=0, run=0, t=0), loaded.isel(t=[])):
        jb.save(part, path)
        assert jb.load(path).equals(part)


def test_a_state_is_refused_or_whole_after_any_flip(tmp_path):
    class Mine(jb.Uniform):
        def start(self, spec):
            return {"a": np.zeros(3), "z": np.zeros(2)}

    state = {"a": np.arange(3.0), "z": np.ones(2)}
    jb.save_state(path := tmp_path / "state", Mine(), state)
    for _ in flips(path, stride=13):
        loaded = read_or_none(lambda: jb.load_state(path, Mine(), SPEC))
        np.testing.assert_equal(loaded or state, state)


def test_a_chunk_is_missing_or_whole_after_any_flip(tmp_path):
    results, folder = sweep(tmp_path), SweepFolder(tmp_path)
    whole, (path,) = list(folder.read({0}, 1)), tmp_path.glob("*.npz")
    for _ in flips(path, stride=13):
        np.testing.assert_equal(list(folder.read({0}, 1)) or whole, whole)
    path.write_bytes(b"PK")
    assert sweep(tmp_path).identical(results)


def test_a_manifest_is_refused_or_harmless_after_any_flip(tmp_path):
    results = sweep(tmp_path)
    for place in flips(tmp_path / "sweep.json", stride=11):
        loaded = read_or_none(lambda: jb.load(tmp_path))
        assert loaded is None or loaded.identical(results), place


@pytest.mark.parametrize("folders_sync", [True, False])
def test_a_file_reaches_the_disk_before_its_name(tmp_path, monkeypatch, folders_sync):
    path, synced = tmp_path / "state", []

    def fsync(descriptor):
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        synced.append(("folder" if is_folder else os.fstat(descriptor).st_size, path.exists()))
        if is_folder and not folders_sync:
            raise OSError(errno.EINVAL, "not on this file system")

    monkeypatch.setattr(os, "fsync", fsync)
    jb.save_state(path, jb.Uniform(), ())
    assert synced == [(path.stat().st_size, False), ("folder", True)]
