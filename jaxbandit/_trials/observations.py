"""A user's frame of observations, checked and coded."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._frames.columns import check_columns, coded, names_in, numbers


class Observations(NamedTuple):
    labels: pd.Index  # The arms' names, in sorted order.
    arms: np.ndarray  # Each row's arm, as an index into `labels`.
    rewards: np.ndarray
    blocks: np.ndarray | None  # Each row's block, numbered from 0.
    clusters: np.ndarray | None  # The same for its cluster.

    @classmethod
    def of(
        cls, frame: pd.DataFrame, arm: Any, reward: Hashable, block: Any, cluster: Any
    ) -> "Observations":
        arms, blocks, clusters = (names_in(frame, each) for each in (arm, block, cluster))
        if not arms:
            raise ValueError("arm must name a column, or several")
        further = [name for name in clusters if name not in blocks]
        frame = complete_rows(frame, [*arms, *blocks, *further, reward])
        codes, labels = coded(frame, arms)
        shared = (coded(frame, names)[0] if names else None for names in (blocks, clusters))
        return cls(labels, codes, numbers(frame[reward]), *shared)


def complete_rows(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    """These columns, without the rows that lack a value in any. A warning counts those rows."""
    check_columns(frame, names)
    complete = frame[names].notna().all(axis=1)
    if not complete.any():
        raise ValueError(f"no row has a value in all of {names}")
    if not complete.all():
        message = f"{(~complete).sum():,} rows lack a value in {names}, and are left out"
        warnings.warn(message, stacklevel=4)
    return frame.loc[complete, names]


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """For each code from 0 up, the indices of the rows that have it."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def recoded(codes: np.ndarray) -> np.ndarray:
    """Number the codes afresh, in the same order, but from 0 and without gaps."""
    return np.unique(codes, return_inverse=True)[1]
