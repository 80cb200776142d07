"""Checks on users' arguments. Traced values pass, so that constructors work under `jit`."""

from collections.abc import Callable, Collection
from numbers import Integral
from typing import Any

import jax
import numpy as np

from jaxbandit._core import containers


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def number(
    name: str,
    value: Any,
    requirement: str = "finite",
    holds: Callable[[Any], Any] = np.isfinite,
) -> None:
    """Require one finite number for which `holds` is true."""
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, got shape {np.shape(value)}")
    if is_traced(value):
        return
    if np.asarray(value).dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (np.isfinite(value) and holds(np.asarray(value))):
        raise ValueError(f"{name} must be {requirement}, got {value}")


def positive(name: str, value: Any) -> None:
    number(name, value, "positive and finite", lambda v: v > 0)


def non_negative(name: str, value: Any) -> None:
    number(name, value, "finite and at least 0", lambda v: v >= 0)


def at_least_one(name: str, value: Any) -> None:
    number(name, value, "at least 1", lambda v: v >= 1)


def open_unit_interval(name: str, value: Any) -> None:
    number(name, value, "strictly between 0 and 1", lambda v: 0 < v < 1)


def share(name: str, value: Any) -> None:
    number(name, value, "above 0 and at most 1", lambda v: 0 < v <= 1)


def forgetting(discount: Any, window: Any = None) -> None:
    if discount is not None:
        share("discount", discount)
    if window is not None:
        integer("window", window, minimum=1)
        if discount is not None:
            raise ValueError("give discount or window, not both: they are two ways to forget")


def integer(name: str, value: Any, minimum: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if minimum is not None and int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")


def one_of(name: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def instance(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{name} must be an instance of {kind.__name__}, such as {example}, got {value!r}"
        )


def entries(name: str, array: Any, requirement: str, holds: Callable[[Any], Any]) -> None:
    """Require `holds` of every entry, and point to the first that fails."""
    if is_traced(array):
        return
    array = np.asarray(containers.plain(name, array))
    failures = np.argwhere(~np.atleast_1d(holds(array)))
    if len(failures):
        first = np.atleast_1d(array)[tuple(failures[0])]
        place = f" at {failures[0].tolist()}" if array.ndim else ""
        raise ValueError(f"{name} must be {requirement}, got {first}{place}")


def finite(name: str, array: Any) -> None:
    entries(name, array, "finite (no NaN or infinity)", np.isfinite)


def array(name: str, value: Any, **axes: int | None) -> None:
    shape(name, value, **axes)
    finite(name, value)


def shape(name: str, value: Any, **axes: int | None) -> None:
    """Require a non-empty array with these axes. A size of None is free."""
    shape = np.shape(value)
    if len(shape) != len(axes) or any(
        size == 0 or wanted not in (None, size)
        for size, wanted in zip(shape, axes.values(), strict=True)
    ):
        layout = ", ".join(axis if n is None else f"{axis}={n}" for axis, n in axes.items())
        raise ValueError(f"{name} must be a non-empty array of shape ({layout}), got {shape}")


def interval(name: str, bounds: Any) -> None:
    array(name, bounds, ends=2)
    if not is_traced(bounds) and not bounds[0] < bounds[1]:
        raise ValueError(f"{name} must be (low, high) with low < high, got {bounds}")


def returned(name: str, value: Any, like: jax.Array) -> jax.Array:
    """What a user's function gave, in the shape and type that were asked of it."""
    if np.shape(value) != like.shape:
        raise ValueError(f"{name} must return shape {like.shape}, got {np.shape(value)}")
    return jax.numpy.asarray(value, like.dtype)


def same_layout(name: str, state: Any, like: Any) -> None:
    """A compiled loop cannot carry a state that changes its fields, shapes or types."""
    before: Any = jax.tree.structure(like)
    if before != (after := jax.tree.structure(state)):
        got = "None. A method must return the new state" if state is None else after
        raise TypeError(f"{name} must be laid out as `start` gave it, {before}, got {got}")
    for (path, old), new in zip(
        jax.tree.leaves_with_path(like), jax.tree.leaves(state), strict=True
    ):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise TypeError(
                f"in {name}, state{jax.tree_util.keystr(path)} is {new.dtype}{list(new.shape)}, "
                f"but `start` gave {old.dtype}{list(old.shape)}. Make the two agree"
            )


def gaps(value: Any) -> None:
    array("gaps", value, K=None)
    number("the least of the gaps, the best arm's,", value.min(), "0", lambda gap: gap == 0)


def random_key(key: Any) -> None:
    if isinstance(key, Integral):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key({key})")
