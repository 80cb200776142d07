"""A risk-aware policy with no constants to set. The design is our own, and has no proof."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import select
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.linalg import matmul, safe_sqrt
from jaxbandit._numerics.padding import drawn_padded
from jaxbandit._numerics.scatter import OneHotScatter, Scatter
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.linear import played
from jaxbandit.estimators import Estimate, Lazy
from jaxbandit.losses import Loss, check_loss, from_function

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
    length: Float[Array, ""]  # The largest norm among its round's available actions.

    @classmethod
    def of(cls, features: Array, mask: Array | None, reward: Array) -> "Units":
        lengths = jnp.linalg.norm(jnp.asarray(features, reward.dtype), axis=1)
        shown = jnp.isfinite(lengths) & (True if mask is None else jnp.asarray(mask, bool))
        length = jnp.max(jnp.where(shown, lengths, 0))
        return cls(reward, jnp.where(length > 0, length, 1))


class AutoState(NamedTuple):
    units: Units
    estimate: Estimate  # Its metric is Σ x xᵀ.
    slopes: Scatter | OneHotScatter  # G = Σ (∂ℒ)² x xᵀ.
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
        estimate = self._estimator(units).start(replace(spec, dim=dim))
        slopes = (OneHotScatter if spec._one_hot else Scatter).empty(dim, spec.dtype)
        return AutoState(units, estimate, slopes, zero, zero)

    def choose(self, state: AutoState, key: Array, features: Array, mask: Array) -> Choice:
        noise_key, weight_key, tie_key = (jax.random.fold_in(key, i) for i in range(3))
        estimator, estimate = self._estimator(state.units), state.estimate
        x, hessian = _with_intercept(features, state.units), estimate.fit.steps.hessian
        leverage = estimator.widths(estimate, x) ** 2

        theta = estimate.theta + _NOISE * hessian.solve(state.slopes.draw(noise_key))
        imagined = state.highest + _REACH * (state.highest - state.lowest) * jnp.sqrt(leverage)
        # The more arms, the likelier that some weight is large by chance.
        typical = max(2 / len(x), _LEAST_WEIGHT)
        weight = typical * drawn_padded(jax.random.exponential, weight_key, (len(x),))
        give = weight * hessian.widths(x) ** 2
        scores = nan_if_overflowed(
            _pulled_towards(estimator.loss, imagined, matmul(x, theta), give)
        )

        mask = jnp.asarray(mask, bool)
        unexplored, sound = mask & (leverage > _UNEXPLORED), ~jnp.any(mask & jnp.isnan(scores))
        scores, mask = select(jnp.any(unexplored), (0 * scores, unexplored), (scores, mask))
        choice = Choice.argmax(tie_key, scores, mask)
        return choice._replace(ok=choice.ok & sound)

    def learn(
        self,
        state: AutoState,
        features: Array,
        choice: Choice,
        reward: Array,
        mask: Array | None = None,
    ) -> AutoState:
        """With the choice's `mask`, the features of absent arms do not set the units."""
        dtype, before = state.lowest.dtype, state.estimate
        _, x, reward = played(features, choice, reward, dtype)
        sound = jnp.isfinite(reward) & jnp.all(jnp.isfinite(x))
        first = sound & (before.metric.information_gain() == 0)
        units = lax.cond(first, lambda: Units.of(features, mask, reward), lambda: state.units)

        estimator = self._estimator(units)
        x, y = _with_intercept(x[None], units)[0], reward - units.origin
        after = estimator.update(before, x, y)
        x, y = jnp.where(sound, x, 0), jnp.where(sound, y, 0)
        # As in Welford's running variance, the slope before the fit times the slope after it.
        early, late = (estimator.loss.slope(y, jnp.sum(e.theta * x)) for e in (before, after))
        slopes = state.slopes.plus(safe_sqrt(jnp.abs(early * late)) * x)
        extremes = jnp.minimum(state.lowest, y), jnp.maximum(state.highest, y)
        return AutoState(units, after, slopes, *extremes)

    def _estimator(self, units: Units) -> Lazy:
        """The fit, with rewards counted from the origin and a ridge in the loss's own units."""
        loss = self.loss
        if not loss._traits().residual_only:
            loss = from_function(_shifted, loss=loss, origin=units.origin)
        zero = jnp.zeros_like(units.origin)
        curvature = loss.curvature(zero, zero)
        reg = _PRIOR_SAMPLES * jnp.where((curvature > 0) & (curvature < jnp.inf), curvature, 1)
        return Lazy(loss, reg, growth=_REFIT_GROWTH, metric="global", metric_reg=_PRIOR_SAMPLES)


def _shifted(y: Array, xi: Array, loss: Loss, origin: Array) -> Array:
    return loss(y + origin, xi + origin)


def _with_intercept(features: Array, units: Units) -> Array:
    scaled = jnp.asarray(features, units.length.dtype) / units.length
    # Unlike a `pad`, this vectorises on a CPU.
    ones = jnp.ones((len(scaled), scaled.shape[1] + 1), scaled.dtype)
    return lax.dynamic_update_slice(ones, scaled, (0, 0))


def _pulled_towards(loss: Loss, reward: Array, estimate: Array, give: Array) -> Array:
    """Where one more `reward` moves an estimate: the ξ with ξ − estimate = −give ∂ℒ(reward, ξ)."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        short = middle - estimate < -give * loss.slope(reward, middle)
        return jnp.where(short, middle, low), jnp.where(short, high, middle)

    return lax.fori_loop(0, 14, halve, (estimate, jnp.maximum(estimate, reward)))[0]
