"""`vmap` of the loop. Accelerators use it, and it is what every other strategy falls back to."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxbandit._engine.job import ANY_SPAN, Job, Outcome, Saved, Span, plain_loop
from jaxbandit._engine.program import Program

# The most rows of records that the device holds for each run at a time. More would take memory from
# the runs, and fewer would need more calls.
_ROWS = 256


def compile_in_lockstep(job: Job, width: int) -> Program:
    """A program that always plays `width` runs together, even if a span asks for fewer."""
    rows = min(job.kept, _ROWS)

    def run(job: Job, span: Span, index: Array, saved: Saved | None) -> tuple[Saved, Outcome]:
        key = jax.random.fold_in(job.seed.key(), span.first + index)
        return job.advance(key, span, saved, rows, lockstep=True, loop=plain_loop)

    shapes, axes = _batched_leaves(lambda job, span, i: run(job, span, i, None)[0], job, width)

    def play(job: Job, span: Span, saved: Saved) -> tuple[Saved, Outcome]:
        indices = jnp.arange(width, dtype=jnp.int32)
        return jax.vmap(run, (None, None, 0, axes), (axes, 0))(job, span, indices, saved)

    return Program(jax.jit(play).lower(job, ANY_SPAN, shapes).compile(), shapes, width, rows, True)


def _batched_leaves(run: Any, job: Job, width: int) -> tuple[Saved, list[int | None]]:
    """The shapes of a saved position, and the axis over runs of each leaf that has one.

    A counter that all runs share must stay one number, or a branch on it would be taken both ways.
    """
    axes: list[int | None] = []

    # Only a batching rule is told which values `vmap` has batched, so this one writes that down.
    @custom_vmap
    def spy(index: Array, saved: Saved) -> Saved:
        return saved

    @spy.def_vmap
    def _(size: int, batched: Any, index: Array, saved: Saved) -> Any:
        axes[:] = [0 if each else None for each in batched[1]]
        return saved, batched[1]

    def batch(job: Job, span: Span) -> Saved:
        return jax.vmap(lambda i: spy(i, run(job, span, i)))(jnp.arange(width, dtype=jnp.int32))

    shapes = jax.eval_shape(batch, job, ANY_SPAN)
    return [
        jax.ShapeDtypeStruct(like.shape[axis is None :], like.dtype)
        for like, axis in zip(shapes, axes, strict=True)
    ], axes
