"""What the multi-armed policies share. They ignore features, and a round costs them O(K)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbandit._core import checks, faults, feedback
from jaxbandit._core.pytrees import put, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.pulls import Pulls, most_played


class ArmState(NamedTuple):
    pulls: Pulls
    totals: Sum  # Each arm's total reward, or for Exp3 and Tsallis-INF its estimated loss.
    horizon: Float[Array, ""]
    strayed: Bool[Array, ""]  # Whether a reward has been out of range.
    rejected: Bool[Array, ""]  # Whether a bad reward or arm has been left out.
    recent: Any = None  # What a policy that forgets keeps in place of the totals.

    def fault_flags(self) -> dict[str, Array]:
        return {faults.OUT_OF_RANGE: self.strayed, faults.REJECTED: self.rejected}


class MultiArmedPolicy(Policy):
    """Keeps one total for each arm, of rewards that are rescaled from `reward_range` to [0, 1]."""

    _: KW_ONLY
    reward_range: Any = setting(default=(0.0, 1.0))

    def __check_init__(self) -> None:
        checks.interval("reward_range", self.reward_range)

    def start(self, spec: Spec) -> ArmState:
        totals, horizon = jnp.zeros(spec.arms, spec.dtype), jnp.array(spec.horizon, spec.dtype)
        no = jnp.array(False)
        return ArmState(Pulls.start(spec.arms), Sum.of(totals), horizon, no, no)

    def commit(self, state: ArmState, features: Array, choice: Choice) -> ArmState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(self, state: ArmState, features: Array, choice: Choice, reward: Array) -> ArmState:
        low, high = self.reward_range
        arm, known = feedback.known_arm(choice.arm, len(state.totals.value))
        reward, finite = feedback.finite("the reward", reward, (), state.horizon.dtype)
        unit = jnp.asarray((reward - low) / (high - low), reward.dtype)
        choice = Choice(arm, *choice[1:], getattr(choice, "memo", None))
        totals, sound = self._add(state, choice, jnp.clip(unit, 0, 1), known & finite)
        recent = self._recent(state, choice, jnp.clip(unit, 0, 1), sound)
        strayed = state.strayed | (sound & out_of_range(unit))
        pulls = state.pulls.learn(jnp.where(sound, arm, -1))
        return ArmState(pulls, totals, state.horizon, strayed, state.rejected | ~sound, recent)

    def recommend(self, state: Any, features: Array, mask: Array | None = None) -> Array | None:
        """The best of its `estimates` if it has any, and otherwise the arm that it played most."""
        arm = super().recommend(state, features, mask)
        return most_played(state, mask) if arm is None else arm

    def declare(self) -> Declaration:
        return super().declare()._replace(ignores_features=True)

    def _add(self, state: ArmState, choice: Choice, y: Array, sound: Array) -> tuple[Sum, Array]:
        """The totals after the rescaled reward `y`, and whether it was sound enough to count."""
        return add_to_arm(state.totals, choice.arm, y, sound), sound

    def _recent(self, state: ArmState, choice: Choice, reward: Array, sound: Array) -> Any:
        """The next `ArmState.recent`, for a policy that forgets."""
        return None


def out_of_range(rescaled: Array) -> Array:
    # The slack lets through a reward on the edge of the range that rounding has pushed over it.
    return jnp.abs(rescaled - 0.5) > 0.5 + 1e-5


def add_to_arm(totals: Sum, arm: Array, term: Array, counts: Array) -> Sum:
    return put(totals, arm, take(totals, arm).plus(jnp.where(counts, term, 0)))
