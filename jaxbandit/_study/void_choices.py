"""The gradient through choices that do not count, such as those on the rows that a replay skips.

They decide which attempt does count, so their probabilities belong in the score. But they are made
in a loop of unknown length, which JAX cannot differentiate in reverse. So one loop finds the
attempt that counts, and under differentiation a second adds up the gradients of those before it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxbandit._core.pytrees import select
from jaxbandit._engine.game import Game, Position, is_void, next_attempt


class ScoredGame(Game):
    """A game on a `ScoredEnv`, in whose state it leaves the score of each round's void choices."""

    def _act_until_it_counts(self, key: Array, position: Position, t: Array) -> tuple[Any, ...]:
        if is_void(position.env) is None:
            return self._act(key, position, t)

        def attempt(key: Array, env: Any) -> tuple[Array, Any]:
            _, env, lesson = self._act(key, position._replace(env=env), t)
            return lesson.choice.log_prob, (next_attempt(key, env), is_void(env))

        start = key, lax.stop_gradient(position.env)
        traced, shapes = jax.make_jaxpr(attempt, return_shape=True)(*start)

        def step(used: list[Any], start: Any) -> Any:  # All that `attempt` closes over is `used`.
            results = jax.core.eval_jaxpr(traced.jaxpr, used, *jax.tree.leaves(start))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        def search(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            _, (after, void) = step(lax.stop_gradient(traced.consts), carry[0])
            return select(void, after, carry[0]), carry[1] + void, void

        searching = start, jnp.int32(0), jnp.array(True)
        (key, env), count, _ = lax.while_loop(lambda carry: carry[2], search, searching)
        round, env, lesson = self._act(key, position._replace(env=env), t)
        return round, env._replace(voids=_score(step, traced.consts, start, count)), lesson


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _score(step: Callable[..., Any], used: list[Any], start: Any, count: Array) -> Array:
    # `vmap` needs the value to vary over the runs wherever its derivative does.
    return count.astype(float) * 0


@partial(_score.defjvp, symbolic_zeros=True)
def _(step: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Array, Array]:
    used, start, count = primals
    moves = {i: each for i, each in enumerate(tangents[0]) if not isinstance(each, SymbolicZero)}
    moving = {i: used[i] for i in moves}

    def log_prob(moving: dict[int, Array], start: Any) -> Any:
        return step([moving.get(i, each) for i, each in enumerate(used)], start)

    def add(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        gradient, (after, _) = jax.grad(log_prob, has_aux=True)(moving, carry[0])
        return after, optax.tree.add(carry[1], gradient)

    _, total = lax.fori_loop(0, count, add, (start, optax.tree.zeros_like(moving)))
    return count.astype(float) * 0, sum(
        (jnp.sum(total[i] * moves[i]) for i in moves), count.astype(float) * 0
    )
