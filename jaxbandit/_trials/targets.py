"""The policy that `evaluate` judges, in each of the forms that a user may give it."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._frames.columns import numbers, refuse_missing
from jaxbandit._frames.labels import normal
from jaxbandit._frames.propensities import check_rows, for_each_row


class Target(NamedTuple):
    chances: np.ndarray  # The probability that it would choose each row's logged arm.
    shares: dict[Any, float] | None = None  # That of each arm, if the same holds in every row.
    arms: pd.Series | None = None  # The arm that it would play in each row, if that is given.


def read(log: pd.DataFrame, logged: pd.Series, name: str, given: Any, as_arm: bool) -> Target:
    if isinstance(given, Mapping) and name != "target_arm":
        return _of_shares(logged, name, given)
    given = given(log) if callable(given) else given
    if as_arm:
        return _of_arms(log, logged, name, given)
    if isinstance(given, str) and given not in log and given in set(logged):
        raise ValueError(f"there is no column {given!r}. To name an arm, use target_arm")
    chances = for_each_row(log, name, given)
    hint = "a probability from 0 to 1. For the arms that a policy would play, use target_arm"
    checks.entries(name, chances, hint, lambda p: (p >= 0) & (p <= 1))
    values = np.asarray(log[given] if isinstance(given, str) else given)
    if values.dtype != bool and set(chances) == {0, 1} and {0, 1} <= set(logged):
        warnings.warn(
            f"{name} holds only 0 and 1, which are arms too. If they are the arms that it would "
            "play, pass them as target_arm. If they are probabilities, pass True and False",
            stacklevel=3,
        )
    even = np.allclose(chances, 1 / logged.nunique())
    return Target(
        chances, dict.fromkeys(logged.drop_duplicates().tolist(), chances[0]) if even else None
    )


def predictions(
    log: pd.DataFrame, logged: pd.Series, target: Target, predicted: Any
) -> tuple[np.ndarray, np.ndarray]:
    """In each row, the predicted reward of the logged arm, and that of the target's choice."""
    if not isinstance(predicted, pd.DataFrame):
        raise TypeError("predicted must be a frame with the log's index, and a column for each arm")
    if not predicted.index.equals(log.index):
        raise ValueError("predicted has another index than the log")
    columns = {normal(name): numbers(predicted[name]) for name in predicted}
    if absent := [
        each for each in logged.drop_duplicates().tolist() if normal(each) not in columns
    ]:
        raise ValueError(f"predicted has no column for the arms {absent[:10]}")

    def of(arms: pd.Series) -> np.ndarray:
        codes, labels = pd.factorize(arms)
        return np.stack([columns[normal(each)] for each in labels])[codes, np.arange(len(codes))]

    if target.arms is not None:
        return of(logged), of(target.arms)
    if target.shares is None:
        raise ValueError(
            "predicted needs to know what the target would play, and not only its probability of "
            "the logged arm. Give target_arm, or the target as a dict"
        )
    return of(logged), np.sum([p * columns[normal(a)] for a, p in target.shares.items()], axis=0)


def _of_shares(logged: pd.Series, name: str, given: Mapping[Any, float]) -> Target:
    total = sum(given.values())
    checks.number(f"the total of {name}", total, "1", lambda p: np.isclose(p, 1, atol=1e-3))
    checks.entries(name, list(given.values()), "a probability from 0 to 1", lambda p: p >= 0)
    shares = dict.fromkeys(logged.drop_duplicates().tolist(), 0.0)
    for each, arm in _as_logged(logged, name, [each for each in given if given[each]]).items():
        shares[arm] += given[each]
    return Target(np.array([shares[each] for each in logged]), shares)


def _of_arms(log: pd.DataFrame, logged: pd.Series, name: str, given: Any) -> Target:
    if isinstance(given, Mapping):
        raise TypeError(f"{name} takes arms. A dict of probabilities is a target")
    if isinstance(given, str) and given in log:
        if given in set(logged):
            raise ValueError(f"{name} {given!r} is both a column and an arm. Pass its values")
        given = log[given]
    elif isinstance(given, str) and normal(given) not in set(map(normal, logged.unique())):
        raise ValueError(f"{name} {given!r} is neither a column nor an arm of the log")
    elif isinstance(given, tuple) or np.ndim(given) == 0:
        given = pd.Series([given] * len(log), log.index)
    given = np.asarray(given) if hasattr(given, "device") else given
    check_rows(log, name, given, (len(given),))
    arms = pd.Series(list(given), log.index, name=name)
    refuse_missing(arms, arms.isna())
    names = _as_logged(logged, name, arms.drop_duplicates().tolist())
    arms = pd.Series([names[each] for each in arms], dtype=object)
    return Target((arms.to_numpy() == logged.to_numpy(object)).astype(float), arms=arms)


def _as_logged(logged: pd.Series, name: str, arms: list[Any]) -> dict[Any, Any]:
    """Each of these arms as the log spells it."""
    played = set(logged.drop_duplicates().tolist())
    spelt = {normal(each): each for each in played}
    names = {each: each if each in played else spelt.get(normal(each)) for each in arms}
    if unknown := [each for each in arms if names[each] is None]:
        shown = [each.item() if isinstance(each, np.generic) else each for each in unknown[:10]]
        raise ValueError(f"the {name} plays {shown}, which column {logged.name!r} never holds")
    return names
