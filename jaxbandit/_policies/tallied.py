"""The state of the policies that keep each arm's whole empirical law. They ignore features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbandit._core import faults, feedback
from jaxbandit._core.pytrees import as_setting, put, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.tallies import Tallies
from jaxbandit._policies.pulls import Pulls


class TallyState(NamedTuple):
    pulls: Pulls
    tallies: Any  # `Tallies`, or anything else with its `add` and `full`.
    risks: Float[Array, " K"]  # Each arm's risk, which is recomputed only when it pays.
    horizon: Float[Array, ""]
    strayed: Bool[Array, ""]  # Whether a reward has been one that the policy had ruled out.
    rejected: Bool[Array, ""]
    stray_fault: str  # The name under which `strayed` is reported.

    @classmethod
    def start(cls, spec: Spec, stray_fault: str) -> "TallyState":
        risks, horizon = jnp.zeros(spec.arms, spec.dtype), jnp.array(spec.horizon, spec.dtype)
        flags = jnp.array(False), jnp.array(False), as_setting(stray_fault)
        return cls(Pulls.start(spec.arms), Tallies.start(spec), risks, horizon, *flags)

    def learn(
        self,
        arm: Array,
        reward: Array,
        allowed: Callable[[Array], tuple[Array, Array]],
        risk: Callable[["TallyState", Array], Array],
    ) -> "TallyState":
        """Tally a reward, and renew the arm's entry of `risks` as `risk(state, arm)`.

        `allowed(reward)` gives the nearest reward that the policy allows, and whether it differs.
        """
        arm, known = feedback.known_arm(arm, len(self.risks))
        reward, finite = feedback.finite("the reward", reward, (), self.risks.dtype)
        sound = known & finite
        reward, strayed = allowed(jnp.where(sound, reward, 0))
        state = self._replace(
            pulls=self.pulls.learn(jnp.where(sound, arm, -1)),
            tallies=self.tallies.add(arm, reward.astype(self.risks.dtype), sound),
            strayed=self.strayed | (sound & strayed),
            rejected=self.rejected | ~sound,
        )
        renewed = jnp.where(sound, risk(state, arm), take(state.risks, arm))
        return state._replace(risks=put(state.risks, arm, renewed))

    def fault_flags(self) -> dict[str, Array]:
        flags = {faults.REJECTED: self.rejected, faults.HISTORY_FULL: self.tallies.full}
        return {str(self.stray_fault): self.strayed, **flags}
