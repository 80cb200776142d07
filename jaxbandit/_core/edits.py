"""Keeping a compiled program from outliving the code that it was compiled from.

`jax.jit` knows a function by its identity, and so misses an edit to a global that it reads. Our
own code reads none. Users' code is traced again at each call, and a digest of that trace
is part of the key under which a program is kept.
"""

import functools
import inspect
import uuid
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from jaxbandit._core.fingerprint import Fingerprint, checksum, fingerprint

UNTRACEABLE = "untraceable-"


def is_ours(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).partition(".")[0] == "jaxbandit"


def may_be_edited(tree: Any) -> bool:
    return any(map(_is_users, jax.tree.leaves(tree, is_leaf=_is_users)))


def is_our_class(node: Any) -> bool:
    """Whether its own methods are ours, whatever its fields hold."""
    return is_ours(type(node)) and not _is_patched(type(node))


def added_setting(module: Any, name: str) -> Any:
    """A field that a released class has gained, or None if a user's subclass has that name too.

    Such a subclass may be older than the field, and do the work itself.
    """
    for kind in type(module).__mro__:
        if not is_ours(kind) and name in {*vars(kind), *inspect.get_annotations(kind)}:
            return None
    return getattr(module, name)


def digest_of_parts(tree: Any) -> str | None:
    """None if `tree` has users' code that only its owner knows how to call.

    A part with an `_exercise` method, such as a loss, can be traced alone, which is quick.
    """

    def stops(node: Any) -> bool:
        return hasattr(node, "_exercise") or _is_users(node)

    parts = [part for part in jax.tree.leaves(tree, is_leaf=stops) if stops(part)]
    parts = list(filter(may_be_edited, parts))
    traceable = all(map(eqx.is_array_like, jax.tree.leaves(parts)))
    if not (traceable and all(hasattr(part, "_exercise") for part in parts)):
        return None
    return joint_digest([fingerprint(type(part)._exercise, part)[0] for part in parts])


def joint_digest(prints: list[Fingerprint]) -> str:
    """Code that a trace cannot vouch for gets a new digest every time."""
    return (
        checksum(prints) if all(each.digest for each in prints) else UNTRACEABLE + uuid.uuid4().hex
    )


@functools.cache
def fresh_jit(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, for a function whose first argument may hold users' code."""

    @jax.jit(static_argnums=0)
    def compiled(code_digest: str, *args: Any) -> Any:
        return fn(*args)

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        code_digest = digest_of_parts(args[0])
        return fn(*args) if code_digest is None else compiled(code_digest, *args)

    return call


def _is_users(node: Any) -> bool:
    if isinstance(node, jax.tree_util.Partial):
        return not is_ours(node.func)
    if node is None or eqx.is_array_like(node) or type(node) in (dict, list, tuple):
        return False
    return not is_our_class(node)


def _is_patched(kind: type) -> bool:
    """Whether a user has replaced a method of one of our classes."""
    return issubclass(kind, eqx.Module) and any(
        callable(method := getattr(kind, name, None)) and not is_ours(method)
        for base in filter(is_ours, kind.__mro__)
        for name in vars(base)
        if name == "__call__" or not name.startswith("_")
    )
