"""Saving and loading results."""

import hashlib
import json
import mmap
import os
import re
from pathlib import Path
from urllib.parse import quote

import xarray as xr

from jaxbandit._core import checks
from jaxbandit._storage.atomic import replacing

FORMAT_VERSION = 2
_UNFIT_NAME = re.compile(r"[/\x00]|^\.?$")  # HDF5 takes these for paths.
# A file ends with this mark and the SHA-256 of all before it. netCDF's readers ignore both.
_MARK = b"\njaxbandit sha256 "
_SEAL_SIZE = len(_MARK) + 32


def save(results: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write the results of a simulation to a netCDF-4 file, which `load` reads back.

    If the writing fails, a file that was already at `path` is left as it was. The file has
    checksums, so `load` refuses it if it is later damaged. To save what a policy has learnt, use
    `save_state` instead.

    Args:
        results: The dataset that `simulate` or `sweep` returned.
        path: The file to write, such as "results.nc". An existing file is replaced.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.Uniform(), jb.envs.Bernoulli([0.2, 0.8]), horizon=20, runs=4)
        >>> jb.save(results, "results.nc")
        >>> jb.load("results.nc")["regret"].equals(results["regret"])
        True
    """
    checks.instance("results", results, xr.Dataset, "what simulate returns")
    names = [name for name in (*results.dims, *results.variables) if _UNFIT_NAME.search(str(name))]
    escaped = {name: "%" + quote(str(name), safe="") for name in names}
    # Format 2 only adds escaped names, so a file without any stays readable as format 1.
    attrs = (
        {"format_version": 2, "escaped_names": json.dumps(escaped)}
        if escaped
        else {"format_version": 1}
    )
    results = results.rename(escaped).assign_attrs(attrs)
    # HDF5's own checksums cover only arrays of numbers, but they outlive the loss of the seal.
    for variable in results.variables.values():
        if variable.ndim and variable.size and variable.dtype.kind in "biuf":
            variable.encoding = variable.encoding | {"fletcher32": True, "contiguous": False}
    with replacing(Path(path).expanduser()) as draft:
        results.to_netcdf(draft, engine="h5netcdf")
        with draft.open("r+b") as file:
            file.write(_MARK + hashlib.file_digest(file, "sha256").digest())


def read(path: Path) -> xr.Dataset:
    try:
        _check_seal(path)
        results = xr.load_dataset(path, engine="h5netcdf")
    except (FileNotFoundError, PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:  # Damage to a file without a seal raises errors of many kinds.
        raise ValueError(f"{path} is not a netCDF-4 file, or is damaged: {error}") from error
    version = results.attrs.get("format_version")
    if version is None:
        raise ValueError(f"{path} has no format_version, so jaxbandit.save did not write it")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} is in format {version}, which needs a newer jaxbandit")
    escaped = json.loads(results.attrs.pop("escaped_names", "{}"))
    return results.rename({stored: name for name, stored in escaped.items()})


def _check_seal(path: Path) -> None:
    """Before HDF5 sees the file, since damage can make it crash. Older files have no seal."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        seal, actual = content[-_SEAL_SIZE:], hashlib.sha256(memoryview(content)[:-_SEAL_SIZE])
    if seal.startswith(_MARK) and seal != _MARK + actual.digest():
        raise ValueError("its checksum does not agree")
