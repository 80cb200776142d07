"""Random draws in whole vector registers: on a CPU, 8 draws cost a fifth of what 6 do."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def drawn_padded(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Array:
    """In float32 under any mode, so that x64 does not change the draw."""
    count = math.prod(shape)
    padded = 8 if count <= 8 else 16 * math.ceil(count / 16)
    return sampler(key, (padded,), jnp.float32)[:count].reshape(shape)
