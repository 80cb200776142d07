"""Warning of a policy or a wrapper that does not suit its problem, from a sample of rounds."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import cast_floats, children, nodes_of
from jaxbandit._engine.game import Game, claims
from jaxbandit._engine.rounds import is_infinite, typed_round
from jaxbandit.envs import Env
from jaxbandit.envs._wrapper import EnvWrapper

_ROUNDS = 32  # If a tenth of the rounds favour another arm, so many miss them once in 30 times.


class _Findings(NamedTuple):
    features_decide: Array  # Two rounds differ in features, and each one's best loses in the other.
    own_comparator: Array  # In some round, regret is not measured against the best available arm.


def warn_of_mismatches(games: Mapping[Any, Game]) -> None:
    """The games are those of several policies, on one environment."""
    blind = [name for name, game in games.items() if claims(game.policy, "ignores_features")]
    env, digest = next((game.env, game.code_digest) for game in games.values())
    if blind and not env.fixed_actions and _sampled(digest, env).features_decide:
        warnings.warn(
            f"{', '.join(map(str, blind))}: this policy ignores features, but here both they and "
            "the best arm change from round to round. So it can at most find the arm that is best "
            "on average. AutoBandit and the linear policies use the features",
            stacklevel=4,
        )
    if digest and _loses_comparator(digest, env):
        warnings.warn(
            f"{type(env).__name__} measures regret against each round's best arm, and the "
            "environment inside it does not. To keep that one's comparator, change its round with "
            "`_replace`, and not with Round.of. If you mean to change it, define comparator_name",
            stacklevel=4,
        )


def _loses_comparator(digest: str, env: Env) -> bool:
    inherited = type(env).comparator_name in (Env.comparator_name, EnvWrapper.comparator_name)
    plain = type(env).observe is EnvWrapper.observe
    return inherited and any(
        _loses_comparator(digest, inner)
        or (
            not plain
            and _sampled(digest, inner).own_comparator > _sampled(digest, env).own_comparator
        )
        for inner in nodes_of(Env, children(env))
    )


@jax.jit(static_argnums=0)
def _sampled(code_digest: str, env: Env) -> _Findings:
    key = jax.random.key(0)
    state = cast_floats(env.start(key))
    if is_infinite(env.observe(state, key, jnp.int32(0))):
        return _Findings(jnp.array(False), jnp.array(False))

    def summary(t: Array) -> tuple[Array, ...]:
        round = typed_round(env.observe(state, jax.random.fold_in(key, t), t))
        # Rows that differ give other sums under random weights.
        sums = jnp.sum(round.features * jax.random.normal(key, round.features.shape), axis=1)
        return sums, round.mask, jnp.where(round.mask, round.values, -jnp.inf), round.best

    rounds = jnp.arange(min(_ROUNDS, env.max_horizon or _ROUNDS), dtype=jnp.int32)
    sums, mask, values, comparators = lax.map(summary, rounds)
    best = jnp.max(values, axis=1)
    beaten = (mask & (values < best[:, None]))[:, jnp.argmax(values, axis=1)]
    changed = jnp.any(mask[:, None] & mask[None] & (sums[:, None] != sums[None]), axis=2)
    return _Findings(jnp.any(beaten & beaten.T & changed), ~jnp.allclose(comparators, best))
