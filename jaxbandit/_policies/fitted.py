"""Policies on the same fit as convex LinUCB, which explore by chance where it adds a bonus."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import Policy, RandomisedPolicy
from jaxbandit._policies.choice import Choice, best_arms
from jaxbandit._policies.linear import LinearState, exact_or_lazy
from jaxbandit._policies.lock_in import locked_in
from jaxbandit.estimators import Estimator
from jaxbandit.losses import Loss, check_loss


class FittedPolicy(Policy):
    loss: Loss
    _: KW_ONLY
    reg: Real = setting(default=1.0)
    warmup: int = eqx.field(default=0, static=True)
    per_arm: bool = eqx.field(default=False, static=True)
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)
    theta_prior: Any = setting(default=None)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        checks.integer("warmup", self.warmup, minimum=0)
        self._estimator()

    def start(self, spec: Spec) -> LinearState:
        return LinearState.start(self._estimator(), spec)

    def commit(self, state: LinearState, features: Array, choice: Choice) -> LinearState:
        return state.commit(choice)

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        return state.learn(self._estimator(), features, choice, reward)

    @abc.abstractmethod
    def _reach(self, state: LinearState, features: Array) -> Array:
        """How far behind the best prediction an arm can be, and still be tried."""

    def _estimator(self) -> Estimator:
        model = {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior}
        return exact_or_lazy(self.loss, self.refit_growth, solver=self.solver, **model)

    def _estimators(self) -> list[Estimator]:
        return [self._estimator()]

    def _locked_in(self, state: Any, features: Array, mask: Array, slack: Real = 0) -> Any:
        if not isinstance(state, LinearState):
            return None
        reach = self._reach(state, features) + slack
        return locked_in(self._estimator(), state, features, mask, reach)


class Thompson(FittedPolicy):
    """Draws θ from N(θ̂, σ² H⁻¹), with H = Σ ∂²ℒ x xᵀ + αI, and plays its best action.

    Takes `reg`, `warmup`, `per_arm`, `theta_prior`, `solver` and `refit_growth` as
    `ConvexLinUCB` does.

    Args:
        sigma: The scale σ of exploration, which must be tuned to the units of reward.
    """

    _: KW_ONLY
    sigma: Real = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.non_negative("sigma", self.sigma)

    def choose(self, state: LinearState, key: Array, features: Array, mask: Array) -> Choice:
        estimator = self._estimator()
        theta = estimator.sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        scores = state._replace(theta=theta).predictions(estimator, features)
        mask = state.pulls.warm_up(self.warmup, mask)
        return Choice.argmax(jax.random.fold_in(key, 1), scores, mask)

    def _reach(self, state: LinearState, features: Array) -> Array:
        return 3.5 * self.sigma * state.metric.widths(features)


class SquareCB(FittedPolicy, RandomisedPolicy):
    """Inverse-gap weighting (Foster and Rakhlin, 2020), on the fit of any loss.

    Of K available arms, one whose estimate is a gap below the best is played with probability
    1/(K + γ√t gap), and the best with the rest. With the expectile loss this is the risk-averse
    method of Vowpal Wabbit, which fits by online gradient steps instead.

    Takes `reg`, `warmup`, `per_arm`, `theta_prior`, `solver` and `refit_growth` as
    `ConvexLinUCB` does.

    Args:
        gamma: γ, per unit of reward. A larger one explores less.
    """

    _: KW_ONLY
    gamma: Real = setting(default=10.0)

    def __check_init__(self) -> None:
        checks.non_negative("gamma", self.gamma)

    def probabilities(self, state: LinearState, features: Array, mask: Array) -> Array:
        estimates = state.predictions(self._estimator(), features)
        mask = state.pulls.warm_up(self.warmup, mask)
        best = best_arms(estimates, mask)
        gaps = jnp.where(mask, jnp.max(jnp.where(mask, estimates, -jnp.inf)) - estimates, 0)
        rate = self.gamma * _root_of_time(state)
        others = jnp.where(mask & ~best, 1 / (jnp.sum(mask) + rate * gaps), 0)
        return jnp.where(best, (1 - jnp.sum(others)) / jnp.sum(best), others)

    def _reach(self, state: LinearState, features: Array) -> Array:
        # An arm this far behind is played about once in as many rounds again.
        return jnp.full(len(features), _root_of_time(state) / self.gamma)

    def _choice_jumps(
        self, state: Any, key: Array, features: Array, mask: Array
    ) -> tuple[str, Any]:
        # Its probabilities jump when another arm becomes the best.
        return Policy._choice_jumps(self, state, key, features, mask)


def _root_of_time(state: LinearState) -> Array:
    return jnp.sqrt((1 + jnp.sum(state.pulls.learnt)).astype(state.theta.dtype))
