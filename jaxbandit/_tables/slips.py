"""Cells that can be read, but look like slips of the pen. They are kept, and pointed out."""

import difflib

import pandas as pd

_FEWEST_REWARDS = 8  # The quartiles of fewer rewards are too noisy to judge an outlier by.
# An outlier lies this many interquartile ranges beyond the quartiles. A Gaussian reward never gets
# there, and one whose decimal mark was left out usually does.
_FAR = 10
# A label is suspect if it has at most _RARE rows, and a similar one has _COMMON times as many.
_RARE, _COMMON = 2, 5
_MOST_RARE, _MOST_COMMON = 100, 1000  # How many labels are compared, since each pair takes time.


def outliers(rewards: pd.Series) -> pd.Series:
    low, high = rewards.quantile([0.25, 0.75])
    if len(rewards) < _FEWEST_REWARDS or low == high:
        return rewards.iloc[:0]
    return rewards[~rewards.between(low - _FAR * (high - low), high + _FAR * (high - low))]


def misspelt(labels: pd.Series) -> dict[str, str]:
    """Each rare label that is spelt nearly like a common one, mapped to that common one."""
    counts, twins = labels.value_counts(), {}
    for label, count in counts[counts <= _RARE].head(_MOST_RARE).items():
        common = counts[counts >= _COMMON * count].head(_MOST_COMMON).index
        for twin in difflib.get_close_matches(label, list(common), n=1, cutoff=0.8):
            twins[label] = twin
    return twins
