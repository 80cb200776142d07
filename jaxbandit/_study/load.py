"""Reading results back, from a file or from a sweep's folder."""

import os
from pathlib import Path

import jax
import numpy as np
import xarray as xr

from jaxbandit._storage import manifests, netcdf
from jaxbandit._storage.folder import SweepFolder
from jaxbandit._storage.settings import describe
from jaxbandit._study.results import Results, attributes
from jaxbandit._study.timeline import Timeline


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read results into memory, from a file or from the folder of a sweep.

    A folder needs no `build`. It gives the policies and the grid of the latest call, and may be
    half finished. A run that only some points have finished is then NaN at the others, and the
    variable `finished` tells them apart. A run that is finished nowhere is left out.

    Args:
        path: A file that `save` wrote, or the folder that `sweep` was given as `out`.

    Returns:
        The dataset that `simulate` or `sweep` returned.

    Raises:
        ValueError: If the file, or the folder's `sweep.json`, is damaged. A damaged chunk of runs
            counts as unfinished.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> jb.save(results, "results.nc")
        >>> jb.load("results.nc").equals(results)
        True
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        return netcdf.read(path)
    folder = SweepFolder(path)
    manifest = folder.manifest() or {"jobs": [], "runs": 0}
    indices = {job["id"]: index for index, job in enumerate(manifest["jobs"])}
    shapes = {
        job: jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), outcome.records)
        for job, _, outcome in folder.read(indices, manifest["runs"])
    }
    if not shapes:
        raise ValueError(f"{path} holds no finished runs of a sweep")

    stored = zip(manifest["axes"], manifests.labels(manifest["axes"]), strict=True)
    axes = {name: np.array(labels, manifest["label_types"].get(name)) for name, labels in stored}
    games, settings = [job["game"] for job in manifest["jobs"]], manifest["settings"]
    varies = "horizon" in settings
    horizon = axes["horizon"] if varies else games[0]["horizon"]
    timeline = Timeline.of(settings["every"], horizon, varies)
    results = Results(list(shapes.values()), axes, manifest["runs"], timeline)
    for job, runs, outcome in folder.read(shapes, manifest["runs"]):
        results.add(indices[job], runs, outcome)
    results.warn()

    sizes = manifest["runs"], settings["seed"], max(game["feedback_every"] for game in games)
    attrs = attributes(timeline, *sizes, axes=describe(axes), games=games)
    attrs |= {"dtype": settings["dtype"], **manifest["attrs"]}
    dataset = results.dataset(attrs, attrs.pop("comparator", "the environment's comparator"))
    begun = ~results.missing.all(axis=0)
    return dataset if begun.all() else dataset.isel(run=begun)
