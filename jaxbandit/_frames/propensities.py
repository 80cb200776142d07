"""The probabilities with which the choices in a log were made."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._core.containers import plain
from jaxbandit._frames.columns import check_columns, numbers


def propensities(log: pd.DataFrame, propensity: Any) -> np.ndarray:
    """The probability with which each row's arm was chosen, checked to lie in (0, 1]."""
    logged = for_each_row(log, "propensity", propensity)
    checks.entries("propensity", logged, "above 0 and at most 1", lambda p: (p > 0) & (p <= 1))
    return logged


def warn_if_too_frequent(arms: pd.Series, logged: np.ndarray) -> None:
    """Warn if an arm is in the log more often than its propensities p allow.

    If they are true, an arm's total of 1/p is expected to be at most the number of rows. Four
    standard deviations allow for chance, and 1% for probabilities that were rounded.
    """
    codes, labels = pd.factorize(arms)
    totals = np.bincount(codes, 1 / logged)
    variances = np.bincount(codes, (1 - logged) / logged**2)
    for label in labels[totals > 1.01 * len(arms) + 4 * np.sqrt(variances)][:1]:
        warnings.warn(
            f"arm {label!r} is in the log more often than its propensities allow. They are wrong, "
            "or rows were left out by their arm, so the results may be biased",
            stacklevel=3,
        )


def check_always_offered(arms: pd.Series, logged: np.ndarray) -> None:
    """Refuse a log in which some arm's chance was often below the least propensity in it.

    Otherwise an arm's total of 1/p is expected to be the number of rows, with a variance that the
    least propensity bounds. Five standard deviations allow for chance, and 1% for rounding. If the
    total is too low only by the arm's own least propensity, a rarer row may be missing by chance.
    """
    (codes, labels), rows = pd.factorize(arms), len(arms)
    totals, own = np.bincount(codes, 1 / logged), pd.Series(logged).groupby(codes).min().to_numpy()
    for least in (logged.min(), own):
        for code in np.flatnonzero(totals < 0.99 * rows - 5 * np.sqrt(rows * (1 / least - 1)))[:1]:
            message = (
                f"arm {labels.tolist()[code]!r} seems to have had a chance in only "
                f"{totals[code] / rows:.0%} of the rows, and replay needs one in every row. Keep "
                "only the rows in which all arms were on offer, or check the propensities"
            )
            if least is not own:
                raise ValueError(message)
            warnings.warn(message, stacklevel=3)


def for_each_row(log: pd.DataFrame, name: str, given: Any) -> np.ndarray:
    """A number for each row of the log, given as a column's name, one number, or an array."""
    if log.empty:
        raise ValueError("the log has no rows")
    if isinstance(given, str):
        check_columns(log, [given])
        return numbers(log[given])
    if not isinstance(given, pd.Series):
        given = plain(name, given)
    check_rows(log, name, given, np.shape(given))
    try:
        return np.broadcast_to(np.asarray(given, float), len(log))
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must give the probability of each row's logged arm. If you have the arms that "
            "a policy would choose, pass them as target_arm"
        ) from None


def check_rows(log: pd.DataFrame, name: str, given: Any, shape: tuple[int, ...]) -> None:
    if isinstance(given, pd.Series) and not given.index.equals(log.index):
        raise ValueError(
            f"{name} has another index than the log. To go by position, pass its values"
        )
    if shape not in ((), (len(log),)):
        raise ValueError(f"{name} must have one value for each of {len(log):,} rows, got {shape}")
