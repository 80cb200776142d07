"""The labels of policies and of a grid's values."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import jax
import numpy as np

from jaxbandit._storage.settings import without_addresses


def as_labels(name: str, values: Iterable[Any]) -> np.ndarray:
    """Coordinates that netCDF can store: numbers if all the values are, and otherwise text."""
    values = [_scalar(value) for value in values]
    numbers = all(isinstance(value, Real | np.bool_) for value in values)
    labels = _numbers(values) if numbers else _text(values)
    if len(labels) == 0 or len(np.unique(labels)) < len(labels):
        raise ValueError(
            f"{name} needs one or more values with distinct labels, got {labels.tolist()}. "
            "To choose the labels, give a dict from labels to values"
        )
    return labels


def spellings(label: Any) -> list[Any]:
    """What a stored label may be, given that its axis has since gained other kinds of value."""
    if isinstance(label, np.floating):
        return [float(str(label)), label.item(), str(label)]
    return [label.item(), str(label)]


def _scalar(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray | jax.Array)
    return np.asarray(value)[()] if is_array and value.ndim == 0 else value


def _numbers(values: list[Any]) -> np.ndarray:
    labels = np.array(values)
    # xarray rounds a label to float32 before it looks for it, so `.sel(a=0.1)` finds that one.
    if labels.dtype.kind in "biu" or labels.dtype == np.float32:
        return labels
    return np.array([float(str(v) if isinstance(v, np.floating) else v) for v in values])


def _text(values: list[Any]) -> np.ndarray:
    texts = [getattr(value, "__name__", str(value)) for value in values]
    # An address would differ in the next process, so keep one only to tell labels apart.
    lasting = [
        text if isinstance(v, str) else without_addresses(text)
        for v, text in zip(values, texts, strict=True)
    ]
    return np.array(lasting if len(set(lasting)) == len(lasting) else texts)
