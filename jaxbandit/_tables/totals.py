"""Telling rows of totals from observations."""

import re

import numpy as np
import pandas as pd

from jaxbandit._tables.values import numbers_in, tidy

_TOTAL = re.compile(
    r"((.+ )?(sub-?)?totals?( .+)?|(.+ )?(average|avg|mean)|sum|overall|summe|gesamt|mittelwert"
    r"|somme|moyenne|suma|totaa?le?)[.:]?",
    re.IGNORECASE,
)
# How far a total may be from the true sum or mean, as a share of it, since people round their
# totals. Far more would take ordinary rows for means.
_ROUNDING = 0.01


def named_like_totals(labels: pd.DataFrame) -> np.ndarray:
    """Whether each row has a word such as "Total" among its labels."""
    marked = np.zeros(len(labels), bool)
    for _, column in labels.items():
        marked |= column.isin([c for c in column.unique() if _TOTAL.fullmatch(tidy(c))]).to_numpy()
    return marked


def add_up(rows: pd.Index, arms: pd.Series, rewards: pd.Series) -> bool:
    """Whether every reward in these rows is the sum or the mean of some of the other rows'."""
    marked = rewards.index.isin(rows)
    numbers = numbers_in(rewards.map(tidy))
    observed, adds_up = numbers.mask(marked), pd.Series(False, rows)
    # A total may cover the rows since the last total, the rows of its own arm, or all rows.
    for groups in (np.cumsum(marked) - marked, arms.to_numpy(), np.zeros(len(arms))):
        for how in ("sum", "mean"):
            grouped = observed.groupby(groups)
            expected = grouped.transform(how).where(grouped.transform("count") > 1)[rows]
            adds_up |= np.isclose(numbers[rows], expected, rtol=_ROUNDING, atol=0)
    return adds_up[numbers[rows].notna()].all()
