"""A linear model of a risk that has no convex loss, by two fits. The design is our own.

The first fits a quantile, or the mean. With its help each reward becomes a pseudo-reward whose
mean is the risk, and the second fits those by least squares. The mean of a pseudo-reward is flat
around the right first fit, so an error in that one does harm only at second order.
"""

from dataclasses import KW_ONLY, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import Real, take
from jaxbandit._core.spec import Spec
from jaxbandit._core.traits import Reduction
from jaxbandit._numerics.arrow import Gram, is_last
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.erm import Problem, Solution
from jaxbandit._numerics.linalg import dot
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._history import History, within
from jaxbandit.estimators._lazy import Lazy, Refitted
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.estimators._unshrunk import unshrunk
from jaxbandit.losses import Loss, Mean
from jaxbandit.risks import Risk

# The first fit takes no higher quantile than this. CVaR allows a level of 1, at which the rounded
# pinball loss and the guess of the density would divide by 0.
_HIGHEST_LEVEL = 0.999
# While an action has few rewards in its tail, a pseudo-reward is taken to have this variance, in
# units of the mean square by which the true rewards exceed the quantile. At 0, such an action would
# look certain. A larger value explores it more.
_TAIL_VARIANCE = 1.5
# That variance counts in full until the tail is expected to hold this many rewards, and then fades
# in inverse proportion to their number.
_FEW_IN_TAIL = 2.0


class FirstFit(NamedTuple):
    """The fit of the quantile or the mean, from which the pseudo-rewards are made."""

    theta: Float[Array, "*blocks d"]
    sparsity: Float[Array, ""]  # A typical reciprocal of the density at the quantile.
    width: Float[Array, ""]  # How widely the kink of the pinball loss is rounded off.


class OneStep(Lazy):
    """A `Lazy` fit that leaves wild rows out, and lets `AutoBandit` read its samples."""

    _: KW_ONLY
    fence: Float[Array, "2 d-1"] | None = None

    def history(self, fit: Refitted) -> History:
        """All samples, with the weights and the targets that a refit gives them."""
        return self._seen(fit)

    def target(self, fit: Refitted, sample: Sample) -> Sample:
        """The sample with the reward that is fitted, which may be a pseudo-reward."""
        return self._target(fit, self.fenced(sample))

    def will_refit(self, fit: Refitted) -> Array:
        """Whether the next sample brings a refit."""
        return self._is_due(fit._replace(history=replace(fit.history, count=fit.history.count + 1)))

    def fenced(self, sample: Sample) -> Sample:
        """The sample, with no weight if it is wild."""
        if self.fence is None:
            return sample
        kept = within(self.fence, sample.x[:, None])[0]
        return sample._replace(x=jnp.where(kept, sample.x, 0), weight=kept * sample.weight)

    def with_unseen_tail(self, fit: Refitted, slopes: Gram) -> Gram:
        """Add to `slopes`, Σ (∂ℒ)² x xᵀ, the noise that the targets hide. Here there is none."""
        return slopes

    def _seen(self, fit: Refitted) -> History:
        return replace(super()._seen(fit), fence=self.fence)

    def _stepped(self, fit: Refitted, sample: Sample) -> Refitted:
        return super()._stepped(fit, self.fenced(sample))

    def _refined(self, history: History, block: Array | None, solution: Solution) -> Array:
        return unshrunk(history, self.loss, block, solution, jnp.asarray(self.reg))

    def _refitted(self, fit: Refitted) -> Refitted:
        """Start from the prior where that fits better than the steps' result.

        With few samples, a step can throw an earlier one so far up an exponential loss that the
        solver cannot come back.
        """
        if self.loss._traits().quadratic or self.loss._traits().quadratic_by_sign:
            return super()._refitted(fit)
        history = self._seen(fit)

        def of_block(block: Array | None, theta: Array) -> Array:
            prior = jnp.broadcast_to(self._prior(theta.dtype), theta.shape)

            def excess(x: Columns, y: Array, weight: Array, used: Array) -> Array:
                ours, its = (jnp.vectorize(self.loss)(y, x.predictions(t)) for t in (theta, prior))
                return jnp.sum(jnp.where(used, weight * (ours - its), 0))

            better = history.total(excess, block, jnp.zeros((), theta.dtype)) <= 0
            return jnp.where(better, theta, prior)

        start = Sum.of(map_blocks(of_block, fit.steps.theta.value))
        return super()._refitted(fit._replace(steps=fit.steps._replace(theta=start)))


class TwoStep(OneStep):
    """A `Lazy` fit of the pseudo-rewards. Its history keeps the true ones."""

    _: KW_ONLY
    risk: Risk

    def with_unseen_tail(self, fit: Refitted, slopes: Gram) -> Gram:
        """Add the noise of actions whose tail holds few samples.

        The pseudo-rewards of such an action are all equal, so only its true rewards show how noisy
        it is.
        """
        history, level = super()._seen(fit), _reduction(self.risk).quantile

        def of_block(block: Array | None, theta: Array) -> Gram:
            def gram(x: Columns, y: Array, weight: Array, used: Array) -> Gram:
                in_tail = level / x.squared_widths(take(fit.steps.hessian, block))
                above = weight * jnp.maximum(y - x.predictions(theta), 0)
                doubts = _TAIL_VARIANCE * jnp.minimum(_FEW_IN_TAIL / in_tail, 1) * above**2
                return x.gram(jnp.where(used, doubts, 0))

            nothing = history.x.no_gram()
            return nothing if level is None else history.total(gram, block, nothing)

        return jax.tree.map(jnp.add, slopes, map_blocks(of_block, fit.first.theta))

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Refitted]:
        theta, fit = super()._start(spec, prior)
        return theta, fit._replace(first=FirstFit(prior, *jnp.ones(2, spec.dtype)))

    def _seen(self, fit: Refitted) -> History:
        return replace(super()._seen(fit), targets=Partial(_targets, self.risk, fit.first))

    def _target(self, fit: Refitted, sample: Sample) -> Sample:
        fitted = sample.prediction(fit.first.theta)
        return sample._replace(y=_pseudo_rewards(self.risk, fit.first, fitted, sample.y))

    def _refitted(self, fit: Refitted) -> Refitted:
        """Refit the quantile or the mean, and then the pseudo-rewards that it gives."""
        history, (first, alike) = super()._seen(fit), self._rescaled(fit)
        second = self._problem(history.y.dtype)
        loss = _first_loss(self.risk, first)

        def of_block(block: Array | None, start: Array) -> tuple[Array, Array]:
            ridge = jnp.maximum(second.reg, _least_ridge(history, first, block))
            objective = Partial(History.expand, history, loss, block)
            solution = Problem(loss, ridge, second.prior).minimise(objective, start)
            return solution.theta, solution.converged

        theta, converged = map_blocks(of_block, first.theta)
        # If all rewards are equal, the solver finds only its own rounding, which is no evidence.
        theta = jnp.where(alike, jnp.broadcast_to(self._prior(theta.dtype), theta.shape), theta)
        fit = super()._refitted(fit._replace(first=first._replace(theta=theta)))
        converged = fit.verdict.converged & (jnp.all(converged) | alike)
        return fit._replace(verdict=fit.verdict._replace(converged=converged))

    def _stepped(self, fit: Refitted, sample: Sample) -> Refitted:
        """Step the first fit towards the reward, but never past it, and then step the second."""
        sample = self.fenced(sample)
        hessian: Any = take(fit.steps.hessian, sample.block)
        direction, level = hessian.solve(sample.x), _reduction(self.risk).quantile
        doubt, residual = dot(direction, sample.x), sample.y - sample.prediction(fit.first.theta)
        if level is None:
            pull = residual / (1 + doubt)
        else:
            reach = fit.first.sparsity * (level - 1), fit.first.sparsity * level
            pull = jnp.clip(residual / jnp.where(doubt > 0, doubt, 1), *reach)
        theta = take(fit.first.theta, sample.block) + sample.weight * pull * direction
        first = fit.first._replace(theta=sample.stored(fit.first.theta, theta))
        return super()._stepped(fit._replace(first=first), sample)

    def _rescaled(self, fit: Refitted) -> tuple[FirstFit, Array]:
        """Measure the first fit's `sparsity` and `width` again, from its residuals.

        Also return whether all rewards are equal, to within rounding.
        """
        history, dtype = super()._seen(fit), fit.first.theta.dtype
        if _reduction(self.risk).quantile is None:
            return fit.first, jnp.array(False)
        centre, level = self._prior(dtype), _level(self.risk, dtype)

        def of_block(block: Array | None, theta: Array) -> Array:
            def sums(x: Columns, y: Array, weight: Array, used: Array) -> Array:
                # Square roots, so that one wild arm does not set the scale for all.
                roots = (jnp.sqrt(jnp.abs(y - x.predictions(t))) for t in (theta, centre))
                terms = jnp.stack([jnp.ones_like(y), *roots])
                return jnp.sum(jnp.where(used[None], weight[None] * terms, 0), axis=1)

            return history.total(sums, block, jnp.zeros(3, dtype))

        count, near, far = jnp.atleast_2d(map_blocks(of_block, fit.first.theta)).sum(axis=0)
        # `least` is the spread that rounding alone could cause, at the level of the rewards.
        count, least = jnp.maximum(count, 1), 100 * jnp.finfo(dtype).eps * jnp.abs(centre[-1])
        # While the fit passes through every sample, go by how much the rewards differ.
        spread = jnp.maximum(near / count, far / count / jnp.sqrt(count)) ** 2
        alike, spread = (far / count) ** 2 <= least + 1e-12, spread + least + 1e-12
        # A guess of 1/density at the quantile, which is about right for a bell-shaped law.
        sparsity = spread / (level * (1 - level) * (1 + 0.55 * jnp.abs(logit(level))))
        # If most rewards lie on the fit, as atoms do, the kink must still be wider than rounding.
        width = jnp.maximum(spread * lax.rsqrt(count), 3 * least)
        return FirstFit(fit.first.theta, sparsity, width), alike


class _RoundedPinball(Loss):
    """A quantile's pinball loss, rounded into a hyperbola so that Newton's method can fit it.

    Its least value is at y = ξ. `scale` makes its mean curvature about 1.
    """

    level: Real
    scale: Real
    width: Real

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        tilt = 1 - 2 * self.level
        z = jnp.subtract(y, xi) / self.width + tilt * lax.rsqrt(1 - tilt**2)
        return self.scale * self.width * (jnp.sqrt(1 + z**2) - tilt * z) / 2


def _least_ridge(history: History, first: FirstFit, block: Array | None) -> Array:
    """For each column, a ridge that stays above the rounding error of the first fit's Hessian.

    Rewards that repeat all lie in the kink, whose curvature is far above that of the second fit.
    """

    def squares(x: Columns, y: Array, weight: Array, used: Array) -> Array:
        return jax.tree.map(_squared, x).sum(jnp.where(used, weight, 0))

    sizes = history.total(squares, block, jnp.zeros(history.x.dim, history.y.dtype))
    rounding = jnp.finfo(sizes.dtype).eps * sizes * first.sparsity / first.width / 2
    return jnp.where(is_last(sizes), 0, 16 * rounding)  # The intercept stays free.


def _squared(leaf: Array) -> Array:
    return leaf**2 if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def _reduction(risk: Risk) -> Reduction:
    reduction = risk._traits().reduction
    assert reduction is not None
    return reduction


def _level(risk: Risk, dtype: Any) -> Array:
    return jnp.minimum(jnp.asarray(_reduction(risk).quantile, dtype), _HIGHEST_LEVEL)


def _first_loss(risk: Risk, first: FirstFit) -> Loss:
    if _reduction(risk).quantile is None:
        return Mean()
    return _RoundedPinball(_level(risk, first.width.dtype), first.sparsity, first.width)


def _pseudo_rewards(risk: Risk, first: FirstFit, fitted: Array, y: Array) -> Array:
    influence = jnp.where(y == fitted, 0, -_first_loss(risk, first).slope(y, fitted))
    return _reduction(risk).pseudo_reward(y, fitted, influence)


def _targets(risk: Risk, first: FirstFit, block: Array | None, x: Columns, y: Array) -> Array:
    """The pseudo-rewards of a tile of one block's samples, for `History.targets`."""
    return _pseudo_rewards(risk, first, x.predictions(take(first.theta, block)), y)
