"""The rule of the optimistic linear policies: a score is an estimate plus a bonus."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbandit._core import checks
from jaxbandit._core.edits import is_our_class
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.confidence import Confidence
from jaxbandit._policies.linear import LinearState, check_plain_rule
from jaxbandit._policies.lock_in import locked_in
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimator


class OptimisticPolicy(IndexPolicy):
    """A subclass names its estimator and its confidence."""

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
        checks.integer("warmup", self.warmup, minimum=0)
        self._estimator()  # It checks the rest.

    @abc.abstractmethod
    def _estimator(self) -> Estimator: ...

    @abc.abstractmethod
    def _confidence(self) -> Confidence: ...

    def start(self, spec: Spec) -> LinearState:
        return LinearState.start(self._estimator(), spec)

    def radius(self, state: LinearState) -> Float[Array, ""]:
        """The factor β of the bonus, for this state.

        It is the radius of the confidence ellipsoid around θ, in the norm of `state.metric`.
        """
        return self._radius_at(state.metric.information_gain())

    def scores(self, state: LinearState, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        estimator, own_bonus = self._estimator(), self._confidence().own_bonus
        predictions = state.predictions(estimator, features)
        if own_bonus is not None:
            bonus = own_bonus(state, jnp.asarray(features, predictions.dtype))
            return predictions + checks.returned("bonus", bonus, like=predictions)
        return nan_if_overflowed(predictions + self.radius(state) * self._widths(state, features))

    def choose_action(self, state: LinearState, key: Array, actions: Ellipsoid) -> Array:
        """The action with the highest score, exactly."""
        check_plain_rule(self, actions, state, "scores", "choose")
        if self._confidence().own_bonus is not None:
            raise ValueError("a bonus of your own cannot be maximised over infinitely many actions")
        covariance = self.radius(state) ** 2 * self._covariance(state)
        return actions.most_promising(state.theta, covariance, key)

    def candidates(self, state: LinearState, mask: Array) -> Array:
        return state.pulls.warm_up(self.warmup, mask)

    def commit(self, state: LinearState, features: Array, choice: Choice) -> LinearState:
        return state.commit(choice)

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        return state.learn(self._estimator(), features, choice, reward)

    def _widths(self, state: LinearState, features: Array) -> Float[Array, " K"]:
        return self._estimator().widths(state.estimate, features)

    def _covariance(self, state: LinearState) -> Float[Array, "d d"]:
        """The matrix of which the squared widths are quadratic forms."""
        return state.metric.solve_rows(jnp.eye(len(state.theta), dtype=state.theta.dtype))

    def _radius_at(self, information_gain: Real) -> Array:
        return self._confidence().radius(information_gain, self.delta, self.theta_bound)

    def _estimator_settings(self) -> dict[str, Any]:
        confidence = self._confidence()
        metric = {"metric": confidence.metric, "metric_reg": confidence.ridge}
        return {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior, **metric}

    def _estimators(self) -> list[Estimator]:
        return [self._estimator()]

    def _shares_model(self) -> bool:
        return is_our_class(self) and not self.per_arm

    def _locked_in(self, state: Any, features: Array, mask: Array, slack: Real = 0) -> Any:
        if not isinstance(state, LinearState):
            return None
        estimator, estimate = self._estimator(), state.estimate
        bonuses = self.scores(state, features) - estimator.predict(estimate, features)
        # An arm that a user's score rules out was not ruled out by the prior.
        locked = locked_in(estimator, state, features, mask & (bonuses >= 0), bonuses + slack)
        moved = state.theta - jnp.broadcast_to(
            estimator._prior(state.theta.dtype), state.theta.shape
        )
        size = jnp.maximum(self.theta_bound, jnp.linalg.norm(moved.ravel()))
        longest = jnp.max(jnp.linalg.norm(jnp.where(mask[:, None], features, 0), axis=1))
        return locked | ((longest > 0) & estimator._held_back(estimate, 2 * size * longest))
