"""Padding short vectors to fill whole vector registers.

On a CPU, 8 draws or logarithms cost a fifth of what 6 do.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def drawn_padded(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Array:
    """Draw an array of this shape. It is always float32, so that x64 does not change the draw."""
    count = math.prod(shape)
    return sampler(key, (_padded(count),), jnp.float32)[:count].reshape(shape)


def computed_padded(fn: Callable[..., Array], *vectors: Array, filler: float) -> Array:
    """`fn(*vectors)`, for a function that works entry by entry and accepts `filler`."""
    count = len(vectors[0])
    room = jnp.full(_padded(count), filler, vectors[0].dtype)
    return fn(*(lax.dynamic_update_slice(room, vector, (0,)) for vector in vectors))[:count]


def _padded(count: int) -> int:
    """The length to pad to: one register of 8 float32 numbers, or else a multiple of 16."""
    return 8 if count <= 8 else 16 * math.ceil(count / 16)
