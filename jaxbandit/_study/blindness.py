"""Noticing that a policy ignores the features that decide which arm is best."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.edits import fresh_jit
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine.game import Game, is_infinite, typed_round
from jaxbandit.envs import Env

_ROUNDS = 32  # If a tenth of the rounds favour another arm, so many miss them once in 30 times.


def warn_if_blind(games: Mapping[Any, Game]) -> None:
    """The games are those of several policies, on one environment."""
    names = [name for name, game in games.items() if game.policy.declaration().ignores_features]
    env = next(iter(games.values())).env
    if not names or env.fixed_actions or not _features_decide(env):
        return
    warnings.warn(
        f"{', '.join(map(str, names))}: this policy ignores features, but here they change from "
        "round to round, and the best arm changes with them. So it can at most find the arm that "
        "is best on average. AutoBandit and the linear policies use the features",
        stacklevel=4,
    )


@fresh_jit
def _features_decide(env: Env) -> Array:
    """Whether two rounds show other features, and each one's best arm is beaten in the other."""
    key = jax.random.key(0)
    state = cast_floats(env.start(key))
    if is_infinite(env.observe(state, key, jnp.int32(0))):
        return jnp.array(False)

    def summary(t: Array) -> tuple[Array, Array, Array]:
        features, mask, values, *_ = typed_round(env.observe(state, jax.random.fold_in(key, t), t))
        # Rows that differ give other sums under random weights.
        digests = jnp.sum(features * jax.random.normal(key, features.shape), axis=1)
        return digests, mask, jnp.where(mask, values, -jnp.inf)

    rounds = jnp.arange(min(_ROUNDS, env.max_horizon or _ROUNDS), dtype=jnp.int32)
    digests, mask, values = lax.map(summary, rounds)
    best = jnp.argmax(values, axis=1)
    beaten = (mask & (values < jnp.max(values, axis=1, keepdims=True)))[:, best]
    changed = jnp.any(mask[:, None] & mask[None] & (digests[:, None] != digests[None]), axis=2)
    return jnp.any(beaten & beaten.T & changed)
