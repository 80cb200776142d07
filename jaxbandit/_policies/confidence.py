"""Optimism within a confidence ellipsoid, whose radius comes from the papers' proofs."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.lock_in import lock_in_flags
from jaxbandit._policies.optimism import Optimism
from jaxbandit._policies.wrapper import check_rule_is_kept
from jaxbandit.actions import Ellipsoid


class Confidence(NamedTuple):
    """The constants of a confidence ellipsoid around the estimate."""

    metric: str  # The matrix that the estimator must keep: "local" or "global".
    ridge: Real  # The ridge λ of that matrix.
    noise: Real  # The scale σ of the noise, as that matrix sees it.
    stretch: float = 1.0
    own_bonus: Callable[[FitState, Array], Array] | None = None


class ConfidencePolicy(IndexPolicy):
    """`Optimism`, with an estimator and a radius that are built from these fields."""

    _: KW_ONLY
    reg: Real = setting(default=1.0)
    sigma: Real = setting(default=1.0)
    delta: Real = setting(default=0.05)
    theta_bound: Real = setting(default=1.0)
    warmup: int = eqx.field(default=0, static=True)
    per_arm: bool = eqx.field(default=False, static=True)
    theta_prior: Any = setting(default=None)

    def __check_init__(self) -> None:
        checks.positive("reg", self.reg)
        checks.non_negative("sigma", self.sigma)
        checks.open_unit_interval("delta", self.delta)
        checks.non_negative("theta_bound", self.theta_bound)
        self._inner()  # It checks the rest.

    def start(self, spec: Spec, key: Array | None = None) -> FitState:
        return self._inner().start(spec, key)

    def commit(self, state: FitState, features: Array, choice: Choice) -> FitState:
        return self._inner().commit(state, features, choice)

    def learn(self, state: FitState, features: Array, choice: Choice, reward: Array) -> FitState:
        return self._inner().learn(state, features, choice, reward)

    def radius(self, state: FitState) -> Float[Array, ""]:
        """The factor β of the bonus, for this state.

        It is the radius of the confidence ellipsoid around θ, in the norm of `state.metric`.
        """
        return self._radius_at(state.metric.information_gain())

    def scores(self, state: FitState, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        if (own_bonus := self._confidence().own_bonus) is None:
            return self._inner(state).scores(state, features)
        predictions = self._inner()._predictions(state, features)
        bonuses = own_bonus(state, jnp.asarray(features, predictions.dtype))
        return predictions + checks.returned("bonus", bonuses, like=predictions)

    def candidates(self, state: FitState, mask: Array) -> Array:
        return self._inner().candidates(state, mask)

    def choose_action(self, state: FitState, key: Array, actions: Ellipsoid) -> Array:
        check_rule_is_kept(self, ConfidencePolicy)
        if self._confidence().own_bonus is not None:
            raise ValueError("a bonus of your own cannot be maximised over infinitely many actions")
        return self._inner(state).choose_action(state, key, actions)

    def final_faults(
        self, state: Any, features: Array, mask: Array, slack: Real = 0
    ) -> dict[str, Array]:
        def reach(state: FitState, features: Array) -> Array:  # With any scores of a subclass.
            return self.scores(state, features) - rule._predictions(state, features)

        rule = self._inner()
        return lock_in_flags(rule.estimator, state, features, mask, reach, slack, self.theta_bound)

    def declare(self) -> Declaration:
        proven = self._radius_at if self._has_proof() else None
        return super().declare()._replace(radius=self.radius, proven_radius=proven)

    @abc.abstractmethod
    def _rule(self, radius: Callable[[Any], Array]) -> Optimism: ...

    @abc.abstractmethod
    def _confidence(self) -> Confidence: ...

    def _has_proof(self) -> bool:
        return False

    def _inner(self, state: Any = None) -> Optimism:
        """The rule. To score, it needs the whole state, which `radius` may read."""
        return self._rule(lambda _: self.radius(state))

    def _radius_at(self, information_gain: Real) -> Array:
        """σ √(2 log(1/δ) + log det H − d log λ) + √λ S, stretched."""
        _, ridge, noise, stretch, _ = self._confidence()
        spread = jnp.sqrt(information_gain - 2 * jnp.log(self.delta))
        return stretch * (noise * spread + jnp.sqrt(ridge) * self.theta_bound)

    def _model(self) -> dict[str, Any]:
        """The settings of the estimator that do not depend on how it fits."""
        metric, ridge, *_ = self._confidence()
        model = {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior}
        return model | {"metric": metric, "metric_reg": ridge}
