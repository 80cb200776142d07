"""Describing policies and environments as plain data, for the attributes of results."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_LARGEST_LISTED = 64


def describe(value: Any) -> Any:
    """A summary that `json` can write. Large arrays are given by shape and checksum."""
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if dataclasses.is_dataclass(value):
        fields = {f.name: describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"class": type(value).__name__, **fields}
    if isinstance(value, Mapping):
        return {str(name): describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray | np.number | jax.Array):
        array = np.asarray(value)
        if array.size <= _LARGEST_LISTED:
            return array.tolist()
        return {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if callable(value):
        function = getattr(value, "func", value)
        return getattr(function, "__qualname__", type(function).__name__)
    return str(value)
