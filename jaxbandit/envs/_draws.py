"""Standard random variables, drawn in float32 so that x64 mode meets the same draws."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core.edits import may_be_edited
from jaxbandit._numerics.padding import drawn_padded

# From this rate on, counts come from a corrected normal law, because float32 rounding spoils the
# acceptance test in JAX's Poisson sampler. At far smaller rates that approximation would be poor.
_LARGE_RATE = 3000


def normal(key: Array, shape: tuple[int, ...] = ()) -> Array:
    if not shape:
        return jax.random.normal(key, (), jnp.float32).astype(float)
    return drawn_padded(jax.random.normal, key, shape).astype(float)


def uniform(key: Array, shape: tuple[int, ...] = ()) -> Array:
    return jax.random.uniform(key, shape, jnp.float32).astype(float)


def index(key: Array, count: Array | int) -> Array:
    """Uniform on 0, …, count − 1, to within count/2³²."""
    return (jax.random.bits(key, dtype=jnp.uint32) % jnp.uint32(count)).astype(jnp.int32)


def poisson(key: Array, rate: Array) -> Array:
    """A Poisson count as a float, or NaN for a rate that is not finite."""
    large = ~(rate < _LARGE_RATE)
    exact = jax.random.poisson(key, jnp.where(large, 0, rate).astype(jnp.float32), dtype=jnp.int32)
    z, rate = normal(key), jax.lax.stop_gradient(rate)
    # A normal draw with Cornish and Fisher's correction for the skew. At these rates its
    # distribution function is right to 10⁻⁵.
    near = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
    return jnp.where(large, near + 0 * rate, exact.astype(float))


def unit_rows(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True))


def given_or_drawn(value: Any, key: Array) -> Array:
    """The array of a setting that is either an array, or a function `key -> array`."""
    return jnp.asarray(value(key) if callable(value) else value, float)


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape that `given_or_drawn` would return, found without drawing."""
    if not callable(value):
        return jnp.shape(value)
    if may_be_edited(value):  # It may have been edited since it was last traced.
        return jax.eval_shape(lambda: given_or_drawn(value, jax.random.key(0))).shape
    return _draw_once.eval_shape(value).shape


@jax.jit  # So that the points of a sweep share one trace.
def _draw_once(sampler: Any) -> Array:
    return given_or_drawn(sampler, jax.random.key(0))
