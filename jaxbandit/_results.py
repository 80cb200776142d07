"""Gathering the outcomes of chunks into one labelled dataset."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbandit._describe import describe
from jaxbandit._execution.chunks import Chunk
from jaxbandit._execution.job import Job, Outcome
from jaxbandit._execution.strategy import default_devices, free_memory, in_lockstep, size_in_bytes
from jaxbandit._pytrees import float_dtype
from jaxbandit._version import __version__


class Results:
    """Arrays to be filled in, for jobs that are listed in the row-major order of `axes`."""

    def __init__(self, jobs: list[Job], axes: Mapping[str, Sequence[Any]], runs: int) -> None:
        self._jobs, self._axes, self._runs = jobs, axes, runs
        shapes = _common_shapes(jobs)
        needed, free = len(jobs) * runs * size_in_bytes(shapes), free_memory()
        if needed > free:
            raise MemoryError(
                f"the results need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
                "Keep fewer rounds with every=, record less, or ask for fewer runs"
            )
        self._records = {
            name: np.empty((len(jobs), runs, *like.shape), like.dtype)
            for name, like in shapes.items()
        }
        self._faults = np.zeros((len(jobs), runs), np.int64)
        self.fault_counts: Counter[tuple[str, str]] = Counter()

    def add(self, chunk: Chunk, outcome: Outcome) -> None:
        rows = chunk.job, slice(chunk.runs.start, chunk.runs.stop)
        for name, values in outcome.records.items():
            self._records[name][rows] = values
        policies = self._axes["policy"]
        policy = policies[chunk.job * len(policies) // len(self._jobs)]
        for kind, counts in outcome.faults.items():
            self._faults[rows] += counts
            self.fault_counts[policy, kind] += int(counts.sum())

    def dataset(self, seed: int, **settings: Any) -> xr.Dataset:
        sizes = [len(labels) for labels in self._axes.values()]

        def variable(name: str, values: np.ndarray) -> tuple[list[str], np.ndarray]:
            inner = ["run", "t", *(f"{name}_axis{i}" for i in range(values.ndim - 3))]
            return [*self._axes, *inner[: values.ndim - 1]], values.reshape(
                *sizes, *values.shape[1:]
            )

        arrays = {"regret": self._records["regret"], **self._records, "faults": self._faults}
        job = self._jobs[0]
        dataset = xr.Dataset(
            {name: variable(name, values) for name, values in arrays.items()},
            coords={**self._axes, "run": np.arange(self._runs), "t": job.kept_rounds()},
            attrs={
                "horizon": job.game.horizon,
                "runs": self._runs,
                "seed": (int(seed) + 2**63) % 2**64 - 2**63,  # Seeds count modulo 2⁶⁴.
                "every": job.every,
                "feedback_every": job.game.feedback_every,
                **{name: json.dumps(describe(value)) for name, value in settings.items()},
                "dtype": float_dtype().name,
                "backend": default_devices()[0].platform,
                "jaxbandit_version": __version__,
                "jax_version": jax.__version__,
            },
        )
        dataset["regret"].attrs["description"] = (
            f"cumulative, against {job.game.env.comparator_name}"
        )
        return dataset


def _common_shapes(jobs: list[Job]) -> dict[str, Any]:
    lockstep = in_lockstep(default_devices()[0])
    first, *others = (job.shapes(lockstep)[1].records for job in jobs)
    for shapes in others:
        for name, like in first.items():
            if (shapes[name].shape, shapes[name].dtype) != (like.shape, like.dtype):
                raise ValueError(
                    f"the record {name!r} must have one shape and type throughout, got "
                    f"{like.dtype}{list(like.shape[1:])} and "
                    f"{shapes[name].dtype}{list(shapes[name].shape[1:])}"
                )
    return first
