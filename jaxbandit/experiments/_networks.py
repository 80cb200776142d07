"""Small networks that play, for `tune` to train. They use public names alone."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.choice import Choice

_UNITS = 16


class OnCounts(RandomisedPolicy):
    """One network scores each arm, from the round and from that arm's plays and rewards."""

    net: eqx.nn.MLP

    @classmethod
    def new(cls, key: Array) -> "OnCounts":
        return cls(eqx.nn.MLP(4, "scalar", _UNITS, 2, jnp.tanh, key=key))

    def start(self, spec: Spec) -> tuple[Array, Array, Array]:
        return jnp.zeros(spec.arms), jnp.zeros(spec.arms), jnp.array(spec.horizon, float)

    def probabilities(self, state: Any, features: Array, mask: Array) -> Array:
        plays, leads, horizon = state
        gone = jnp.full_like(plays, jnp.sum(plays) / horizon)
        seen = gone, plays / horizon, leads / (plays + 2), 1 / jnp.sqrt(plays + 1)
        return jax.nn.softmax(jax.vmap(self.net)(jnp.stack(seen, axis=1)), where=mask)

    def learn(self, state: Any, features: Array, choice: Choice, reward: Array) -> Any:
        plays, leads, horizon = state  # An arm's lead is its heads less its tails.
        played = jnp.arange(len(plays)) == choice.arm
        return plays + played, leads + played * (2 * reward - 1), horizon


class TossOrNot(OnCounts):
    """Decides between a sure arm 0 and a coin. It sees how far the coin has put it ahead."""

    def probabilities(self, state: Any, features: Array, mask: Array) -> Array:
        plays, (_, lead), horizon = state
        ahead = lead / jnp.sqrt(horizon), lead / 2 / jnp.sqrt(plays[1] + 1)
        logit = self.net(jnp.stack([jnp.sum(plays) / horizon, plays[1] / horizon, *ahead]))
        return jax.nn.softmax(jnp.array([0, logit]), where=mask)


class Recurrent(RandomisedPolicy):
    """A GRU, which is told only each arm that it played and its reward."""

    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear

    @classmethod
    def new(cls, key: Array, arms: int = 2) -> "Recurrent":
        first, second = jax.random.split(key)
        cell = eqx.nn.GRUCell(2 * arms, _UNITS, key=first)
        return cls(cell, eqx.nn.Linear(_UNITS, arms, key=second))

    def start(self, spec: Spec) -> Array:
        return jnp.zeros(_UNITS)

    def probabilities(self, state: Array, features: Array, mask: Array) -> Array:
        return jax.nn.softmax(self.head(state), where=mask)

    def learn(self, state: Array, features: Array, choice: Choice, reward: Array) -> Array:
        played = jax.nn.one_hot(choice.arm, len(features))
        return self.cell(jnp.concatenate([played, played * (2 * reward - 1)]), state)
