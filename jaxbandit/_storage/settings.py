"""Settings as plain data with named fields, and how two sets of them differ.

Every field is stored, so a default can change without changing what a file means. A field that a
file lacks is taken to have had its default, so adding one orphans nothing.
"""

import dataclasses
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Collection, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from jaxbandit._core.edits import is_ours
from jaxbandit._core.pytrees import to_numpy

_LARGEST_LISTED = 64  # A larger array is described by its checksum. Stored files rely on this size.


class Fields(dict[str, Any]):
    """The fields of an object. `at_default` names those that were left alone."""

    at_default: frozenset[str] = frozenset()


class Code(dict[str, Any]):
    """Users' code, by its name and the numbers that it plainly reads.

    That is not all it does, so traces decide for a sweep, and `probes` for a state. This is only a
    hint for their messages, and the last resort for older files and for code that no probe fits.
    """


class Describer:
    """Gives a summary that `json` can write, and that is the same in every process."""

    def __init__(self) -> None:
        self._checksums: dict[int, tuple[Any, str]] = {}
        self._within: list[int] = []

    def __call__(self, value: Any) -> Any:
        if value is None or type(value) in (str, bool, int, float):
            return value
        if id(value) in self._within:
            return "itself"
        self._within.append(id(value))
        try:
            return self._describe(value)
        finally:
            self._within.pop()

    def _describe(self, value: Any) -> Any:
        if isinstance(value, str):
            return str(value)
        if isinstance(value, Mapping):
            return {str(name): self(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, type):
            return value.__name__ if is_ours(value) else Code(name=value.__name__)
        if isinstance(value, functools.partial):
            if not (value.args or value.keywords):
                return self(_unwrapped(value.func))
            arguments = [*value.args, *value.keywords.items()]
            return Code(partial=self(_unwrapped(value.func)), arguments=self(arguments))
        if isinstance(value, MethodType):
            return Code(method=self(value.__func__), of=self(value.__self__))
        if isinstance(value, FunctionType):
            name = value.__name__
            return name if is_ours(value) else Code(function=name, reads=self(_reads(value)))
        if dataclasses.is_dataclass(value):
            return self._fields(value)
        if hasattr(value, "__array__"):
            return self._array(value)
        return Code(object=without_addresses(repr(value)), fields=self(_numbers(value)))

    def _fields(self, value: Any) -> Fields:
        fields = dataclasses.fields(value)
        described = Fields({"class": self(type(value))})
        described.update((field.name, self(getattr(value, field.name))) for field in fields)
        described.at_default = frozenset(
            field.name for field in fields if self._is_default(field, described[field.name])
        )
        return described

    def _is_default(self, field: dataclasses.Field[Any], described: Any) -> bool:
        default, factory = field.default, field.default_factory
        if default is dataclasses.MISSING:
            return factory is not dataclasses.MISSING and self(factory()) == described
        # A policy is often described after its numbers were rounded to float32.
        rounded = np.float32(default) if type(default) is float else default
        return described in (self(default), self(rounded))

    def _array(self, value: Any) -> Any:
        array = to_numpy(value)
        if array.dtype.kind not in "biuf":
            array = array.astype(str)
        if array.size <= _LARGEST_LISTED:
            # By way of text, a float32 0.3 reads 0.3.
            return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
        if id(value) not in self._checksums:  # The points of a sweep share their large arrays.
            self._checksums[id(value)] = value, hashlib.sha256(array.tobytes()).hexdigest()
        return {"shape": list(array.shape), "sha256": self._checksums[id(value)][1]}


def describe(value: Any) -> Any:
    return Describer()(value)


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def differences(
    stored: Any, wanted: Any, where: str, code: bool, settled: Collection[str] = ()
) -> Iterator[str]:
    """In words. Users' code is compared only if `code`.

    Under the paths in `settled`, probes have judged the code and the arrays. A model's first
    weights are such arrays, and the same key may round them otherwise on another machine.
    """
    judged = any(f"{where}.".startswith(f"{path}.") for path in settled)
    if (judged and _is_array(wanted)) or (isinstance(wanted, Code) and (judged or not code)):
        return
    if isinstance(stored, list) and isinstance(wanted, list) and len(stored) == len(wanted):
        stored, wanted = dict(enumerate(stored)), dict(enumerate(wanted))
    if not (isinstance(stored, dict) and isinstance(wanted, dict)):
        if stored != wanted and json.dumps(stored) != json.dumps(wanted):  # NaN is NaN.
            yield f"{where} was {_short(stored)}, and is now {_short(wanted)}"
        return
    for name in wanted | stored:
        inner = f"{where}.{name}".lstrip(".")
        if name in stored and name in wanted:
            yield from differences(stored[name], wanted[name], inner, code, settled)
        elif name in stored:
            yield f"{inner} was {_short(stored[name])}, and is now gone"
        elif name not in getattr(wanted, "at_default", ()):
            yield f"{inner} was not set, and is now {_short(wanted[name])}"


def _is_array(described: Any) -> bool:
    if isinstance(described, list):
        return bool(described) and (isinstance(described[0], float) or _is_array(described[0]))
    return isinstance(described, dict) and "sha256" in described


def _short(value: Any) -> str:
    return f"{value!s:.200}"


def _unwrapped(fn: Any) -> Any:
    """`Partial` hides a `functools.partial` in a wrapper, and `jit` a function."""
    hidden = getattr(fn, "fun", None)
    return hidden if isinstance(hidden, functools.partial) else inspect.unwrap(fn)


def _reads(fn: FunctionType) -> dict[str, Any]:
    """The numbers in its defaults, its closure, its globals and the modules that it names."""
    if "site-packages" in fn.__code__.co_filename:
        found = dict(inspect.getclosurevars(fn).nonlocals)
    else:
        outside = inspect.getclosurevars(fn)
        found = {**outside.globals, **outside.nonlocals}
    for name, module in list(found.items()):
        if isinstance(module, ModuleType):
            used = set(fn.__code__.co_names) & set(vars(module))
            found |= {f"{name}.{each}": vars(module)[each] for each in sorted(used)}
    found |= {f"default {i}": value for i, value in enumerate(fn.__defaults__ or ())}
    return {name: value for name, value in found.items() if _is_number(value)}


def _numbers(value: Any) -> dict[str, Any]:
    return {name: each for name, each in getattr(value, "__dict__", {}).items() if _is_number(each)}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray | jax.Array)
