"""Upper confidence bounds for multi-armed bandits."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class UCB(MultiArmedPolicy, IndexPolicy):
    """Plays each arm once, then the argmax of μ̂ + c √(ln T / n), for horizon T and n pulls.

    Args:
        exploration: The factor c.
        reward_range: (low, high), which is rescaled to [0, 1]. A reward outside it is reported.
    """

    _: KW_ONLY
    exploration: Real = setting(default=2.0)

    def __check_init__(self) -> None:
        checks.non_negative("exploration", self.exploration)

    def scores(self, state: ArmState, features: Array) -> Array:
        totals = state.totals.value
        width = lax.rsqrt(jnp.maximum(state.pulls.learnt, 1).astype(totals.dtype))
        return totals * width**2 + self.exploration * jnp.sqrt(jnp.log(state.horizon)) * width

    def candidates(self, state: ArmState, mask: Array) -> Array:
        return state.pulls.warm_up(1, mask)
