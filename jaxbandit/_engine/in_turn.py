"""One run after another, so that each takes only its own branches. CPUs use it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import blank, put, take
from jaxbandit._engine.job import Job, Outcome, Saved, Span, as_saved, plain_loop
from jaxbandit._engine.program import Program

# The most rows of records that one call returns. A run with more is played in several calls.
_ROWS = 2**16
_ROWS_IF_IT_STOPS = 2**15  # A call clears all its rows, however soon the run finishes.


def compile_in_turn(job: Job, width: int, compile: Callable, loop: Any = plain_loop) -> Program:
    """A program that plays up to `width` runs, one after another.

    `compile(fn, *args)` compiles `fn` for arguments like `args`. `loop` plays the rounds, and must
    give what `plain_loop` gives.
    """
    rows = min(job.kept, _ROWS_IF_IT_STOPS if job.can_finish else _ROWS)
    position, outcome = job.shapes(lockstep=False)
    records = jax.tree.map(lambda a: a.update(shape=(rows, *a.shape[1:])), outcome.records)

    def play(job: Job, span: Span, saved: Saved) -> tuple[Saved, Outcome]:
        def run(index: Array, carry: tuple[Saved, Outcome]) -> tuple[Saved, Outcome]:
            key = jax.random.fold_in(job.seed.key(), take(span.runs, index))
            saved, outcome = job.advance(key, span, carry[0], rows, lockstep=False, loop=loop)
            return saved, put(carry[1], index, outcome)

        outcomes = blank(outcome._replace(records=records), width)
        return lax.fori_loop(jnp.int32(0), span.count, run, (saved, outcomes))

    shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in jax.eval_shape(as_saved, position)]
    return Program(compile(play, job, Span.of([0], width), shapes), shapes, width, rows, False)
