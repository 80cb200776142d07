"""Calling the optional methods of a policy, whose class may be older than they are."""

import inspect
import warnings
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit._core.overrides import overridden
from jaxbandit._core.pytrees import Real
from jaxbandit._policies.declaration import CHOOSING

if TYPE_CHECKING:
    from jaxbandit._policies.base import Policy


def wanted(owner: Any, method: str, **offered: Any) -> dict[str, Any]:
    """Those of the optional arguments that a method names, or passes on with `**extras`."""
    names: set[str] = set()
    for kind in (kind for kind in type(owner).__mro__ if method in vars(kind)):
        parameters = inspect.signature(getattr(kind, method)).parameters
        names |= set(parameters)
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            break
        if "_inner" in vars(kind):
            names |= set(wanted(owner._inner(), method, **offered))
    return {name: value for name, value in offered.items() if name in names and value is not None}


def layers(policy: "Policy") -> list[Any]:
    """The policy, and each that it hands its calls to, from the outside in."""
    return [policy, *([] if (inner := policy._inner()) is None else layers(inner))]


def final_faults_of(
    policy: "Policy", state: Any, features: Array, mask: Array, slack: Real = 0
) -> dict[str, Array]:
    if may_change_features(policy, since="final_faults"):
        return {}
    return policy.final_faults(state, features, mask, **wanted(policy, "final_faults", slack=slack))


def recommendation_of(policy: "Policy", state: Any, features: Array, mask: Any) -> Array | None:
    extras = (
        wanted(policy, "recommend", mask=mask) if takes(policy.recommend, state, features) else {}
    )
    return _one(policy, "recommend(state, features)", jnp.int32, state, features, **extras)


def finished_of(policy: "Policy", state: Any) -> Array | None:
    return _one(policy, "finished(state)", bool, state)


def may_finish(policy: "Policy") -> bool:
    """Whether it, or a policy inside, has a `finished` that does more than hand the question on."""
    kinds = (kind for each in layers(policy) for kind in type(each).__mro__)
    return any(callable(vars(k).get("finished")) and "_inner" not in vars(k) for k in kinds)


def _one(policy: "Policy", call: str, dtype: Any, *arguments: Any, **extras: Any) -> Array | None:
    """The one number that a method gives. Any other may be older than ours, so it is no error."""
    if not callable(method := getattr(policy, call.partition("(")[0])):
        return None
    value = method(*arguments, **extras) if takes(method, *arguments) else NotImplemented
    if eqx.is_array_like(value) and jnp.ndim(value) == 0 and jnp.result_type(value).kind in "biu":
        return jnp.asarray(value, dtype)
    if value is not None:
        warnings.warn(
            f"a method of {type(policy).__name__} is ignored, since it is not a {call} that "
            f"returns one {'boolean' if dtype is bool else 'index'}. Mend it, or rename it",
            stacklevel=2,
        )
    return None


def takes(method: Any, *arguments: Any) -> bool:
    """In a class that is older than ours, one of our names may have another meaning."""
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True


def may_change_features(policy: "Policy", since: str) -> bool:
    """To learn on other features than those shown, a subclass must also choose by them."""
    own = overridden(type(policy), since)
    return "learn" in own and bool(own & CHOOSING)
