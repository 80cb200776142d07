"""Upper confidence bounds for multi-armed bandits."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.overrides import added_setting
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.forgetful_means import Discounted, Windowed
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class UCB(MultiArmedPolicy, IndexPolicy):
    """Upper confidence bounds on the mean reward, for arms without features.

    It plays each arm once, and then the one with the highest score. For the horizon T, an arm that
    has n rewards of mean μ̂ scores::

        μ̂ + c √(ln T / n)

    Choose it as the standard baseline for bounded rewards. On rare clicks, `KLUCB` and
    `BetaThompson` explore far less. If the arms change with time, let it forget, by one of
    `discount` and `window`. Then μ̂, n and T count each round by its weight.

    Args:
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.
        exploration: The factor c. `theory.ucb_bound` is for the default, and a smaller one explores
            less.
        discount: Above 0 and at most 1. Each new reward multiplies the weight of all older ones by
            it, so 0.99 remembers about 100 rewards.
        window: Only so many of the latest rewards count, over all arms.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> policy = jb.UCB()
        >>> results = jb.simulate(policy, env, horizon=2000, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 150  # Random play has 600.
        True

    References:
        Auer, Cesa-Bianchi and Fischer, *Finite-time analysis of the multiarmed bandit problem*,
        Machine Learning, 2002.

        Haipeng Luo, CSCI 659, lecture 7, 2022, for this form of the bonus.

        Garivier and Moulines, *On upper-confidence bound policies for switching bandit problems*,
        ALT 2011, for forgetting.
    """

    _: KW_ONLY
    exploration: Real = setting(default=2.0)
    discount: Real | None = setting(default=None)
    window: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        checks.non_negative("exploration", self.exploration)
        checks.forgetting(added_setting(self, UCB, "discount"), added_setting(self, UCB, "window"))

    def start(self, spec: Spec) -> ArmState:
        state = super().start(spec)
        if (window := added_setting(self, UCB, "window")) is not None:
            return state._replace(recent=Windowed.start(spec, window))
        if added_setting(self, UCB, "discount") is not None:
            return state._replace(recent=Discounted.start(spec))
        return state

    def scores(self, state: ArmState, features: Array) -> Array:
        if state.recent is not None:
            means, pulls, horizon = state.recent.summary(state.horizon, self.discount)
            # An arm that is wholly forgotten gets a huge score, but a finite one.
            pulls = jnp.maximum(pulls, jnp.finfo(pulls.dtype).eps ** 2)
            return means + self.exploration * jnp.sqrt(jnp.log(horizon)) * lax.rsqrt(pulls)
        totals = state.totals.value
        width = lax.rsqrt(jnp.maximum(state.pulls.learnt, 1).astype(totals.dtype))
        return totals * width**2 + self.exploration * jnp.sqrt(jnp.log(state.horizon)) * width

    def candidates(self, state: ArmState, mask: Array) -> Array:
        return state.pulls.warm_up(1, mask)

    def _recent(self, state: ArmState, choice: Choice, reward: Array, sound: Array) -> Any:
        return state.recent and state.recent.add(choice.arm, reward, sound, self.discount)
