"""The labels of policies and of a grid's values."""

import itertools
from collections.abc import Iterable, Mapping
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
    """How a label may have been stored, the usual way first. Beside text, a number is text too."""
    if isinstance(label, np.floating):
        return [float(str(label)), label.item(), str(label)]
    return [label.item(), str(label)]


def points_of(axes: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the axes' labels, in row-major order."""
    return [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]


def as_stored(labels: np.ndarray, stored: list[Any]) -> list[Any]:
    """Each label as it is among `stored`, if it is there in another spelling or rounding."""
    known = {str(label): label for label in stored} | {label: label for label in stored}
    found = [
        next((known[s] for s in each if s in known), each[0]) for each in map(spellings, labels)
    ]
    if labels.dtype.kind != "f":
        return found
    # `linspace` rounds in proportion to its largest value. On an axis of one sign, which may be
    # logarithmic, a far smaller label is held to its own size.
    sizes = np.nan_to_num(np.abs(labels), posinf=0).astype(float)
    scale = np.minimum(sizes.max(), np.inf if labels.min() < 0 < labels.max() else 128 * sizes)
    for label in sorted({each for each in stored if isinstance(each, float | int)} - set(found)):
        close = np.isclose(labels, label, rtol=0, atol=4 * np.finfo(labels.dtype).eps * scale)
        for place in [i for i in np.flatnonzero(close) if found[i] not in known][:1]:
            found[place] = label
    return found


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
