"""The one place that decides, for each backend, how runs are batched, chunked and compiled."""

import contextlib
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import psutil

from jaxbandit._engine.cpu import kernel, threefry
from jaxbandit._engine.job import Job, Outcome, run_in_lockstep, run_in_turn
from jaxbandit._numerics.linalg import SMALL_DIM

_CPU_CHUNK_ROUNDS = 2**16  # Long enough to hide a dispatch, short enough to share out evenly.
_CPU_CHUNK_BYTES = 2**25
_MAX_LOCKSTEP_RUNS = 2**17
_STATE_COPIES = 6  # The state, its update, and the temporaries of a pass over a history.

Program: TypeAlias = Callable[[Job, Any, Any], Outcome]


class Strategy(NamedTuple):
    lockstep: bool
    width: int  # Runs in a chunk.


def default_devices() -> list[Any]:
    """Every local device, or the one that `jax.default_device` names."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def in_lockstep(device: Any) -> bool:
    """An accelerator needs wide operations. A CPU is faster on one run at a time."""
    return device.platform != "cpu"


def thread_count(devices: list[Any]) -> int:
    """A compiled call keeps one core or one accelerator busy."""
    if in_lockstep(devices[0]):
        return len(devices)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory(device: Any = None) -> int:
    """In bytes, on an accelerator or by default on the host."""
    stats = device and device.memory_stats()
    if stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available


def size_in_bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def choose_strategy(job: Job, runs: int, devices: list[Any]) -> Strategy:
    """Raises MemoryError if even the narrowest chunks would not fit."""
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
        affordable = 2 ** int(math.log2(max(1, free / 2 / per_run)))
        return Strategy(True, min(wanted, affordable, _MAX_LOCKSTEP_RUNS))
    width = min(_CPU_CHUNK_ROUNDS // job.game.horizon, _CPU_CHUNK_BYTES // outcome)
    return Strategy(False, max(1, width))


def compile_program(strategy: Strategy, job: Job, first: Any, count: Any) -> Program:
    """Compile `(job, first, count) -> Outcome`. Every alternative gives the same draws."""
    args = job, first, count
    if strategy.lockstep:
        return jax.jit(partial(run_in_lockstep, width=strategy.width)).lower(*args).compile()

    def compile_in_turn(rekey: Any) -> Program:
        program = partial(run_in_turn, width=strategy.width, rekey=rekey)
        if not _has_large_matrices(job):
            with contextlib.suppress(kernel.UnsupportedError):
                return kernel.compile_as_one_kernel(program, *args)
        return jax.jit(program).lower(*args).compile()

    try:
        return compile_in_turn(threefry.unrolled)
    except NotImplementedError:  # `jax.random.poisson` takes only JAX's own keys.
        return compile_in_turn(lambda key: key)


def _has_large_matrices(job: Job) -> bool:
    """Those are better left to XLA's libraries, which one kernel cannot call."""
    leaves = jax.tree.leaves(job.shapes(lockstep=False)[0].policy)
    return any(leaf.ndim > 1 and min(leaf.shape[-2:]) > SMALL_DIM for leaf in leaves)
