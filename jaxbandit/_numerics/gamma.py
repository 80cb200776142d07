"""Gamma draws by the rejection method of Marsaglia and Tsang (2000), for all entries at once.

JAX's own sampler loops over the entries, which is slow. Here the first attempt's random numbers
depend on the key alone, so a CPU can draw them for many rounds together. A cheap test, with no
logarithm, accepts nine in ten of those attempts or more. Only the others, the doubtful ones, get
the full test, and further attempts if they fail it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbandit._core.pytrees import put, take
from jaxbandit._numerics.padding import drawn_padded

# Shapes are padded to a multiple of this many float32 numbers, which fill a vector register. Work
# on part of a register is slower than on a whole one.
_LANES = 8
# The shape of the padding. At so large a shape an attempt is hardly ever rejected, so the padding
# causes no retries.
_PADDING = 1e9
# Up to this many entries, the doubtful ones are retried one by one. With more it is cheaper to
# retry the whole vector. Another value would change the draws.
_FEW = 256


def gamma(key: PRNGKeyArray, shapes: Float[Array, " n"]) -> Float[Array, " n"]:
    """A float32 draw from Gamma(shape, 1) for each of `shapes`, which must be at least 1."""
    padded = jnp.full(_LANES * math.ceil(len(shapes) / _LANES), _PADDING, jnp.float32)
    scale = lax.dynamic_update_slice(padded, shapes.astype(jnp.float32) - 1 / 3, (0,))
    first = _Attempt.of(key, 0, scale)
    if len(scale) > _FEW:
        return _settled(key, first, jnp.int32(1))[0][: len(shapes)]

    def last_doubt(draws: Array) -> Array:
        return jnp.max(jnp.where(draws == 0, jnp.arange(len(draws), dtype=jnp.int32), -1))

    def settle(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws, doubt, attempts = search
        draw, attempts = _settled(key, take(first, doubt), attempts)
        draws = put(draws, doubt, draw)
        return draws, last_doubt(draws), attempts

    draws = first.if_surely_accepted()
    search = draws, last_doubt(draws), jnp.int32(1)
    return lax.while_loop(lambda search: search[1] >= 0, settle, search)[0][: len(shapes)]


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
    """One attempt, which proposes d (1 + y)³ with y = normal / √(9d). 0 means not accepted."""

    scale: Array  # d = shape − 1/3
    normal: Array
    uniform: Array

    @classmethod
    def of(cls, key: Array, number: Array | int, scale: Array) -> "_Attempt":
        keys = [jax.random.fold_in(key, 2 * number + i) for i in (0, 1)]
        normal = jax.random.normal(keys[0], scale.shape, jnp.float32)
        return cls(scale, normal, jax.random.uniform(keys[1], scale.shape, jnp.float32))

    def if_accepted(self) -> Array:
        """The proposal if it passes the exact test, and otherwise 0."""
        y = jnp.maximum(self.normal * lax.rsqrt(9 * self.scale), -1)
        # Marsaglia and Tsang's x²/2 + d − dv + d log v, with v = (1 + y)³, written without the
        # terms that cancel.
        log_chance = 3 * self.scale * (jnp.log1p(y) - y * (1 - y * (1 / 2 - y / 3)))
        return jnp.where(log_chance < jnp.log1p(-self.uniform), 0, self.scale * (1 + y) ** 3)

    def if_surely_accepted(self) -> Array:
        """The proposal if a cheap bound shows that it passes the exact test, and otherwise 0."""
        y = self.normal * lax.rsqrt(9 * self.scale)
        # By Taylor's remainder, the chance of a rejection is at most 3d y⁴ / (4 min(1, 1 + y)).
        sure = self.uniform * jnp.minimum(1, 1 + y) > 0.75 * self.scale * y**4
        return jnp.where(sure, self.scale * (1 + y) ** 3, 0)


def _settled(key: Array, first: _Attempt, attempts: Array) -> tuple[Array, Array]:
    """Try again until every entry is accepted. `attempts` counts those made with this key."""

    def retry(search: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, attempts = search
        again = _Attempt.of(key, attempts, first.scale).if_accepted()
        return jnp.where(draws == 0, again, draws), attempts + 1

    return lax.while_loop(lambda s: jnp.any(s[0] == 0), retry, (first.if_accepted(), attempts))
