"""What a game's code does now, as the traces of its policy, its environment and its records."""

import dataclasses
import functools
import platform
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxbandit._core.edits import digest_of_measures, fresh_jit, joint_digest, may_be_edited
from jaxbandit._core.fingerprint import Fingerprint, checksum, fingerprint
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine import records
from jaxbandit._engine.game import Game, Lesson, start_policy
from jaxbandit._engine.rounds import chosen, is_infinite, stand_in, typed_round
from jaxbandit._policies.asking import final_faults_of, finished_of, recommendation_of, wanted
from jaxbandit.envs import Env, Round


def with_code_digest(game: Game) -> Game:
    """Mark the game, so that no program compiled before an edit to users' code can serve it."""
    if not may_be_edited(game):
        return game
    current = digest_of_measures(game) or joint_digest(list(_trace_parts(game, fresh_jit).values()))
    return dataclasses.replace(game, code_digest=current)


def trace_in_full(game: Game) -> dict[str, Fingerprint]:
    """The traces of each part, this package's code included, and of the round that joins them."""

    def one_round(game: Game, key: jax.Array, t: jax.Array) -> Any:
        position, key = game.start(key, lockstep=False)
        position, seen = game.play(key, position, t)
        return position, seen, game.final_faults(key, position), game.ending(key, position)

    whole, _ = fingerprint(one_round, game, _key(), jnp.int32(0))
    return _trace_parts(game, lambda fn: fn) | {"round": whole}


def digests(game: Game, traces: dict[str, Fingerprint]) -> dict[str, str | None]:
    """Add this game's numbers to `traces`, which may come from any game of the same structure."""
    parts = {"policy": game.policy, "environment": game.env, "record": game.probes, "round": game}
    found: dict[str, str | None] = {}
    for name, (digest, reads) in traces.items():
        leaves = jax.tree.leaves(parts[name])
        found[name] = digest and checksum(digest, [leaves[i] for i in reads if i < len(leaves)])
    return found


@functools.cache
def source_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return checksum([file.read_text(encoding="utf-8") for file in files])


def toolchain() -> str:
    """All but users' code that can change a trace or its rounding."""
    versions = [metadata.version(name) for name in ("jax", "equinox", "optax", "numpy")]
    return checksum(source_digest(), versions, jax.default_backend(), platform.machine())


def _trace_parts(game: Game, wrap: Callable[[Any], Any]) -> dict[str, Fingerprint]:
    key, index = _key(), jax.ShapeDtypeStruct((), jnp.int32)
    env, (env_state, round, reward) = fingerprint(wrap(_of_env), game.env, key, index, index)
    setting = _Static((game.spec(jax.eval_shape(stand_in, round), lockstep=False), game.strict))
    policy, (state, *_) = fingerprint(wrap(_of_policy), game.policy, setting, key, round, reward)
    record, _ = fingerprint(wrap(_of_probes), game.probes, setting, state, env_state)
    return {"policy": policy, "environment": env, "record": record}


@jax.tree_util.register_static
class _Static(tuple[Any, ...]):
    pass


def _key() -> Any:
    return jax.eval_shape(jax.random.key, 0)


def _of_env(env: Env, key: jax.Array, t: jax.Array, arm: jax.Array) -> Any:
    state = cast_floats(env.start(key))
    round: Any = env.observe(state, key, t)
    after, reward = env.respond(state, key, stand_in(round), arm)
    if is_infinite(round):  # Its function of value may hold on to parts of this trace.
        value = round.values(round.features.sample(key))
        round = Round.over(round.features, Partial(_constant, value), round.best)
    return (state, after), typed_round(round), jnp.asarray(reward, float)


def _constant(value: jax.Array, action: jax.Array) -> jax.Array:
    return value


def _of_policy(policy: Any, setting: _Static, key: jax.Array, round: Any, reward: Any) -> Any:
    first, finite = start_policy(policy, setting[0], key), not is_infinite(round)
    round, choice = chosen(policy, first, key, round)
    state = policy.commit(first, round.features, choice)
    extras = wanted(policy, "learn", key=key, mask=round.mask)
    state = Lesson(round.features, choice, reward.sum(), extras).taught(policy, state)
    last = state, round.features, round.mask
    flags = policy.faults(state), final_faults_of(policy, *last) if finite else None
    answer = finished_of(policy, state), recommendation_of(policy, *last) if finite else None
    return state, first, choice, flags, answer


def _of_probes(probes: Any, setting: _Static, state: Any, env_states: Any) -> Any:
    return records.probed(probes, (state, env_states[1]), strict=setting[1])
