"""Vetting what a learner is told. A plain value that is bad is refused; a traced one, flagged."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.containers import plain


def known_arm(arm: Any, arms: int) -> tuple[Array, Array]:
    """An index that is safe to use, and whether it is the given one. JAX would clamp it."""

    def exists(arm: Any) -> Any:
        return (arm >= 0) & (arm < arms) & (arm % 1 == 0)

    checks.number("the arm", arm, f"a whole number from 0 to {arms - 1}", exists)
    known = exists(jnp.asarray(arm))
    return jnp.where(known, arm, 0).astype(jnp.int32), known


def finite(name: str, value: Any, shape: tuple[int, ...], dtype: Any) -> tuple[Array, Array]:
    """The value as floats, and whether all of them are finite."""
    array = jnp.asarray(plain(name, value), dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    checks.finite(name, value)
    return array, jnp.all(jnp.isfinite(array))


def all_alike(rows: Array, mask: Array) -> Array:
    """Whether all available arms have the same row."""
    rows, mask = rows.reshape(len(rows), -1), mask[:, None]
    return jnp.all(~mask | (rows == jnp.max(jnp.where(mask, rows, -jnp.inf), 0, keepdims=True)))
