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
    """A sum of losses at one θ, with its gradient and Hessian. Those of disjoint samples add up."""

    value: Float[Array, ""]
    gradient: Float[Array, " d"]
    hessian: Gram
    tolerance: Float[Array, " d"]  # How much of each entry of the gradient rounding can explain.
    sum_tolerance: Float[Array, " d"]  # The part of that which is not from the last digits of θ.

    @classmethod
    def zero(cls, theta: Float[Array, " d"], like: Columns) -> "Expansion":
        zeros = jnp.zeros_like(theta)
        return cls(zeros[0], zeros, like.no_gram(), zeros, zeros)

    def plus(self, other: "Expansion") -> "Expansion":
        return jax.tree.map(jnp.add, self, other)

    def penalised(self, theta: Array, reg: Real, prior: Array | None) -> "Expansion":
        """Add the ridge's penalty, but not to the Hessian, to which each bonus adds its own."""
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
        """`error`, but measured along the axes of a nearby Hessian, which `metric` holds.

        Where columns are almost collinear, as 1 and the year are, a gradient can be small entry by
        entry while θ is still far from the minimum. Along these axes, such a gradient is large.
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
    """The expansion of the weighted losses at θ. By default, `used` is where a weight is not 0."""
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
    """Which samples to use when weights may be differentiated.

    A sample of weight 0 still has a derivative in its weight, so it is kept unless it overflows.
    """
    loss, y, xi = lax.stop_gradient((loss, y, xi))
    return (weights != 0) | jnp.isfinite(loss.slope(y, xi) ** 2 + loss.curvature(y, xi))


def sum_rounding(terms: Array) -> Array:
    """The error to allow in a sum, for each of its terms: the last quarter of the term's digits.

    It is relative to the terms, so it does not depend on their units or their number. An allowance
    of only eps could never be met by a long sum, and a larger one would stop the solver early.
    """
    return float(jnp.finfo(terms.dtype).eps) ** 0.75 * jnp.abs(terms)


def theta_rounding(sensitivity: Array) -> Array:
    """How far four units in θ's last place move a value, given its derivative in θ times θ."""
    return 4 * float(jnp.finfo(sensitivity.dtype).eps) * jnp.abs(sensitivity)


def largest_ratio(values: Array, tolerances: Array) -> Float[Array, ""]:
    """The largest |value| / tolerance, or infinity if any of them is not finite."""
    ratios = jnp.abs(values) / jnp.maximum(tolerances, jnp.finfo(values.dtype).tiny)
    return jnp.max(jnp.where(jnp.isfinite(tolerances + ratios), ratios, jnp.inf))


def stalled_error(dtype: jnp.dtype) -> float:
    """The error that is accepted once progress stops: half the digits, in place of 3/4."""
    return float(jnp.finfo(dtype).eps) ** -0.25
