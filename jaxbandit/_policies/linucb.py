"""LinUCB: ridge regression, and optimism about the mean."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, repeat, setting
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.recursive import newton_step
from jaxbandit._numerics.linalg import largest_gain
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.base import Choice
from jaxbandit._policies.linear import LinearPolicy, LinearState
from jaxbandit.losses import Mean


class _Ridge(NamedTuple):
    theta: Sum
    horizon: Array


class LinUCB(LinearPolicy):
    """Plays the argmax of ⟨θ̂, x⟩ + β ‖x‖_{V⁻¹}, with V = Σ x xᵀ + αI and θ̂ the ridge estimate.

        β = σ √(2 log(1/δ) + log det V − d log α) + √α S

    Args:
        reg: The ridge α.
        sigma: The sub-Gaussian scale σ of the noise. In practice, the scale of exploration.
        delta: The probability δ that the confidence sets may fail.
        theta_bound: A bound S on ‖θ*‖.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own.
        fixed_radius: Replace log det V − d log α by its bound d log(1 + TL²/(dα)), so that β is
            the same in every round up to the horizon T.
        action_bound: For `fixed_radius`, a bound L on the norm of an action.
    """

    _: KW_ONLY
    fixed_radius: bool = eqx.field(default=False, static=True)
    action_bound: Real = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.positive("action_bound", self.action_bound)

    def start(self, spec: Spec) -> LinearState:
        theta = repeat(jnp.zeros(spec.dim, spec.dtype), self._blocks(spec))
        horizon = jnp.array(spec.horizon, spec.dtype)
        return self._first_state(spec, theta, _Ridge(Sum.of(theta), horizon))

    def radius(self, state: LinearState) -> Array:
        if not self.fixed_radius:
            return super().radius(state)
        horizon, dim = state.estimator.horizon, state.theta.size
        return self._radius_at(largest_gain(horizon, dim, self.reg, self.action_bound))

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        sample = self._sample(state, features, choice, reward)
        theta, metric = newton_step(Mean(), sample, state.estimator.theta, state.metric)
        return LinearState(
            theta.value,
            metric,
            state.pulls.learn(choice.arm),
            state.estimator._replace(theta=theta),
        )
