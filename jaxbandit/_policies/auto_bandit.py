"""A risk-aware policy with no constants to set. The design is our own, and has no proof."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import select, take
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.base import Sample
from jaxbandit._estimators.lazy import Lazy
from jaxbandit._numerics.erm import Problem
from jaxbandit._numerics.linalg import Metric, matmul, safe_sqrt
from jaxbandit._numerics.scatter import Scatter
from jaxbandit._policies.base import Choice, Policy, choose_best
from jaxbandit.losses import Loss, check_loss, from_function, sees_only_residuals

# All of these are pure numbers, so none depends on the units of rewards or features.
_PRIOR_SAMPLES = 0.1  # The ridge, as a number of samples.
_UNEXPLORED = 0.6  # A leverage above this stands for fewer than two samples.
_REFIT_GROWTH = 1.1
_NOISE = 0.7  # In standard errors. The imagined reward explores too.
_LEAST_WEIGHT = 1 / 3
_REACH = 2.0  # After n samples, the imagined reward is 2/√n ranges above the best one seen.


class Units(NamedTuple):
    """Set by the first sample."""

    origin: Float[Array, ""]  # Its reward.
    length: Float[Array, ""]  # The largest norm among its round's actions.


class AutoState(NamedTuple):
    units: Units
    fit: Lazy
    design: Metric  # Σ x xᵀ.
    slopes: Scatter  # G = Σ (∂ℒ)² x xᵀ.
    lowest: Float[Array, ""]
    highest: Float[Array, ""]


class AutoBandit(Policy):
    """The recommended policy: give it a loss, and it learns location and scale from the data.

    It fits the loss with an intercept. An action that the data cannot yet speak for is tried
    first. Otherwise it plays the best of these random estimates, which spread a batch:

    1. The fit, plus Gaussian noise with the sandwich covariance H⁻¹GH⁻¹. That follows each
       action's own noise, however much it differs between actions.
    2. Pulled up by one imagined reward, above the best seen so far, of random weight. That keeps
       an action alive whose good outcomes are rare, and have not shown yet.
    """

    loss: Loss

    def __check_init__(self) -> None:
        check_loss(self.loss)

    def start(self, spec: Spec) -> AutoState:
        zero, dim = jnp.zeros((), spec.dtype), spec.dim + 1
        units = Units(zero, zero + 1)
        fit = Lazy.start(self._problem(units), replace(spec, dim=dim), None, _REFIT_GROWTH)
        design = Metric.empty(dim, _PRIOR_SAMPLES, spec.dtype)
        return AutoState(units, fit, design, Scatter.empty(dim, spec.dtype), zero, zero)

    def choose(self, state: AutoState, key: Array, features: Array, mask: Array) -> Choice:
        noise_key, weight_key, tie_key = (jax.random.fold_in(key, i) for i in range(3))
        x, hessian = _with_intercept(features, state.units), state.fit.recursive.hessian
        leverage = state.design.widths(x) ** 2

        theta = state.fit.theta + _NOISE * hessian.solve(state.slopes.draw(noise_key))
        imagined = state.highest + _REACH * (state.highest - state.lowest) * jnp.sqrt(leverage)
        # The more arms, the likelier that some weight is large by chance.
        typical = max(2 / len(x), _LEAST_WEIGHT)
        weight = typical * jax.random.exponential(weight_key, (len(x),), jnp.float32)
        loss, give = self._problem(state.units).loss, weight * hessian.widths(x) ** 2
        scores = _pulled_towards(loss, imagined, matmul(x, theta), give)

        unexplored = jnp.asarray(mask) & (leverage > _UNEXPLORED)
        scores, mask = select(jnp.any(unexplored), (0 * scores, unexplored), (scores, mask))
        choice = choose_best(tie_key, scores, mask)
        return choice._replace(log_prob=jnp.full_like(choice.log_prob, jnp.nan))

    def learn(self, state: AutoState, features: Array, choice: Choice, reward: Array) -> AutoState:
        features, reward = (jnp.asarray(a, state.lowest.dtype) for a in (features, reward))
        length = jnp.max(jnp.linalg.norm(features, axis=1))
        first = Units(reward, jnp.where(length > 0, length, 1))
        units = select(state.fit.history.count == 0, first, state.units)

        arm, problem = jnp.asarray(choice.arm, jnp.int32), self._problem(units)
        x, y = take(_with_intercept(features, units), arm), reward - units.origin
        sample = Sample(x, y, arm, None)
        fit = state.fit.update(problem, sample)
        # As in Welford's running variance, the slope before the fit times the slope after it.
        before, after = (
            problem.loss.slope(y, sample.prediction(f.theta)) for f in (state.fit, fit)
        )
        slopes = state.slopes.plus(safe_sqrt(jnp.abs(before * after)) * x)
        extremes = jnp.minimum(state.lowest, y), jnp.maximum(state.highest, y)
        return AutoState(units, fit, sample.added_to(state.design, 1.0), slopes, *extremes)

    def faults(self, state: AutoState) -> dict[str, Array]:
        return state.fit.faults()

    def _problem(self, units: Units) -> Problem:
        """The fit, with rewards counted from the origin and a ridge in the loss's own units."""
        loss = self.loss
        if not sees_only_residuals(loss):
            loss = from_function(_shifted, loss=loss, origin=units.origin)
        zero = jnp.zeros_like(units.origin)
        return Problem(loss, _PRIOR_SAMPLES * loss.curvature(zero, zero))


def _shifted(y: Array, xi: Array, loss: Loss, origin: Array) -> Array:
    return loss(y + origin, xi + origin)


def _with_intercept(features: Array, units: Units) -> Array:
    scaled = jnp.asarray(features, units.length.dtype) / units.length
    return jnp.pad(scaled, ((0, 0), (0, 1)), constant_values=1)


def _pulled_towards(loss: Loss, reward: Array, estimate: Array, give: Array) -> Array:
    """Where one more `reward` moves an estimate: the ξ with ξ − estimate = −give ∂ℒ(reward, ξ)."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        short = middle - estimate < -give * loss.slope(reward, middle)
        return jnp.where(short, middle, low), jnp.where(short, high, middle)

    return lax.fori_loop(0, 14, halve, (estimate, jnp.maximum(estimate, reward)))[0]
