"""Gamma draws by the rejection method of Marsaglia and Tsang (2000), for all entries at once.

JAX's own sampler loops over the entries, which is slow. Here the first attempt takes one random
word for each entry, which depends on the key alone, so a CPU can draw it for many rounds together.
The word gives the normal number, and the leading bits of the uniform one. From those a cheap test,
with no logarithm, accepts nine in ten attempts or more. Only the others, the doubtful ones, get
the full test, and further attempts if they fail it.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbandit._core.pytrees import computed_once, put, take
from jaxbandit._numerics.padding import drawn_padded

# Shapes are padded to a multiple of this many float32 numbers, which fill a vector register. Work
# on part of a register is slower than on a whole one.
_LANES = 8
# Up to this many entries, the doubtful ones are retried one by one. With more it is cheaper to
# retry the whole vector. Another value would change the draws.
_FEW = 256
_SPARE_BITS = 9  # A float32 between 0 and 1 takes 23 of a word's 32 bits.
_STEP = 2.0**-_SPARE_BITS
_DOUBTFUL = -1.0  # In place of a draw.


def gamma(key: PRNGKeyArray, shapes: Float[Array, " n"]) -> Float[Array, " n"]:
    """A float32 draw from Gamma(shape, 1) for each of `shapes`, which must be 0 or at least 1."""
    count = len(shapes)
    padded = jnp.pad(shapes.astype(jnp.float32), (0, -count % _LANES))
    once = partial(computed_once, arm=padded[0].astype(jnp.int32))
    words = once(jax.random.bits(key, padded.shape, jnp.uint32))
    lead = (words % 2**_SPARE_BITS).astype(jnp.int32).astype(jnp.float32) * _STEP
    first = _Attempt(jnp.where(padded == 0, 1, padded) - 1 / 3, once(_normal(words)), lead)
    draws = jnp.where(padded == 0, 0, first.if_surely_accepted())
    if len(padded) > _FEW:
        return _settled(key, first, draws, jnp.int32(0))[0][:count]

    def last_doubt(draws: Array) -> Array:
        places = jnp.where(draws == _DOUBTFUL, jnp.arange(len(draws), dtype=jnp.int32), -1)
        return jnp.max(reduce(jnp.maximum, jnp.split(places, len(draws) // _LANES)))

    def settle(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws, doubt, attempts = search
        draw, attempts = _settled(key, take(first, doubt), jnp.float32(_DOUBTFUL), attempts)
        draws = put(draws, doubt, draw)
        return draws, last_doubt(draws), attempts

    search = draws, last_doubt(draws), jnp.int32(0)
    return lax.while_loop(lambda search: search[1] >= 0, settle, search)[0][:count]


def log_gamma(key: PRNGKeyArray, shapes: Float[Array, " n"]) -> Float[Array, " n"]:
    """The logarithm of a gamma draw, for any positive shapes, where the draw may underflow.

    It uses that Gamma(a) has the law of Gamma(a + 1) × U^(1/a), for a uniform U.
    """
    boosted = jnp.log(gamma(jax.random.fold_in(key, 0), shapes + 1))
    return boosted - exponential(jax.random.fold_in(key, 1), len(shapes)) / shapes


def exponential(key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
    """Draws from Gamma(1, 1), none of which is 0."""
    return -jnp.log(drawn_padded(jax.random.uniform, key, (count,)) + 2.0**-24)


class _Attempt(NamedTuple):
    """One attempt, which proposes d (1 + y)³ with y = normal / √(9d)."""

    scale: Array  # d = shape − 1/3
    normal: Array
    uniform: Array  # It is accepted if this is above the chance of a rejection.

    def if_accepted(self, more: float = 0.0) -> Array:
        """The proposal if it passes the exact test, with `more` added to its `uniform`."""
        y = jnp.maximum(self.normal * lax.rsqrt(9 * self.scale), -1)
        # Marsaglia and Tsang's x²/2 + d − dv + d log v, with v = (1 + y)³, written without the
        # terms that cancel.
        log_chance = 3 * self.scale * (jnp.log1p(y) - y * (1 - y * (1 / 2 - y / 3)))
        rejected = (jnp.exp(log_chance) < 1 - self.uniform - more) | (y == -1)
        return jnp.where(rejected, _DOUBTFUL, self.scale * (1 + y) ** 3)

    def if_surely_accepted(self) -> Array:
        """The proposal if a cheap bound shows that it passes, with any larger `uniform` too."""
        scale = self.scale
        y = self.normal * lax.rsqrt(9 * scale)
        # By Taylor's remainder, the chance of a rejection is at most 3d y⁴ / (4 min(1, 1 + y)).
        sure = self.uniform * jnp.minimum(1, 1 + y) > 0.75 * scale * y**4
        return jnp.where(sure, scale * (1 + y) ** 3, _DOUBTFUL)


def _settled(key: Array, first: _Attempt, draws: Array, attempts: Array) -> tuple[Array, Array]:
    """Try until no draw is doubtful. `attempts` counts those that were made with this key."""

    def attempt(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws, undecided, number = search
        words = jax.random.bits(jax.random.fold_in(key, number), (2, *draws.shape), jnp.uint32)
        uniform = _uniform(words[1])
        uniform = jnp.where(undecided, first.uniform + _STEP * uniform, uniform)
        normal = jnp.where(undecided, first.normal, _normal(words[0]))
        again = _Attempt(first.scale, normal, uniform).if_accepted()
        return jnp.where(draws == _DOUBTFUL, again, draws), jnp.zeros_like(undecided), number + 1

    # The leading bits of the uniform number nearly always decide the first attempt.
    draws = jnp.where(draws == _DOUBTFUL, first.if_accepted(), draws)
    search = draws, first.if_accepted(_STEP) != _DOUBTFUL, attempts
    draws, _, attempts = lax.while_loop(lambda s: jnp.any(s[0] == _DOUBTFUL), attempt, search)
    return draws, attempts


def _uniform(words: Array) -> Array:
    """Strictly between 0 and 1, from the leading 23 bits."""
    return ((words >> _SPARE_BITS).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def _normal(words: Array) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * _uniform(words) - 1)
