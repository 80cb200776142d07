"""Replaying a tape of rounds."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.containers import Aligned
from jaxbandit._core.pytrees import as_setting, take
from jaxbandit.envs._base import Env, Round, are_one_hot, until

BEST_FIXED_ARM = "the best fixed arm in hindsight"


class Scripted(Env, Aligned):
    """Plays back rounds that you wrote out beforehand. Every run meets the same ones, in order.

    Use it to test a policy on a case that you worked out by hand, or on rounds that another program
    made. Below, there are T rounds of K actions with d features each. The horizon can be at most T.

    Args:
        features: The actions, of shape (T, K, d).
        rewards: What each arm would pay, of shape (T, K).
        values: The true values in which regret is counted, of shape (T, K). By default, the
            rewards.
        mask: Which arms are available, of shape (T, K). By default, all. The numbers of an arm that
            is not available do not matter, and may be NaN.
        comparator: With "round", regret is against each round's best available value. With "fixed",
            regret at round t is against the arm with the best total up to t, among those that are
            available in all T rounds.

    Examples:
        Only one arm is available in each round, so the rewards are certain.

        >>> import jax
        >>> import numpy as np
        >>> import jaxbandit as jb
        >>> features = np.array([np.eye(2), np.eye(2)])
        >>> env = jb.envs.Scripted(features, rewards=[[1, 2], [3, 4]], mask=[[1, 0], [0, 1]])
        >>> jb.rollout(jb.Uniform(), env, jax.random.key(0), horizon=2).reward.tolist()
        [1.0, 4.0]
    """

    features: Any
    rewards: Any
    values: Any
    mask: Any
    comparator: str = eqx.field(static=True)

    def __init__(
        self,
        features: Any,
        rewards: Any,
        values: Any = None,
        mask: Any = None,
        comparator: str = "round",
    ) -> None:
        self.features, self.rewards = (
            as_setting(features, "features"),
            as_setting(rewards, "rewards"),
        )
        self.values = self.rewards if values is None else as_setting(values, "values")
        self.mask = (
            np.ones(np.shape(self.rewards), bool) if mask is None else as_setting(mask, "mask") != 0
        )
        self.comparator = comparator
        if mask is not None:
            checks.finite("mask", mask)

    def __check_init__(self) -> None:
        checks.one_of("comparator", self.comparator, ("round", "fixed"))
        checks.shape("features", self.features, T=None, K=None, d=None)
        horizon, arms, _ = self.features.shape
        for name in ("rewards", "values", "mask"):
            checks.shape(name, getattr(self, name), T=horizon, K=arms)
        if not checks.is_traced(self):
            checks.finite("features", np.where(self.mask[..., None], self.features, 0))
            checks.finite("rewards", np.where(self.mask, self.rewards, 0))
            checks.finite("values", np.where(self.mask, self.values, 0))
        offered = self.mask.sum(axis=1)
        checks.entries("the number of arms in each round's mask", offered, "above 0", np.bool_)
        if self.comparator == "fixed":
            name = 'with comparator="fixed", the number of arms that are never masked'
            checks.number(name, self.mask.all(axis=0).sum(), "above 0", bool)

    @property
    def comparator_name(self) -> str:
        return BEST_FIXED_ARM if self.comparator == "fixed" else super().comparator_name

    @property
    def max_horizon(self) -> int:
        return len(self.features)

    @property
    def one_hot_actions(self) -> bool:
        return are_one_hot(np.asarray(self.features)[np.asarray(self.mask)])

    def start(self, key: Array) -> Array | None:
        return best_fixed_gains(self.values, self.mask) if self.comparator == "fixed" else None

    def observe(self, state: Array | None, key: Array, t: Array) -> Round:
        features, values, *rest = take((self.features, self.values, self.mask, self.rewards), t)
        round = Round.of(features, until(self.max_horizon, t, values), *rest)
        return round if state is None else round._replace(best=take(state, t))

    def undifferentiable(self, state: Any, round: Round) -> Any:
        return ()

    def respond(self, state: Any, key: Array, round: Round, arm: Array) -> tuple[Any, Array]:
        return state, take(round.context, arm)


def best_fixed_gains(values: Array, mask: Array) -> Array:
    """What each round adds to the best total of any arm that is always available.

    Used as each round's `best`, these make the regret right at every horizon.
    """
    # Totals are taken relative to each round's mean, which keeps them small for float32.
    always = jnp.all(mask, axis=0, keepdims=True)
    values = jnp.where(always, values, 0)
    level = jnp.sum(values, axis=1) / jnp.sum(always)
    totals = jnp.cumsum(values - level[:, None], axis=0)
    best = jnp.max(jnp.where(always, totals, -jnp.inf), axis=1)
    return level + jnp.diff(best, prepend=0)
