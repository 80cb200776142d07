"""Exponential weights for adversarial bandits."""

import math
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.importance import add_losses
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class Exp3(MultiArmedPolicy, RandomisedPolicy):
    """Exponential weights, for arms whose rewards an adversary may have chosen.

    It ignores features, and plays an arm with a probability in proportion to::

        exp(−η L̂)

    An arm's L̂ estimates its total loss, where a loss is 1 − reward. Each time that the arm is
    played, L̂ grows by its loss divided by the probability that it had. While an arm is not
    available, it is charged what the policy itself loses, so it gains nothing by being absent.

    Choose it when the rewards follow no fixed law. For the horizon T and K arms that are always
    available, its expected regret against the best single arm is at most √(2TK ln K), at the
    default rate and for rewards from 0 to 1. If the rewards may follow a fixed law after all,
    `TsallisINF` makes better use of that.

    Args:
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.
        learning_rate: η, which must be positive. By default √(2 ln K / (TK)).

    Examples:
        Arm 1 pays in three rounds of every four, and arm 0 in the fourth.

        >>> import jaxbandit as jb
        >>> env = jb.envs.Adversarial([[1, 0], [0, 1], [0, 1], [0, 1]] * 250)
        >>> results = jb.simulate(jb.Exp3(), env, horizon=1000, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 75  # Random play has 250.
        True

    References:
        Auer, Cesa-Bianchi, Freund and Schapire, *The nonstochastic multiarmed bandit problem*, SIAM
        Journal on Computing, 2002.

        Haipeng Luo, CSCI 659, lecture 7, 2022, for this form, on losses.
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

    _add = staticmethod(add_losses)  # The totals are estimated losses, in place of rewards.
