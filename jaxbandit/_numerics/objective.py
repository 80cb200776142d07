"""The empirical risk Σ wₛ ℒ(yₛ, ⟨θ, xₛ⟩) to second order, and when to call it minimised."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core.pytrees import Real
from jaxbandit._numerics.arrow import AnyMetric, Gram
from jaxbandit._numerics.columns import Columns
from jaxbandit.losses import Loss


class Expansion(NamedTuple):
    """A sum of losses at one θ. The expansions of disjoint samples add up."""

    value: Float[Array, ""]
    gradient: Float[Array, " d"]
    hessian: Gram
    # How much of the gradient may be rounding: in all, and from summing the slopes alone.
    tolerance: Float[Array, " d"]
    sum_tolerance: Float[Array, " d"]

    @classmethod
    def zero(cls, theta: Float[Array, " d"], like: Columns) -> "Expansion":
        zeros = jnp.zeros_like(theta)
        return cls(zeros[0], zeros, like.no_gram(), zeros, zeros)

    def plus(self, other: "Expansion") -> "Expansion":
        return jax.tree.map(jnp.add, self, other)

    def penalised(self, theta: Array, reg: Real, prior: Array | None) -> "Expansion":
        """Add the ridge, except to the Hessian, which the bonuses use with ridges of their own."""
        offset = theta if prior is None else theta - prior
        in_sum = sum_rounding(reg * offset)
        return self._replace(
            value=self.value + jnp.sum(reg * offset**2) / 2,
            gradient=self.gradient + reg * offset,
            tolerance=self.tolerance + in_sum + theta_rounding(reg * theta),
            sum_tolerance=self.sum_tolerance + in_sum,
        )

    def error(self) -> Float[Array, ""]:
        """The gradient in units of its tolerance, or infinity after an overflow."""
        return largest_ratio(self.gradient, self.tolerance)

    def whitened_error(self, theta: Array, reg: Real, metric: AnyMetric) -> Float[Array, ""]:
        """The same, along the axes of a nearby Hessian.

        Where columns are almost collinear, as 1 and the year are, a gradient that is small entry
        by entry can still be far from the minimum. Rounding θ cannot account for such a one.
        """
        from_theta = jnp.sum(theta_rounding(theta) * jnp.sqrt(self.hessian.diagonal() + reg))
        from_sum = metric.whitened_bound(self.sum_tolerance)
        return largest_ratio(metric.whiten(self.gradient), from_sum + from_theta)


Objective: TypeAlias = Callable[[Float[Array, " d"]], Expansion]


class Solution(NamedTuple):
    theta: Float[Array, " d"]
    at_theta: Expansion
    converged: Bool[Array, ""]
    swamped: Bool[Array, ""]  # Whether, in some direction, rounding outweighs data and ridge.
    iterations: Int[Array, ""]

    @property
    def hessian(self) -> Gram:
        """Without the ridge."""
        return self.at_theta.hessian

    def with_hessian(self, hessian: Gram) -> "Solution":
        return self._replace(at_theta=self.at_theta._replace(hessian=hessian))


def expand(
    loss: Loss,
    theta: Float[Array, " d"],
    x: Columns,
    y: Float[Array, " n"],
    weights: Float[Array, " n"],
    used: Bool[Array, " n"] | None = None,
) -> Expansion:
    used = weights != 0 if used is None else used
    # An unused sample must not overflow, even in a branch: 0 × inf is NaN in a gradient.
    y, xi = jnp.where(used, y, 1), jnp.where(used, x.predictions(theta), 1)
    value, slope, curvature = (
        jnp.where(used, weights * jnp.vectorize(term)(y, xi), 0)
        for term in (loss.__call__, loss.slope, loss.curvature)
    )
    sizes = x.magnitudes()
    in_sum = sizes.sum(sum_rounding(slope))
    in_theta = sizes.sum(theta_rounding(curvature * sizes.predictions(jnp.abs(theta))))
    return Expansion(jnp.sum(value), x.sum(slope), x.gram(curvature), in_sum + in_theta, in_sum)


def usable(loss: Loss, y: Array, xi: Array, weights: Array) -> Bool[Array, " n"]:
    """A sample of weight 0 still has a derivative in its weight. Drop it only if it overflows."""
    loss, y, xi = lax.stop_gradient((loss, y, xi))
    return (weights != 0) | jnp.isfinite(loss.slope(y, xi) ** 2 + loss.curvature(y, xi))


def sum_rounding(terms: Array) -> Array:
    """Being relative to the terms of the gradient, this holds for any units and sample count."""
    return float(jnp.finfo(terms.dtype).eps) ** 0.75 * jnp.abs(terms)


def theta_rounding(sensitivity: Array) -> Array:
    """What the last digits of θ can do to a value that has this sensitivity to them."""
    return 4 * float(jnp.finfo(sensitivity.dtype).eps) * jnp.abs(sensitivity)


def largest_ratio(values: Array, tolerances: Array) -> Float[Array, ""]:
    ratios = jnp.abs(values) / jnp.maximum(tolerances, jnp.finfo(values.dtype).tiny)
    return jnp.max(jnp.where(jnp.isfinite(tolerances + ratios), ratios, jnp.inf))


def stalled_error(dtype: jnp.dtype) -> float:
    """The error that is still accepted when no progress is possible: half the digits."""
    return float(jnp.finfo(dtype).eps) ** -0.25
