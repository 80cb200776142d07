"""What the functions among a policy's settings compute, as numbers on fixed inputs.

A state outlives the process, the libraries and the text of the code that made it. Names and traces
change with those, but the numbers that a loss or an optimiser gives do not.

The inputs are part of the file format. To change one, store its answers under a new name.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbandit._core.fingerprint import fingerprint
from jaxbandit._core.pytrees import cast_floats, nodes_of
from jaxbandit._numerics import optimizers
from jaxbandit._storage.settings import differences
from jaxbandit.estimators._gradient import plain_model
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

# Of many sizes, so that a threshold shows in any units, and not round, so that none is on a kink.
_SIZES = np.geomspace(1.1e-3, 1.3e6, 16)
# The steps at which an optimiser is tried: each of the first 1,024, then one in every 0.4%.
_STEPS = np.append(np.arange(1024), np.geomspace(1024, 1e8, 3072)).astype(np.int32)
# Answers that differ by less than this share are the same. optax's schedules round to float32.
_TOLERANCE = 1e-4
_KNOWN: dict[str | None, Any] = {}  # By the digest of a probe's trace, which saves compiling it.


def answers(policy: Any) -> dict[str, list[list[float]]]:
    """For each function that can be tried, under its path, some rows of numbers for `json`."""
    with jax.enable_x64(True):
        parts = {path: _model_of(part) for path, part in _functions(policy, "policy")}
        tries = {path: map(_tried, _probes(path, parts)) for path in parts}
        return {path: rows for path in parts if (rows := next(filter(None, tries[path]), None))}


def change(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """How two policies differ, in words, or None. Each is its description and its `answers`.

    They are under the keys "policy" and "probes". A function without answers on both sides, as in
    an older file, is compared by its name and the numbers that it reads.
    """
    then, now = stored.get("probes", {}), wanted["probes"]
    tried = [path for path in now if path in then]
    edits = (
        f"{path} gives other numbers than it did, so its code or a value in it has changed"
        for path in tried
        if not _agree(then[path], now[path])
    )
    named = differences(stored["policy"], wanted["policy"], "policy", code=True, settled=tried)
    return next(named, None) or next(edits, None)


def _agree(then: Any, now: Any) -> bool:
    if np.shape(then) != np.shape(now):
        return False
    # An overflow says nothing of a formula, and nor does a number far below the others in its row.
    then, now = np.ma.masked_invalid(then), np.ma.masked_invalid(now)
    scale = np.ma.maximum(abs(then), 1e-3 * np.ma.median(abs(then), axis=1, keepdims=True))
    return not np.any((abs(now - then) > _TOLERANCE * scale).filled(False))


def _functions(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The outermost parts that compute something, under the paths that `differences` gives them."""
    if isinstance(node, type):
        return
    if _is_optimizer(node) or (callable(node) and path != "policy"):
        yield path, node
        return
    parts: Any = ()
    if dataclasses.is_dataclass(node):
        parts = [(field.name, getattr(node, field.name)) for field in dataclasses.fields(node)]
    elif isinstance(node, Mapping | list | tuple):
        parts = node.items() if isinstance(node, Mapping) else enumerate(node)
    for name, part in parts:
        yield from _functions(part, f"{path}.{name}")


def _probes(path: str, parts: dict[str, Any]) -> list[Callable[[], Array]]:
    """Ways to try one of the parts. The first that it accepts is used."""
    if isinstance(part := parts[path], Loss):
        return [partial(_of_loss, part)]
    if isinstance(part, Risk):
        return [partial(_of_risk, part)]
    if _is_optimizer(part):  # One with labels needs the parameters of the model beside it.
        beside = [parts[p] for p in parts if p.startswith(path.rpartition(".")[0])]
        models = [
            each for each in nodes_of(eqx.Module, beside) if not isinstance(each, Loss | Risk)
        ]
        return [partial(_of_optimizer, part, model) for model in (*models, _wave((2, 2)))]
    sizes = [n for leaf in jax.tree.leaves(part) for n in np.shape(leaf)[::-1]]
    shapes = dict.fromkeys([*zip(sizes), (3,), (), *zip(range(1, 33))])
    return [partial(_of_function, part, shape) for shape in shapes]


def _is_optimizer(node: Any) -> bool:
    return isinstance(node, optax.GradientTransformation | optax.MultiSteps)


def _tried(probe: Callable[[], Array]) -> list[list[float]] | None:
    """None if the function does not take such inputs, whatever error it says that with."""
    with contextlib.suppress(Exception):
        digest = fingerprint(probe)[0].digest
        if digest is None or digest not in _KNOWN:
            _KNOWN[digest] = np.asarray(jax.jit(probe)(), float).tolist()
        return _KNOWN[digest]
    return None


def _wave(shape: tuple[int, ...]) -> np.ndarray:
    """Irregular numbers from −1 to 1. Unlike random draws, they are the same in every version."""
    return np.sin(1 + 1.7 * np.arange(np.prod(shape)) ** 1.5).reshape(shape)


def _of_loss(loss: Loss) -> Array:
    y = np.array([-700, -6, -0.3, 0, 0.02, 0.6, 1, 4, 90, 2e4])[:, None]
    y, xi = np.broadcast_arrays(y, np.append(-_SIZES, _SIZES))
    return jnp.vstack([jnp.vectorize(term)(y, xi) for term in (loss.__call__, loss.slope)])


def _of_risk(risk: Risk) -> Array:
    samples, weights = np.sort(_wave((64,))), jax.nn.softmax(-np.abs(np.linspace(-9, 7, 64)))
    rows = np.array([np.outer(_SIZES, samples + shift) for shift in (-1, 0, 1)])
    return jax.vmap(jax.vmap(lambda row: risk(row, weights)))(rows)


def _of_function(function: Any, shape: tuple[int, ...]) -> Array:
    values = jax.vmap(function)(np.multiply.outer(np.append(-_SIZES, _SIZES), _wave(shape)))
    values = values.reshape(len(values), -1)
    return _wave((2, values.shape[1])) @ values.T  # Two mixtures stand for any number of outputs.


def _model_of(function: Any) -> Any:
    """If it makes a model from a key, that model with fixed weights. Otherwise, the function."""

    def fixed(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        return (_wave(leaf.shape) / np.sqrt((1, *leaf.shape)[-1])).astype(leaf.dtype)

    with contextlib.suppress(Exception):
        if isinstance(made := eqx.filter_eval_shape(function, jax.random.key(0)), eqx.Module):
            return jax.tree.map(fixed, made)
    return plain_model(function)


def _of_optimizer(optimizer: Any, model: Any) -> Array:
    """The sums of its updates over 16 spans of steps, for each array of a shrunken model."""
    optimizer, arrays = optimizers.as_optimizer(optimizer), eqx.filter(model, eqx.is_inexact_array)
    # The parameters are large, so that a small weight decay shows.
    params = cast_floats(jax.tree.map(lambda a: np.full(np.minimum(a.shape, 2), 100.0), arrays))

    def step(state: Any, inputs: Any) -> tuple[Any, Array]:
        count, slope = inputs

        def counted(path: Any, leaf: Array) -> Array:
            return count if path and getattr(path[-1], "name", "") == "count" else leaf

        gradient = optax.tree.full_like(params, slope)
        state = jax.tree.map_with_path(counted, state)
        updates, state = optimizers.step(optimizer, state, params, gradient, slope, optax.tree.norm)
        return state, jnp.stack([leaf.sum() for leaf in jax.tree.leaves(updates)])

    def sums(spread: Array) -> Array:
        slopes = jnp.exp(spread * _wave(_STEPS.shape)) * np.where(_STEPS < 4, 1e-8, 1)
        updates = lax.scan(step, optimizers.first_state(optimizer, params), (_STEPS, slopes))[1]
        return jnp.vstack([updates[:8], updates.reshape(16, 256, -1).sum(axis=1)]).T

    # Gradients of one size show each step of a schedule, and those of many sizes show clipping.
    # The first few are tiny, so that an epsilon shows.
    return jnp.concatenate(lax.map(sums, jnp.array([0.5, 8])))
