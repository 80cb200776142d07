"""What the rules share: a policy that learns by an estimator, and its state."""

import abc
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbandit._core import checks, faults, feedback
from jaxbandit._core.overrides import overridden
from jaxbandit._core.pytrees import Real, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._policies.base import Policy, wanted
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.lock_in import held_back, locked_in
from jaxbandit._policies.pulls import Pulls
from jaxbandit._policies.wrapper import check_rule_is_kept
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimator, Exact, Gradient, Lazy
from jaxbandit.losses import Loss, check_loss, checked_reward, in_units_of_reward


class _Parts(NamedTuple):
    estimate: Any
    pulls: Pulls
    horizon: Float[Array, ""]


class FitState(_Parts):
    """An estimator's state, and the counts of a warm-up.

    The estimate's fields, such as `theta`, `metric` and `model`, can be read as its own.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.estimate, name)

    def _replace(self, **changes: Any) -> "FitState":
        own = FitState(*(changes.pop(name, getattr(self, name)) for name in self._fields))
        return FitState(own.estimate._replace(**changes), *own[1:]) if changes else own


class EstimatingPolicy(Policy):
    """A subclass gives the estimator, and the rule that chooses by it."""

    _: KW_ONLY
    warmup: int = eqx.field(default=0, static=True)
    _needs: ClassVar[tuple[str, ...]] = ()  # What the rule calls, besides what every rule does.

    def __check_init__(self) -> None:
        checks.integer("warmup", self.warmup, minimum=0)
        estimator, needed = self._estimator(), ("start", "update", "predict", *self._needs)
        checks.instance("estimator", estimator, eqx.Module, "estimators.Ridge()")
        if missing := [name for name in needed if not hasattr(estimator, name)]:
            raise TypeError(
                f"{type(self).__name__} needs an estimator with the methods {', '.join(needed)}, "
                f"such as estimators.Ridge(), and {type(estimator).__name__} has no {missing[0]}"
            )

    def start(self, spec: Spec, key: Array | None = None) -> FitState:
        estimator = self._estimator()
        estimate = estimator.start(spec, **wanted(estimator, "start", key=key))
        return FitState(estimate, Pulls.start(spec.arms), jnp.array(spec.horizon, spec.dtype))

    def commit(self, state: FitState, features: Array, choice: Choice) -> FitState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(self, state: FitState, features: Array, choice: Choice, reward: Array) -> FitState:
        estimator = self._estimator()
        arm, x, y = played(self._loss(), _rows(state, features), choice, reward)
        estimate = estimator.update(state.estimate, x, y, **wanted(estimator, "update", arm=arm))
        pulls = state.pulls.learn(jnp.where(jnp.isfinite(y), arm, -1))
        return FitState(estimate, pulls, state.horizon)

    def faults(self, state: Any) -> dict[str, Array]:
        own = getattr(self._estimator(), "faults", None) if isinstance(state, FitState) else None
        return super().faults(state) | ({} if own is None else own(state.estimate))

    def final_faults(
        self, state: Any, features: Array, mask: Array, slack: Real = 0
    ) -> dict[str, Array]:
        metric = getattr(state, "metric", None) if isinstance(state, FitState) else None
        if not (is_linear(estimator := self._estimator()) and isinstance(metric, AnyMetric)):
            return {}
        estimate, rounds = state.estimate, jnp.sum(state.pulls.learnt).astype(state.horizon.dtype)
        reach = self._reach(state, features)
        # An arm that a subclass's score rules out was not ruled out by the prior.
        locked = locked_in(
            estimator, estimate, rounds, features, mask & (reach >= 0), reach + slack
        )
        stalled = held_back(estimator, estimate, features, mask, self._theta_bound())
        return {faults.LOCKED_IN: locked | stalled}

    def estimates(self, state: Any, features: Array) -> Array | None:
        if not isinstance(state, FitState):  # A subclass keeps it somewhere in a state of its own.
            return None
        return in_units_of_reward(self._loss(), self._predictions(state, features))

    def declare(self) -> Declaration:
        estimator = self._estimator()
        linear = is_linear(estimator)
        return Declaration(
            measure=self._loss(),
            estimators=(estimator,),
            per_arm=getattr(estimator, "per_arm", False),
            scores_rows=linear or isinstance(estimator, Gradient),
            takes_one_hot=linear and overridden(type(estimator), Estimator) <= {"faults"},
            keeps_to_set=True,
        )

    @abc.abstractmethod
    def _estimator(self) -> Any: ...

    @abc.abstractmethod
    def _reach(self, state: FitState, features: Array) -> Float[Array, " K"]:
        """How far behind the best prediction each arm can be, and still be tried."""

    def _theta_bound(self) -> Real:
        """How far the policy expects θ to lie from the prior."""
        return 1.0

    def _loss(self) -> Loss | None:
        return getattr(self._estimator(), "loss", None)

    def _predictions(self, state: FitState, features: Array) -> Float[Array, " K"]:
        rows = _rows(state, features)
        predictions = self._estimator().predict(state.estimate, rows)
        return nan_if_overflowed(checks.returned("predict", predictions, like=rows[:, 0]))

    def _check_infinite_set(self, state: FitState, actions: Ellipsoid) -> None:
        check_rule_is_kept(self, EstimatingPolicy)
        estimator = self._estimator()
        if not is_linear(estimator) or "widths" in overridden(type(estimator), Estimator):
            raise TypeError("an infinite set needs the `predict` and `widths` of an Estimator")
        if estimator.per_arm or self.warmup:
            raise ValueError("an infinite set has no arms, so leave out per_arm and warmup")
        if actions.dim != len(state.theta):
            raise ValueError(f"actions must have {len(state.theta)} features, got {actions.dim}")


class OnGivenEstimator(EstimatingPolicy):
    estimator: Any

    def _estimator(self) -> Any:
        return self.estimator


class OnExactFit(EstimatingPolicy):
    """Builds its estimator from its own fields."""

    loss: Loss
    _: KW_ONLY
    reg: Real = setting(default=1.0)
    per_arm: bool = eqx.field(default=False, static=True)
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)
    theta_prior: Any = setting(default=None)

    def _estimator(self) -> Any:
        model = {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior}
        return exact_or_lazy(self.loss, self.refit_growth, solver=self.solver, **model)


def is_linear(estimator: Any) -> bool:
    """Whether it predicts ⟨θ, x⟩."""
    return isinstance(estimator, Estimator) and type(estimator).predict is Estimator.predict


def played(loss: Any, rows: Array, choice: Choice, reward: Any) -> tuple[Array, Array, Array]:
    """The arm, its features and its reward. The reward is infinite if either is impossible."""
    arm, known = feedback.known_arm(choice.arm, len(rows))
    reward, possible = checked_reward(loss, reward, rows.dtype)
    return arm, take(rows, arm), jnp.where(known & possible, reward, jnp.inf)


def exact_or_lazy(loss: Loss, refit_growth: Real | None, **settings: Any) -> Estimator:
    check_loss(loss)
    if refit_growth is not None:
        checks.at_least_one("refit_growth", refit_growth)
    # For a quadratic loss, the exact fit is also the cheapest.
    if refit_growth is None or loss._traits().quadratic:
        return Exact(loss, **settings)
    return Lazy(loss, growth=refit_growth, **settings)


def _rows(state: FitState, features: Any) -> Float[Array, "K d"]:
    rows = jnp.asarray(features, state.horizon.dtype)
    if rows.ndim != 2 or len(rows) != len(state.pulls.chosen):
        raise ValueError(
            f"features must have shape ({len(state.pulls.chosen)}, d), got {rows.shape}"
        )
    return rows
