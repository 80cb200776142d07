"""Keeping a compiled program from outliving the code that it was compiled from.

`jax.jit` knows a function by its identity, and so misses an edit to a global that it reads. So a
digest of the code's trace is part of the key under which a program is kept. The functions of this
package read no global that can change, so they need no trace. That only saves time.
"""

import functools
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax

from jaxbandit._core.fingerprint import Fingerprint, checksum, fingerprint
from jaxbandit._core.traits import HasTraits

UNTRACEABLE = "untraceable-"
_OF_NAMED_TUPLES = "_make", "_replace", "_asdict"


def is_ours(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).partition(".")[0] == "jaxbandit"


def may_be_edited(tree: Any) -> bool:
    """Whether any part of `tree` has a function from outside this package."""
    return any(map(_has_own_code, jax.tree.leaves(tree, is_leaf=_has_own_code)))


def digest_of_measures(tree: Any) -> str | None:
    """A digest of the losses and measures in `tree`, which are quick to trace on their own.

    It is None if other code in `tree` may be edited too.
    """

    def stops(node: Any) -> bool:
        return isinstance(node, HasTraits) or _has_own_code(node)

    parts = list(filter(may_be_edited, jax.tree.leaves(tree, is_leaf=stops)))
    traceable = all(map(eqx.is_array_like, jax.tree.leaves(parts)))
    if not (traceable and all(isinstance(part, HasTraits) for part in parts)):
        return None
    return joint_digest([fingerprint(type(part)._exercise, part)[0] for part in parts])


def joint_digest(prints: list[Fingerprint]) -> str:
    """Code that a trace cannot vouch for gets a new digest every time."""
    return (
        checksum(prints) if all(each.digest for each in prints) else UNTRACEABLE + uuid.uuid4().hex
    )


@functools.cache
def fresh_jit(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, for a function whose first argument may hold code that may be edited."""

    @jax.jit(static_argnums=0)
    def compiled(code_digest: str, *args: Any) -> Any:
        return fn(*args)

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        code_digest = digest_of_measures(args[0])
        return fn(*args) if code_digest is None else compiled(code_digest, *args)

    return call


def _has_own_code(node: Any) -> bool:
    return not eqx.is_array_like(node) and not all(map(is_ours, _functions_of(node)))


def _functions_of(node: Any) -> Iterator[Any]:
    """Its methods and static functions, but not those of its children."""
    if not isinstance(node, eqx.Module) and callable(node):
        yield node.func if isinstance(node, jax.tree_util.Partial) else node
        return
    fields = getattr(node, "__dict__", {}).values()
    yield from (each for each in fields if callable(each) and jax.tree_util.all_leaves([each]))
    for kind in set(type(node).__mro__) - {*eqx.Module.__mro__, dict, list, tuple, str}:
        for name, value in vars(kind).items():
            if name in ("__call__", "__getattr__") or name[:2] != "__":
                method = getattr(value, "fget", getattr(value, "__func__", value))
                if callable(method) and name not in _OF_NAMED_TUPLES:
                    yield method
