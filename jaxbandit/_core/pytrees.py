"""Turning users' arguments into pytrees that plain `jax.jit` accepts, and working on pytrees."""

from collections.abc import Callable
from numbers import Real as RealNumber
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbandit._core import containers

T = TypeVar("T")
Real: TypeAlias = float | jax.Array
"""A hyper-parameter: a number when it is given, a tracer under a transformation."""


@jax.tree_util.register_static
class _Name(str):
    """A string that is part of a pytree's structure, not a leaf."""


def as_setting(value: Any, name: str = "an argument") -> Any:
    """Make numbers floating leaves, and names and plain functions static. Errors use `name`."""
    if isinstance(value, str):
        return _Name(value)
    if callable(value):
        is_leaf = jax.tree_util.all_leaves([value])
        return jax.tree_util.Partial(value) if is_leaf else value
    if isinstance(value, RealNumber):
        return float(value)
    if value is None or isinstance(value, eqx.Module):
        return value
    value = containers.plain(name, value)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value, float)
    return np.array(value, float)


def setting(**kwargs: Any) -> Any:
    """A field whose numbers can change, and be differentiated, without recompiling."""
    # The dataclass gives the field its name later, but before any value is converted.
    field: Any = eqx.field(converter=lambda value: as_setting(value, field.name), **kwargs)
    return field


def float_dtype() -> np.dtype:
    """float32, or float64 when JAX's x64 mode is on."""
    return jnp.result_type(float)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def to_numpy(value: Any) -> np.ndarray:
    """A key becomes its words."""
    return np.asarray(jax.random.key_data(value) if is_key(value) else value)


def restored_key(words: Any, like: Any) -> Any:
    """If `like` is a key, the key of its kind with these words. Any other array stays as it is."""
    return (
        jax.random.wrap_key_data(words, impl=jax.random.key_impl(like)) if is_key(like) else words
    )


def cast_floats(tree: T, asarray: Callable[..., Any] = jnp.asarray) -> T:
    """Give every floating leaf the working dtype, so that scan carries keep theirs.

    Functions among the leaves, such as a network's activation, become part of the structure.
    """

    def cast(path: Any, leaf: Any) -> Any:
        if callable(leaf):
            return jax.tree_util.Partial(leaf)
        name = jax.tree_util.keystr(path)[1:]
        if not eqx.is_array_like(leaf):
            raise TypeError(
                f"{name} holds {leaf!r}, which is no array or number. "
                "Declare such a field with eqx.field(static=True)"
            )
        if is_key(leaf):
            return leaf
        dtype = jnp.result_type(containers.plain(name, leaf))
        if jnp.issubdtype(dtype, jnp.floating):
            return asarray(leaf, float_dtype())
        if isinstance(leaf, np.ndarray | np.generic) and np.any(leaf.astype(dtype) != leaf):
            raise ValueError(
                f"{name} holds an integer too large for {dtype}. "
                "Give it as a float, or turn on jax_enable_x64"
            )
        return asarray(leaf, dtype)

    return jax.tree.map_with_path(cast, tree)


def children(node: Any) -> list[Any]:
    return jax.tree.leaves(node, is_leaf=lambda part: part is not node)


def nodes_of(kind: Any, tree: Any) -> list[Any]:
    """The outermost parts of a pytree that are instances of `kind`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def select(condition: jax.Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: T, index: jax.Array | None) -> T:
    """Row `index` of every leaf, or the whole tree if there is no index."""
    if index is None:
        return tree
    return jax.tree.map(
        lambda leaf: lax.dynamic_index_in_dim(
            leaf, index, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )


def pick(tree: T, indices: jax.Array) -> T:
    """Those rows of every leaf. An index past the end gives the last."""
    return jax.tree.map(
        lambda leaf: leaf.at[indices].get(mode="clip", wrap_negative_indices=False), tree
    )


def put(tree: T, index: jax.Array | None, row: T) -> T:
    """The inverse of `take`. `.at[].set` would scatter, and split a CPU loop into many kernels."""
    if index is None:
        return row
    return jax.tree.map(
        lambda leaf, new: lax.dynamic_update_index_in_dim(
            leaf, jnp.asarray(new, leaf.dtype), index, 0, allow_negative_indices=False
        ),
        tree,
        row,
    )


def repeat(tree: T, rows: int | None) -> T:
    """Stack `rows` copies of every leaf, or leave the tree as it is if `rows` is None."""
    if rows is None:
        return tree
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, *jnp.shape(leaf))), tree)


def blank(shapes: T, rows: int) -> T:
    """Zeros, with `rows` rows of each of these shapes."""
    return jax.tree.map(lambda like: jnp.zeros((rows, *like.shape), like.dtype), shapes)


def computed_once(tree: T, arm: jax.Array) -> T:
    """`tree`, computed once however many operations read it.

    XLA fuses a value into each of its readers, which then all compute it again. It cannot fuse
    across a branch, so this puts `tree` behind one that is always taken. `arm` is any traced
    integer, from which a condition is made that XLA cannot foresee. Under `vmap` it costs nothing.
    """
    always = arm > jnp.iinfo(arm.dtype).min
    return lax.cond(always, lambda: tree, lambda: jax.tree.map(jnp.zeros_like, tree))
