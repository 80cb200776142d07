"""What the residuals of a fit say about the rewards, measured afresh at each refit."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import take
from jaxbandit._numerics.arrow import AnyMetric, Gram, plus_outer
from jaxbandit._numerics.columns import Columns, OneHotColumns
from jaxbandit._numerics.summation import discounted_count
from jaxbandit.estimators import Estimate
from jaxbandit.estimators._history import History
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.estimators._two_step import OneStep
from jaxbandit.losses import Loss, has_link, in_units_of_reward

FREE = 1e-6  # The intercept's ridge: next to none, but enough to keep the Hessian invertible.
# A residual is divided by √(1 − leverage), which has no bound for a sample that is fitted exactly.
# This cap limits the factor to about 4.5.
_MOST_LEVERAGE = 0.95
# The least ridges of a column and of the intercept, for a loss with a link. They stand for priors
# with standard deviations of about 6 and 10 in ξ, which rule out only the infinite fits.
_LINKED, _LINKED_INTERCEPT = 0.03, 0.01


class _Sums(NamedTuple):
    """Sums over the samples, with weights w, from which `Residuals.remeasured` works."""

    slopes: Gram  # Σ (w ∂ℒ)² x xᵀ / (1 − leverage)
    size: Array  # Σ w
    above_level: Array  # Σ w (prediction − level)
    curvatures: Array  # Σ w ∂²ℒ
    leverages: Array  # Their total, which is the effective number of parameters.
    squared_slopes: Array  # Σ w (∂ℒ)²
    # A surprise is w times the square of how far a reward lies above both its prediction and the
    # level. The largest may be a wild reward's, so it is kept out of the sum.
    surprises: Array
    largest_surprise: Array

    @classmethod
    def zero(cls, gram: Gram, like: Array) -> "_Sums":
        return cls(gram, *[jnp.zeros_like(like)] * 7)

    def plus(self, other: "_Sums") -> "_Sums":
        total = jax.tree.map(jnp.add, self, other)
        largest = self.largest_surprise, other.largest_surprise
        surprises = total.surprises + jnp.minimum(*largest)
        return total._replace(surprises=surprises, largest_surprise=jnp.maximum(*largest))


class Residuals(NamedTuple):
    slopes: Gram  # G = Σ (∂ℒ)² x xᵀ for each block: the noise in each direction.
    sizes: Any  # With per_arm, how many samples of each arm were measured. Otherwise None.
    level: Float[Array, ""]  # The mean prediction.
    curvature: Float[Array, ""]  # The mean ∂²ℒ.
    variance: Float[Array, ""]  # A reward's variance, judged by those above the fit.
    repeats: Float[Array, ""]  # The share of rewards that equal the one before.
    width: Float[Array, ""]  # How many columns vary at once, at least 1.
    ridge: Float[Array, ""]  # The strength of the ridge, as a number of samples.

    @classmethod
    def start(cls, dtype: jnp.dtype) -> "Residuals":
        zero, one = jnp.zeros((), dtype), jnp.ones((), dtype)
        return cls(None, None, zero, one, zero, zero, one, one)

    def centred_on(self, loss: Loss, y: Array, first: Array) -> "Residuals":
        """Start the level at `y`, if that is the `first` reward. Otherwise change nothing."""
        level = likelier(loss, y, self.level)
        curvature = _positive_or(loss.curvature(y, level), 1).astype(y.dtype)
        return self._replace(
            level=jnp.where(first, level, self.level),
            curvature=jnp.where(first, curvature, self.curvature),
        )

    def ridges(self, loss: Loss, ranges: Float[Array, " d"]) -> Float[Array, " d+1"]:
        """The ridge of each column and of the intercept, in the loss's own units."""
        ridges = self.curvature * jnp.append(self.ridge * ranges**2, FREE)
        if not has_link(loss):
            return ridges
        # Without a click there is no finite fit. But a link gives ξ a scale of its own.
        return jnp.maximum(ridges, jnp.append(_LINKED * ranges**2, _LINKED_INTERCEPT))

    def stepped(
        self, estimator: OneStep, sample: Sample, before: Estimate, after: Estimate
    ) -> "Residuals":
        """Add one sample to `slopes`, between refits.

        For its squared slope we take the slope before the step times that after it, as Welford does
        for a running variance.
        """
        sample = estimator.target(after.fit, sample)
        early, late = (sample.slope(estimator.loss, each.theta) for each in (before, after))
        slopes = plus_outer(take(self.slopes, sample.block), sample.x, jnp.abs(early * late))
        return self._replace(slopes=sample.stored(self.slopes, slopes))

    def remeasured(self, estimator: OneStep, estimate: Estimate, ranges: Array) -> "Residuals":
        """Measure everything again after a refit, by one pass over the samples."""
        loss, history = estimator.loss, estimator.history(estimate.fit)
        samples, width = _size_and_width(history, ranges)
        count = samples if history.discount is None else discounted_count(history.discount, samples)
        # The weakest ridge allowed, which stays above the rounding error of the Hessian.
        least = 1e-5 + 4 * jnp.finfo(count.dtype).eps * count * width**2

        def of_block(block: Array | None, theta: Array) -> _Sums:
            term = partial(self._sums, loss, theta, take(estimate.fit.steps.hessian, block))
            return history.total(
                term, block, _Sums.zero(history.x.no_gram(), self.level), _Sums.plus
            )

        blocks = map_blocks(of_block, estimate.theta)
        sums = blocks._replace(slopes=None)
        if estimate.theta.ndim == 2:
            nothing = _Sums.zero(None, self.level)
            sums = lax.scan(lambda total, block: (total.plus(block), None), nothing, sums)[0]
        curvature = _positive_or(sums.curvatures / count, self.curvature)
        repeats = history.repeats().astype(count.dtype)

        # MacKay's evidence for a ridge: the variance of the noise over that of a column's effect.
        scatter = sums.squared_slopes / curvature**2 / jnp.maximum(count - sums.leverages, 0.5)
        effects = jnp.sum((jnp.atleast_2d(estimate.theta)[:, :-1] * ranges[None]) ** 2)
        fitted = jnp.maximum(sums.leverages - jnp.sum(blocks.size > 0, dtype=count.dtype), 0.1)
        evidence = jnp.where(effects > 0, scatter * fitted / _positive_or(effects, 1), jnp.inf)
        # While all rewards are equal, both the noise and the effects are only rounding.
        evidence = jnp.where(repeats >= samples - 1, jnp.inf, evidence)
        return Residuals(
            slopes=estimator.with_unseen_tail(estimate.fit, blocks.slopes),
            sizes=None if self.sizes is None else blocks.size,
            level=self.level + sums.above_level / count,
            curvature=curvature,
            variance=2 * sums.surprises / count,
            repeats=repeats / samples,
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
        weight: Array,
        used: Array,
    ) -> _Sums:
        """The `_Sums` of one tile of a block's samples."""
        y, xi = jnp.where(used, y, 1), jnp.where(used, x.predictions(theta), 1)
        slope, curvature = (
            jnp.where(used, jnp.vectorize(term)(y, xi), 0) for term in (loss.slope, loss.curvature)
        )
        weight = jnp.where(used, weight, 0)
        leverage = jnp.minimum(weight * curvature * x.squared_widths(hessian), _MOST_LEVERAGE)
        unfitted = slope * lax.rsqrt(1 - leverage)  # The fit has absorbed a part of each residual.
        # The rise is in units of ξ. It counts only above the mean prediction, so that the noise of
        # a ruinous arm does not inflate the variance.
        above = jnp.where(used, xi - self.level, 0)
        rise = jnp.minimum(above, 0) - unfitted / jnp.maximum(curvature, self.curvature)
        if has_link(loss):  # The slope is then in units of reward, so the rise must be too.
            mean, usual = (in_units_of_reward(loss, each) for each in (xi, self.level))
            rise = jnp.minimum(mean - usual, 0) - unfitted
        surprises = weight * jnp.maximum(rise, 0) ** 2
        # Sum all but the largest directly. Subtracting a wild one from the total would leave only
        # its rounding error.
        largest = jnp.max(surprises)
        lesser = surprises < largest
        rest = jnp.sum(jnp.where(lesser, surprises, 0))
        rest += (jnp.sum(~lesser, dtype=y.dtype) - 1) * largest
        terms = weight, weight * above, weight * curvature, leverage, weight * slope**2
        return _Sums._make([x.gram((weight * unfitted) ** 2), *map(jnp.sum, terms), rest, largest])


def likelier(loss: Loss, y: Array, level: Array) -> Array:
    """Whichever of `y` and `level` is the better prediction ξ of the reward `y`.

    That is `y`, unless ξ is in other units, such as the logarithm of a rate.
    """
    return jnp.where(loss(y, level) < loss(y, y), level, y)


def _size_and_width(history: History, ranges: Array) -> tuple[Array, Array]:
    """How many samples count, and the total variance of their columns, each scaled to range 1."""

    def moments(x: Columns, y: Array, weight: Array, used: Array) -> tuple[Array, ...]:
        if isinstance(x, OneHotColumns):
            return jnp.sum(used, dtype=ranges.dtype), *zero[1:]
        scaled = jnp.where(used[None], x.dense()[:-1] / ranges[:, None], 0)
        return jnp.sum(used, dtype=ranges.dtype), jnp.sum(scaled, 1), jnp.sum(scaled**2, 1)

    zero = jnp.zeros((), ranges.dtype), jnp.zeros_like(ranges), jnp.zeros_like(ranges)
    count, sums, squares = history.total(moments, None, zero)
    count = jnp.maximum(count, 1)
    return count, jnp.maximum(jnp.sum(squares / count - (sums / count) ** 2), 1)


def _positive_or(value: Array, default: Array | float) -> Array:
    return jnp.where((value > 0) & (value < jnp.inf), value, default)
