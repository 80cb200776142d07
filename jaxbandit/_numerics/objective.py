"""The empirical risk Σ wₛ ℒ(yₛ, ⟨θ, xₛ⟩) to second order, and when to call it minimised."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core.pytrees import Real
from jaxbandit._numerics.linalg import gram, matmul
from jaxbandit.losses import Loss


class Expansion(NamedTuple):
    """A sum of losses at one θ. The expansions of disjoint samples add up."""

    value: Float[Array, ""]
    gradient: Float[Array, " d"]
    hessian: Float[Array, "d d"]
    tolerance: Float[Array, " d"]  # A gradient below this is rounding error.

    @classmethod
    def zero(cls, theta: Float[Array, " d"]) -> "Expansion":
        zeros = jnp.zeros_like(theta)
        return cls(zeros[0], zeros, jnp.diag(zeros), zeros)

    def plus(self, other: "Expansion") -> "Expansion":
        return jax.tree.map(jnp.add, self, other)

    def penalised(self, theta: Float[Array, " d"], reg: Real) -> "Expansion":
        """Add the ridge, except to the Hessian, which the bonuses use with ridges of their own."""
        return self._replace(
            value=self.value + reg / 2 * jnp.sum(theta**2),
            gradient=self.gradient + reg * theta,
            tolerance=self.tolerance + tolerance(reg * theta, reg * jnp.abs(theta)),
        )

    def error(self) -> Float[Array, ""]:
        """The gradient in units of its tolerance, or infinity after an overflow."""
        floor = jnp.finfo(self.gradient.dtype).tiny
        ratios = jnp.abs(self.gradient) / jnp.maximum(self.tolerance, floor)
        return jnp.max(jnp.where(jnp.isfinite(self.tolerance + ratios), ratios, jnp.inf))


Objective: TypeAlias = Callable[[Float[Array, " d"]], Expansion]


class Solution(NamedTuple):
    theta: Float[Array, " d"]
    hessian: Float[Array, "d d"]  # At `theta`, without the ridge.
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


def expand(
    loss: Loss,
    theta: Float[Array, " d"],
    x: Float[Array, "d n"],
    y: Float[Array, " n"],
    weights: Float[Array, " n"],
    used: Bool[Array, " n"] | None = None,
) -> Expansion:
    """Expand the loss of samples held as columns, the layout in which sums vectorise."""
    used = weights != 0 if used is None else used
    # An unused sample must not overflow, even in a branch: 0 × inf is NaN in a gradient.
    y, xi = jnp.where(used, y, 1), jnp.where(used, matmul(theta, x), 1)
    value, slope, curvature = (
        jnp.where(used, weights * jnp.vectorize(term)(y, xi), 0)
        for term in (loss.__call__, loss.slope, loss.curvature)
    )
    magnitude = jnp.abs(x)
    noise = tolerance(slope, jnp.abs(curvature) * matmul(jnp.abs(theta), magnitude))
    return Expansion(jnp.sum(value), matmul(x, slope), gram(x, curvature), matmul(magnitude, noise))


def usable(loss: Loss, y: Array, xi: Array, weights: Array) -> Bool[Array, " n"]:
    """A sample of weight 0 still has a derivative in its weight. Drop it only if it overflows."""
    loss, y, xi = lax.stop_gradient((loss, y, xi))
    return (weights != 0) | jnp.isfinite(loss.slope(y, xi) ** 2 + loss.curvature(y, xi))


def tolerance(slope: Array, sensitivity: Array) -> Array:
    """Allow for rounding in a sum of slopes, and in θ, to which they have that sensitivity.

    Being relative to the terms of the gradient, this holds for any units and sample count.
    """
    eps = float(jnp.finfo(slope.dtype).eps)
    return eps**0.75 * jnp.abs(slope) + 4 * eps * sensitivity


def stalled_error(dtype: jnp.dtype) -> float:
    """The error that is still accepted when no progress is possible: half the digits."""
    return float(jnp.finfo(dtype).eps) ** -0.25
