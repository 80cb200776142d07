"""Saving and loading results."""

import os
from pathlib import Path

import xarray as xr

from jaxbandit._core import checks
from jaxbandit._storage.atomic import replacing

FORMAT_VERSION = 1


def save(results: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write results as netCDF-4. If that fails, a file that was at `path` is left as it was."""
    checks.instance("results", results, xr.Dataset, "what simulate returns")
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: its folder does not exist")
    with replacing(path) as draft:
        results.assign_attrs(format_version=FORMAT_VERSION).to_netcdf(draft, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read, into memory, what `save` wrote."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(
            f"{path} is a folder. To read a sweep's, call sweep again with out="
        )
    try:
        results = xr.load_dataset(path, engine="h5netcdf")
    except (FileNotFoundError, PermissionError):
        raise
    except OSError as error:
        raise ValueError(f"{path} is not a netCDF-4 file, or is damaged: {error}") from error
    version = results.attrs.get("format_version")
    if version is None:
        raise ValueError(f"{path} has no format_version, so jaxbandit.save did not write it")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} is in format {version}, which needs a newer jaxbandit")
    return results
