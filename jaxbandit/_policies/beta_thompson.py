"""Thompson sampling with Beta posteriors."""

import jax.numpy as jnp
from jax import Array

from jaxbandit._numerics.gamma import gamma
from jaxbandit._policies.choice import Choice, intractable
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class BetaThompson(MultiArmedPolicy):
    """Draws each arm's mean from Beta(1 + successes, 1 + failures), and plays the highest.

    A reward r between 0 and 1 counts as r successes and 1 − r failures.

    Args:
        reward_range: (low, high), which is rescaled to [0, 1]. A reward outside it is reported.
    """

    def choose(self, state: ArmState, key: Array, features: Array, mask: Array) -> Choice:
        successes, mask = state.totals.value, jnp.asarray(mask, bool)
        draws = gamma(key, 1 + jnp.concatenate([successes, state.pulls.learnt - successes]))
        # The odds of a Beta draw, which do not round to a tie near 1.
        odds = draws[: len(mask)] / draws[len(mask) :]
        arm = jnp.argmax(jnp.where(mask, odds, -jnp.inf)).astype(jnp.int32)
        ok = jnp.any(mask) & jnp.all(jnp.isfinite(odds))
        return Choice(arm, intractable(), ok)
