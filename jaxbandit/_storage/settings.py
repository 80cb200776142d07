"""Describing policies and environments as plain data.

Results carry the description, and a sweep's folder is reopened only if it is unchanged. So it
must differ whenever the settings do, and be the same in every process when they do not.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
from collections.abc import Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from jaxbandit._core.pytrees import is_key

_LARGEST_LISTED = 64
_LIBRARIES = "jaxbandit", "jax", "jaxlib", "numpy", "equinox", "builtins", "abc"


def describe(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A summary that `json` can write. Large arrays and users' code are given by checksum."""
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _describe_array(value)
    if id(value) in within:
        return "itself"
    inner = functools.partial(describe, within=(*within, id(value)))
    if isinstance(value, Mapping):
        return {str(name): inner(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, functools.partial):
        arguments = [*value.args, *value.keywords.items()]
        return inner([value.func, *arguments] if arguments else value.func)
    if isinstance(value, MethodType):
        return inner([value.__self__, value.__func__])
    if isinstance(value, FunctionType) and _is_users(value):
        return {"function": value.__name__, **inner(_parts_of(value))}
    if isinstance(value, type) and _is_users(value):
        methods = {
            name: member
            for name, member in inspect.getmembers(value, inspect.isfunction)
            if _is_users(member) and (name == "__call__" or not name.startswith("__"))
        }
        return {"name": value.__name__, **inner(methods)}
    if isinstance(value, FunctionType | ModuleType | type):
        return value.__name__
    if hasattr(value, "__wrapped__"):
        return inner(value.__wrapped__)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return inner({"class": type(value), **fields})
    if hasattr(value, "__array__"):
        return _describe_array(value)
    if type(value).__repr__ is object.__repr__:  # That would show its address.
        return inner({"class": type(value), **getattr(value, "__dict__", {})})
    return repr(value)


def _describe_array(value: Any) -> Any:
    if is_key(value):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        array = array.astype(str)
    if array.size > _LARGEST_LISTED:
        return {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    # By way of text, a float32 0.3 reads 0.3.
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def _is_users(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in _LIBRARIES


def _parts_of(fn: FunctionType) -> dict[str, Any]:
    """A function's code, and the values that it takes from outside."""
    codes = _nested_code(fn.__code__)
    text = repr([(c.co_code, c.co_names, [_constant(x) for x in c.co_consts]) for c in codes])
    loads = [
        op for code in codes for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"
    ]
    names = sorted({op.argval for op in loads} & set(fn.__globals__))
    # A library's function is told apart by its closure; its globals would drag in the library.
    installed = "site-packages" in fn.__code__.co_filename
    return {
        "code": hashlib.sha256(text.encode()).hexdigest()[:16],
        "defaults": [fn.__defaults__, fn.__kwdefaults__],
        "closure": inspect.getclosurevars(fn).nonlocals,
        "globals": {} if installed else {name: fn.__globals__[name] for name in names},
    }


def _nested_code(code: CodeType) -> list[CodeType]:
    inner = [_nested_code(const) for const in code.co_consts if isinstance(const, CodeType)]
    return [code, *(code for codes in inner for code in codes)]


def _constant(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return None if isinstance(value, CodeType) else value
