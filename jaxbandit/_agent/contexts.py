"""What was known before a choice: checked, stored as given, and turned into numbers."""

import math
import warnings
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._frames.encoding import factorised, refuse_if_no_category
from jaxbandit._frames.labels import case_twins, normal

Context = dict[str, Any] | None
RESERVED = "id", "arm", "probability", "reward", "chosen_at"
# The most features that contexts may need. Each distinct text is one, so this stops a column of
# names or ids, which would grow a linear model and its d × d matrices without end.
_MOST_FEATURES = 500


class Level(NamedTuple):
    """A value of a category, which is a label even if it is a number. None is a missing label."""

    value: Any


def rows_of(context: Any) -> list[Context]:
    """Checked rows of labels and numbers, from a frame, or from one row as a dict or a Series."""
    if context is None:
        return [None]
    if isinstance(context, Mapping | pd.Series):
        names = list(context.keys())
        rows: Any = [[_plain(name, context[name]) for name in names]]
    elif isinstance(context, pd.DataFrame):
        names = list(context)
        rows = list(zip(*(_values(column) for _, column in context.items()), strict=True))
    else:
        raise TypeError(f"context must be a DataFrame or a dict, got {type(context).__name__}")
    if not names or not rows:
        raise ValueError("the context is empty. If there is none, leave it out")
    for name in names:
        if not isinstance(name, str) or name in RESERVED or names.count(name) > 1:
            raise ValueError(
                f"a context's columns need names of their own, as text, and not among {RESERVED}. "
                f"Rename or drop {name!r}"
            )
    return [dict(zip(names, row, strict=True)) for row in rows]


def _values(column: pd.Series) -> list[Any]:
    name, given = str(column.name), zip(column.tolist(), column.isna().tolist(), strict=True)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = (None if missing else value for value, missing in given)
        return [
            Level(str(v) if isinstance(v, pd.Interval) else v if v is None else _plain(name, v))
            for v in codes
        ]
    is_text = pd.api.types.infer_dtype(column) == "string"
    return [Level(None) if missing and is_text else _plain(name, v) for v, missing in given]


def _plain(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    value = float(value) if isinstance(value, Decimal) else value
    if isinstance(value, str) or (isinstance(value, Real) and math.isfinite(value)):
        return value
    raise ValueError(
        f"the context's {name!r} must be text or a finite number, got {value!r}. Fill in what is "
        "missing, and turn dates into numbers"
    )


class Encoding:
    """Turns contexts into vectors. The first row fixes the columns, and which of them are labels.

    A column of numbers is one feature. A column of labels has a feature for each value that it has
    held.
    """

    def __init__(self) -> None:
        self.is_text: dict[str, bool] | None = None
        # The columns that have come as categories, and whether their values are text.
        self.coded: dict[str, bool] = {}
        self.places: dict[tuple[Any, ...], int] = {}  # (column,) or (column, label) to index.

    def read(self, rows: list[Context]) -> list[Context]:
        """New rows, checked, and with each value of the kind that its column has had."""
        if self.is_text is None:
            # A missing label does not show whether its column holds text or codes.
            (begun := Encoding()).include(_first_known(rows))
            _doubt_labels(rows := list(map(begun._read, rows)))
            return rows
        read = list(map(self._read, rows))
        new = {key for row in read for key, _ in _entries(row)} - self.places.keys()
        for name in {key[0] for key in new} - self.coded.keys():
            known = [key[1] for key in (*self.places, *new) if key[0] == name]
            if complaint := case_twins(name, known):
                warnings.warn(complaint, stacklevel=3)
        return read

    def include(self, row: Context) -> None:
        if self.is_text is None:
            self.is_text = {name: isinstance(v, str | Level) for name, v in (row or {}).items()}
        for name, value in (row or {}).items():
            if isinstance(value, Level) and value.value is not None:
                self.coded.setdefault(name, isinstance(value.value, str))
        for key, _ in _entries(row):
            if self.places.setdefault(key, len(self.places)) >= _MOST_FEATURES:
                raise ValueError(
                    f"with {key[0]!r}, the contexts need over {_MOST_FEATURES} features, since "
                    "each text is one. Leave out names, and give numbers as numbers"
                )

    def vector(self, row: Context) -> np.ndarray:
        vector = np.zeros(len(self.places))
        for key, value in _entries(row):
            if key in self.places:
                vector[self.places[key]] = value
        return vector

    def _read(self, row: Context) -> Context:
        if set(row or ()) != set(self.is_text or ()):
            raise ValueError(
                f"the context must have the columns of the first, {list(self.is_text or ())}, "
                f"got {list(row or ())}"
            )
        return row and {name: self._of_its_kind(name, value) for name, value in row.items()}

    def _of_its_kind(self, name: str, value: Any) -> Any:
        assert self.is_text is not None
        given, has_text = as_given(value), self.coded.get(name, self.is_text[name])
        if given is None and self.is_text[name]:
            return value
        if given is not None and isinstance(given, str) == has_text:
            if self.is_text[name]:
                return value if isinstance(value, str) else Level(given)
            if not isinstance(value, Level):
                return value
            warnings.warn(
                f"the context's {name!r} is a category, but this log has read it as a number, and "
                "goes on doing so. To have a feature for each of its values, give the log to the "
                "learn_from of a new agent, with that column as a category",
                stacklevel=2,
            )
            return given
        kind = "text" if has_text else "a number"
        raise ValueError(f"the context's {name!r} has been {kind}, but is now {given!r}")


def _first_known(rows: list[Context]) -> Context:
    def first(name: str) -> Any:
        values = ((row or {})[name] for row in rows)
        return next((each for each in values if as_given(each) is not None), Level(None))

    return rows[0] and {name: first(name) for name in rows[0]}


def _doubt_labels(rows: list[Context]) -> None:
    """Warn of the text that `Supervised` would refuse. An agent may have been started on it."""
    for name, first in (rows[0] or {}).items():
        if isinstance(first, str):
            column = pd.Series([as_given((row or {})[name]) for row in rows], name=name).dropna()
            try:
                refuse_if_no_category(column)
                factorised(column)
            except ValueError as error:
                warnings.warn(str(error), stacklevel=4)


def as_given(value: Any) -> Any:
    return value.value if isinstance(value, Level) else value


def _entries(row: Context) -> list[tuple[tuple[Any, ...], float]]:
    return [
        ((name, normal(as_given(v))), 1.0) if isinstance(v, str | Level) else ((name,), v)
        for name, v in sorted((row or {}).items())
    ]
