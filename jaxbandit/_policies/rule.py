"""What the three rules share: learning by an estimator."""

import abc
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbandit._core import checks, feedback
from jaxbandit._core.containers import plain
from jaxbandit._core.overrides import overridden
from jaxbandit._core.pytrees import Real, take
from jaxbandit._core.spec import Spec
from jaxbandit._policies.asking import wanted
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.lock_in import is_linear, lock_in_flags
from jaxbandit._policies.pulls import Pulls
from jaxbandit._policies.wrapper import check_rule_is_kept
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimator, Gradient
from jaxbandit.losses import Loss, checked_reward, in_units_of_reward


class Rule(Policy):
    """Learns by an estimator. A subclass gives the rule that chooses by it."""

    estimator: Any
    _: KW_ONLY
    warmup: int = eqx.field(default=0, static=True)
    _needs: ClassVar[tuple[str, ...]] = ()  # What the rule calls, besides what every rule does.

    def __check_init__(self) -> None:
        checks.integer("warmup", self.warmup, minimum=0)
        checks.instance("estimator", self.estimator, eqx.Module, "estimators.Ridge()")
        needed = "start", "update", "predict", *self._needs
        if missing := [name for name in needed if not hasattr(self.estimator, name)]:
            raise TypeError(
                f"{type(self).__name__} needs an estimator with the methods {', '.join(needed)}, "
                f"and {type(self.estimator).__name__} has no {missing[0]}"
            )

    def start(self, spec: Spec, key: Array | None = None) -> FitState:
        estimate = self.estimator.start(spec, **wanted(self.estimator, "start", key=key))
        return FitState(estimate, Pulls.start(spec.arms), jnp.array(spec.horizon, spec.dtype))

    def commit(self, state: FitState, features: Array, choice: Choice) -> FitState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(self, state: FitState, features: Array, choice: Choice, reward: Array) -> FitState:
        arm, x, y = played(self._loss, _rows(state, features), choice, reward)
        extras = wanted(self.estimator, "update", arm=arm)
        estimate = self.estimator.update(state.estimate, x, y, **extras)
        pulls = state.pulls.learn(jnp.where(jnp.isfinite(y), arm, -1))
        return FitState(estimate, pulls, state.horizon)

    def faults(self, state: Any) -> dict[str, Array]:
        own = getattr(self.estimator, "faults", None) if isinstance(state, FitState) else None
        return super().faults(state) | ({} if own is None else own(state.estimate))

    def final_faults(
        self, state: Any, features: Array, mask: Array, slack: Real = 0
    ) -> dict[str, Array]:
        return lock_in_flags(self.estimator, state, features, mask, self._reach, slack)

    def estimates(self, state: Any, features: Array) -> Array | None:
        if not isinstance(state, FitState):  # A subclass keeps it somewhere in a state of its own.
            return None
        return in_units_of_reward(self._loss, self._predictions(state, features))

    def declare(self) -> Declaration:
        linear = is_linear(self.estimator)
        return Declaration(
            measure=self._loss,
            estimators=(self.estimator,),
            per_arm=getattr(self.estimator, "per_arm", False),
            scores_rows=linear or isinstance(self.estimator, Gradient),
            takes_one_hot=linear and overridden(type(self.estimator), Estimator) <= {"faults"},
            keeps_to_set=True,
        )

    @abc.abstractmethod
    def _reach(self, state: FitState, features: Array) -> Float[Array, " K"]:
        """How far behind the best prediction each arm can be, and still be tried."""

    @property
    def _loss(self) -> Loss | None:
        return getattr(self.estimator, "loss", None)

    def _predictions(self, state: FitState, features: Array) -> Float[Array, " K"]:
        rows = _rows(state, features)
        predictions = self.estimator.predict(state.estimate, rows)
        return nan_if_overflowed(checks.returned("predict", predictions, like=rows[:, 0]))

    def _check_infinite_set(self, state: FitState, actions: Ellipsoid) -> None:
        check_rule_is_kept(self, Rule)
        if not is_linear(self.estimator) or "widths" in overridden(type(self.estimator), Estimator):
            raise TypeError(
                "on an infinite set, the estimator must be a subclass of estimators.Estimator, "
                "and keep its `predict` and `widths`"
            )
        if self.estimator.per_arm or self.warmup:
            raise ValueError("an infinite set has no arms, so leave out per_arm and warmup")
        if actions.dim != len(state.theta):
            raise ValueError(f"actions must have {len(state.theta)} features, got {actions.dim}")


def played(loss: Any, rows: Array, choice: Choice, reward: Any) -> tuple[Array, Array, Array]:
    """The arm, its features and its reward. The reward is infinite if either is impossible."""
    arm, known = feedback.known_arm(choice.arm, len(rows))
    reward, possible = checked_reward(loss, reward, rows.dtype)
    return arm, take(rows, arm), jnp.where(known & possible, reward, jnp.inf)


def _rows(state: FitState, features: Any) -> Float[Array, "K d"]:
    rows = jnp.asarray(plain("features", features), state.horizon.dtype)
    if rows.ndim != 2 or len(rows) != len(state.pulls.chosen):
        raise ValueError(
            f"features must have shape ({len(state.pulls.chosen)}, d), got {rows.shape}"
        )
    return rows
