"""What the residuals of a fit say about the rewards, measured afresh at each refit."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import take
from jaxbandit._numerics.arrow import AnyMetric, Gram, factorise, plus_outer
from jaxbandit._numerics.columns import Columns, OneHotColumns
from jaxbandit.estimators import Estimate
from jaxbandit.estimators._history import History
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.losses import Loss

FREE = 1e-6  # The ridge of the intercept.
_MOST_LEVERAGE = 0.95


class _Sums(NamedTuple):
    slopes: Gram
    hessian: Gram
    gradient: Any
    size: Array
    above_level: Array
    curvatures: Array
    leverages: Array
    squared_slopes: Array
    surprises: Array  # Their squares, but for the largest, which may be a wild reward's.
    largest_surprise: Array

    @classmethod
    def zero(cls, gram: Gram, gradient: Any, like: Array) -> "_Sums":
        return cls(gram, gram, gradient, *[jnp.zeros_like(like)] * 7)

    def plus(self, other: "_Sums") -> "_Sums":
        total = jax.tree.map(jnp.add, self, other)
        largest = self.largest_surprise, other.largest_surprise
        surprises = total.surprises + jnp.minimum(*largest)
        return total._replace(surprises=surprises, largest_surprise=jnp.maximum(*largest))


class Noise(NamedTuple):
    slopes: Gram  # G = Σ (∂ℒ)² x xᵀ, of each block.
    sizes: Any  # With per_arm, how many samples of each arm were measured. Otherwise None.
    level: Float[Array, ""]  # The mean prediction.
    curvature: Float[Array, ""]  # The mean ∂²ℒ.
    variance: Float[Array, ""]  # Of one reward, as judged by the pleasant surprises.
    repeats: Float[Array, ""]  # The share of rewards that equal the one before.
    width: Float[Array, ""]  # How many columns vary at once, at least 1.
    ridge: Float[Array, ""]  # As a number of samples.

    @classmethod
    def start(cls, dtype: jnp.dtype) -> "Noise":
        zero, one = jnp.zeros((), dtype), jnp.ones((), dtype)
        return cls(None, None, zero, one, zero, zero, one, one)

    def centred_on(self, loss: Loss, y: Array, first: Array) -> "Noise":
        """Only if `y` is the first reward."""
        level = likelier(loss, y, self.level)
        curvature = _positive_or(loss.curvature(y, level), 1).astype(y.dtype)
        return self._replace(
            level=jnp.where(first, level, self.level),
            curvature=jnp.where(first, curvature, self.curvature),
        )

    def ridges(self, ranges: Float[Array, " d"]) -> Float[Array, " d+1"]:
        """Of each column and of the intercept, in the loss's own units."""
        return self.curvature * jnp.append(self.ridge * ranges**2, FREE)

    def stepped(self, loss: Loss, sample: Sample, before: Estimate, after: Estimate) -> "Noise":
        """Between refits, add the slope before the step times that after it, as Welford does."""
        early, late = (sample.slope(loss, estimate.theta) for estimate in (before, after))
        slopes = plus_outer(take(self.slopes, sample.block), sample.x, jnp.abs(early * late))
        return self._replace(slopes=sample.stored(self.slopes, slopes))

    def remeasured(self, loss: Loss, estimate: Estimate, ranges: Array) -> "Noise":
        history = estimate.fit.history
        count = jnp.maximum(jnp.sum(history.members(None), dtype=ranges.dtype), 1)
        width = _width(history, ranges, count)
        least = 1e-5 + 4 * jnp.finfo(count.dtype).eps * count * width**2  # Above rounding.

        def of_block(block: Array | None, theta: Array) -> tuple[_Sums, Array]:
            term = partial(self._sums, loss, theta, take(estimate.fit.steps.hessian, block))
            sums = history.total(
                term, block, _Sums.zero(history.x.no_gram(), 0 * theta, self.level)
            )
            unshrunk = factorise(sums.hessian, self._replace(ridge=least).ridges(ranges))
            withheld = jnp.sum(unshrunk.whiten(sums.gradient) ** 2)
            return sums._replace(hessian=None, gradient=None), withheld

        blocks, withheld = map_blocks(of_block, estimate.theta)
        sums = blocks._replace(slopes=None)
        if estimate.theta.ndim == 2:
            nothing = _Sums.zero(None, None, self.level)
            sums = lax.scan(lambda total, block: (total.plus(block), None), nothing, sums)[0]
        curvature = _positive_or(sums.curvatures / count, self.curvature)
        repeated = (jnp.diff(history.y) == 0) & (history.arm[1:] >= 0)

        # MacKay's evidence for a ridge: the variance of the noise over that of a column's effect.
        scatter = sums.squared_slopes / curvature**2 / jnp.maximum(count - sums.leverages, 0.5)
        effects = jnp.sum((jnp.atleast_2d(estimate.theta)[:, :-1] * ranges[None]) ** 2)
        fitted = jnp.maximum(sums.leverages - jnp.sum(blocks.size > 0, dtype=count.dtype), 0.1)
        evidence = jnp.where(effects > 0, scatter * fitted / _positive_or(effects, 1), jnp.inf)
        # That rule can get stuck, and take for noise an effect that the ridge hides, such as that
        # of the margin between a cost and a price. So ask what a fit without it would gain.
        by_chance = scatter * curvature * (2 * estimate.theta.size + 15)
        evidence = jnp.where(jnp.sum(withheld) > by_chance, 0, evidence)
        return Noise(
            slopes=blocks.slopes,
            sizes=None if self.sizes is None else blocks.size,
            level=self.level + sums.above_level / count,
            curvature=curvature,
            variance=2 * sums.surprises / count,
            repeats=jnp.sum(repeated, dtype=count.dtype) / count,
            width=width,
            ridge=jnp.maximum(width * jnp.fmin(evidence / 2, 1), least),
        )

    def _sums(
        self,
        loss: Loss,
        theta: Array,
        hessian: AnyMetric,
        x: Columns,
        y: Array,
        _: Array,
        used: Array,
    ) -> _Sums:
        y, xi = jnp.where(used, y, 1), jnp.where(used, x.predictions(theta), 1)
        slope, curvature = (
            jnp.where(used, jnp.vectorize(term)(y, xi), 0) for term in (loss.slope, loss.curvature)
        )
        leverage = jnp.minimum(curvature * x.squared_widths(hessian), _MOST_LEVERAGE)
        unfitted = slope * lax.rsqrt(1 - leverage)  # The fit has absorbed a part of each residual.
        # In units of ξ, and only the part above the usual level, so a ruinous arm has no say.
        above = jnp.where(used, xi - self.level, 0)
        rise = jnp.minimum(above, 0) - unfitted / jnp.maximum(curvature, self.curvature)
        surprises = jnp.maximum(rise, 0) ** 2
        # Subtracting a wild one from the total would leave only its rounding error.
        largest = jnp.max(surprises)
        lesser = surprises < largest
        rest = (
            jnp.sum(jnp.where(lesser, surprises, 0))
            + (jnp.sum(~lesser, dtype=y.dtype) - 1) * largest
        )
        terms = used.astype(y.dtype), above, curvature, leverage, slope**2
        vectors = x.gram(unfitted**2), x.gram(curvature), x.sum(slope)
        return _Sums._make([*vectors, *map(jnp.sum, terms), rest, largest])


def likelier(loss: Loss, y: Array, level: Array) -> Array:
    """A ξ for the reward `y`. It is `y` unless ξ is in other units, such as the log of a rate."""
    return jnp.where(loss(y, level) < loss(y, y), level, y)


def _width(history: History, ranges: Array, count: Array) -> Array:
    """The total variance of the columns, each scaled to a range of 1."""
    if isinstance(history.x, OneHotColumns):
        return jnp.ones_like(count)
    x = history.x.dense()[:-1] / ranges[:, None]
    variances = jnp.sum(x**2, axis=1) / count - (jnp.sum(x, axis=1) / count) ** 2
    return jnp.maximum(jnp.sum(variances), 1)


def _positive_or(value: Array, default: Array | float) -> Array:
    return jnp.where((value > 0) & (value < jnp.inf), value, default)
