"""Turning the columns of a data frame into numbers."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

from jaxbandit._core.pytrees import float_dtype
from jaxbandit._frames.columns import is_numeric, numbers
from jaxbandit._frames.labels import case_twins, normal

# The most values that a category may have. Each becomes a feature, and a linear policy's matrices
# grow with the square of their number.
_MOST_LEVELS = 1000


def encoded(frame: pd.DataFrame) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """The frame as a matrix, and its columns' names. Each level of a category gets a 0/1 column."""
    if frame.empty:
        raise ValueError(f"features must have rows and columns, got shape {frame.shape}")
    blocks, names = [], []
    for name, column in frame.items():
        if is_numeric(column):
            blocks.append(numbers(column)[:, None])
            names.append(name)
        else:
            codes, levels = _levels(column)
            blocks.append(codes[:, None] == np.arange(len(levels)))
            names += [f"{name}={level}" for level in levels]
    return np.concatenate(blocks, axis=1, dtype=float), tuple(names)


def refuse_lost_digits(features: np.ndarray, names: tuple[Hashable, ...]) -> None:
    """Refuse a column that overflows the working dtype, or is rounded by over 1% of its range."""
    with np.errstate(over="ignore"):
        errors = np.abs(features.astype(float_dtype()) - features).max(axis=0)
    ranges = np.ptp(features, axis=0)
    for column in np.flatnonzero(np.isinf(errors) | ((ranges > 0) & (errors > ranges / 100))):
        raise ValueError(
            f"column {names[column]!r} is too far from 0 for float32 to tell its values apart. "
            "Subtract its least value, or turn on jax_enable_x64"
        )


def factorised(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's code, and the sorted levels. A missing value is a level of its own."""
    if not isinstance(column.dtype, pd.CategoricalDtype) and types.infer_dtype(column) == "string":
        column = column.map({each: normal(each) for each in column.dropna().unique()})
        if complaint := case_twins(column.name, column.unique()):
            raise ValueError(complaint)
    return pd.factorize(column, sort=True, use_na_sentinel=False)


def _levels(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        refuse_if_no_category(column.dropna())
    codes, levels = factorised(column)
    if len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"column {column.name!r} has {len(levels):,} different values, and each would become "
            f"a feature. Drop it, or group its values into at most {_MOST_LEVELS:,}"
        )
    return codes, levels


def refuse_if_no_category(column: pd.Series) -> None:
    """Refuse a column that looks like lists, dates, numbers held as text, or identifiers."""
    remedy = "or, if it does hold categories, say so with .astype('category')"
    if not column.map(types.is_hashable).all():
        raise ValueError(f"column {column.name!r} holds lists. Give each entry a column of its own")
    text = column.astype(str)
    dated = text.str.match(r"\s*\d{1,4}([-/.])\d\d?\1\d{1,4}").sum() > len(column) / 2
    if dated or types.infer_dtype(column).startswith(("date", "time", "period")):
        raise ValueError(
            f"column {column.name!r} holds dates or times. Turn them into numbers, such as "
            f"days since the first, {remedy}"
        )
    # pandas reads a whole column of numbers as text if it has one "n/a", or decimal commas.
    numeric = text.str.fullmatch(r"\s*[-+−$€£]?\s*\.?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%€]?\s*")
    if numeric.sum() > len(column) / 2:
        example = text.iloc[pd.to_numeric(text, errors="coerce").isna().argmax()]
        raise ValueError(
            f"column {column.name!r} holds mostly numbers, but as text: one cell is {example!r}. "
            f"Convert it to numbers, {remedy}"
        )
    if (count := column.nunique()) > max(20, len(column) / 2):
        raise ValueError(
            f"column {column.name!r} has {count:,} different values in {len(column):,} rows, as "
            f"names or measurements do. Drop it, convert it to numbers, {remedy}"
        )
