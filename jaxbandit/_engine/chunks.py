"""Playing chunks of runs, on local threads or on a user's executor."""

import contextlib
import functools
import itertools
import math
import threading
import uuid
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np

from jaxbandit._core import faults
from jaxbandit._core.edits import UNTRACEABLE
from jaxbandit._engine import behaviour
from jaxbandit._engine.jax_settings import JaxSettings, default_devices, is_set
from jaxbandit._engine.job import Job, Outcome, structure_of
from jaxbandit._engine.program import Program
from jaxbandit._engine.strategy import (
    Strategy,
    choose_strategy,
    compile_program,
    in_lockstep,
    thread_count,
)

# The most chunks that wait on a user's executor at a time. It must exceed the number of workers, or
# some would be idle, and it keeps a huge sweep from being submitted all at once.
_MAX_IN_FLIGHT = 256
_CANCELLED: set[str] = set()  # The ids of abandoned orders. Threads that see theirs here stop.


class Order(NamedTuple):
    """What a chunk needs to know of the `simulate` or `sweep` call that it is a part of."""

    id: str
    settings: JaxSettings
    source: str | None  # A digest of the caller's jaxbandit, or None on local threads.
    jax_version: str


class Chunk(NamedTuple):
    job: int  # Its index in the list of jobs.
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
        pieces = [
            range(first, min(first + width, stop))
            for start, stop in edges.reshape(-1, 2).tolist()
            for first in range(start, stop, width)
        ]
        by_job.append([Chunk(index, piece, strategy) for piece in pieces])
    # Interleaved, so that the threads compile different jobs at the same time.
    return [chunk for turn in itertools.zip_longest(*by_job) for chunk in turn if chunk]


def play_chunks(
    jobs: list[Job], chunks: Iterable[Chunk], executor: Executor | None
) -> Generator[tuple[Chunk, Outcome], None, None]:
    """Yield each chunk's outcome as it finishes. Closing the iterator cancels the rest."""
    source = None if executor is None else behaviour.source_digest()
    order = Order(uuid.uuid4().hex, JaxSettings.current(), source, jax.__version__)
    with contextlib.ExitStack() as stack:
        if executor is None:
            devices = default_devices()
            threads, placements = thread_count(devices), itertools.cycle(devices)
            pool, limit = ThreadPoolExecutor(threads), 4 * threads
            stack.callback(pool.shutdown, wait=False)  # After Ctrl-C, a thread may be compiling.

            def submit(chunk: Chunk) -> Future[Outcome]:
                placed = order._replace(settings=order.settings.on(next(placements)))
                return pool.submit(_play, jobs[chunk.job], chunk, placed)

        else:
            pack, limit = functools.cache(lambda index: _pack(jobs[index])), _MAX_IN_FLIGHT

            def submit(chunk: Chunk) -> Future[Outcome]:
                return executor.submit(_play_parcel, *pack(chunk.job), chunk, order)

        waiting = iter(chunks)
        in_flight: dict[Future[Outcome], Chunk] = {}
        stack.callback(_cancel, order, in_flight)
        while True:
            for chunk in itertools.islice(waiting, limit - len(in_flight)):
                in_flight[submit(chunk)] = chunk
            if not in_flight:
                return
            done = wait(in_flight, return_when=FIRST_COMPLETED).done
            # Failures come last, so that what finished beside them is kept.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield in_flight.pop(future), future.result()


def _cancel(order: Order, in_flight: Iterable[Future[Outcome]]) -> None:
    if in_flight:
        _CANCELLED.add(order.id)
    for future in in_flight:
        future.cancel()


def _play(job: Job, chunk: Chunk, order: Order) -> Outcome:
    def play(runs: range) -> Outcome:
        key = structure_of(job), strategy, device, JaxSettings.current().flags
        program = _program(*key).compiled(strategy, job, order)
        return program.play(job, runs, cancelled=lambda: order.id in _CANCELLED)

    with order.settings.entered() as device:
        _, runs, strategy = chunk
        if strategy.lockstep != in_lockstep(device):
            strategy = choose_strategy(job, len(runs), [device])
        if is_set("disable_jit") or not is_set("debug_nans"):
            return play(runs)
        # Some NaN are meant, such as an intractable log_prob. So play with the check off, and then
        # replay the first run that had a fault with it on, for JAX to point at the cause.
        with jax.debug_nans(False):
            outcome = play(runs)
        harm = outcome.faults[faults.BAD_CHOICE] + outcome.faults[faults.BAD_FEEDBACK]
        for index in np.flatnonzero(harm)[:1]:
            with jax.disable_jit():
                play(runs[index : index + 1])
        return outcome


def _pack(job: Job) -> tuple[bytes, list[Any]]:
    """A job's structure travels apart from its numbers, so that a worker can recognise it.

    Unpickled afresh for each chunk, a lambda would be a new function, and compile again.
    """
    return cloudpickle.dumps(jax.tree.map(lambda _: 0, job)), jax.tree.leaves(job)


@functools.lru_cache(maxsize=256)
def _unpack_structure(skeleton: bytes) -> Any:
    return jax.tree.structure(cloudpickle.loads(skeleton))


def _play_parcel(skeleton: bytes, leaves: list[Any], chunk: Chunk, order: Order) -> Outcome:
    """What a worker of an executor runs: unpack the job from `_pack`, and play a chunk of it."""
    if order.source != behaviour.source_digest():
        raise RuntimeError("a worker has another version of jaxbandit; install the same on all")
    return _play(jax.tree.unflatten(_unpack_structure(skeleton), leaves), chunk, order)


class _LazyProgram:
    """A program that the first thread to need it compiles, while the others wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._program: Program | None = None

    def compiled(self, strategy: Strategy, job: Job, order: Order) -> Program:
        with self._lock:
            if self._program is None:
                _check_code_digest(job, order)
                self._program = compile_program(strategy, job)
            return self._program


@functools.lru_cache(maxsize=256)
def _program(*key: Any) -> _LazyProgram:
    """The one `_LazyProgram` for this structure of job, strategy, device and settings."""
    return _LazyProgram()


def _check_code_digest(job: Job, order: Order) -> None:
    """On a worker, refuse a job whose functions trace differently than they did for the caller."""
    code_digest = job.game.code_digest
    if order.source is None or order.jax_version != jax.__version__ or UNTRACEABLE in code_digest:
        return
    if behaviour.with_code_digest(job.game).code_digest != code_digest:
        raise RuntimeError(
            "your functions compute something else on a worker than where they were called. "
            "A module that they read differs there: restart the workers with the same files, "
            "and pass values that you set at run time as fields"
        )
