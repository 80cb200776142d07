"""A loop over rounds that an accelerator can run without waiting for the host.

If XLA does not know the length of a loop, it copies the condition to the host in every turn, and
waits. A loop of known length only queues its kernels. So rounds are played in blocks of a fixed
length, and only the number of blocks is traced.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._engine.draws import LOOP_NAME, separate_draws
from jaxbandit._engine.game import round_key
from jaxbandit._engine.gpu.lean import lean
from jaxbandit._engine.stopping import until_over

# The rounds in a block. A call cannot end inside one, and each costs one wait.
LONGEST_BLOCK = 32
# The most random numbers that a run draws ahead. A round that needs more has enough work to keep
# the device busy, and draws its own.
MOST_DRAWS = 4096


def block_length(horizon: int, most: int) -> int:
    """One that divides the horizon if possible, since a remainder is compiled as a second loop."""
    return next((n for n in range(most, most // 4, -1) if horizon % n == 0), min(most, horizon))


def loop_in_whole_blocks(
    horizon: int,
    length: int,
    play: Callable[..., Any],
    keep: Callable[..., Any],
    key: Array,
    carry: Any,
    begin: Any,
    end: Any,
) -> Any:
    """Gives what `job.plain_loop` gives, from a multiple of `length` to another or the horizon."""
    draw, rest = separate_draws(play, key, carry[0], jnp.int32(0))
    if length * sum(leaf.size for leaf in jax.eval_shape(draw, key)) > MOST_DRAWS:
        draw, rest = lambda key: [key], lambda keys, *args: play(*keys, *args)

    @lean
    def step(carry: Any, given: tuple[Array, Any]) -> tuple[Any, None]:
        t, draws = given
        position, seen = rest(draws, carry[0], t)
        return (position, keep(carry[1], t, seen)), None

    def play_block(size: int, block: Array, carry: Any) -> Any:
        rounds = block * length + jnp.arange(size, dtype=jnp.int32)
        draws = jax.vmap(lambda t: draw(round_key(key, t)))(rounds)
        with jax.named_scope(LOOP_NAME):
            return lax.scan(step, carry, (rounds, draws))[0]

    carry = until_over(begin // length, end // length, partial(play_block, length), carry)
    if horizon % length:  # One turn if the span has the remainder, and otherwise none.
        remainder = partial(play_block, horizon % length)
        carry = until_over(end // length, (end - 1) // length + 1, remainder, carry)
    return carry
