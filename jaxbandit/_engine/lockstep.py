"""`vmap` of the loop. Accelerators use it, and it is what every other strategy falls back to."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from jaxbandit._core.traces import operations
from jaxbandit._engine.gpu import blocks
from jaxbandit._engine.gpu.lean import has_loop
from jaxbandit._engine.job import Job, Outcome, Saved, Span, plain_loop
from jaxbandit._engine.program import Program

# The most rows of records that the device holds for each run at a time. More would take memory from
# the runs, and fewer would need more calls.
_ROWS = 256


def _compiled(fn: Callable[..., Any], *args: Any) -> Any:
    return jax.jit(fn).lower(*args).compile()


def compile_in_lockstep(
    job: Job,
    width: int,
    varied: Collection[int] = (),
    in_blocks: bool = True,
    compile: Callable[..., Any] = _compiled,
) -> Program:
    """A program that always plays `width` runs together, even if a span asks for fewer.

    `varied` names leaves of the job by their index. The program takes a row of each for every run,
    as `side_by_side` makes them.
    """
    rows, horizon = min(job.kept, _ROWS), job.game.horizon
    block = blocks.block_length(horizon, min(blocks.LONGEST_BLOCK, _ROWS)) if in_blocks else 1
    loop = partial(blocks.loop_in_whole_blocks, horizon, block) if in_blocks else plain_loop

    def run(job: Job, span: Span, saved: Saved | None, loop: Any = loop) -> tuple[Saved, Outcome]:
        key = jax.random.fold_in(job.seed.key(), span.runs)
        return job.advance(key, span, saved, rows, lockstep=True, loop=loop)

    def play(job: Job, span: Span, saved: Saved) -> tuple[Saved, Outcome]:
        return _over_runs(run, varied, (axes,), (axes, 0))(job, span, saved)

    given = side_by_side([job], [width], width, varied), Span.of([0], width)
    shapes, axes = _batched_leaves(partial(run, saved=None, loop=plain_loop), varied, *given)
    return Program(compile(play, *given, shapes), shapes, width, rows, True, block, varied)


def side_by_side(
    jobs: Sequence[Job], counts: Sequence[int], width: int, varied: Collection[int]
) -> Job:
    """One job for so many runs of each of these, which differ only in the `varied` leaves."""
    if not varied:
        return jobs[0]
    leaves, structure = jax.tree.flatten(jobs[0])
    owners = np.resize(np.repeat(np.arange(len(jobs)), counts), width)
    columns = list(zip(*map(jax.tree.leaves, jobs), strict=True))
    for index in varied:
        leaves[index] = np.stack(columns[index])[owners]
    return jax.tree.unflatten(structure, leaves)


def scheduling_leaves(job: Job, varied: Collection[int]) -> list[int]:
    """Those leaves that decide when all runs do costly work together, such as a refit.

    If runs differed in one, `vmap` would take both ways of that branch in every round.
    """

    def run(job: Job, span: Span) -> Any:
        key = jax.random.fold_in(job.seed.key(), span.runs)
        return job.advance(key, span, None, 1, lockstep=True, loop=plain_loop)

    def costly_branches(varied: Collection[int]) -> int:
        given = side_by_side([job], [2], 2, varied), Span.of([0], 2)
        found = operations(jax.make_jaxpr(_over_runs(run, varied))(*given))
        return sum(has_loop(op.params["branches"]) for op in found if op.primitive.name == "cond")

    if not varied or costly_branches(varied) >= (usual := costly_branches(())):
        return []
    return [index for index in varied if costly_branches([index]) < usual]


def _over_runs(
    run: Callable[..., Any], varied: Collection[int], axes: tuple[Any, ...] = (), out: Any = 0
) -> Callable[..., Any]:
    """`vmap` of `run(job, span, *rest)`, whose span then holds one run's number."""

    def batch(job: Job, span: Span, *rest: Any) -> Any:
        leaves, structure = jax.tree.flatten(job)

        def one(leaves: list[Any], number: Array, *rest: Any) -> Any:
            return run(jax.tree.unflatten(structure, leaves), span._replace(runs=number), *rest)

        own = [0 if index in varied else None for index in range(len(leaves))]
        return jax.vmap(one, (own, 0, *axes), out)(leaves, span.runs, *rest)

    return batch


def _batched_leaves(
    run: Callable[..., Any], varied: Collection[int], job: Job, span: Span
) -> tuple[Saved, list[int | None]]:
    """The shapes of a saved position, and the axis over runs of each leaf that has one.

    A counter that all runs share must stay one number, or a branch on it would be taken both ways.
    """
    axes: list[int | None] = []

    # Only a batching rule is told which values `vmap` has batched, so this one writes that down.
    @custom_vmap
    def spy(number: Array, saved: Saved) -> Saved:
        return saved

    @spy.def_vmap
    def _(size: int, batched: Any, number: Array, saved: Saved) -> Any:
        axes[:] = [0 if each else None for each in batched[1]]
        return saved, batched[1]

    batch = _over_runs(lambda job, span: spy(span.runs, run(job, span)[0]), varied)
    return [
        jax.ShapeDtypeStruct(like.shape[axis is None :], like.dtype)
        for like, axis in zip(jax.eval_shape(batch, job, span), axes, strict=True)
    ], axes
