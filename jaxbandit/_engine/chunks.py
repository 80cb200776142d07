"""Playing chunks of runs, on local threads or on a user's executor."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np

from jaxbandit._engine.job import Job, Outcome
from jaxbandit._engine.strategy import (
    Program,
    Strategy,
    choose_strategy,
    compile_program,
    default_devices,
    in_lockstep,
    thread_count,
)

_MAX_IN_FLIGHT = 256


class Chunk(NamedTuple):
    job: int
    runs: range
    strategy: Strategy


def plan_chunks(jobs: list[Job], missing: np.ndarray) -> list[Chunk]:
    """Cut up the runs that are true in `missing`, which has a row for each job."""
    devices, runs = default_devices(), missing.shape[1]
    share = math.ceil(runs / thread_count(devices))
    by_job = []
    for index, job in enumerate(jobs):
        strategy = choose_strategy(job, runs, devices)
        width = min(share, strategy.width)
        edges = np.flatnonzero(np.diff(missing[index], prepend=False, append=False))
        by_job.append(
            [
                Chunk(index, range(first, min(first + width, stop)), strategy)
                for start, stop in edges.reshape(-1, 2).tolist()
                for first in range(start, stop, width)
            ]
        )
    # Interleaved, so that the threads compile different jobs at the same time.
    return [chunk for turn in itertools.zip_longest(*by_job) for chunk in turn if chunk]


def play_chunks(
    jobs: list[Job], chunks: Iterable[Chunk], executor: Executor | None
) -> Generator[tuple[Chunk, Outcome], None, None]:
    """Yield each chunk's outcome as it finishes. Closing the iterator cancels the rest."""
    x64, devices = jax.config.jax_enable_x64, default_devices()  # type: ignore[attr-defined]
    with contextlib.ExitStack() as stack:
        if executor is None:
            threads, placements = thread_count(devices), itertools.cycle(devices)
            pool, limit = stack.enter_context(ThreadPoolExecutor(threads)), 4 * threads

            def submit(chunk: Chunk) -> Future[Outcome]:
                return pool.submit(_play, jobs[chunk.job], chunk, x64, next(placements))

        else:
            parcels, limit = [_pack(job) for job in jobs], _MAX_IN_FLIGHT

            def submit(chunk: Chunk) -> Future[Outcome]:
                return executor.submit(_play_parcel, *parcels[chunk.job], chunk, x64)

        waiting = iter(chunks)
        in_flight: dict[Future[Outcome], Chunk] = {}
        stack.callback(lambda: [future.cancel() for future in in_flight])
        while True:
            for chunk in itertools.islice(waiting, limit - len(in_flight)):
                in_flight[submit(chunk)] = chunk
            if not in_flight:
                return
            done = wait(in_flight, return_when=FIRST_COMPLETED).done
            # Failures come last, so that what finished beside them is kept.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield in_flight.pop(future), future.result()


def _play(job: Job, chunk: Chunk, x64: bool, device: Any) -> Outcome:
    # Threads do not inherit JAX's settings.
    with jax.enable_x64(x64), jax.default_device(device):
        _, runs, strategy = chunk
        if strategy.lockstep != in_lockstep(device):
            strategy = choose_strategy(job, len(runs), [device])
        leaves, structure = jax.tree.flatten(job)
        program = _program(
            structure, tuple((a.shape, a.dtype) for a in leaves), strategy, device, x64
        )
        parts = [
            program(job, first, min(strategy.width, runs.stop - first))
            for first in runs[:: strategy.width]
        ]
    return jax.tree.map(lambda *part: np.concatenate(part), *parts)


def _pack(job: Job) -> tuple[bytes, bytes]:
    """A job's structure travels apart from its numbers, so that a worker can recognise it.

    Unpickled afresh for each chunk, a lambda would be a new function, and compile again.
    """
    skeleton, leaves = jax.tree.map(lambda _: 0, job), jax.tree.leaves(job)
    return cloudpickle.dumps(skeleton), cloudpickle.dumps(leaves)


@functools.lru_cache(maxsize=256)
def _unpack_structure(skeleton: bytes) -> Any:
    return jax.tree.structure(cloudpickle.loads(skeleton))


def _play_parcel(skeleton: bytes, leaves: bytes, chunk: Chunk, x64: bool) -> Outcome:
    job = jax.tree.unflatten(_unpack_structure(skeleton), cloudpickle.loads(leaves))
    return _play(job, chunk, x64, default_devices()[0])


class _LazyProgram:
    """Compiled by the first thread that calls it, while the others wait."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy, self._lock = strategy, threading.Lock()
        self._compiled: Program | None = None

    def __call__(self, job: Job, first: int, count: int) -> Outcome:
        args = job, np.int32(first), np.int32(count)
        with self._lock:
            self._compiled = self._compiled or compile_program(self._strategy, *args)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], self._compiled(*args))


@functools.lru_cache(maxsize=256)
def _program(
    structure: Any, shapes: Any, strategy: Strategy, device: Any, x64: bool
) -> _LazyProgram:
    return _LazyProgram(strategy)
