"""The bonuses and the projection that convex LinUCB and LinUCB-OGD share."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.linear import LinearPolicy, LinearState
from jaxbandit.losses import Loss, check_loss


class RiskAwarePolicy(LinearPolicy):
    loss: Loss
    _: KW_ONLY
    kappa: Real | None = setting(default=None)
    reward_range: Any = setting(default=None)
    bonus: str | Callable[[LinearState, Array], Array] = setting(default="local")
    projection: Callable[[Array], Array] | None = setting(default=None)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        if not callable(self.bonus):
            checks.one_of("bonus", self.bonus, ("local", "global"))
        if not (self.projection is None or callable(self.projection)):
            raise TypeError(
                "projection must be a function of theta, such as projections.Ball(1), "
                f"got {self.projection!r}"
            )
        if self.reward_range is not None:
            checks.interval("reward_range", self.reward_range)
        if self.kappa is not None:
            checks.number("kappa", self.kappa, "finite and at least 1", lambda kappa: kappa >= 1)
        if self._is_global or self.kappa is None:
            self._curvature_bounds()

    def radius(self, state: LinearState) -> Array:
        radius = super().radius(state)
        return radius if self._is_global else 2 * radius

    def _noise_scale(self) -> Real:
        if self._is_global:
            m, M = self._curvature_bounds()
            return self.sigma * jnp.sqrt(M) / m
        return self._kappa() * self.sigma

    @property
    def _plays_by_curvature(self) -> bool:
        """Whether scores depend on ∂²ℒ, and so jump where it does."""
        return not self._is_global

    @property
    def _is_global(self) -> bool:
        return isinstance(self.bonus, str) and self.bonus == "global"

    def _ridge(self) -> Real:
        """Of the bonus's matrix: V^{α/m} if it is global, and otherwise H^{κα}."""
        if self._is_global:
            return self.reg / self._curvature_bounds()[0]
        return self._kappa() * self.reg

    def _bonus(self, state: LinearState, features: Array) -> Array:
        if isinstance(self.bonus, str):
            return super()._bonus(state, features)
        return _returned("bonus", self.bonus(state, features), like=features[:, 0])

    def _project(self, theta: Array) -> Array:
        if self.projection is None:
            return theta
        return _returned("projection", self.projection(theta), like=theta)

    def _kappa(self) -> Real:
        if self.kappa is not None:
            return self.kappa
        m, M = self._curvature_bounds()
        return M / m

    def _curvature_bounds(self) -> tuple[Real, Real]:
        ends = self.reward_range
        bounds = self.loss.curvature_bounds(None if ends is None else ends[1] - ends[0])
        if bounds is not None:
            return bounds
        if self.loss.curvature_bounds(1.0) is None:
            remedy = "subclass losses.Loss and define curvature_bounds"
        else:
            remedy = "pass reward_range=(low, high)"
        other = 'use bonus="local" with kappa=' if self._is_global else "set kappa="
        raise ValueError(f"the curvature of this loss has no known bounds: {remedy}, or {other}")


def _returned(name: str, value: Array, like: Array) -> Array:
    if jnp.shape(value) != like.shape:
        raise ValueError(f"{name} must return shape {like.shape}, got {jnp.shape(value)}")
    return jnp.asarray(value, like.dtype)
