"""Simulating every point of a grid."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax.tree_util import Partial

from jaxbandit._core import faults
from jaxbandit._core.pytrees import float_dtype
from jaxbandit._engine.game import Game, Record
from jaxbandit._engine.job import Job
from jaxbandit._storage.folder import SweepFolder
from jaxbandit._storage.settings import describe
from jaxbandit._study.results import Results, as_labels
from jaxbandit._study.simulate import check_counts, name_policies, play_missing
from jaxbandit.envs import Env

_RESERVED = "policy", "run", "t", "regret", "faults"


def sweep(
    build: Callable[..., tuple[Any, Env]],
    grid: Mapping[str, Iterable[Any]],
    horizon: int,
    runs: int,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    *,
    record: Record = (),
    every: int = 1,
    feedback_every: int = 1,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """`simulate` at every point of a grid. The other arguments are the same.

    Every point is checked before any is played. Points of the same structure share a compiled
    program, and all points share their random draws.

    Args:
        build: `build(**point)` returns `(policies, env)`, with the same names at every point.
        grid: For each argument of `build`, a list of values, or a dict from labels to values.
        out: A folder for the finished chunks. A rerun plays only what is missing there, and a
            rerun with other settings is refused.

    Returns:
        A dataset over (policy, *grid, run, t).
    """
    check_counts(runs, every, seed)
    labels, values = _parse_grid(grid)
    by_policy: dict[Any, list[Job]] = {}
    functions: dict[Any, Partial] = {}
    for coordinates in itertools.product(*values):
        point = dict(zip(grid, coordinates, strict=True))
        try:
            policies, env = _built(build(**point), list(by_policy))
            for name, policy in policies.items():
                job = Job.of(Game.of(policy, env, horizon, feedback_every, record), seed, every)
                job = _share_functions(job, functions)
                job.shapes(lockstep=False)
                by_policy.setdefault(name, []).append(job)
        except Exception as error:
            error.add_note(f"At the grid point {point}.")
            raise

    jobs = list(itertools.chain(*by_policy.values()))
    axes = {"policy": as_labels("policy", by_policy), **labels}
    results = Results(jobs, axes, runs)
    described = describe({"axes": axes, "games": [job.game for job in jobs]})
    on_finish = None
    if out is not None:
        settings = {"runs": int(runs), "seed": int(seed), "every": jobs[0].every}
        folder = SweepFolder(
            Path(out).expanduser(), {**settings, "dtype": float_dtype().name, **described}
        )
        for finished in folder.read():
            results.add(*finished)
        on_finish = folder.write
    play_missing(results, progress, executor, on_finish)
    faults.warn(results.fault_counts())
    return results.dataset(seed, **described)


def _parse_grid(grid: Mapping[str, Iterable[Any]]) -> tuple[dict[str, np.ndarray], list[list[Any]]]:
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict from names to lists of values, got {grid!r}")
    labels, values = {}, []
    for name, axis in grid.items():
        if name in _RESERVED:
            raise ValueError(f"{name!r} cannot be a key of the grid, since results use that name")
        if isinstance(axis, str) or not np.iterable(axis):
            raise TypeError(f"grid[{name!r}] must be a list of values, got {axis!r}")
        if isinstance(axis, np.ndarray | jax.Array):
            axis = axis.tolist()
        values.append(list(axis.values() if isinstance(axis, Mapping) else axis))
        labels[name] = as_labels(
            f"grid[{name!r}]", axis if isinstance(axis, Mapping) else values[-1]
        )
    return labels, values


def _built(built: Any, names: list[Any]) -> tuple[dict[str, Any], Env]:
    if not isinstance(built, tuple | list) or len(built) != 2:
        raise TypeError(f"build must return (policies, env), got {type(built).__name__}")
    policies = name_policies(built[0])
    if names and set(policies) != set(names):
        raise ValueError(
            f"build must return a dict with the same names at every point, got {names} and "
            f"{list(policies)}"
        )
    return policies, built[1]


def _share_functions(job: Job, seen: dict[Any, Partial]) -> Job:
    """A lambda inside `build` is a new object at every point, which would compile anew."""

    def share(node: Any) -> Any:
        fn = getattr(node, "func", None)
        if not isinstance(fn, FunctionType) or node.args or node.keywords:
            return node
        if fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__:
            return node
        return seen.setdefault((fn.__code__, id(fn.__globals__)), node)

    return jax.tree.map(share, job, is_leaf=lambda node: isinstance(node, Partial))
