"""The unit of work, and the programs that play a chunk of its runs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core.pytrees import cast_floats, put, repeat, take
from jaxbandit._engine.cpu.draws import separate_draws
from jaxbandit._engine.game import Game, Position, round_key

_DRAWS_PER_BLOCK = 2048  # They stay in the first-level cache.


class Outcome(NamedTuple):
    """What is kept of a run, or with a leading axis, of a chunk of runs."""

    records: dict[str, Any]
    faults: dict[str, Any]


class Job(eqx.Module):
    """A game to be played many times. Jobs of the same structure share a compiled program."""

    game: Game
    seed: Any
    every: int = eqx.field(static=True)

    @classmethod
    def of(cls, game: Game, seed: int, every: int) -> "Job":
        # What `jax.random.key(seed)` holds, but for any integer, and with or without x64.
        words = np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)
        # Held on the host, so that it can be sent to any device or worker.
        return cls(cast_floats(game, np.asarray), words, min(int(every), game.horizon))

    @property
    def kept(self) -> int:
        return math.ceil(self.game.horizon / self.every)

    def kept_rounds(self) -> np.ndarray:
        """Every n-th round and the last, counting from 1."""
        return np.minimum(self.every * np.arange(1, self.kept + 1), self.game.horizon)

    def key(self) -> Array:
        return jax.random.wrap_key_data(self.seed, impl="threefry2x32")

    def shapes(self, lockstep: bool) -> tuple[Position, Outcome]:
        """The shapes of one run's position and outcome. Tracing them finds most mistakes."""
        return _shapes.eval_shape(self, lockstep)

    def run(self, key: Array, lockstep: bool, in_blocks: bool) -> Outcome:
        game = self.game
        position, rounds_key = game.start(key, lockstep)
        draw, play = separate_draws(game.play, rounds_key, position, jnp.int32(0))
        draws = jax.eval_shape(draw, rounds_key)
        _, seen = jax.eval_shape(play, draws, position, jnp.int32(0))

        def step(draws: Any, t: Array, carry: Any) -> Any:
            position, seen = play(draws, carry[0], t)
            # Each round overwrites the one before in its row, so the last of the row stays.
            return position, put(carry[1], lax.div(t, jnp.int32(self.every)), seen)

        def draw_round(t: Array) -> Any:
            return draw(round_key(rounds_key, t))

        carry = position, _blank(seen, self.kept)
        if in_blocks:
            size = _block_size(sum(leaf.size for leaf in draws))
            carry = _loop_in_blocks(step, draw_round, carry, game.horizon, size)
        else:
            rounds = jnp.int32(0), jnp.int32(game.horizon)
            carry = lax.fori_loop(*rounds, lambda t, c: step(draw_round(t), t, c), carry)
        return Outcome(carry[1], carry[0].faults)


def run_in_lockstep(job: Job, first: Array, count: Array, width: int) -> Outcome:
    """`vmap` of the scan, over runs `first` to `first + width`, whatever the count."""

    def run(index: Array) -> Outcome:
        return job.run(jax.random.fold_in(job.key(), index), lockstep=True, in_blocks=False)

    return jax.vmap(run)(first + jnp.arange(width))


def run_in_turn(
    job: Job, first: Array, count: Array, width: int, rekey: Callable[[Array], Array]
) -> Outcome:
    """One run after another, so each takes only its own branches. Rows from `count` on are 0."""

    @jax.jit
    def run(index: Array) -> Outcome:
        key = jax.random.fold_in(rekey(job.key()), index)
        return job.run(key, lockstep=False, in_blocks=True)

    outcomes = _blank(run.eval_shape(first), width)
    return lax.fori_loop(jnp.int32(0), count, lambda i, o: put(o, i, run(first + i)), outcomes)


@jax.jit(static_argnums=1)
def _shapes(job: Job, lockstep: bool) -> tuple[Position, Outcome]:
    position, key = job.game.start(job.key(), lockstep)
    position, seen = job.game.play(key, position, jnp.int32(0))
    return position, Outcome(repeat(seen, job.kept), position.faults)


def _blank(shapes: Any, rows: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), shapes)


def _block_size(draws_per_round: int) -> int:
    return min(128, max(1, _DRAWS_PER_BLOCK // max(1, draws_per_round)))


def _loop_in_blocks(
    step: Callable[[Any, Array, Any], Any],
    draw_round: Callable[[Array], Any],
    carry: Any,
    horizon: int,
    size: int,
) -> Any:
    def play_block(block: Array, carry: Any) -> Any:
        first = block * size
        draws = jax.vmap(draw_round)(first + jnp.arange(size, dtype=jnp.int32))
        count = jnp.minimum(size, horizon - first)
        return lax.fori_loop(
            jnp.int32(0), count, lambda i, c: step(take(draws, i), first + i, c), carry
        )

    return lax.fori_loop(jnp.int32(0), jnp.int32(math.ceil(horizon / size)), play_block, carry)
