"""What the multi-armed policies share. They ignore features, and a round costs them O(K)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbandit._core import checks, faults
from jaxbandit._core.pytrees import put, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.base import Choice, Policy
from jaxbandit._policies.pulls import Pulls


class ArmState(NamedTuple):
    pulls: Pulls
    totals: Sum  # For each arm, the sum of its terms.
    horizon: Float[Array, ""]
    strayed: Bool[Array, ""]  # Whether a reward has been out of range.


class MultiArmedPolicy(Policy):
    """Keeps one total for each arm, of rewards that are rescaled from `reward_range` to [0, 1]."""

    _: KW_ONLY
    reward_range: Any = setting(default=(0.0, 1.0))

    def __check_init__(self) -> None:
        checks.interval("reward_range", self.reward_range)

    def start(self, spec: Spec) -> ArmState:
        totals, horizon = jnp.zeros(spec.arms, spec.dtype), jnp.array(spec.horizon, spec.dtype)
        return ArmState(Pulls.start(spec.arms), Sum.of(totals), horizon, jnp.array(False))

    def commit(self, state: ArmState, features: Array, choice: Choice) -> ArmState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(self, state: ArmState, features: Array, choice: Choice, reward: Array) -> ArmState:
        low, high = self.reward_range
        unit = jnp.asarray((reward - low) / (high - low), state.horizon.dtype)
        # A reward on the edge of the range may have been rounded over it.
        within = jnp.abs(unit - 0.5) <= 0.5 + 1e-5
        total = take(state.totals, choice.arm).plus(self._term(state, choice, jnp.clip(unit, 0, 1)))
        totals, pulls = put(state.totals, choice.arm, total), state.pulls.learn(choice.arm)
        return ArmState(pulls, totals, state.horizon, state.strayed | ~within)

    def faults(self, state: ArmState) -> dict[str, Array]:
        return {faults.OUT_OF_RANGE: state.strayed}

    def _term(self, state: ArmState, choice: Choice, reward: Array) -> Array:
        """What a reward in [0, 1] adds to its arm's total."""
        return reward


def importance_weighted_loss(choice: Choice, reward: Array) -> Array:
    """Added to the played arm alone, this is an unbiased estimate of every arm's 1 − reward."""
    return (1 - reward) * jnp.exp(-choice.log_prob)
