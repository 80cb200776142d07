"""Exponential weights for adversarial bandits."""

import math
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.importance import add_losses
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class Exp3(MultiArmedPolicy, RandomisedPolicy):
    """Plays an arm with probability ∝ exp(−η L̂), where L̂ is its importance-weighted total loss.

    Args:
        learning_rate: η. By default √(2 ln K / (TK)), for horizon T and K arms.
        reward_range: (low, high), which is rescaled to [0, 1]. A reward outside it is reported.
    """

    _: KW_ONLY
    learning_rate: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        if self.learning_rate is not None:
            checks.positive("learning_rate", self.learning_rate)

    def probabilities(self, state: ArmState, features: Array, mask: Array) -> Array:
        losses, rate = state.totals.value, self.learning_rate
        if rate is None:
            rate = jnp.sqrt(2 * math.log(len(losses)) / len(losses) / state.horizon)
        return jax.nn.softmax(-rate * losses, where=jnp.asarray(mask, bool))

    def choose(self, state: ArmState, key: Array, features: Array, mask: Array) -> Choice:
        return super().choose(state, key, features, mask)._replace(memo=jnp.asarray(mask, bool))

    def _add(
        self, state: ArmState, choice: Choice, reward: Array, sound: Array
    ) -> tuple[Sum, Array]:
        return add_losses(state.totals, choice, reward, sound)
