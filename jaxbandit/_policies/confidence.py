"""Optimism within a confidence ellipsoid, whose radius comes from the papers' proofs."""

import abc
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.estimating import FitState
from jaxbandit._policies.optimism import OptimismRule


class Confidence(NamedTuple):
    """The constants of a confidence ellipsoid around the estimate."""

    metric: str  # The matrix that the estimator must keep: "local" or "global".
    ridge: Real  # The ridge λ of that matrix.
    noise: Real  # The scale σ of the noise, as that matrix sees it.
    stretch: float = 1.0


class ConfidencePolicy(OptimismRule):
    """A subclass gives its estimator and its `Confidence`."""

    _: KW_ONLY
    reg: Real = setting(default=1.0)
    sigma: Real = setting(default=1.0)
    delta: Real = setting(default=0.05)
    theta_bound: Real = setting(default=1.0)
    per_arm: bool = eqx.field(default=False, static=True)
    theta_prior: Any = setting(default=None)

    def __check_init__(self) -> None:
        checks.positive("reg", self.reg)
        checks.non_negative("sigma", self.sigma)
        checks.open_unit_interval("delta", self.delta)
        checks.non_negative("theta_bound", self.theta_bound)

    def radius(self, state: FitState) -> Float[Array, ""]:
        """The factor β of the bonus, for this state.

        It is the radius of the confidence ellipsoid around θ, in the norm of `state.metric`.
        """
        return self._radius_at(state.metric.information_gain())

    @abc.abstractmethod
    def _confidence(self) -> Confidence: ...

    def _radius_at(self, information_gain: Real) -> Array:
        """σ √(2 log(1/δ) + log det H − d log λ) + √λ S, stretched."""
        _, ridge, noise, stretch = self._confidence()
        spread = jnp.sqrt(information_gain - 2 * jnp.log(self.delta))
        return stretch * (noise * spread + jnp.sqrt(ridge) * self.theta_bound)

    def _radius(self, state: FitState) -> Array:
        return self.radius(state)

    def _theta_bound(self) -> Real:
        return self.theta_bound
