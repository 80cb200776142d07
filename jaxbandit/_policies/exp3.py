"""Exponential weights for adversarial bandits."""

import math
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import Choice, RandomisedPolicy
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy, importance_weighted_loss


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
        return jax.nn.softmax(-rate * losses, where=mask)

    def _term(self, state: ArmState, choice: Choice, reward: Array) -> Array:
        return importance_weighted_loss(choice, reward)
