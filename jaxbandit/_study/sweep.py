"""Simulating every point of a grid."""

import inspect
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._core import checks, containers
from jaxbandit._engine.job import Job
from jaxbandit._engine.records import Record
from jaxbandit._storage.settings import Describer
from jaxbandit._study import resume
from jaxbandit._study.jobs import JobMaker, playing, record_shapes
from jaxbandit._study.labels import as_labels, points_of, spellings
from jaxbandit._study.results import Results, attributes, comparator_of, provenance
from jaxbandit._study.timeline import Every, Timeline
from jaxbandit.envs import Env

_RESERVED = "policy", "run", "t", "regret", "faults"
_SETTINGS = "policy", "env", "probes", "names", "horizon", "feedback_every"


def sweep(
    build: Callable[..., tuple[Any, Env]],
    grid: Mapping[str, Iterable[Any]],
    horizon: int | Iterable[int],
    runs: int,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    *,
    record: Record = (),
    every: Every = 1,
    feedback_every: int = 1,
    progress: bool | None = None,
    executor: Executor | None = None,
    redo: str | Iterable[Any] = (),
) -> xr.Dataset:
    """Run `simulate` at every point of a grid, to tune policies or to vary the problem.

    Every point is checked before any is played. Points of the same structure share a compiled
    program, and all points share their random draws.

    Args:
        build: `build(**point)` returns `(policies, env)`, with the same names at every point.
        grid: For each argument of `build`, a list of values, or a dict from labels to values.
        horizon: The number of rounds in a run. A list plays every point at each of these
            horizons, and `build` is then given `horizon` too, if it has such an argument.
        runs: The number of independent runs of each policy at each point.
        seed: Any integer.
        out: A folder for the finished chunks. A rerun plays only what is missing there. It may add
            or drop runs, values of the grid and policies, and what it drops stays in the folder. A
            policy with other settings, or with code that gives other results, needs `redo`.
        record: What to keep besides the regret: "action", "reward", "log_prob", "features", or a
            dict of functions of the two states, as in `simulate`.
        every: Which rounds to keep, besides the last: each n-th, "log" for twenty to a decade,
            or a list of rounds.
        feedback_every: This many choices are made before any of their rewards is learnt.
        progress: Show a progress bar. By default, only in terminals and notebooks.
        executor: Where to play the chunks of runs, such as a Dask cluster's executor.
        redo: The names of policies to play again, as after an edit. Their old runs move to a
            subfolder of `out`, and the others' runs are kept.

    Returns:
        A dataset over policy, the keys of the grid, run and t. A list of horizons adds the
        dimension `horizon`. Then `kept` says which rounds each has, and the others are NaN.

    Examples:
        >>> import jaxbandit as jb
        >>> def build(gap):
        ...     return jb.UCB(), jb.envs.Bernoulli([0.5, 0.5 - gap])
        >>> results = jb.sweep(build, {"gap": [0.1, 0.2, 0.4]}, horizon=100, runs=8)
        >>> dict(results.regret.sizes)
        {'policy': 1, 'gap': 3, 'run': 8, 't': 100}
    """
    checks.integer("runs", runs, minimum=1)
    labels, values = _parse_grid(grid)
    timeline = Timeline.of(every, _listed(horizon), varies=np.iterable(horizon))
    _check_horizon_key(values, timeline)
    store = None if out is None else resume.StoredSweep(Path(out).expanduser())
    if store:
        values = {n: _as_played(values[n], labels[n], store.labels(n, labels[n])) for n in values}
    if timeline.varies:
        labels["horizon"] = as_labels("horizon", timeline.horizons)
    by_policy = _build_all(build, values, JobMaker(timeline, seed, record, feedback_every))
    jobs = list(itertools.chain(*by_policy.values()))
    axes = {"policy": as_labels("policy", by_policy), **labels}
    redo = _labels_to_redo(redo, dict(zip(by_policy, axes["policy"], strict=True)))
    describe, comparator, shapes = Describer(), comparator_of(jobs), record_shapes(jobs)
    games = [describe({name: getattr(job.game, name) for name in _SETTINGS}) for job in jobs]
    games = [{"class": "Game", **game} for game in games]
    results = Results(shapes, axes, runs, timeline)

    if store:
        attrs = provenance() | {"comparator": comparator}
        shared = {"seed": int(seed), "runs": int(runs), "attrs": attrs}
        store.match(resume.new_manifest(jobs, games, axes, timeline, **shared), axes, redo)
        results = Results(shapes, axes, store.manifest["runs"], timeline)
        store.take_up(jobs, results, progress, executor)

    wanted = results.missing & (np.arange(results.missing.shape[1]) < runs)
    with playing(jobs, wanted, progress, executor) as outcomes:
        for outcome in outcomes:
            if store:
                store.write(*outcome)
            results.add(*outcome)
    if store:
        store.commit()
    results.warn(runs)
    sizes = runs, seed, max(job.game.feedback_every for job in jobs)
    attrs = attributes(timeline, *sizes, axes=describe(axes), games=games)
    return results.dataset(attrs | provenance(), comparator)


def _parse_grid(grid: Mapping[str, Iterable[Any]]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict from names to lists of values, got {grid!r}")
    labels, values = {}, {}
    for name, axis in grid.items():
        checks.instance("a key of the grid", name, str, "'sigma'")
        if name in _RESERVED:
            raise ValueError(f"{name!r} cannot be a key of the grid, since results use that name")
        if isinstance(axis, str) or not np.iterable(axis):
            raise TypeError(f"grid[{name!r}] must be a list of values, got {axis!r}")
        if isinstance(axis, Mapping):
            names, values[name] = list(axis), list(axis.values())
        elif isinstance(axis, np.ndarray | jax.Array | pd.Series | pd.Index):
            values[name] = containers.plain(f"grid[{name!r}]", axis).tolist()
            single = axis.ndim == 1 and axis.dtype == np.float32  # As labels, they stay float32.
            names = list(np.asarray(axis)) if single else values[name]
        else:
            names = values[name] = list(axis)
        labels[name] = as_labels(f"grid[{name!r}]", names)
    return labels, values


def _as_played(values: list[Any], labels: np.ndarray, stored: list[Any]) -> list[Any]:
    """A number that differs from a stored one only by rounding is that one, so its runs hold."""
    if labels.dtype.kind != "f":
        return values
    played = zip(values, labels, np.array(stored, labels.dtype), strict=True)
    return [
        old.item() if old != label and np.isscalar(_listed(value)) and value == label else value
        for value, label, old in played
    ]


def _labels_to_redo(redo: Any, labels: dict[Any, Any]) -> list[Any]:
    names = [redo] if isinstance(redo, str) or not np.iterable(redo) else list(redo)
    if unknown := [name for name in names if name not in labels]:
        raise ValueError(f"redo names {unknown}, which are not among the policies {list(labels)}")
    return [spellings(labels[name])[0] for name in names]


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _check_horizon_key(values: dict[str, list[Any]], timeline: Timeline) -> None:
    if "horizon" in values and timeline.varies:
        raise ValueError("'horizon' cannot be a key of the grid when horizon= is a list")
    if "horizon" in values:
        warnings.warn(
            f"grid['horizon'] only goes to build: every point plays {timeline.horizons[0]} "
            "rounds. To vary the number of rounds, give the list as horizon=",
            stacklevel=3,
        )


def _build_all(build: Any, values: dict[str, list[Any]], maker: JobMaker) -> dict[Any, list[Job]]:
    by_policy: dict[Any, list[Job]] = {}
    told = maker.timeline.varies and "horizon" in inspect.signature(build).parameters
    for point, horizon in itertools.product(points_of(values), maker.timeline.horizons):
        point = point | ({"horizon": horizon} if told else {})
        try:
            built = build(**point)
            if not isinstance(built, tuple | list) or len(built) != 2:
                raise TypeError(f"build must return (policies, env), got {type(built).__name__}")
            if isinstance(built[0], Env):
                raise TypeError("build must return (policies, env), in that order")
            jobs = maker.jobs(built[0], built[1], horizon)
            if by_policy and set(jobs) != set(by_policy):
                raise ValueError(
                    "build must return a dict with the same names at every point, got "
                    f"{list(by_policy)} and {list(jobs)}"
                )
        except Exception as error:
            error.add_note(f"At the grid point {point}.")
            raise
        for name, job in jobs.items():
            by_policy.setdefault(name, []).append(job)
    maker.check_code_is_unchanged()
    return by_policy
