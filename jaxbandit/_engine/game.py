"""One round of a policy against an environment. Every simulation is a loop over `Game.play`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core import checks, faults, feedback
from jaxbandit._core.edits import may_be_edited
from jaxbandit._core.overrides import overridden
from jaxbandit._core.pytrees import blank, cast_floats, computed_once, nodes_of, put, select, take
from jaxbandit._core.spec import OneHotSpec, Spec
from jaxbandit._engine import records
from jaxbandit._engine.records import Probe, Record
from jaxbandit._engine.rounds import (
    chosen,
    is_infinite,
    stand_in,
    typed_round,
)
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.asking import final_faults_of, finished_of, recommendation_of, wanted
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice
from jaxbandit.envs import Env, Round, Status

# The environment's keys are its own, so every policy meets the same actions and noise.
_OBSERVE, _CHOOSE, _RESPOND, _LEARN, _AGAIN = range(5)
_BEFORE_ROUND_0 = np.uint32(2**32 - 1)
LEAST_ONE_HOT_DIM = 8  # Below this, full matrices are as fast.


class Lesson(NamedTuple):
    """The arguments of a policy's `learn`."""

    features: Array | None  # None while it waits, if they are fixed.
    choice: Choice
    reward: Array
    extras: dict[str, Array]

    def taught(self, policy: Policy, state: Any) -> Any:
        features: Any = self.features
        return cast_floats(policy.learn(state, features, self.choice, self.reward, **self.extras))


class Position(NamedTuple):
    """All that is carried from one round to the next."""

    policy: Any
    env: Any
    regret: Sum
    faults: dict[str, Array]
    pending: Lesson | None  # A row for each choice of a batch.
    # For a policy that can finish: whether it has, and how many rounds have been played.
    over: Array | None = None
    rounds: Array | None = None


class Game(eqx.Module):
    policy: Policy
    env: Env
    probes: dict[str, Probe]
    names: tuple[str, ...] = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    feedback_every: int = eqx.field(static=True)
    strict: bool = eqx.field(static=True, default=True)  # Whether every probe must apply.
    one_hot: bool = eqx.field(static=True, default=False)  # See `with_shortcut`.
    code_digest: str = eqx.field(static=True, default="")  # See `behaviour`.

    @classmethod
    def of(
        cls,
        policy: Policy,
        env: Env,
        horizon: int,
        feedback_every: int,
        record: Record,
        strict: bool = True,
    ) -> "Game":
        """Check a user's arguments."""
        checks.instance("policy", policy, Policy, "LinUCB()")
        checks.instance("env", env, Env, "envs.gaussian_expectile()")
        checks.integer("horizon", horizon, minimum=1)
        checks.integer("feedback_every", feedback_every, minimum=1)
        limit = env.max_horizon or jnp.iinfo(jnp.int32).max
        if horizon > limit:
            raise ValueError(f"horizon is {horizon}, but the environment has only {limit} rounds")
        names, probes = records.parse(record)
        sizes = int(horizon), int(min(feedback_every, horizon))
        return cls(policy, env, probes, names, *sizes, strict)

    def with_shortcut(self) -> "Game":
        """Mark one-hot features, on which a linear fit costs O(d) in place of O(d²).

        The choices are the same either way. `rollout` does not take this shortcut, because the
        state that it hands to the user must be able to learn from any features.
        """
        promised = "observe" not in overridden(type(self.env), since="one_hot_actions")
        one_hot = promised and self.env.one_hot_actions and claims(self.policy, "takes_one_hot")
        return dataclasses.replace(self, one_hot=bool(one_hot))

    def spec(self, round: Round, lockstep: bool) -> Spec:
        shapes = [jnp.shape(part) for part in round[:4]]
        if len(shapes[0]) != 2 or shapes[1:] != [shapes[0][:1], shapes[0][:1], ()]:
            raise ValueError(
                "a Round's features, mask, values and best must have shapes (K, d), (K,), (K,) "
                f"and (), got {shapes}"
            )
        arms, dim = shapes[0]
        fixed = bool(self.env.fixed_actions)
        kind = OneHotSpec if self.one_hot and dim >= LEAST_ONE_HOT_DIM else Spec
        return kind(arms, dim, self.horizon, fixed_actions=fixed, lockstep=lockstep)

    def start(self, key: Array, lockstep: bool) -> tuple[Position, Array]:
        """The first position, and the key that `round_key` derives each round's from."""
        env_key, rounds_key = jax.random.split(key)
        env = cast_floats(self.env.start(env_key))
        round = jax.eval_shape(lambda: stand_in(self.env.observe(env, key, jnp.int32(0)))[:4])
        spec = self.spec(Round(*round), lockstep)
        policy = start_policy(self.policy, spec, round_key(rounds_key, _BEFORE_ROUND_0))
        zero = jnp.zeros((), spec.dtype)
        kinds = [faults.BAD_CHOICE, faults.BAD_FEEDBACK, faults.EMPTY_MASK, *faults.flags_in(env)]
        counts = dict.fromkeys([*kinds, *self.policy.faults(policy)], jnp.int32(0))
        position = Position(policy, env, Sum.of(zero), counts, None)
        if jax.eval_shape(lambda: finished_of(self.policy, policy)) is not None:
            position = position._replace(over=jnp.array(False), rounds=jnp.int32(0))
        if self.feedback_every > 1:
            lesson = jax.eval_shape(
                lambda: self._waiting(self._act(key, position, jnp.int32(0))[2])
            )
            position = position._replace(pending=blank(lesson, self.feedback_every))
        return position, rounds_key

    def play(self, key: Array, position: Position, t: Array) -> tuple[Position, dict[str, Array]]:
        """Play round `t`, and return the next position and what is recorded of the round.

        A run that is over stays as it is.
        """
        after, seen = self._played(key, position, t)
        if position.over is not None:
            after = select(position.over, position, after)
            seen = {n: jnp.where(position.over, records.unplayed(v), v) for n, v in seen.items()}
        return after, self._recorded(after, seen)

    def play_on(
        self, key: Array, position: Position, t: Array
    ) -> tuple[Position, dict[str, Array]]:
        """The same, more quickly, for a run that is known not to be over."""
        after, seen = self._played(key, position, t)
        return after, self._recorded(after, seen)

    def play_or_rest(
        self, key: Array, position: Position, t: Array
    ) -> tuple[Position, dict[str, Array]]:
        """The same by a branch, which outside `vmap` costs a run that is over next to nothing."""
        if position.over is None:
            return self.play_on(key, position, t)

        def rest() -> tuple[Position, dict[str, Array]]:
            shapes = jax.eval_shape(lambda: self._played(key, position, t)[1])
            return position, {n: jnp.full(a.shape, records.unplayed(a)) for n, a in shapes.items()}

        after, seen = lax.cond(position.over, rest, lambda: self._played(key, position, t))
        return after, self._recorded(after, seen)

    def ending(self, rounds_key: Array, position: Position) -> dict[str, Array]:
        """How long the run took, and its answer. It is empty for a policy that has neither."""
        rounds = jnp.int32(self.horizon) if position.rounds is None else position.rounds
        found = {} if position.over is None else {"rounds": rounds, "cut_short": ~position.over}
        round = typed_round(self._observe(round_key(rounds_key, rounds - 1), position, rounds - 1))
        if is_infinite(round):
            return found
        arm = recommendation_of(self.policy, position.policy, round.features, round.mask)
        if arm is None:
            return found
        best = jnp.max(jnp.where(round.mask, round.values.astype(float), -jnp.inf))
        # With another comparator, as in a replay, a round's values say nothing of the best arm.
        known = jnp.any(round.mask & (jnp.arange(len(round.mask)) == arm)) & (best == round.best)
        gap = jnp.where(known, best - take(round.values, arm), jnp.nan)
        return found | {"rounds": rounds, "recommended": arm, "simple_regret": gap}

    def _recorded(self, position: Position, seen: dict[str, Array]) -> dict[str, Array]:
        probed = records.probed(self.probes, (position.policy, position.env), self.strict)
        return {"regret": position.regret.value, **seen, **probed}

    def _played(
        self, key: Array, position: Position, t: Array
    ) -> tuple[Position, dict[str, Array]]:
        round, env, lesson = self._act_until_it_counts(key, position, t)
        features, mask, choice, reward = round.features, round.mask, lesson.choice, lesson.reward
        policy = self.policy.commit(position.policy, features, choice)
        policy, pending = self._feed_back(policy, position.pending, lesson, t)
        checks.same_layout("the state after commit and learn", policy, like=position.policy)

        offered = jnp.any(mask)
        gap = jnp.where(offered, round.best - take(round.values, choice.arm), 0)
        available = jnp.any(mask & (jnp.arange(len(mask)) == choice.arm))
        flags = {
            faults.BAD_CHOICE: offered & ~(choice.ok & available),
            faults.BAD_FEEDBACK: ~(jnp.isfinite(reward) & jnp.isfinite(gap)),
            faults.EMPTY_MASK: ~offered,
            **faults.flags_in(env),
            **self.policy.faults(policy),
        }
        counts = {kind: count + _count(flags[kind]) for kind, count in position.faults.items()}
        regret = position.regret.plus(gap)

        seen = choice.arm, reward, choice.log_prob, take(features, choice.arm)
        kept = {name: seen[records.RECORDABLE.index(name)] for name in self.names}
        progress = () if position.over is None else (finished_of(self.policy, policy), t + 1)
        return Position(policy, env, regret, counts, pending, *progress), kept

    def final_faults(self, rounds_key: Array, position: Position) -> dict[str, Array]:
        """The counts, with what shows only once a run is over."""

        def shown(t: Array) -> Round:
            return typed_round(self._observe(round_key(rounds_key, t), position, t))

        if is_infinite(jax.eval_shape(shown, jnp.int32(0))):
            return position.faults
        declared = self.policy.declaration()
        shared = declared.scores_rows and not declared.per_arm
        count = (
            min(faults.ALIKE_ROUNDS, self.horizon) if shared and not self.env.fixed_actions else 1
        )
        rounds = lax.map(shown, jnp.arange(self.horizon - count, self.horizon, dtype=jnp.int32))
        last = rounds.features[-1], rounds.mask[-1]
        verdicts = dict(final_faults_of(self.policy, position.policy, *last))
        if shared:
            alike = jax.vmap(feedback.all_alike)
            blind = jnp.all(alike(rounds.features, rounds.mask))
            verdicts[faults.SAME_ROWS] = blind & ~jnp.all(alike(rounds.values, rounds.mask))
        return position.faults | {kind: _count(flag) for kind, flag in verdicts.items()}

    def _observe(self, key: Array, position: Position, t: Array) -> Round:
        # Several `fold_in`s vectorise over a block of rounds, where one `split` does not.
        return self.env.observe(position.env, jax.random.fold_in(key, _OBSERVE), t)

    def _act(self, key: Array, position: Position, t: Array) -> tuple[Round, Any, Lesson]:
        round = self._observe(key, position, t)
        keys = {use: jax.random.fold_in(key, use) for use in (_CHOOSE, _RESPOND, _LEARN)}
        round, choice = chosen(self.policy, position.policy, keys[_CHOOSE], round)
        shown = typed_round(round)
        env, reward = self.env.respond(position.env, keys[_RESPOND], round, choice.arm)
        if jnp.shape(reward) != ():
            raise ValueError(f"a reward must be one number, got shape {jnp.shape(reward)}")
        extras = wanted(self.policy, "learn", key=keys[_LEARN], mask=shown.mask)
        reward = computed_once(jnp.asarray(reward, float), choice.arm)
        return shown, env, Lesson(shown.features, choice, reward, extras)

    def _act_until_it_counts(self, key: Array, position: Position, t: Array) -> tuple[Any, ...]:
        def again(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            key, env = next_attempt(carry[0], carry[1][1])
            return key, self._act(key, position._replace(env=env), t)

        attempt = self._act(key, position, t)
        if is_void(position.env) is None:
            return attempt
        return lax.while_loop(lambda carry: is_void(carry[1][1]), again, (key, attempt))[1]

    def _waiting(self, lesson: Lesson) -> Lesson:
        return lesson._replace(features=None) if self.env.fixed_actions else lesson

    def _feed_back(self, state: Any, pending: Any, lesson: Lesson, t: Array) -> tuple[Any, Any]:
        if pending is None:
            return lesson.taught(self.policy, state), None
        slot = t % self.feedback_every
        pending = put(pending, slot, self._waiting(lesson))

        def learn(index: Array, state: Any) -> Any:
            def from_slot(state: Any) -> Any:
                stored = take(pending, index)
                if stored.features is None:
                    stored = stored._replace(features=lesson.features)
                return stored.taught(self.policy, state)

            # The last batch may be short.
            return lax.cond(index <= slot, from_slot, lambda state: state, state)

        def learn_all(state: Any) -> Any:
            return lax.fori_loop(0, self.feedback_every, learn, state)

        due = (slot == self.feedback_every - 1) | (t == self.horizon - 1)
        return lax.cond(due, learn_all, lambda state: state, state), pending


def claims(policy: Policy, name: str) -> bool:
    """A claim of the policy's declaration, which takes as long to make as a short run to play."""
    known = {} if may_be_edited(policy) else _claims_of(jax.tree.structure(policy))
    if name not in known:
        known[name] = getattr(policy.declaration(), name)
    return known[name]


@functools.lru_cache(maxsize=256)
def _claims_of(structure: Any) -> dict[str, bool]:
    return {}


def round_key(rounds_key: Array, t: Any) -> Array:
    """Draws depend on the run and the round alone, however the loop is cut up."""
    return jax.random.fold_in(rounds_key, t)


def is_void(env_state: Any) -> Any:
    """Whether the last attempt at a round does not count, or None if every attempt must."""
    flags = [jnp.any(each.void) for each in nodes_of(Status, env_state) if each.void is not None]
    return functools.reduce(jnp.logical_or, flags) if flags else None


def next_attempt(key: Array, env_state: Any) -> tuple[Array, Any]:
    """The flags are cleared, since a wrapper need not call the same environment again."""

    def cleared(node: Any) -> Any:
        is_status = isinstance(node, Status)
        return node._replace(void=jax.tree.map(jnp.zeros_like, node.void)) if is_status else node

    env_state = jax.tree.map(cleared, env_state, is_leaf=lambda node: isinstance(node, Status))
    return jax.random.fold_in(key, _AGAIN), env_state


def start_policy(policy: Policy, spec: Spec, key: Array) -> Any:
    return cast_floats(policy.start(spec, **wanted(policy, "start", key=key)))


def _count(flag: Any) -> Array:
    return jnp.any(jnp.asarray(flag)).astype(jnp.int32)
