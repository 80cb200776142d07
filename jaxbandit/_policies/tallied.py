"""What the policies that keep each arm's whole empirical law share. They ignore features."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbandit._core import faults, feedback
from jaxbandit._core.pytrees import as_setting, put, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.tallies import Tallies
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.pulls import Pulls
from jaxbandit.losses import checked_reward


class TallyState(NamedTuple):
    pulls: Pulls
    tallies: Any  # `Tallies`, or anything else with its `add` and `full`.
    risks: Float[Array, " K"]  # What the policy works out anew when an arm pays.
    horizon: Float[Array, ""]
    strayed: Bool[Array, ""]  # Whether a reward has been one that the policy had ruled out.
    rejected: Bool[Array, ""]
    stray_fault: str  # The name under which `strayed` is reported.

    @classmethod
    def start(cls, spec: Spec, stray_fault: str) -> "TallyState":
        risks, horizon = jnp.zeros(spec.arms, spec.dtype), jnp.array(spec.horizon, spec.dtype)
        flags = jnp.array(False), jnp.array(False), as_setting(stray_fault)
        return cls(Pulls.start(spec.arms), Tallies.start(spec), risks, horizon, *flags)

    def fault_flags(self) -> dict[str, Array]:
        flags = {faults.REJECTED: self.rejected, faults.HISTORY_FULL: self.tallies.full}
        return {str(self.stray_fault): self.strayed, **flags}


class TallyPolicy(Policy):
    def commit(self, state: TallyState, features: Array, choice: Choice) -> TallyState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(
        self, state: TallyState, features: Array, choice: Choice, reward: Array
    ) -> TallyState:
        arm, known = feedback.known_arm(choice.arm, len(state.risks))
        reward, possible = checked_reward(self._measure_of_arms(), reward, state.risks.dtype)
        sound = known & possible
        reward, strayed = self._allowed(jnp.where(sound, reward, 0))
        state = state._replace(
            pulls=state.pulls.learn(jnp.where(sound, arm, -1)),
            tallies=state.tallies.add(arm, reward.astype(state.risks.dtype), sound),
            strayed=state.strayed | (sound & strayed),
            rejected=state.rejected | ~sound,
        )
        renewed = jnp.where(sound, self._risk(state, arm), take(state.risks, arm))
        return state._replace(risks=put(state.risks, arm, renewed))

    def declare(self) -> Declaration:
        return super().declare()._replace(measure=self._measure_of_arms(), ignores_features=True)

    @abc.abstractmethod
    def _measure_of_arms(self) -> Any:
        """The loss or risk measure that it maximises."""

    @abc.abstractmethod
    def _allowed(self, reward: Array) -> tuple[Array, Array]:
        """The nearest reward that the policy allows, and whether that is another."""

    @abc.abstractmethod
    def _risk(self, state: TallyState, arm: Array) -> Array:
        """The part of the arm's score that changes only when the arm pays."""
