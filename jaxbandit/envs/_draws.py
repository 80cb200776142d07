"""Standard random variables, drawn in float32 so that x64 mode meets the same draws."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core.editions import has_users_code
from jaxbandit._numerics.padding import drawn_padded


def normal(key: Array, shape: tuple[int, ...] = ()) -> Array:
    if not shape:
        return jax.random.normal(key, (), jnp.float32).astype(float)
    return drawn_padded(jax.random.normal, key, shape).astype(float)


def uniform(key: Array, shape: tuple[int, ...] = ()) -> Array:
    return jax.random.uniform(key, shape, jnp.float32).astype(float)


def index(key: Array, count: Array | int) -> Array:
    """Uniform on 0, …, count − 1, to within count/2³²."""
    return (jax.random.bits(key, dtype=jnp.uint32) % jnp.uint32(count)).astype(jnp.int32)


def unit_rows(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True))


def given_or_drawn(value: Any, key: Array) -> Array:
    """For a setting that is either an array or a function that draws one."""
    return jnp.asarray(value(key) if callable(value) else value, float)


def shape_of(value: Any) -> tuple[int, ...]:
    if not callable(value):
        return jnp.shape(value)
    if has_users_code(value):  # It may have been edited since it was last traced.
        return jax.eval_shape(lambda: given_or_drawn(value, jax.random.key(0))).shape
    return _draw_once.eval_shape(value).shape


@jax.jit  # So that the points of a sweep share one trace.
def _draw_once(sampler: Any) -> Array:
    return given_or_drawn(sampler, jax.random.key(0))
