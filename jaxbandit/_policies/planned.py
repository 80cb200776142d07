"""A policy that looks up each choice in a plan, such as `theory.bayes_optimum` makes.

A state is a list of counts: each coin's heads and tails, and then the plays of a sure arm if there
is one. With running sums s₁ ≤ s₂ ≤ …, its place in the plan is Σ C(sᵢ + i − 1, i). That numbers all
states without a gap, in the order of their rounds (the combinatorial number system).
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._core.pytrees import pick, take
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


def binomials(horizon: int, parts: int) -> np.ndarray:
    """C(s + i − 1, i), with a row for each i from 1 to `parts`, and s from 0 to `horizon + 1`."""
    rows = [np.arange(horizon + 2)]
    for _ in range(parts - 1):
        rows.append(np.cumsum(rows[-1]))
    return np.stack(rows)


class Planned(MultiArmedPolicy, IndexPolicy):
    plan: Any  # For each state, a place in `order`.
    payments: Any  # What each arm pays for sure.
    priors: Any  # (a, b) for each coin, and (0, 0) for a sure arm.
    order: tuple[int, ...] = eqx.field(static=True)  # The coins, and then the best sure arm.
    horizon: int = eqx.field(static=True)
    coins: tuple[int, ...] = eqx.field(static=True)

    def start(self, spec: Spec) -> ArmState:
        if spec.arms != len(self.payments) or spec.horizon > self.horizon:
            raise ValueError(
                f"this policy was planned for {len(self.payments)} arms and {self.horizon} rounds, "
                f"and cannot play {spec.arms} arms for {spec.horizon}"
            )
        return super().start(spec)

    def scores(self, state: ArmState, features: Array) -> Array:
        means = self.estimates(state, features)
        planned = jnp.arange(len(means)) == self._planned_arm(state)
        return jnp.where(planned, jnp.inf, means)

    def estimates(self, state: ArmState, features: Array) -> Array:
        """The posterior means."""
        seen = jnp.sum(self.priors, axis=1) + state.pulls.learnt.astype(state.horizon.dtype)
        means = (self.priors[:, 0] + state.totals.value) / jnp.where(self._is_coin, seen, 1)
        return jnp.where(self._is_coin, means, self.payments)

    def learn(self, state: ArmState, features: Array, choice: Choice, reward: Array) -> ArmState:
        toss = take(jnp.asarray(self._is_coin), jnp.asarray(choice.arm)) * jnp.asarray(
            reward, float
        )
        # Anything but 0 or 1 is out of a coin's range.
        return super().learn(state, features, choice, jnp.where(toss % 1 == 0, toss, toss - 2))

    @property
    def _is_coin(self) -> np.ndarray:
        return np.isin(np.arange(len(self.payments)), self.coins)

    def _planned_arm(self, state: ArmState) -> Array:
        heads, plays = state.totals.value.astype(jnp.int32), state.pulls.learnt
        sums, total = [], jnp.int32(0)
        for coin in self.coins:
            sums += [total + heads[coin], total + plays[coin]]
            total = sums[-1]
        if len(self.order) > len(self.coins):
            sums.append(jnp.sum(plays, dtype=jnp.int32))
        table = jnp.asarray(binomials(self.horizon, len(sums)), jnp.int32)
        place = sum(take(row, each) for row, each in zip(table, sums, strict=True))
        return pick(jnp.array(self.order), take(self.plan, jnp.int32(place)))
