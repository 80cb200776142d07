"""Saving and loading the state of a policy."""

import itertools
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit._core.pytrees import is_key, restored_key, to_numpy
from jaxbandit._core.spec import Spec
from jaxbandit._policies.asking import wanted
from jaxbandit._storage import archives, first_auto_bandit, format1, probes
from jaxbandit._storage.settings import describe
from jaxbandit._storage.state_schema import joined, leaf_names, named_leaves

FORMAT_VERSION = 2
_HEADER = "header"


def save_state(path: str | os.PathLike[str], policy: Any, state: Any) -> None:
    """Write what a policy or an estimator has learnt to a file, which `load_state` reads back.

    This works for any Equinox module that has `start`, so for your own policies and estimators too.
    The file is a NumPy archive of named arrays, with no pickle. It also holds the policy's
    settings, so that `load_state` can refuse other ones. If the writing fails, an older file is
    left as it was.

    Args:
        path: The file to write, such as "state.npz". An existing file is replaced.
        policy: The policy or estimator that the state belongs to.
        state: Its state, as `start`, `learn` or `update` returned it, or a `Trajectory`'s `state`.

    Raises:
        TypeError: If the state holds a value that cannot be stored as an array.

    Examples:
        >>> import jaxbandit as jb
        >>> ridge, spec = jb.estimators.Ridge(), jb.Spec(arms=1, dim=1, horizon=9)
        >>> state = ridge.update(ridge.start(spec), x=[1.0], y=3.0)
        >>> jb.save_state("state.npz", ridge, state)
        >>> round(float(jb.load_state("state.npz", ridge, spec).theta[0]), 4)
        1.5
    """
    header = json.dumps({"format_version": FORMAT_VERSION, **_settings(policy)})
    arrays = {
        f"state/{name}": to_numpy(leaf)
        for name, leaf in zip(leaf_names(state), jax.tree.leaves(state), strict=True)
        if not callable(leaf)
    }
    if objects := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise TypeError(f"{objects[0]} is no array or number, so it cannot be saved")
    archives.write(Path(path).expanduser(), arrays | {_HEADER: np.array(header)})


def load_state(path: str | os.PathLike[str], policy: Any, spec: Spec) -> Any:
    """Read a state that `save_state` wrote, to go on learning from it.

    The policy's settings must be those in the file. Its loss, risk measure, optimiser, model and
    other functions of one array must also give the numbers that they gave on some fixed inputs. So
    a new formula or learning rate is refused, and a new name or an upgrade is not. To go on under a
    new rate, load with the old one. Any other function is known only by its name and the numbers
    that it reads, and the policy's own methods are not checked. A field of the state that the file
    lacks keeps the value that `policy.start` gives it.

    It also reads what `eqx.tree_serialise_leaves` wrote with release 0.1. Those files hold no
    settings, so only their shapes, their dtype and sometimes their horizon can be checked.

    Args:
        path: The file to read.
        policy: The policy or estimator, with the settings that it had when the state was saved.
        spec: The `Spec` that the state was started with. For a state from `rollout`, that is
            `Spec(arms, dim, horizon, fixed_actions=env.fixed_actions)`, and on a GPU also
            `lockstep=True`.

    Returns:
        The state, ready for the policy's or the estimator's methods.

    Raises:
        ValueError: If it was saved under other settings, or does not fit the spec. The message
            names the difference. Also if the file is damaged, or in a newer format.

    Examples:
        >>> import jaxbandit as jb
        >>> policy, spec = jb.LinUCB(reg=1.0), jb.Spec(arms=3, dim=2, horizon=100)
        >>> jb.save_state("state.npz", policy, policy.start(spec))
        >>> state = jb.load_state("state.npz", policy, spec)

        Under other settings, the state would mean something else, so it is refused.

        >>> try:
        ...     jb.load_state("state.npz", jb.LinUCB(reg=2.0), spec)
        ... except ValueError as error:
        ...     print(str(error).split(":")[0])
        state.npz holds a state from other settings
    """
    path, settings = Path(path).expanduser(), _settings(policy)
    if not path.exists() and path.with_suffix(".eqx").exists() and not path.suffix:
        path = path.with_suffix(".eqx")  # Equinox adds it.
    like = policy.start(spec, **wanted(policy, "start", key=jax.random.key(0)))
    header, arrays = _read(path)
    try:
        if isinstance(arrays, list):
            arrays = format1.name_arrays(arrays, like)
        elif difference := probes.change(header, settings):
            raise ValueError(difference)
        return _filled(like, _with_extremes(first_auto_bandit.migrated(arrays, policy, like), like))
    except ValueError as error:
        raise ValueError(
            f"{path} holds a state from other settings: {error}. "
            "Load it with the policy and the spec that it was started with"
        ) from None


def _settings(policy: Any) -> dict[str, Any]:
    if not (isinstance(policy, eqx.Module) and hasattr(policy, "start")):
        raise TypeError(f"policy must be a policy or an estimator, got {type(policy).__name__}")

    def rounded(leaf: Any) -> Any:
        # So that a number is the same whether or not it has been through `jit`.
        return np.asarray(leaf, np.float32) if eqx.is_inexact_array_like(leaf) else leaf

    policy = jax.tree.map(rounded, policy)
    return {"policy": describe(policy), "probes": probes.answers(policy)}


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray] | list[np.ndarray]]:
    """The header and the named arrays. Format 1 is bare arrays, one after another."""
    arrays, size = [], path.stat().st_size
    try:
        with path.open("rb") as file:
            bare = file.peek().startswith(np.lib.format.MAGIC_PREFIX)
            while bare and file.tell() < size:
                arrays.append(np.load(file))
        if arrays or not size:
            return {}, arrays
        named = archives.read(path)
        header = json.loads(named.pop(_HEADER).item())
    except (EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a saved state, or is damaged") from error
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} is in format {header['format_version']}, of a newer jaxbandit")
    return header, {name.removeprefix("state/"): array for name, array in named.items()}


def _with_extremes(arrays: dict[str, np.ndarray], like: Any) -> dict[str, np.ndarray]:
    """A stored `AutoBandit` that knows only the ends of each column believes all between them."""
    for name, leaf in named_leaves(like):
        units, _, part = name.rpartition("/extremes/")
        source = {"lows": "low", "highs": "high"}.get(part)
        if units and name not in arrays and f"{units}/{source}" in arrays:
            ends = np.repeat(arrays[f"{units}/{source}"][..., None, :], leaf.shape[-2], axis=-2)
            arrays = arrays | {name: ends}
    return arrays


def _filled(like: Any, arrays: dict[str, np.ndarray]) -> Any:
    names, (leaves, structure) = leaf_names(like), jax.tree.flatten(like)
    filled = [
        _restored(name, leaf, arrays[name]) if name in arrays else leaf
        for name, leaf in zip(names, leaves, strict=True)
    ]
    _check_positions(names, arrays)
    if extra := sorted(set(arrays) - set(names)):
        raise ValueError(
            f"it has a field {extra[0]}, which a fresh state lacks (the spec's horizon and "
            "fixed_actions decide what is kept, and so does an optimizer)"
        )
    return jax.tree.unflatten(structure, filled)


def _check_positions(names: list[str], stored: Collection[str]) -> None:
    """A new entry of a plain tuple may have moved the others, which have no names to tell by."""
    known = {parent for name in stored for parent in _ancestry(name)}
    for name in names:
        new = next((parent for parent in _ancestry(name) if parent not in known), "")
        if new.rpartition("/")[2].isdigit():
            raise ValueError(
                f"a plain tuple has gained entry {new}, so the stored entries cannot be placed "
                "(only a dict or a NamedTuple can gain fields)"
            )


def _ancestry(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("/"), joined)


def _restored(name: str, like: Any, stored: np.ndarray) -> Any:
    fresh = to_numpy(like)
    if stored.shape != fresh.shape:
        raise ValueError(
            f"{name} has shape {stored.shape}, where the spec's arms, dim and horizon give "
            f"{fresh.shape}"
        )
    if name.rpartition("/")[2] == "horizon" and stored != fresh:
        raise ValueError(f"the horizon was {stored:g}, and is now {fresh:g}")
    if is_key(like):
        return restored_key(stored, like)
    if not isinstance(like, jax.Array):
        return stored if isinstance(like, np.ndarray) else stored[()].item()
    if stored.dtype != like.dtype and stored.dtype.kind == like.dtype.kind == "f":
        raise ValueError(f"the dtype of {name} was {stored.dtype}, and is now {like.dtype}")
    return jnp.asarray(stored)
