"""Euclidean projections of the parameter. Any function from θ to θ can stand in for these."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting

__all__ = ["Ball", "Box"]


class Ball(eqx.Module):
    """Onto ‖θ − centre‖ ≤ radius. With `per_arm`, that is one ball for all the arms' parameters."""

    radius: Real = setting()
    centre: Any = setting(default=None)

    def __check_init__(self) -> None:
        checks.positive("radius", self.radius)

    def __call__(self, theta: Array) -> Array:
        centre = jnp.broadcast_to(0 if self.centre is None else self.centre, theta.shape)
        # optax's projection_l2_ball has a NaN gradient at 0, where every run starts.
        norm = optax.safe_norm((theta - centre).ravel(), self.radius)
        return jnp.where(
            norm > self.radius, centre + (theta - centre) * (self.radius / norm), theta
        )


class Box(eqx.Module):
    """Onto low ≤ θ ≤ high. Each bound is a number or an array like θ, and may be infinite."""

    low: Any = setting()
    high: Any = setting()

    def __check_init__(self) -> None:
        if not checks.is_traced(self) and not np.all(self.low <= self.high):
            raise ValueError(f"low must be at most high, got {self.low} and {self.high}")

    def __call__(self, theta: Array) -> Array:
        for bound in (self.low, self.high):
            if np.shape(bound) not in ((), theta.shape[-1:], theta.shape):
                raise ValueError(
                    f"Box's bounds have shape {np.shape(bound)}, but theta has {theta.shape}"
                )
        low, high = (jnp.broadcast_to(bound, theta.shape) for bound in (self.low, self.high))
        return optax.projections.projection_box(theta, low, high).astype(theta.dtype)
