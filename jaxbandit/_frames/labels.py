"""When two cells of a frame are the same label. Every reader of a frame goes by this."""

import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import pandas as pd


def normal(label: Any) -> Any:
    """Text without the spaces around it, and with one encoding of its letters."""
    return unicodedata.normalize("NFKC", label).strip() if isinstance(label, str) else label


def case_twins(name: Any, labels: Iterable[Any]) -> str | None:
    """A complaint, if some of these labels differ only in case."""
    texts = pd.Series([each for each in labels if isinstance(each, str)], dtype=object)
    if not len(twins := texts[texts.map(str.casefold).duplicated(keep=False)]):
        return None
    return (
        f"column {name!r} has values that differ only in case, among {list(twins)}. "
        "Spell them alike, or keep them apart with .astype('category')"
    )


def merged(column: pd.Series) -> pd.Series:
    """The column with the commonest spelling of each label. A category is taken as it is."""
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_numeric_dtype(column):
        return column
    spellings, usual = column.value_counts().index, dict[Any, Any]()
    for spelling in spellings:
        usual.setdefault(normal(spelling), spelling)
    if complaint := case_twins(column.name, usual):
        warnings.warn(complaint, stacklevel=2)
    if len(usual) == len(spellings):
        return column
    return column.map({each: usual[normal(each)] for each in spellings})
