"""Driving any optax optimiser, whatever it asks for beyond gradients."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import equinox as eqx
import jax
import optax

from jaxbandit._core.pytrees import as_setting


def as_optimizer(optimizer: Any) -> Any:
    """An optimiser as a pytree that `jit` accepts. Anything else is left for a check to refuse."""
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if isinstance(optimizer, optax.GradientTransformation):
        return type(optimizer)(*map(as_setting, optimizer))
    return optimizer


def first_state(optimizer: Any, params: Any) -> optax.OptState:
    return _with_any_labels(optimizer, lambda optimizer: optimizer.init(params))


def step(
    optimizer: Any, state: Any, params: Any, gradient: Any, value: Any, objective: Any
) -> tuple[Any, optax.OptState]:
    """The updates and the next state. Line searches and plateaus also read the objective."""
    extras = {"value": value, "grad": gradient, "value_fn": objective}
    # A state is carried in the working dtype, but an optimiser may keep some sums in another.
    carried = state
    state = jax.tree.map(_like, state, jax.eval_shape(lambda: first_state(optimizer, params)))

    def update(optimizer: Any) -> tuple[Any, optax.OptState]:
        return optax.with_extra_args_support(optimizer).update(gradient, state, params, **extras)

    updates, after = _with_any_labels(optimizer, update)
    return jax.tree.map(_like, (updates, after), (params, carried))


def _like(array: Any, other: Any) -> Any:
    return array.astype(other.dtype) if eqx.is_inexact_array(array) else array


def _with_any_labels(optimizer: Any, use: Callable[[Any], Any]) -> Any:
    """`use(optimizer)`, even if it holds labels that have the form of an Equinox model.

    Such labels can be called, as the model can, so `optax.partition` takes them for a function that
    makes labels, and fails. The second try is on a copy in which they are such a function.
    """
    try:
        return use(optimizer)
    except (TypeError, ValueError, AttributeError):
        if (copy := _with_label_functions(optimizer)) is None:
            raise
    return use(copy)


def _with_label_functions(optimizer: Any) -> Any:
    """None if it holds no such labels. They lie in closures, which only pickling can copy."""
    file, kept = io.BytesIO(), []

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, type | eqx.Module):
                return None
            kept.append(part)
            return len(kept) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return (lambda _: kept[place]) if _are_labels(kept[place]) else kept[place]

    Writer(file).dump(optimizer)
    return Reader(io.BytesIO(file.getvalue())).load() if any(map(_are_labels, kept)) else None


def _are_labels(part: Any) -> bool:
    return {type(leaf) for leaf in jax.tree.leaves(part)} in ({str}, {int}, {bool})
