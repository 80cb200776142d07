"""Gathering the outcomes of chunks into one labelled dataset."""

import itertools
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbandit._core import faults
from jaxbandit._core.pytrees import float_dtype
from jaxbandit._engine.jax_settings import default_devices
from jaxbandit._engine.job import Job, Outcome
from jaxbandit._engine.strategy import free_memory, size_in_bytes
from jaxbandit._study.labels import points_of
from jaxbandit._study.timeline import Timeline
from jaxbandit._version import __version__

_MOST_NAMED = 6  # A warning names so many points of the grid, and counts the rest.
# What a run has in place of each, if its policy has none. It plays to the horizon.
_NO_ENDING = {"rounds": None, "recommended": -1, "simple_regret": np.nan, "cut_short": False}


class Results:
    """Arrays to be filled in, with a row for each job in the row-major order of `axes`.

    `records` has, for some or all of the jobs, the shapes of what one run keeps.
    """

    def __init__(
        self,
        records: list[dict[str, Any]],
        axes: Mapping[str, np.ndarray],
        runs: int,
        timeline: Timeline,
    ) -> None:
        shapes = _common_shapes(records, timeline.size)
        rows = math.prod(map(len, axes.values())), runs
        names = [*axes, *shapes, *(["kept"] if timeline.varies else [])]
        names += [dim for name, like in shapes.items() for dim in _own_dims(name, like.ndim - 1)]
        if clashes := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"{clashes} can name only one of a record, its axes and a grid's key")
        needed, free = math.prod(rows) * size_in_bytes(shapes), free_memory()
        if needed > free:
            raise MemoryError(
                f"the results need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
                "Keep fewer rounds with every=, record less, or ask for fewer runs"
            )
        self.missing, self.axes, self._timeline = np.ones(rows, bool), axes, timeline
        self._records = {
            name: np.empty(rows + like.shape, like.dtype) for name, like in shapes.items()
        }
        self._faults: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(rows, np.int64))
        self._endings: dict[str, np.ndarray] = {}  # Each is made when the first run has it.
        self._lacks_ending = np.zeros(rows, bool)

    def add(self, job: int, runs: range, outcome: Outcome) -> None:
        rows = job, slice(runs.start, runs.stop)
        for name, values in self._records.items():
            target, given = values[rows], outcome.records.get(name)
            if given is None or target.shape != given.shape:
                target.fill(np.nan)
            if given is not None:
                target[self._place(job, given)] = given
        for kind in {*self._faults, *outcome.faults}:
            self._faults[kind][rows] = outcome.faults.get(kind, 0)
        for name, given in outcome.ending.items():
            if name not in self._endings:
                self._endings[name] = self._no_ending(name, given.dtype)
            self._endings[name][rows] = given
        self.missing[rows], self._lacks_ending[rows] = False, not outcome.ending

    def agrees(self, job: int, runs: range, outcome: Outcome, tolerance: float) -> bool:
        """Whether an outcome is the one that is held, to within a relative tolerance."""
        rows = job, slice(runs.start, runs.stop)
        for name, given in outcome.records.items():
            held = self._records[name][rows][self._place(job, given)]
            scale = tolerance if given.dtype.kind == "f" else 0
            if not np.allclose(held, given, scale, scale, equal_nan=True):
                return False
        for name in {"rounds", "recommended"} & {*self._endings} & {*outcome.ending}:
            held = self._endings[name][rows]
            if np.any((held >= 0) & (held != outcome.ending[name])):
                return False
        held_faults = sum(counts[rows] for counts in self._faults.values())
        return np.array_equal(held_faults > 0, sum(outcome.faults.values()) > 0)

    def warn(self, runs: int | None = None) -> None:
        """Of the faults among the first `runs` runs, and of those that the horizon cut short."""
        faults.warn(self._fault_counts(runs), stacklevel=4)
        if (cut := self._endings.get("cut_short")) is not None and cut[:, :runs].any():
            counts = cut[:, :runs].reshape(len(self.axes["policy"]), -1).sum(axis=1)
            each = [
                f"{n:,} of {name}" for name, n in zip(self.axes["policy"], counts, strict=True) if n
            ]
            warnings.warn(
                f"Some runs met the horizon before they finished: {', '.join(each)}. "
                "`results.cut_short` marks them. Their rounds are too few and their answers "
                "unproved, so raise the horizon. Arms that are equal, or never available, can "
                "keep a policy from finishing",
                stacklevel=3,
            )

    def _fault_counts(self, runs: int | None) -> dict[tuple[str, str], int]:
        """For each policy and kind of fault. The label names the points of the grid that had it."""
        grid = dict(self.axes)
        policies, found = grid.pop("policy"), {}
        points = [", ".join(f"{n}={v!s}" for n, v in point.items()) for point in points_of(grid)]
        for (row, policy), kind in itertools.product(enumerate(policies), sorted(self._faults)):
            counts = self._faults[kind].reshape(len(policies), len(points), -1)[row, :, :runs]
            places = [f"({points[i]})" for i in np.flatnonzero(counts.any(axis=1))]
            if len(places) > _MOST_NAMED:
                places[_MOST_NAMED:] = [f"and {len(places) - _MOST_NAMED:,} more"]
            label = f"{policy} at {', '.join(places)}" if grid else str(policy)
            found[label, kind] = int(counts.sum())
        return found

    def dataset(self, attrs: dict[str, Any], comparator: str) -> xr.Dataset:
        """The dataset of the first `attrs["runs"]` runs, with NaN for any that are missing."""
        sizes, runs = [len(labels) for labels in self.axes.values()], attrs["runs"]
        missing = self.missing[:, :runs]
        arrays = {"regret": self._records["regret"], **self._records}
        arrays = {name: _blanked(values[:, :runs], missing) for name, values in arrays.items()}
        arrays["faults"] = sum(self._faults.values(), np.zeros(self.missing.shape, int))[:, :runs]
        # A folder of release 0.2 has no endings. Those of its later runs alone would mislead.
        endings = {} if self._lacks_ending[:, :runs].any(axis=1).all() else self._endings
        for name in filter(endings.__contains__, _NO_ENDING):
            # A record or a key of the grid may have had the name first.
            own = name + "_" * (name in {*arrays, *self.axes})
            arrays[own] = _blanked(endings[name][:, :runs], missing)
        if missing.any():
            arrays["finished" + "_" * ("finished" in {*arrays, *self.axes})] = ~missing

        def variable(name: str, values: Any) -> tuple[list[str], np.ndarray]:
            inner = ["run", "t", *_own_dims(name, values.ndim - 3)][: values.ndim - 1]
            return [*self.axes, *inner], values.reshape(*sizes, *values.shape[1:])

        dataset = xr.Dataset(
            {name: variable(name, values) for name, values in arrays.items()},
            coords={**self.axes, "run": np.arange(runs), "t": self._timeline.t},
            attrs=attrs,
        )
        dataset["regret"].attrs["description"] = f"cumulative, against {comparator}"
        if self._timeline.varies:
            dataset["kept"] = ("horizon", "t"), self._timeline.kept
        return dataset

    def _no_ending(self, name: str, dtype: Any) -> np.ndarray:
        horizons = np.resize(self._timeline.horizons, len(self.missing))[:, None]
        return np.full(
            self.missing.shape, horizons if name == "rounds" else _NO_ENDING[name], dtype
        )

    def _place(self, job: int, given: np.ndarray) -> tuple[Any, ...]:
        return slice(None), self._timeline.columns(job), *map(slice, given.shape[2:])


def attributes(
    timeline: Timeline, runs: int, seed: int, feedback_every: int, **described: Any
) -> dict[str, Any]:
    return {
        "horizon": max(timeline.horizons),
        "runs": int(runs),
        "seed": (int(seed) + 2**63) % 2**64 - 2**63,  # What netCDF can hold.
        "every": "listed" if isinstance(timeline.every, list) else timeline.every,
        "feedback_every": feedback_every,
        **{name: json.dumps(value) for name, value in described.items()},
    }


def provenance() -> dict[str, str]:
    return {
        "dtype": float_dtype().name,
        "backend": default_devices()[0].platform,
        "jaxbandit_version": __version__,
        "jax_version": jax.__version__,
    }


def comparator_of(jobs: Iterable[Job]) -> str:
    return " or ".join(dict.fromkeys(job.game.env.comparator_name for job in jobs))


def _own_dims(name: str, count: int) -> list[str]:
    return [f"{name}_axis{i}" for i in range(count)]


def _blanked(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    if missing.any():
        values = values.astype(np.result_type(values, np.float32))
        values[missing] = np.nan
    return values


def _common_shapes(records: list[dict[str, Any]], rounds: int) -> dict[str, jax.ShapeDtypeStruct]:
    """A record that some jobs lack, or have in a smaller size, gets padded with NaN."""
    common = {}
    for name in dict.fromkeys(name for record in records for name in record):
        given = [record[name] for record in records if name in record]
        shapes = {like.shape for like in given}
        if len(set(map(len, shapes))) > 1:
            found = " and ".join(str(shape[1:]) for shape in sorted(shapes))
            raise ValueError(f"the record {name!r} must keep its number of axes, got {found}")
        shapes |= {(rounds, *shape[1:]) for shape in shapes}
        padded = len(shapes) > 1 or len(given) < len(records)
        dtype = np.result_type(*{like.dtype for like in given}, *([np.float32] if padded else []))
        common[name] = jax.ShapeDtypeStruct(tuple(np.max(list(shapes), axis=0).tolist()), dtype)
    return common
