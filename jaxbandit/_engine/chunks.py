"""Playing chunks of runs, on local threads or on a user's executor."""

import contextlib
import functools
import itertools
import operator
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
from jaxbandit._engine.lockstep import side_by_side
from jaxbandit._engine.planning import Chunk, Piece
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


def play_chunks(
    jobs: list[Job], chunks: Iterable[Chunk], executor: Executor | None
) -> Generator[tuple[Piece, Outcome], None, None]:
    """Yield each piece's outcome as its chunk finishes. Closing the iterator cancels the rest."""
    source = None if executor is None else behaviour.source_digest()
    order = Order(uuid.uuid4().hex, JaxSettings.current(), source, jax.__version__)
    with contextlib.ExitStack() as stack:
        if executor is None:
            devices = default_devices()
            threads, unclaimed = thread_count(devices), itertools.cycle(devices)
            pool, limit = ThreadPoolExecutor(threads), 4 * threads
            stack.callback(pool.shutdown, wait=False)  # After Ctrl-C, a thread may be compiling.
            # Each thread keeps to one device, so a chunk goes to whichever device is free first.
            device_of = functools.cache(lambda thread: next(unclaimed))

            def play_here(chunk: Chunk) -> list[Outcome]:
                settings = order.settings.on(device_of(threading.get_ident()))
                own = [jobs[piece.job] for piece in chunk.pieces]
                return _play(own, chunk, order._replace(settings=settings))

            def submit(chunk: Chunk) -> Future[list[Outcome]]:
                return pool.submit(play_here, chunk)

        else:
            pack, limit = functools.cache(lambda index: _pack(jobs[index])), _MAX_IN_FLIGHT

            def submit(chunk: Chunk) -> Future[list[Outcome]]:
                return executor.submit(_play_parcel, *pack(chunk.pieces[0].job), chunk, order)

        waiting = iter(chunks)
        in_flight: dict[Future[list[Outcome]], Chunk] = {}
        stack.callback(_cancel, order, in_flight)
        while True:
            for chunk in itertools.islice(waiting, limit - len(in_flight)):
                in_flight[submit(chunk)] = chunk
            if not in_flight:
                return
            done = wait(in_flight, return_when=FIRST_COMPLETED).done
            # Failures come last, so that what finished beside them is kept.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield from zip(in_flight.pop(future).pieces, future.result(), strict=True)


def _cancel(order: Order, in_flight: Iterable[Future[Any]]) -> None:
    if in_flight:
        _CANCELLED.add(order.id)
    for future in in_flight:
        future.cancel()


def _play(jobs: list[Job], chunk: Chunk, order: Order) -> list[Outcome]:
    """The outcome of each piece of a chunk. `jobs` has the job of each."""

    def play(jobs: list[Job], runs: list[range]) -> list[Outcome]:
        if is_set("disable_jit") and jobs[1:]:  # Plain Python takes one job at a time.
            return [play([job], [own])[0] for job, own in zip(jobs, runs, strict=True)]
        key = structure_of(jobs[0]), strategy, device, JaxSettings.current().flags
        program, counts = _program(*key).compiled(strategy, jobs[0], order), list(map(len, runs))
        job = side_by_side(jobs, counts, program.width, program.varied)
        whole = program.play(job, list(itertools.chain(*runs)), lambda: order.id in _CANCELLED)
        edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
        return [jax.tree.map(operator.itemgetter(slice(*each)), whole) for each in edges]

    with order.settings.entered() as device:
        runs, strategy = [piece.runs for piece in chunk.pieces], chunk.strategy
        if strategy.lockstep != in_lockstep(device):  # A worker has another kind of device.
            strategy = choose_strategy(jobs[0], len(runs[0]), [device])
        if is_set("disable_jit") or not is_set("debug_nans"):
            return play(jobs, runs)
        # Some NaN are meant, such as an intractable log_prob. So play with the check off, and then
        # replay the first run that had a fault with it on, for JAX to point at the cause.
        with jax.debug_nans(False):
            outcomes = play(jobs, runs)
        for job, own, outcome in zip(jobs, runs, outcomes, strict=True):
            harm = outcome.faults[faults.BAD_CHOICE] + outcome.faults[faults.BAD_FEEDBACK]
            for index in np.flatnonzero(harm)[:1]:
                with jax.disable_jit():
                    play([job], [own[index : index + 1]])
        return outcomes


def _pack(job: Job) -> tuple[bytes, list[Any]]:
    """A job's structure travels apart from its numbers, so that a worker can recognise it.

    Unpickled afresh for each chunk, a lambda would be a new function, and compile again.
    """
    return cloudpickle.dumps(jax.tree.map(lambda _: 0, job)), jax.tree.leaves(job)


@functools.lru_cache(maxsize=256)
def _unpack_structure(skeleton: bytes) -> Any:
    return jax.tree.structure(cloudpickle.loads(skeleton))


def _play_parcel(skeleton: bytes, leaves: list[Any], chunk: Chunk, order: Order) -> list[Outcome]:
    """What a worker of an executor runs: unpack the job from `_pack`, and play a chunk of it."""
    if order.source != behaviour.source_digest():
        raise RuntimeError("a worker has another version of jaxbandit; install the same on all")
    return _play([jax.tree.unflatten(_unpack_structure(skeleton), leaves)], chunk, order)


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
