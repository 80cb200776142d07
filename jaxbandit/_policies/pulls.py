"""Counting how often each arm was chosen, and the warm-up that evens the counts out."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxbandit._policies.choice import best_of


class Pulls(NamedTuple):
    chosen: Int[Array, " K"]  # How often each arm was chosen, whether or not it has paid yet.
    learnt: Int[Array, " K"]  # How many of its rewards have come.

    @classmethod
    def start(cls, arms: int) -> "Pulls":
        return cls(jnp.zeros(arms, jnp.int32), jnp.zeros(arms, jnp.int32))

    def commit(self, arm: Array) -> "Pulls":
        return self._replace(chosen=self.chosen + self._only(arm))

    def learn(self, arm: Array) -> "Pulls":
        learnt = self.learnt + self._only(arm)
        # A caller with immediate rewards may skip `commit`.
        return Pulls(jnp.maximum(self.chosen, learnt), learnt)

    def warm_up(self, rounds: int | Array, mask: Bool[Array, " K"]) -> Bool[Array, " K"]:
        """Narrow the mask to its least chosen arm, if that was chosen under `rounds` times."""
        mask = jnp.asarray(mask, bool)
        if isinstance(rounds, int) and rounds == 0:
            return mask
        counts = jnp.where(mask, self.chosen, rounds)
        return lax.cond(
            jnp.any(counts < rounds), lambda: self._only(jnp.argmin(counts)), lambda: mask
        )

    def _only(self, arm: Array) -> Bool[Array, " K"]:
        return jnp.arange(len(self.chosen)) == arm


def most_played(state: Any, mask: Array | None) -> Int[Array, ""] | None:
    """None if a subclass keeps a state of its own."""
    pulls = getattr(state, "pulls", None)
    return best_of(pulls.learnt, mask) if isinstance(pulls, Pulls) else None
