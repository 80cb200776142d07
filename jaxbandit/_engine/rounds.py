"""What an environment shows and a policy chooses, in the types that the loop carries."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice, intractable
from jaxbandit.actions import Ellipsoid
from jaxbandit.envs import Round


def chosen(policy: Policy, state: Any, key: Array, round: Round) -> tuple[Round, Choice]:
    """Of an infinite set, the round then has the chosen action as its only arm."""
    if not is_infinite(round):
        shown = typed_round(round)
        return round, typed_choice(policy.choose(state, key, shown.features, shown.mask))
    actions: Any = round.features
    action = policy.choose_action(state, key, actions)
    action = checks.returned("choose_action", action, like=jnp.zeros(actions.dim))
    trusted = policy.declaration().keeps_to_set
    sound = jnp.all(jnp.isfinite(action)) if trusted else actions._contains(action)
    return _with_only(round, action), typed_choice(Choice(0, intractable(), sound))


def is_infinite(round: Round) -> bool:
    return isinstance(round.features, Ellipsoid)


def stand_in(round: Any) -> Round:
    """A round of the shapes that the policy will learn from."""
    return _with_only(round, jnp.zeros(round.features.dim)) if is_infinite(round) else round


def _with_only(round: Any, action: Array) -> Round:
    return round._replace(features=action[None], values=jnp.asarray(round.values(action))[None])


def typed_round(round: Round) -> Round:
    if is_infinite(round):
        return round._replace(context=None)
    features, mask = jnp.asarray(round.features, float), jnp.asarray(round.mask, bool)
    return Round(features, mask, jnp.asarray(round.values), round.best)


def typed_choice(choice: Choice) -> Choice:
    arm, log_prob, ok = choice
    index = jnp.asarray(arm, jnp.int32)
    ok = jnp.asarray(ok, bool) & (index.astype(jnp.result_type(arm)) == arm)
    memo = cast_floats(getattr(choice, "memo", None))
    return Choice(index, jnp.asarray(log_prob, float), ok, memo)
