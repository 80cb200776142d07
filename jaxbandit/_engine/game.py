"""One round of a policy against an environment. Every simulation is a loop over `Game.play`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core import checks, faults
from jaxbandit._core.pytrees import as_setting, cast_floats, put, repeat, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.base import Choice, Policy
from jaxbandit.envs import Env, Round

Probe: TypeAlias = Callable[[Any, Any], Array]
Record: TypeAlias = str | Mapping[str, Probe] | Iterable[str | Mapping[str, Probe]]

RECORDABLE = ("action", "reward", "log_prob", "features")
_RESERVED = (*RECORDABLE, "regret", "faults", "policy", "run", "t")


class Position(NamedTuple):
    """All that is carried from one round to the next."""

    policy: Any
    env: Any
    regret: Sum
    faults: dict[str, Array]
    # The features (unless they are fixed), choices and rewards that are not yet learnt.
    pending: tuple[Array | None, Choice, Array] | None


class Game(eqx.Module):
    policy: Policy
    env: Env
    probes: dict[str, Probe]
    names: tuple[str, ...] = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    feedback_every: int = eqx.field(static=True)

    @classmethod
    def of(
        cls, policy: Policy, env: Env, horizon: int, feedback_every: int, record: Record
    ) -> "Game":
        """Check a user's arguments."""
        checks.instance("policy", policy, Policy, "LinUCB()")
        checks.instance("env", env, Env, "envs.gaussian_expectile()")
        checks.integer("horizon", horizon, minimum=1)
        checks.integer("feedback_every", feedback_every, minimum=1)
        limit = env.max_horizon or jnp.iinfo(jnp.int32).max
        if horizon > limit:
            raise ValueError(f"horizon is {horizon}, but the environment has only {limit} rounds")
        names, probes = _parse_record(record)
        return cls(policy, env, probes, names, int(horizon), int(min(feedback_every, horizon)))

    def spec(self, lockstep: bool = False) -> Spec:
        def first_round() -> Round:
            env, key = cast_floats(self.env), jax.random.key(0)
            return env.observe(env.start(key), key, jnp.int32(0))

        round = jax.eval_shape(first_round)
        shapes = [jnp.shape(part) for part in round[:4]]
        if len(shapes[0]) != 2 or shapes[1:] != [shapes[0][:1], shapes[0][:1], ()]:
            raise ValueError(
                "a Round's features, mask, values and best must have shapes (K, d), (K,), (K,) "
                f"and (), got {shapes}"
            )
        arms, dim = shapes[0]
        return Spec(
            arms, dim, self.horizon, fixed_actions=self.env.fixed_actions, lockstep=lockstep
        )

    def start(self, key: Array, lockstep: bool) -> tuple[Position, Array]:
        """The first position, and the key that `round_key` derives each round's from."""
        spec = self.spec(lockstep)
        env_key, rounds_key = jax.random.split(key)
        policy, env = cast_floats((self.policy.start(spec), self.env.start(env_key)))
        zero = jnp.zeros((), spec.dtype)
        kinds = [faults.BAD_CHOICE, faults.BAD_FEEDBACK, faults.EMPTY_MASK]
        counts = dict.fromkeys([*kinds, *self.policy.faults(policy)], jnp.int32(0))
        pending = None
        if self.feedback_every > 1:
            features = None if spec.fixed_actions else jnp.zeros((spec.arms, spec.dim), spec.dtype)
            blank = features, Choice(jnp.int32(0), zero, jnp.array(True)), zero
            pending = repeat(blank, self.feedback_every)
        return Position(policy, env, Sum.of(zero), counts, pending), rounds_key

    def play(self, key: Array, position: Position, t: Array) -> tuple[Position, dict[str, Array]]:
        """Play round `t`, and return the next position and what is recorded of the round."""
        # The environment's keys are its own, so every policy meets the same actions and noise.
        # Three `fold_in`s vectorise over a block of rounds, where one `split` does not.
        observe_key, choose_key, respond_key = (jax.random.fold_in(key, i) for i in range(3))
        round = self.env.observe(position.env, observe_key, t)
        features, mask = jnp.asarray(round.features, float), jnp.asarray(round.mask, bool)
        choice = _typed(self.policy.choose(position.policy, choose_key, features, mask))
        env, reward = self.env.respond(position.env, respond_key, round, choice.arm)
        if jnp.shape(reward) != ():
            raise ValueError(f"a reward must be one number, got shape {jnp.shape(reward)}")
        reward = jnp.asarray(reward, float)

        policy = self.policy.commit(position.policy, features, choice)
        policy, pending = self._feed_back(policy, position.pending, (features, choice, reward), t)

        offered = jnp.any(mask)
        gap = jnp.where(offered, round.best - take(round.values, choice.arm), 0)
        available = jnp.any(mask & (jnp.arange(len(mask)) == choice.arm))
        flags = {
            faults.BAD_CHOICE: offered & ~(choice.ok & available),
            faults.BAD_FEEDBACK: ~(jnp.isfinite(reward) & jnp.isfinite(gap)),
            faults.EMPTY_MASK: ~offered,
            **self.policy.faults(policy),
        }
        counts = {kind: count + flags[kind] for kind, count in position.faults.items()}
        regret = position.regret.plus(gap)

        seen = choice.arm, reward, choice.log_prob, take(features, choice.arm)
        records = {name: seen[RECORDABLE.index(name)] for name in self.names}
        records |= {name: _probed(name, probe(policy, env)) for name, probe in self.probes.items()}
        return Position(policy, env, regret, counts, pending), {"regret": regret.value, **records}

    def _feed_back(self, state: Any, pending: Any, feedback: Any, t: Array) -> tuple[Any, Any]:
        if pending is None:
            return self.policy.learn(state, *feedback), None
        slot = t % self.feedback_every
        features, fixed = feedback[0], self.env.fixed_actions
        pending = put(pending, slot, (None if fixed else features, *feedback[1:]))

        def learn(index: Array, state: Any) -> Any:
            def from_slot(state: Any) -> Any:
                stored, choice, reward = take(pending, index)
                return self.policy.learn(state, features if fixed else stored, choice, reward)

            # The last batch may be short.
            return lax.cond(index <= slot, from_slot, lambda state: state, state)

        def learn_all(state: Any) -> Any:
            return lax.fori_loop(0, self.feedback_every, learn, state)

        due = (slot == self.feedback_every - 1) | (t == self.horizon - 1)
        return lax.cond(due, learn_all, lambda state: state, state), pending


def round_key(rounds_key: Array, t: Array) -> Array:
    """Draws depend on the run and the round alone, however the loop is cut up."""
    return jax.random.fold_in(rounds_key, t)


def _typed(choice: Choice) -> Choice:
    arm, log_prob, ok = choice
    return Choice(jnp.asarray(arm, jnp.int32), jnp.asarray(log_prob, float), jnp.asarray(ok, bool))


def _probed(name: str, value: Any) -> Array:
    if not isinstance(value, jax.Array | np.ndarray | np.number | int | float):
        raise TypeError(f"record[{name!r}] must return one array, got {type(value).__name__}")
    return jnp.asarray(value)


def _parse_record(record: Record) -> tuple[tuple[str, ...], dict[str, Probe]]:
    names, probes = set(), {}
    for entry in [record] if isinstance(record, str | Mapping) else record:
        if not isinstance(entry, Mapping):
            checks.one_of("a name in record", entry, RECORDABLE)
            names.add(entry)
            continue
        for name, probe in entry.items():
            if name in _RESERVED:
                raise ValueError(f"the name {name!r} is taken; call this record something else")
            if not callable(probe):
                raise TypeError(f"record[{name!r}] must be a function of (policy_state, env_state)")
            probes[name] = as_setting(probe)
    return tuple(sorted(names)), probes
