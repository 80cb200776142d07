"""The one place that decides, for each backend, how runs are batched, chunked and compiled."""

import contextlib
import logging
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import psutil

from jaxbandit._engine import draws
from jaxbandit._engine.cpu import kernel, threefry
from jaxbandit._engine.gpu.blocks import MOST_DRAWS
from jaxbandit._engine.in_turn import compile_in_turn
from jaxbandit._engine.jax_settings import is_set
from jaxbandit._engine.job import Job, plain_loop
from jaxbandit._engine.lockstep import compile_in_lockstep
from jaxbandit._engine.program import Program

_LOG = logging.getLogger("jaxbandit")
# The rounds in a chunk on a CPU, over all its runs. With far fewer, dispatching a chunk would cost
# as much as playing it. With far more, the threads would get uneven shares.
_CPU_CHUNK_ROUNDS = 2**16
_USUAL_STOP = (
    2**12
)  # A run that can finish is counted as this long, however far off the horizon is.
# The most bytes of records in a chunk on a CPU, so that large records make for narrower chunks.
_CPU_CHUNK_BYTES = 2**25
# The most runs that an accelerator plays at once, however much memory it has.
_MAX_LOCKSTEP_RUNS = 2**17
# Several jobs fill a chunk only up to this many runs, which keep an accelerator busy. A sweep saves
# a chunk when it ends, so a wider one would only have more to lose.
_MAX_SHARED_RUNS = 2**15
# A round takes an accelerator about 50 µs at least. In that time one core of a CPU can update
# about this many numbers of the runs' states.
_LEAST_NUMBERS = 2**14
# A run's memory is taken to be this many times its state: the state, its update, and the
# temporaries of a pass over a history. Too few would run out of memory, and too many would refuse
# jobs that fit.
_STATE_COPIES = 6


class Strategy(NamedTuple):
    lockstep: bool  # Whether all runs take each round together, or go one after another.
    width: int  # The most runs in a chunk.
    varied: tuple[int, ...] = ()  # The leaves of the job in which a chunk's runs may differ.


def in_lockstep(device: Any) -> bool:
    """An accelerator needs wide operations. A CPU is faster on one run at a time."""
    return device.platform != "cpu"


def thread_count(devices: list[Any]) -> int:
    """One thread for each core or accelerator, since a compiled call keeps just one busy."""
    if in_lockstep(devices[0]):
        return len(devices)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory(device: Any = None) -> int:
    """The free bytes on an accelerator, or by default on the host."""
    stats = device and device.memory_stats()
    if stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available


def size_in_bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def choose_strategy(
    job: Job, runs: int, devices: list[Any], varied: tuple[int, ...] = ()
) -> Strategy:
    """How to batch these runs. It raises MemoryError if even the narrowest chunks would not fit."""
    lockstep = in_lockstep(devices[0])
    state, outcome = map(size_in_bytes, job.shapes(lockstep))
    per_run = _STATE_COPIES * state + 2 * outcome
    at_once = 1 if lockstep else min(runs, thread_count(devices))
    free = free_memory(devices[0])
    if at_once * per_run > free:
        raise MemoryError(
            f"playing this needs about {at_once * per_run / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB "
            "are free. Shorten the horizon, keep fewer rounds with every=, or use a policy that "
            "keeps no history, such as LinUCBOGD"
        )
    if lockstep:
        # Powers of two, so that a few more runs or a little less memory reuse the program.
        wanted = 2 ** math.ceil(math.log2(math.ceil(runs / len(devices))))
        per_run += 4 * MOST_DRAWS + size_in_bytes([jax.tree.leaves(job)[i] for i in varied])
        affordable = 2 ** int(math.log2(max(1, free / 2 / per_run)))
        most = _MAX_SHARED_RUNS if varied else _MAX_LOCKSTEP_RUNS
        return Strategy(True, min(wanted, affordable, most), varied)
    rounds = min(job.game.horizon, _USUAL_STOP) if job.can_finish else job.game.horizon
    width = min(_CPU_CHUNK_ROUNDS // rounds, _CPU_CHUNK_BYTES // outcome)
    return Strategy(False, max(1, width))


def chunk_size(strategy: Strategy, runs: int, devices: list[Any]) -> int:
    """How many of these runs go in a chunk, so that every thread gets an even share."""
    threads = thread_count(devices)
    turns = math.ceil(runs / threads / strategy.width) if strategy.lockstep else 1
    return min(math.ceil(runs / threads / turns), strategy.width)


def is_too_narrow(job: Job, runs: int) -> bool:
    """Whether a CPU would play these runs faster than an accelerator can take its rounds."""
    leaves = jax.tree.leaves(job.shapes(lockstep=False)[0])
    # A buffer as long as the horizon is a history, of which a round touches little.
    numbers = sum(leaf.size for leaf in leaves if max(leaf.shape, default=0) < job.game.horizon)
    return runs * numbers < _LEAST_NUMBERS


def compile_program(strategy: Strategy, job: Job) -> Program:
    """The fastest program that this JAX can compile for this job. All give the same results."""
    if is_set("disable_jit"):
        # Plain Python, one run at a time, so that a debugger sees plain values.
        return compile_in_turn(job, 1, compile=lambda fn, *_: fn)
    if strategy.lockstep:
        with shortcut():
            return compile_in_lockstep(job, strategy.width, strategy.varied)
        return compile_in_lockstep(job, strategy.width, strategy.varied, in_blocks=False)
    # The fastest comes first. Some samplers, and states that hold a key, refuse the unrolled keys.
    # Both shortcuts draw under `vmap`, where generators other than Threefry give other numbers.
    shortcuts: list[Any] = [threefry.loop_unrolled, draws.loop_in_blocks]
    for loop in [*shortcuts, plain_loop] if job.seed.generator == "threefry2x32" else [plain_loop]:
        with shortcut():
            return compile_in_turn(job, strategy.width, _as_one_kernel_if_possible, loop)
    return compile_in_lockstep(job, min(strategy.width, 32), in_blocks=False)


@contextlib.contextmanager
def shortcut() -> Iterator[None]:
    """An error is only logged. If its cause is in users' code, the slower way meets it again."""
    try:
        yield
    except Exception as error:
        _LOG.info("A shortcut does not apply, so trying a slower way: %r", error)


def _as_one_kernel_if_possible(fn: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    traced = jax.jit(fn)
    traced.trace(*args)  # A failure here is none of the kernel's.
    try:
        return kernel.compile_as_one_kernel(traced, *args)
    except Exception as error:
        _LOG.info("Not compiled as one kernel: %r", error)
        return traced.lower(*args).compile()
