"""Gamma draws by the rejection method of Marsaglia and Tsang (2000), for all entries at once.

JAX's sampler loops over the entries. Here the first attempt's numbers depend on the key alone, so
a CPU draws them for many rounds together, and only the retries are left inside a round.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

_LANES = 8
_PADDING = 1e9  # A shape whose draws are hardly ever rejected.


def gamma(key: PRNGKeyArray, shapes: Float[Array, " n"]) -> Float[Array, " n"]:
    """A float32 draw from Gamma(shape, 1) for each of `shapes`, which must be at least 1."""
    # Only whole vector registers are fast.
    padded = jnp.full(_LANES * math.ceil(len(shapes) / _LANES), _PADDING, jnp.float32)
    scale = lax.dynamic_update_slice(padded, shapes.astype(jnp.float32) - 1 / 3, (0,))

    def attempt(number: Array | int) -> Array:
        """A draw that is rejected is 0. That happens to at most 5% of them."""
        keys = [jax.random.fold_in(key, 2 * number + i) for i in (0, 1)]
        normal = jax.random.normal(keys[0], scale.shape, jnp.float32)
        threshold = -jax.random.exponential(keys[1], scale.shape, jnp.float32)
        y = jnp.maximum(normal / jnp.sqrt(9 * scale), -1)
        # Their x²/2 + d − dv + d log v, with v = (1 + y)³, less the terms that cancel.
        log_odds = 3 * scale * (jnp.log1p(y) - y * (1 - y * (1 / 2 - y / 3)))
        return jnp.where(log_odds < threshold, 0, scale * (1 + y) ** 3)

    def retry(search: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, number = search
        return jnp.where(draws == 0, attempt(number), draws), number + 1

    draws, _ = lax.while_loop(lambda s: jnp.any(s[0] == 0), retry, (attempt(0), jnp.int32(1)))
    return draws[: len(shapes)]
