"""A game that keeps the score of its choices and declared draws: the slope of their log-density.

Choices that do not count, such as those on the rows that a replay skips, decide which attempt does
count, so they belong in the score too. But they are made in a loop of unknown length, which JAX
cannot differentiate in reverse. So one loop finds the attempt that counts, and under
differentiation a second adds up the gradients of those before it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit._core.densities import scored
from jaxbandit._core.derivatives import moving_part
from jaxbandit._core.pytrees import select
from jaxbandit._core.traces import as_pure
from jaxbandit._engine.game import Game, Position, is_void, next_attempt


class ScoredGame(Game):
    """A game on a `ScoredEnv`, in whose state it adds up the score."""

    def _act_until_it_counts(self, key: Array, position: Position, t: Array) -> tuple[Any, ...]:
        total = position.env.draws
        if is_void(position.env) is not None:
            key, env, skipped = self._past_void_attempts(key, position, t)
            position, total = position._replace(env=env), total + skipped
        (round, env, lesson), score = self._scored_act(key, position, t)
        return round, env._replace(draws=total + score), lesson

    def _scored_act(self, key: Array, position: Position, t: Array) -> tuple[Any, Array]:
        attempt, score = scored(lambda: self._act(key, position, t))
        return attempt, score + slope_only(attempt[2].choice.log_prob)

    def _past_void_attempts(self, key: Array, position: Position, t: Array) -> tuple[Any, ...]:
        """The key and the environment of the attempt that counts, and the others' score."""

        def attempt(start: tuple[Array, Any]) -> tuple[Array, Any]:
            key, env = start
            (_, env, _), score = self._scored_act(key, position._replace(env=env), t)
            return score, (next_attempt(key, env), is_void(env))

        start = key, lax.stop_gradient(position.env)
        step, used = as_pure(attempt, start)

        def search(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            _, (after, void) = step(lax.stop_gradient(used), carry[0])
            return select(void, after, carry[0]), carry[1] + void, void

        searching = start, jnp.int32(0), jnp.array(True)
        (key, env), count, _ = lax.while_loop(lambda carry: carry[2], search, searching)
        return key, env, _score(step, used, start, count)


def slope_only(log_prob: Array) -> Array:
    """A zero with its derivative. A NaN has no formula, and the guards refuse what moves it."""
    log_prob = jnp.where(jnp.isnan(log_prob), 0, log_prob)
    return log_prob - lax.stop_gradient(log_prob)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _score(step: Callable[..., Any], used: list[Any], start: Any, count: Array) -> Array:
    # `vmap` needs the value to vary over the runs wherever its derivative does.
    return count.astype(float) * 0


@partial(_score.defjvp, symbolic_zeros=True)
def _(step: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Array, Array]:
    used, start, count = primals
    filled, moving, along = moving_part(lambda used: used, used, tangents[0])

    def add(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        gradient, (after, _) = jax.grad(lambda m: step(filled(m), carry[0]), has_aux=True)(moving)
        return after, optax.tree.add(carry[1], gradient)

    _, total = lax.fori_loop(0, count, add, (start, optax.tree.zeros_like(moving)))
    zero = count.astype(float) * 0
    return zero, sum((jnp.sum(a * b) for a, b in zip(total, along, strict=True)), zero)
