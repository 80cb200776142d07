"""An agent's compiled calls. Choosing live and rebuilding from the log use the same ones."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core import faults
from jaxbandit._core.edits import joint_digest, may_be_edited
from jaxbandit._core.fingerprint import fingerprint
from jaxbandit._core.pytrees import blank, cast_floats, nodes_of, put, take
from jaxbandit._core.spec import OneHotSpec, Spec
from jaxbandit._engine.game import LEAST_ONE_HOT_DIM, Lesson, start_policy
from jaxbandit._engine.rounds import typed_choice
from jaxbandit._policies.asking import final_faults_of, finished_of, recommendation_of, wanted
from jaxbandit._policies.base import Policy, estimates_of, with_field
from jaxbandit._policies.choice import Choice, choose_uniformly
from jaxbandit._policies.declaration import Declaration
from jaxbandit.estimators import Gradient

DRAWS = 256
_START, _CHOOSE, _PICK, _LEARN, _FLOOR = range(5)


class Sizes(NamedTuple):
    arms: int
    context: int
    horizon: int
    budget: int | None = None  # The first horizon.


class Step(NamedTuple):
    """A logged choice, or its reward."""

    is_reward: Any
    id: Any
    arm: Any
    log_prob: Any
    reward: Any
    context: Any
    mask: Any


class Memory(NamedTuple):
    state: Any
    memos: Any  # Of each choice, by id.


class Calls(eqx.Module):
    policy: Policy
    key: Array
    sizes: Sizes = eqx.field(static=True)
    as_declared: bool = eqx.field(static=True)  # Whether its declaration chooses the features.
    code_digest: str = eqx.field(static=True, default="")  # See `_core.edits`.

    @classmethod
    def of(cls, policy: Policy, seed: int, sizes: Sizes) -> "Calls":
        key = jax.random.key((seed + 2**63) % 2**64 - 2**63, impl="threefry2x32")
        apart = with_field(policy := cast_floats(policy), "per_arm", True)
        splits = sizes.context and _is_linear(policy.declaration()) and apart.declaration().per_arm
        calls = cls(apart if splits else policy, key, sizes, as_declared=True)
        # A prior or a model may be sized for the features that an undeclared policy gets.
        undeclared = cls(policy, key, sizes, as_declared=False)
        if not calls._starts() and undeclared._starts():
            calls = undeclared
        if not may_be_edited(policy):
            return calls
        digest = joint_digest([fingerprint(cls._exercise, calls)[0]])
        return dataclasses.replace(calls, code_digest=digest)

    def features(self, context: Array) -> Array:
        arms, declared = jnp.eye(self.sizes.arms), self.policy.declaration()
        if not self.as_declared:
            declared = Declaration(per_arm=getattr(self.policy, "per_arm", False))
        rows = jnp.tile(context, (self.sizes.arms, 1))
        if _is_neural(declared):
            return rows if declared.per_arm and self.sizes.context else jnp.hstack([rows, arms])
        if declared.per_arm:
            return jnp.hstack([rows, jnp.ones((len(rows), 1))])
        return jnp.kron(arms, jnp.append(context, 1)[None])

    def start(self) -> Memory:
        (arms, size, horizon, budget), key = self.sizes, self._key(_START, 0)
        features = self.features(jnp.zeros(size))
        dim = features.shape[1]
        one_hot = not size and dim >= LEAST_ONE_HOT_DIM and self.policy.declaration().takes_one_hot
        spec = (OneHotSpec if one_hot else Spec)(
            arms, dim, horizon, fixed_actions=not size, budget=budget
        )
        state = start_policy(self.policy, spec, key)
        choice = jax.eval_shape(lambda: self._choose(state, key, features, jnp.ones(arms, bool)))
        return Memory(state, blank(choice.memo, horizon))

    def draw(self, state: Any, id: Array, context: Array, mask: Array, floor: Array) -> Array:
        """An arm, the probability with which it was drawn, whether all is well, and all chances.

        Where a formula gives the chances, that of an arm which no trial choice shows is put at 0.
        """
        features = self.features(context)
        stated = self._choose(state, self._keys(id)[0], features, mask)
        draws, zeros = self._draws(state, id, features, mask), jnp.zeros(len(mask))

        def by_formula() -> tuple[Array, ...]:
            # The first draw is the choice itself, which must not decide which chances are known.
            chances = zeros.at[draws.arm[1:]].max(jnp.exp(draws.log_prob[1:]))
            return stated.arm, jnp.minimum(jnp.exp(stated.log_prob), 1), stated.ok, chances

        def estimated() -> tuple[Array, ...]:
            # One of many draws, picked at random, has exactly the chance that their count gives.
            arm = draws.arm[jax.random.randint(self._key(_PICK, id), (), 0, DRAWS)]
            whether, which = jax.random.split(self._key(_FLOOR, id))
            even = jnp.minimum(floor * jnp.sum(mask), 1)
            arm = jnp.where(
                jax.random.bernoulli(whether, even), choose_uniformly(which, mask).arm, arm
            )
            chances = floor * mask + (1 - even) * zeros.at[draws.arm].add(1 / DRAWS)
            return arm, chances[arm], jnp.all(draws.ok), chances

        counted = jnp.isnan(stated.log_prob) | (floor > 0)
        arm, probability, ok, chances = lax.cond(counted, estimated, by_formula)
        ok &= jnp.any(mask & (jnp.arange(len(mask)) == arm)) & (probability > 0)
        return jnp.append(jnp.array([arm, probability, ok], float), chances)

    def follow(
        self, memory: Memory, steps: Step, count: Array, thorough: Array
    ) -> tuple[Memory, dict[str, Array], Array | None]:
        """Take the first `count` steps. Give the faults, and whether the policy has finished.

        The final faults need `thorough`.
        """

        def advance(index: Array, memory: Memory) -> Memory:
            step = take(steps, index)
            return lax.cond(
                step.is_reward,
                lambda: self._learnt(memory, step),
                lambda: self._noted(memory, step),
            )

        memory, last = lax.fori_loop(0, count, advance, memory), take(steps, count - 1)

        features = self.features(last.context)

        def final() -> dict[str, Array]:
            return _flags(final_faults_of(self.policy, memory.state, features, last.mask))

        none = jax.tree.map(jnp.zeros_like, jax.eval_shape(final))
        flags = _flags(self.policy.faults(memory.state))
        flags[faults.BAD_CHOICE] = ~self._choose(memory.state, self.key, features, last.mask).ok
        flags |= lax.cond(thorough, final, lambda: none)
        return memory, flags, finished_of(self.policy, memory.state)

    def fitted(self, state: Any, context: Array) -> Array | None:
        return estimates_of(self.policy, state, self.features(context))

    def answer(self, state: Any, context: Array, mask: Array) -> Array | None:
        return recommendation_of(self.policy, state, self.features(context), mask)

    def _starts(self) -> bool:
        try:
            jax.eval_shape(lambda: self.start())
        except (TypeError, ValueError):
            return False
        return True

    def _exercise(self) -> Any:
        """Make every call, for a trace to show what they do."""
        memory, zero = self.start(), jnp.int32(0)
        shown = jnp.zeros(self.sizes.context), jnp.ones(self.sizes.arms, bool)
        steps = blank(Step._make([jnp.array(True), zero, zero, *jnp.zeros(2), *shown]), 1)
        choice = self._choose(memory.state, self.key, self.features(shown[0]), shown[1])
        return (
            choice,
            self.follow(memory, steps, zero, zero > 0),
            self.fitted(memory.state, shown[0]),
            self.answer(memory.state, *shown),
        )

    def _noted(self, memory: Memory, step: Step) -> Memory:
        features, memo = self.features(step.context), None
        if jax.tree.leaves(memory.memos):
            # The log holds no memo. That of a draw of the same arm has the right law.
            draws = self._draws(memory.state, step.id, features, step.mask)
            memo = take(draws.memo, jnp.argmax(draws.arm == step.arm))
        choice = Choice(step.arm, step.log_prob, jnp.array(True), memo)
        state = cast_floats(self.policy.commit(memory.state, features, choice))
        return Memory(state, memory.memos if memo is None else put(memory.memos, step.id, memo))

    def _learnt(self, memory: Memory, step: Step) -> Memory:
        choice = Choice(step.arm, step.log_prob, jnp.array(True), take(memory.memos, step.id))
        extras = wanted(self.policy, "learn", key=self._key(_LEARN, step.id), mask=step.mask)
        lesson = Lesson(self.features(step.context), choice, step.reward, extras)
        return memory._replace(state=lesson.taught(self.policy, memory.state))

    def _draws(self, state: Any, id: Array, features: Array, mask: Array) -> Choice:
        return jax.vmap(self._choose, (None, 0, None, None))(state, self._keys(id), features, mask)

    def _choose(self, state: Any, key: Array, features: Array, mask: Array) -> Choice:
        return typed_choice(self.policy.choose(state, key, features, mask))

    def _keys(self, id: Array) -> Array:
        return jax.random.split(self._key(_CHOOSE, id), DRAWS)

    def _key(self, use: int, id: Any) -> Array:
        return jax.random.fold_in(jax.random.fold_in(self.key, use), id)


def _is_neural(declared: Declaration) -> bool:
    return declared.scores_rows and bool(nodes_of(Gradient, declared.estimators))


def _is_linear(declared: Declaration) -> bool:
    return declared.scores_rows and not _is_neural(declared)


def _flags(flags: dict[str, Any]) -> dict[str, Array]:
    return {kind: jnp.any(jnp.asarray(flag)) for kind, flag in flags.items()}
