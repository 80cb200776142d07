"""Gathering the outcomes of chunks into one labelled dataset."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbandit._core.pytrees import float_dtype
from jaxbandit._engine.job import Job, Outcome
from jaxbandit._engine.strategy import default_devices, free_memory, size_in_bytes
from jaxbandit._version import __version__


class Results:
    """Arrays to be filled in, for jobs that are listed in the row-major order of `axes`."""

    def __init__(self, jobs: list[Job], axes: Mapping[str, np.ndarray], runs: int) -> None:
        shapes, rows = _common_shapes(jobs), (len(jobs), runs)
        if clashes := set(axes) & set(shapes):
            raise ValueError(f"{sorted(clashes)} cannot name both a record and a key of the grid")
        needed, free = len(jobs) * runs * size_in_bytes(shapes), free_memory()
        if needed > free:
            raise MemoryError(
                f"the results need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
                "Keep fewer rounds with every=, record less, or ask for fewer runs"
            )
        self.jobs, self.missing, self._axes = jobs, np.ones(rows, bool), axes
        self._records = {
            name: np.empty(rows + like.shape, like.dtype) for name, like in shapes.items()
        }
        self._faults: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(rows, np.int64))

    def add(self, job: int, runs: range, outcome: Outcome) -> None:
        rows = job, slice(runs.start, runs.stop)
        for name, values in outcome.records.items():
            target = self._records[name][rows]
            if target.shape != values.shape:
                target.fill(np.nan)
            target[tuple(map(slice, values.shape))] = values
        for kind, counts in outcome.faults.items():
            self._faults[kind][rows] = counts
        self.missing[rows] = False

    def fault_counts(self) -> dict[tuple[str, str], int]:
        policies = self._axes["policy"]
        return {
            (policy, kind): int(counts.reshape(len(policies), -1)[index].sum())
            for index, policy in enumerate(policies)
            for kind, counts in self._faults.items()
        }

    def dataset(self, seed: int, **described: Any) -> xr.Dataset:
        sizes, runs = [len(labels) for labels in self._axes.values()], self.missing.shape[1]

        def variable(name: str, values: Any) -> tuple[list[str], np.ndarray]:
            inner = ["run", "t", *(f"{name}_axis{i}" for i in range(values.ndim - 3))]
            return [*self._axes, *inner[: values.ndim - 1]], values.reshape(
                *sizes, *values.shape[1:]
            )

        faults = sum(self._faults.values())
        arrays = {"regret": self._records["regret"], **self._records, "faults": faults}
        job = self.jobs[0]
        dataset = xr.Dataset(
            {name: variable(name, values) for name, values in arrays.items()},
            coords={**self._axes, "run": np.arange(runs), "t": job.kept_rounds()},
            attrs={
                "horizon": job.game.horizon,
                "runs": runs,
                "seed": (int(seed) + 2**63) % 2**64 - 2**63,  # Seeds count modulo 2⁶⁴.
                "every": job.every,
                "feedback_every": job.game.feedback_every,
                **{name: json.dumps(value) for name, value in described.items()},
                "dtype": float_dtype().name,
                "backend": default_devices()[0].platform,
                "jaxbandit_version": __version__,
                "jax_version": jax.__version__,
            },
        )
        comparators = dict.fromkeys(job.game.env.comparator_name for job in self.jobs)
        dataset["regret"].attrs["description"] = f"cumulative, against {' or '.join(comparators)}"
        return dataset


def as_labels(name: str, values: Iterable[Any]) -> np.ndarray:
    """Coordinates that netCDF can store: numbers if all the values are, and otherwise text."""
    values = list(values)
    if not all(isinstance(value, Real | np.bool_) for value in values):
        values = [getattr(value, "__name__", str(value)) for value in values]
    labels = np.array(values)
    if len(labels) == 0 or len(np.unique(labels)) < len(labels):
        raise ValueError(
            f"{name} needs one or more values with distinct labels, got {values}. "
            "To choose the labels, give a dict from labels to values"
        )
    return labels


def _common_shapes(jobs: list[Job]) -> dict[str, jax.ShapeDtypeStruct]:
    """A record that is smaller in some jobs, as θ is with a smaller d, gets padded with NaN."""
    records = [job.shapes(lockstep=False)[1].records for job in jobs]
    common = {}
    for name in records[0]:
        shapes = {record[name].shape for record in records}
        if len(set(map(len, shapes))) > 1:
            found = " and ".join(str(shape[1:]) for shape in sorted(shapes))
            raise ValueError(f"the record {name!r} must keep its number of axes, got {found}")
        dtypes = {record[name].dtype for record in records}
        dtype = np.result_type(*dtypes, *([np.float32] if len(shapes) > 1 else []))
        common[name] = jax.ShapeDtypeStruct(tuple(np.max(list(shapes), axis=0).tolist()), dtype)
    return common
