"""Inverse-gap weighting: play an arm less often the worse its estimate is."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import Policy, RandomisedPolicy
from jaxbandit._policies.choice import best_arms
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.rule import Rule
from jaxbandit.losses import in_units_of_reward, reward_per_xi


class InverseGap(Rule, RandomisedPolicy):
    """The rule of SquareCB, on any estimator. It needs predictions, and no measure of their doubt.

    Let an arm's gap be how far its estimate lies below the best. In round t, with K available arms,
    the best arm gets the probability that is left once each of the others has::

        1/(K + γ √t gap)

    Choose it for an estimator that has no `widths` or `sample`, or when you need the probability of
    each choice. `SquareCB` is this rule on the exact fit, or on a neural model.

    Args:
        estimator: Any from `estimators`, or your own.
        gamma: γ, per unit of reward. A larger one explores less, and 0 plays uniformly.
        warmup: Each arm is first played this many times, in turn.

    Examples:
        >>> import jaxbandit as jb
        >>> policy = jb.InverseGap(jb.estimators.Ridge(window=100), gamma=10)
        >>> env = jb.envs.random_linear(jb.losses.Mean(), dim=3, arms=8, noise_scale=0.1)
        >>> results = jb.simulate(policy, env, horizon=200, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has over 150.
        True

    References:
        Foster and Rakhlin, *Beyond UCB: optimal and efficient contextual bandits with regression
        oracles*, ICML 2020.
    """

    gamma: Real = setting(default=10.0)

    def __check_init__(self) -> None:
        checks.non_negative("gamma", self.gamma)

    def probabilities(self, state: FitState, features: Array, mask: Array) -> Array:
        estimates = in_units_of_reward(self._loss, self._predictions(state, features))
        mask = state.pulls.warm_up(self.warmup, mask)
        best = best_arms(estimates, mask)
        gaps = jnp.where(mask, jnp.max(jnp.where(mask, estimates, -jnp.inf)) - estimates, 0)
        rate = self.gamma * _root_of_time(state)
        others = jnp.where(mask & ~best, 1 / (jnp.sum(mask) + rate * gaps), 0)
        return jnp.where(best, (1 - jnp.sum(others)) / jnp.sum(best), others)

    def undifferentiable(self, state: Any, key: Array, features: Array, mask: Array) -> Any:
        # Its probabilities jump when another arm becomes the best.
        return Policy.undifferentiable(self, state, key, features, mask)

    def _reach(self, state: FitState, features: Array) -> Array:
        # An arm that is √t/γ behind is played about once in another t rounds.
        slope = reward_per_xi(self._loss, jnp.nanmax(self._predictions(state, features)))
        return jnp.full(len(features), _root_of_time(state) / self.gamma / slope)


def _root_of_time(state: FitState) -> Array:
    return jnp.sqrt((1 + jnp.sum(state.pulls.learnt)).astype(state.horizon.dtype))
