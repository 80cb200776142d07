"""LinUCB: ridge regression, and optimism about the mean."""

import jax.numpy as jnp
from jax import Array

from jaxbandit._estimators.recursive import newton_step
from jaxbandit._policies.base import Choice
from jaxbandit._policies.linear import LinearPolicy, LinearState
from jaxbandit._pytrees import repeat
from jaxbandit._spec import Spec
from jaxbandit._summation import Sum
from jaxbandit.losses import Mean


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
    """

    def start(self, spec: Spec) -> LinearState:
        theta = repeat(jnp.zeros(spec.dim, spec.dtype), self._blocks(spec))
        return self._first_state(spec, theta, self.reg, Sum.of(theta))

    def radius(self, state: LinearState) -> Array:
        return self._ellipsoid_radius(self.sigma, self.reg, state.metric.information_gain())

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        sample = self._sample(state, features, choice, reward)
        theta, metric = newton_step(Mean(), sample, state.estimator, state.metric)
        return LinearState(theta.value, metric, state.pulls.learn(choice.arm), theta)
