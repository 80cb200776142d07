"""Each arm's mean over its recent rewards, which lie in [0, 1].

The two classes have the same methods. `summary` gives what UCB's formula needs: the means, the
weight behind each in place of n, and the total weight at the end of a run in place of T.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import computed_once, put, select, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.summation import Sum, discounted_count


class Discounted(NamedTuple):
    means: Sum  # Not totals: those of a long unplayed arm would underflow with its weight.
    weights: Sum

    @classmethod
    def start(cls, spec: Spec) -> "Discounted":
        return cls(*[Sum.of(jnp.zeros(spec.arms, spec.dtype))] * 2)

    def add(self, arm: Array, reward: Array, sound: Array, discount: Any) -> "Discounted":
        played = jnp.arange(len(self.means.value)) == arm
        weights = self.weights.faded(discount, played.astype(reward.dtype))
        step = jnp.where(played, reward - self.means.value, 0) / jnp.maximum(weights.value, 1)
        return select(sound, Discounted(self.means.plus(step), weights), self)

    def summary(self, horizon: Array, discount: Any) -> tuple[Array, Array, Array]:
        return self.means.value, self.weights.value, discounted_count(discount, horizon)


class Windowed(NamedTuple):
    totals: Sum
    counts: Int[Array, " K"]
    arms: Int[Array, " window"]  # A ring, with −1 where it is empty.
    rewards: Float[Array, " window"]
    oldest: Int[Array, ""]

    @classmethod
    def start(cls, spec: Spec, window: int) -> "Windowed":
        totals, rewards = (jnp.zeros(size, spec.dtype) for size in (spec.arms, window))
        counts, arms = jnp.zeros(spec.arms, jnp.int32), jnp.full(window, -1, jnp.int32)
        return cls(Sum.of(totals), counts, arms, rewards, jnp.int32(0))

    def add(self, arm: Array, reward: Array, sound: Array, _: Any) -> "Windowed":
        ring, arms = (self.arms, self.rewards), jnp.arange(len(self.counts))
        old = computed_once(take(ring, self.oldest), arm)
        comes, goes = sound & (arms == arm), sound & (arms == old[0])
        counts = self.counts + comes - goes
        totals = self.totals.plus(jnp.where(comes, reward, 0)).plus(jnp.where(goes, -old[1], 0))
        # An arm that has left the window drops the rounding error of its subtractions.
        totals = select(counts > 0, totals, Sum.of(jnp.zeros_like(totals.value)))
        ring = put(ring, self.oldest, select(sound, (arm, reward), old))
        return Windowed(totals, counts, *ring, (self.oldest + sound) % len(self.arms))

    def summary(self, horizon: Array, _: Any) -> tuple[Array, Array, Array]:
        counts = self.counts.astype(horizon.dtype)
        means = jnp.where(counts > 0, self.totals.value / jnp.maximum(counts, 1), 1)
        return means, counts, jnp.minimum(horizon, len(self.arms))
