"""What was known before a choice: checked, stored as given, and turned into numbers."""

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

Context = dict[str, Any] | None
RESERVED = "id", "arm", "probability", "reward", "chosen_at"
# The most features that contexts may need. Each distinct text is one, so this stops a column of
# names or ids, which would grow a linear model and its d × d matrices without end.
_MOST_FEATURES = 500


def rows_of(context: Any) -> list[Context]:
    """Checked rows of text and numbers, from a frame, or from one row as a dict or a Series."""
    if context is None:
        return [None]
    if isinstance(context, Mapping | pd.Series):
        names, rows = list(context.keys()), [[context[name] for name in context.keys()]]  # noqa: SIM118
    elif isinstance(context, pd.DataFrame):
        names, rows = list(context), context.to_numpy(object).tolist()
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
    return [{name: _plain(name, v) for name, v in zip(names, row, strict=True)} for row in rows]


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
    """Turns contexts into vectors. The first row fixes the columns, and which of them are text.

    A column of numbers is one feature. A column of text has a feature for each value that it has
    held.
    """

    def __init__(self) -> None:
        self.is_text: dict[str, bool] | None = None
        self.places: dict[tuple[str, str | None], int] = {}  # (column, text or None) to index.

    def check(self, row: Context) -> None:
        if self.is_text is None:
            return
        if set(row or ()) != set(self.is_text):
            raise ValueError(
                f"the context must have the columns of the first, {list(self.is_text)}, "
                f"got {list(row or ())}"
            )
        for name, value in (row or {}).items():
            if isinstance(value, str) != self.is_text[name]:
                kind = "text" if self.is_text[name] else "a number"
                raise ValueError(f"the context's {name!r} has been {kind}, but is now {value!r}")

    def include(self, row: Context) -> None:
        self.check(row)
        if self.is_text is None:
            self.is_text = {name: isinstance(value, str) for name, value in (row or {}).items()}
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


def _entries(row: Context) -> list[tuple[tuple[str, str | None], float]]:
    items = sorted((row or {}).items())
    return [((n, v), 1.0) if isinstance(v, str) else ((n, None), v) for n, v in items]
