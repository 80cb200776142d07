"""LinUCB: ridge regression, and optimism about the mean."""

from dataclasses import KW_ONLY

import equinox as eqx
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._numerics.linalg import largest_gain
from jaxbandit._policies.confidence import Confidence
from jaxbandit._policies.linear import LinearState
from jaxbandit._policies.optimism import OptimisticPolicy
from jaxbandit.estimators import Ridge


class LinUCB(OptimisticPolicy):
    """Plays the argmax of ⟨θ̂, x⟩ + β ‖x‖_{V⁻¹}, with V = Σ x xᵀ + αI and θ̂ the ridge estimate.

        β = σ √(2 log(1/δ) + log det V − d log α) + √α S

    Args:
        reg: The ridge α.
        sigma: The sub-Gaussian scale σ of the noise. In practice, the scale of exploration.
        delta: The probability δ that the confidence sets may fail.
        theta_bound: A bound S on ‖θ* − theta_prior‖.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own.
        theta_prior: Where the ridge pulls θ̂: a number for every entry, or an array of shape
            (d,). By default 0. Set it when rewards lie far from 0.
        fixed_radius: Replace log det V − d log α by its bound d log(1 + TL²/(dα)), so that β is
            the same in every round up to the horizon T.
        action_bound: For `fixed_radius`, a bound L on the norm of an action.
    """

    _: KW_ONLY
    fixed_radius: bool = eqx.field(default=False, static=True)
    action_bound: Real = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.positive("action_bound", self.action_bound)

    def radius(self, state: LinearState) -> Array:
        if not self.fixed_radius:
            return super().radius(state)
        gain = largest_gain(state.horizon, state.theta.size, self.reg, self.action_bound)
        return self._radius_at(gain)

    @property
    def _has_proven_bound(self) -> bool:
        return not self.fixed_radius

    def _estimator(self) -> Ridge:
        return Ridge(reg=self.reg, per_arm=self.per_arm, prior=self.theta_prior)

    def _confidence(self) -> Confidence:
        return Confidence("global", self.reg, self.sigma)
