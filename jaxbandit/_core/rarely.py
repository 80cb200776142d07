"""Branches and loops that stay cheap among many runs in lockstep."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxbandit._core.pytrees import computed_once

T = TypeVar("T")


def rarely(needed: Array, repair: Callable[[T, Any], T], value: T, context: Any, one_in: int) -> T:
    """`repair(value, context)` if `needed`, else `value`. It is not differentiable.

    Under `vmap` a branch is taken by all runs if by any. Here the runs that need it are gathered,
    and served in batches sized for about `one_in` of them. `repair` must close over no array.
    """

    @custom_vmap
    def alone(needed: Array, value: T, context: Any) -> T:
        def serve(carry: tuple[Array, T]) -> tuple[Array, T]:
            return jnp.array(False), repair(carry[1], context)

        # Unlike a `cond`, a loop that is skipped copies nothing.
        return lax.while_loop(lambda carry: carry[0], serve, (needed, value))[1]

    @alone.def_vmap
    def gathered(runs: int, batched: Any, needed: Array, value: T, context: Any) -> tuple[T, Any]:
        needed, value, context = jax.tree.map(jnp.asarray, (needed, value, context))

        def for_all_runs(is_batched: bool, leaf: Array) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (runs, *leaf.shape))

        def serve(carry: tuple[Array, T]) -> tuple[Array, T]:
            (served,) = jnp.nonzero(carry[0], size=-(-runs // one_in), fill_value=runs)
            read = jnp.where(served < runs, served, served[0])  # Spare places repeat a run.
            own = jax.tree.map(lambda b, leaf: leaf[read] if b else leaf, batched[2], context)
            axes = jax.tree.map(lambda b: 0 if b else None, batched[2])
            new = jax.vmap(repair, (0, axes))(jax.tree.map(lambda a: a[read], carry[1]), own)
            return jax.tree.map(lambda a, b: a.at[served].set(b, mode="drop"), carry, (False, new))

        carry = jax.tree.map(for_all_runs, tuple(batched[:2]), (needed, value))
        value = lax.while_loop(lambda carry: jnp.any(carry[0]), serve, carry)[1]
        return value, jax.tree.map(lambda _: True, value)

    return alone(needed, value, context)


@custom_vmap
def most_of_any_run(count: Array) -> Array:
    """An integer as it is, or under `vmap` its largest value, as one number for all runs.

    `vmap` takes every branch on a number that varies, and in a loop on one it rewrites the whole
    carry in each turn. It does neither on this. The surplus work must leave a run as it was.
    """
    return count


@most_of_any_run.def_vmap
def _(runs: int, batched: Any, counts: Array) -> tuple[Array, bool]:
    return most_of_any_run(jnp.max(counts, axis=0)), False


def before_writing(read: T, index: Array) -> T:
    """What was read from a large buffer, settled so that the buffer can then be changed in place.

    XLA may fuse a read into an operation that follows the write, and must then copy the buffer.
    `index` is any traced integer.
    """

    def behind_a_branch(read: T) -> T:  # A CPU's compiler drops barriers before it fuses.
        return computed_once(read, most_of_any_run(index))

    return lax.platform_dependent(read, cpu=behind_a_branch, default=lax.optimization_barrier)
