"""The loop over a run's rounds that can be differentiated, inside a user's own JAX program."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._engine.cpu import threefry
from jaxbandit._engine.draws import DRAWS_PER_BLOCK, separate_draws
from jaxbandit._engine.game import Game, Position, round_key
from jaxbandit._engine.jax_settings import is_set
from jaxbandit._engine.strategy import shortcut, size_in_bytes

# The most bytes of positions that a reverse pass keeps. Beyond it, it keeps about 2√T of them and
# plays the rounds once more. The position of an exact policy holds its whole history.
_MOST_KEPT = 2**28


def scan_rounds(game: Game, key: Array, position: Position) -> tuple[Position, Any]:
    """Play one run, which may be one of any number under the caller's `vmap`."""
    return _scan(lambda key: key, game.play_or_rest, key, position, game.horizon, frugal=True)


def scan_among(
    runs: int, lockstep: bool, game: Game, key: Array, position: Position
) -> tuple[Position, Any]:
    """The same for one of so many runs, with the random numbers drawn for a block at a time."""
    frugal = runs * game.horizon * size_in_bytes(position) > _MOST_KEPT
    if str(jax.random.key_impl(key)) == "threefry2x32" and not is_set("disable_jit"):
        with shortcut():
            fast = key if lockstep else threefry.unrolled(key)
            draw, rest = separate_draws(game.play, fast, position, jnp.int32(0))
            drawn = jax.eval_shape(draw, fast)
            if sum(leaf.size for leaf in drawn) <= DRAWS_PER_BLOCK:
                frugal |= runs * game.horizon * size_in_bytes(drawn) > _MOST_KEPT
                return _scan(draw, rest, fast, position, game.horizon, frugal)
    return _scan(lambda key: key, game.play, key, position, game.horizon, frugal)


def _scan(
    draw: Callable[[Array], Any],
    play: Callable[..., Any],
    key: Array,
    position: Position,
    horizon: int,
    frugal: bool,
) -> tuple[Position, Any]:
    def step(position: Position, given: tuple[Any, Array]) -> tuple[Position, Any]:
        return play(given[0], position, given[1])

    step = jax.checkpoint(step, prevent_cse=False)

    def scan_block(position: Position, rounds: Array) -> tuple[Position, Any]:
        # If LLVM sees that these count up, it can spend many seconds on rearranging the hash.
        drawn = jax.vmap(lambda t: draw(round_key(key, t)))(lax.optimization_barrier(rounds))
        return lax.scan(step, position, (drawn, rounds))

    # A size that divides the horizon leaves no remainder to compile.
    root = math.isqrt(horizon)
    size = next((n for n in range(root, root // 4, -1) if horizon % n == 0), root)
    rounds, whole = jnp.arange(horizon, dtype=jnp.int32), horizon - horizon % size
    outer = jax.checkpoint(scan_block, prevent_cse=False) if frugal else scan_block
    position, seen = lax.scan(outer, position, rounds[:whole].reshape(-1, size))
    seen = jax.tree.map(lambda x: x.reshape(whole, *x.shape[2:]), seen)
    if whole < horizon:
        position, rest = scan_block(position, rounds[whole:])
        seen = jax.tree.map(lambda *parts: jnp.concatenate(parts), seen, rest)
    return position, seen
