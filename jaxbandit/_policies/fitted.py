"""Policies that share convex LinUCB's fit, and explore by chance where it adds a bonus."""

from dataclasses import KW_ONLY

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import Choice, Policy, RandomisedPolicy, best_arms, choose_best
from jaxbandit._policies.convex_linucb import ConvexLinUCB
from jaxbandit._policies.linear import LinearState
from jaxbandit.losses import Loss


class FittedPolicy(Policy):
    loss: Loss
    _: KW_ONLY
    reg: Real = setting(default=1.0)
    warmup: int = eqx.field(default=0, static=True)
    per_arm: bool = eqx.field(default=False, static=True)
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        self._learner()

    def start(self, spec: Spec) -> LinearState:
        return self._learner().start(spec)

    def commit(self, state: LinearState, features: Array, choice: Choice) -> LinearState:
        return self._learner().commit(state, features, choice)

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        return self._learner().learn(state, features, choice, reward)

    def faults(self, state: LinearState) -> dict[str, Array]:
        return self._learner().faults(state)

    def _learner(self) -> ConvexLinUCB:
        """It has no bonus, so its scores are the estimates, and its metric is H^α."""
        return ConvexLinUCB(
            self.loss,
            reg=self.reg,
            sigma=0,
            theta_bound=0,
            kappa=1,
            warmup=self.warmup,
            per_arm=self.per_arm,
            solver=self.solver,
            refit_growth=self.refit_growth,
        )


class Thompson(FittedPolicy):
    """Draws θ from N(θ̂, σ² H⁻¹), with H = Σ ∂²ℒ x xᵀ + αI, and plays its best action.

    Takes `reg`, `warmup`, `per_arm`, `solver` and `refit_growth` as `ConvexLinUCB` does.

    Args:
        sigma: The scale σ of exploration, which must be tuned to the units of reward.
    """

    _: KW_ONLY
    sigma: Real = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.non_negative("sigma", self.sigma)

    def choose(self, state: LinearState, key: Array, features: Array, mask: Array) -> Choice:
        learner, root = self._learner(), state.metric.root.value
        z = jax.random.normal(jax.random.fold_in(key, 0), state.theta.shape, jnp.float32)
        theta = state.theta + self.sigma * jnp.sum(root * z[..., None], axis=-2)
        scores = learner.scores(state._replace(theta=theta), features)
        choice = choose_best(jax.random.fold_in(key, 1), scores, learner.candidates(state, mask))
        return choice._replace(log_prob=jnp.full_like(choice.log_prob, jnp.nan))


class SquareCB(FittedPolicy, RandomisedPolicy):
    """Inverse-gap weighting (Foster and Rakhlin, 2020), on the fit of any loss.

    Of K available arms, one whose estimate is a gap below the best is played with probability
    1/(K + γ√t gap), and the best with the rest. With the expectile loss this is the risk-averse
    method of Vowpal Wabbit, which fits by online gradient steps instead.

    Takes `reg`, `warmup`, `per_arm`, `solver` and `refit_growth` as `ConvexLinUCB` does.

    Args:
        gamma: γ, per unit of reward. A larger one explores less.
    """

    _: KW_ONLY
    gamma: Real = setting(default=10.0)

    def __check_init__(self) -> None:
        checks.non_negative("gamma", self.gamma)

    def probabilities(self, state: LinearState, features: Array, mask: Array) -> Array:
        learner = self._learner()
        estimates, mask = learner.scores(state, features), learner.candidates(state, mask)
        best = best_arms(estimates, mask)
        gaps = jnp.where(mask, jnp.max(jnp.where(mask, estimates, -jnp.inf)) - estimates, 0)
        rate = self.gamma * jnp.sqrt((1 + jnp.sum(state.pulls.learnt)).astype(gaps.dtype))
        others = jnp.where(mask & ~best, 1 / (jnp.sum(mask) + rate * gaps), 0)
        return jnp.where(best, (1 - jnp.sum(others)) / jnp.sum(best), others)
