"""Playing chunks of runs, on local threads or on a user's executor."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit._execution.job import Job, Outcome
from jaxbandit._execution.strategy import (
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


def play_chunks(
    jobs: list[Job], chunks: Iterable[Chunk], executor: Executor | None
) -> Generator[tuple[Chunk, Outcome], None, None]:
    """Yield each chunk's outcome as it finishes. Closing the iterator cancels the rest."""
    x64, devices = jax.config.jax_enable_x64, default_devices()  # type: ignore[attr-defined]
    with contextlib.ExitStack() as stack:
        if executor is None:
            threads = thread_count(devices)
            pool: Executor = stack.enter_context(ThreadPoolExecutor(threads))
            placements, limit = itertools.cycle(devices), 4 * threads
        else:
            pool, placements, limit = executor, itertools.cycle([None]), _MAX_IN_FLIGHT
        waiting = zip(chunks, placements, strict=False)
        in_flight: dict[Future[Outcome], Chunk] = {}
        stack.callback(lambda: [future.cancel() for future in in_flight])
        while True:
            for chunk, device in itertools.islice(waiting, limit - len(in_flight)):
                in_flight[pool.submit(_play, jobs[chunk.job], chunk, x64, device)] = chunk
            if not in_flight:
                return
            for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                yield in_flight.pop(future), future.result()


def _play(job: Job, chunk: Chunk, x64: bool, device: Any) -> Outcome:
    """Play on `device`, or on a remote worker's first. Threads do not inherit JAX's settings."""
    device = device or default_devices()[0]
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
