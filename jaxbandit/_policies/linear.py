"""What the optimistic linear policies share: a score is an estimate plus a bonus."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, repeat, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.base import Sample
from jaxbandit._numerics.linalg import Metric
from jaxbandit._policies.base import Choice, IndexPolicy
from jaxbandit._policies.pulls import Pulls


class LinearState(NamedTuple):
    """`theta` is the estimate in play, of shape (d,), or (K, d) with `per_arm`.

    `metric` is the matrix A of the confidence ellipsoid: see its `widths` and `information_gain`.
    """

    theta: Float[Array, "*blocks d"]
    metric: Metric
    pulls: Pulls
    estimator: Any


class LinearPolicy(IndexPolicy):
    _: KW_ONLY
    reg: Real = setting(default=1.0)
    sigma: Real = setting(default=1.0)
    delta: Real = setting(default=0.05)
    theta_bound: Real = setting(default=1.0)
    warmup: int = eqx.field(default=0, static=True)
    per_arm: bool = eqx.field(default=False, static=True)

    def __check_init__(self) -> None:
        checks.positive("reg", self.reg)
        checks.non_negative("sigma", self.sigma)
        checks.open_unit_interval("delta", self.delta)
        checks.non_negative("theta_bound", self.theta_bound)
        checks.integer("warmup", self.warmup, minimum=0)

    def radius(self, state: LinearState) -> Float[Array, ""]:
        """The radius of the confidence ellipsoid, in the norm of `state.metric`."""
        return self._radius_at(state.metric.information_gain())

    def scores(self, state: LinearState, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        shape = (len(state.pulls.chosen), state.theta.shape[-1])
        if jnp.shape(features) != shape:
            raise ValueError(f"features must have shape {shape}, got {jnp.shape(features)}")
        features = jnp.asarray(features, state.theta.dtype)
        estimates = jnp.sum(features * jnp.atleast_2d(state.theta), axis=-1)
        return estimates + self._bonus(state, features)

    def candidates(self, state: LinearState, mask: Array) -> Array:
        return state.pulls.warm_up(self.warmup, mask)

    def commit(self, state: LinearState, features: Array, choice: Choice) -> LinearState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def _bonus(self, state: LinearState, features: Array) -> Array:
        return self.radius(state) * state.metric.widths(features)

    def _radius_at(self, information_gain: Real) -> Array:
        """σ √(2 log(1/δ) + log det A − d log λ) + √λ S, where λ is the ridge in A."""
        spread = jnp.sqrt(information_gain - 2 * jnp.log(self.delta))
        return self._noise_scale() * spread + jnp.sqrt(self._ridge()) * self.theta_bound

    def _noise_scale(self) -> Real:
        return self.sigma

    def _ridge(self) -> Real:
        return self.reg

    def _blocks(self, spec: Spec) -> int | None:
        return spec.arms if self.per_arm else None

    def _first_state(self, spec: Spec, theta: Array, estimator: Any) -> LinearState:
        metric = repeat(Metric.empty(spec.dim, self._ridge(), spec.dtype), self._blocks(spec))
        return LinearState(theta, metric, Pulls.start(spec.arms), estimator)

    def _sample(self, state: LinearState, features: Array, choice: Choice, reward: Array) -> Sample:
        arm, dtype = jnp.asarray(choice.arm, jnp.int32), state.theta.dtype
        x = take(jnp.asarray(features, dtype), arm)
        return Sample(x, jnp.asarray(reward, dtype), arm, arm if self.per_arm else None)
