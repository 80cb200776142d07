"""A digest of what a function computes, read off its trace.

A trace holds every value that the function read, through whatever globals, modules or helpers,
and none of its names or comments. So it changes with the behaviour, and not with the text.
"""

import dataclasses
import enum
import hashlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit._core.pytrees import to_numpy

# An inner `jit` returns the same program each time, which need be read only once.
_READ: weakref.WeakKeyDictionary[Any, tuple[str, tuple[int, ...]]] = weakref.WeakKeyDictionary()


class Fingerprint(NamedTuple):
    digest: str | None  # None if the trace does not tell all, as when it calls back to Python.
    reads: tuple[int, ...]  # The leaves of the arguments that matter, in the order of their use.


def fingerprint(fn: Callable[..., Any], *args: Any) -> tuple[Fingerprint, Any]:
    """Trace `fn` afresh. Also return the shapes of its results."""
    traced, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
    try:
        return Fingerprint(*_read(traced)), shapes
    except (TypeError, AttributeError):  # Or a JAX release has changed what a trace is made of.
        return Fingerprint(None, ()), shapes


def checksum(*parts: Any) -> str:
    """Of plain data and arrays."""
    return hashlib.sha256(repr(_plain(parts)).encode()).hexdigest()[:24]


def _read(traced: Any) -> tuple[str, tuple[int, ...]]:
    program = getattr(traced, "jaxpr", traced)
    constants = dict(zip(program.constvars, getattr(traced, "consts", ()), strict=False))
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        value = atom.val if hasattr(atom, "val") else constants.get(atom)
        number = None if hasattr(atom, "val") else numbers.setdefault(atom, len(numbers))
        return number, str(atom.aval), value

    steps = []
    for step in _live_steps(program):
        if "callback" in step.primitive.name or step.primitive.name == "ffi_call":
            raise TypeError("a trace does not show what outside code computes")
        options = {key: value for key, value in step.params.items() if key != "name"}
        steps.append((step.primitive.name, options, [*map(name, (*step.invars, *step.outvars))]))
    digest = checksum(steps, [*map(name, program.outvars)])
    used = [i for i, variable in enumerate(program.invars) if variable in numbers]
    return digest, tuple(sorted(used, key=lambda i: numbers[program.invars[i]]))


def _live_steps(program: Any) -> list[Any]:
    """Those that some result depends on."""
    needed, live = set(map(id, program.outvars)), []
    for step in reversed(program.eqns):
        if needed.intersection(map(id, step.outvars)) or (step.effects and not _only_prints(step)):
            needed.update(map(id, step.invars))
            live.append(step)
    return live[::-1]


def _only_prints(step: Any) -> bool:
    return step.primitive.name.startswith("debug_")


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | bytes | np.dtype | enum.Enum):
        return str(value)
    if type(value) in (bool, int, float, complex):
        return value
    if isinstance(value, Mapping):
        return sorted((str(key), _plain(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(item)) for item in value)
    if hasattr(value, "eqns"):
        if value not in _READ:
            _READ[value] = _read(value)
        return _READ[value]
    if hasattr(value, "__array__") or isinstance(value, int | float | complex):
        array = to_numpy(value)
        return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [_plain(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return type(value).__name__  # Placements, and rules for derivatives that were not taken.
