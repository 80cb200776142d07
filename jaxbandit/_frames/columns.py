"""Finding and checking the columns that a user names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jaxbandit._frames.labels import merged


def names_in(frame: pd.DataFrame, names: Any) -> list[Any]:
    """The column name or names as a list. A tuple is one name if the frame has such a column."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"the observations must be a pandas DataFrame, got {type(frame).__name__}")
    if names is None:
        return []
    one = not pd.api.types.is_list_like(names) or (isinstance(names, tuple) and names in frame)
    return [names] if one else list(names)


def check_columns(frame: pd.DataFrame, names: list[Any]) -> None:
    for name in names_in(frame, names):
        if name not in frame:
            raise ValueError(f"there is no column {name!r}; the columns are {list(frame)}")
        if names.count(name) > 1 or list(frame).count(name) > 1:
            raise ValueError(f"column {name!r} is named twice")


def caveats_of_header(columns: Iterable[Any]) -> list[str]:
    """What the names of its columns tell against taking a table for a fair trial."""
    if not {"probability", "chosen_at"} <= set(columns):
        return []
    return [
        "This is an agent's log. Its choices followed the results, and it is looked at as it "
        "grows, so a winner that is named here can be false. Use Agent.verdict, or `jaxbandit "
        "status`."
    ]


def numbers(column: pd.Series) -> np.ndarray:
    """The column as floats. Text, and missing or infinite values, are refused."""
    if not is_numeric(column):
        raise ValueError(f"column {column.name!r} must hold numbers, not {column.dtype}")
    values = column.to_numpy(float, na_value=np.nan)
    refuse_missing(column, ~np.isfinite(values), "missing or infinite")
    return values


def refuse_missing(column: pd.Series, missing: Any, what: str = "missing") -> None:
    if len(rows := column.index[missing]):
        raise ValueError(
            f"column {column.name!r} is {what} in {len(rows)} rows, first at index "
            f"{rows[:1].tolist()[0]!r}; drop those rows, or fill them in"
        )


def is_numeric(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column.infer_objects()) or types.infer_dtype(column) == "decimal"


def coded(frame: pd.DataFrame, names: list[Any]) -> tuple[np.ndarray, pd.Index]:
    """Each row's code, and the sorted combinations of these columns that the codes stand for."""
    groups = frame.groupby([merged(frame[name]) for name in names], sort=True, observed=True)
    return groups.ngroup().to_numpy(), groups.size().index
