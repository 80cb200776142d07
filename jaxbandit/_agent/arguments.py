"""Checks on what a user tells an agent. They change nothing."""

import math
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._agent.contexts import rows_of
from jaxbandit._agent.journal import Event
from jaxbandit._agent.ledger import Ledger
from jaxbandit._core import checks
from jaxbandit._core.containers import check_aligned, plain
from jaxbandit._frames.columns import check_columns, names_in, numbers
from jaxbandit._frames.labels import normal
from jaxbandit._frames.propensities import propensities

_NO_COINCIDENCE = 8  # Fewer rows than this may well repeat an earlier batch by chance.


def label(arm: Any, nested: bool = False) -> Any:
    """An arm's name, in a form that the log gives back unchanged."""
    arm = arm.item() if isinstance(arm, np.generic) else arm
    if isinstance(arm, tuple) and not nested:
        return tuple(label(part, nested=True) for part in arm)
    if isinstance(arm, str | int) or (isinstance(arm, float) and math.isfinite(arm)):
        return arm
    raise TypeError(f"an arm must be named by text, a number, or a tuple of those, got {arm!r}")


def labels(arms: Any) -> list[Any]:
    if not pd.api.types.is_list_like(arms, allow_sets=False):
        raise TypeError(f"arms must be a list of names, such as ['a', 'b'], got {arms!r}")
    names = [label(arm) for arm in arms]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"arms must name at least one arm, and each only once, got {names}")
    return names


def least_probability(floor: Any, arms: int) -> float:
    requirement = f"from 0 to 1/{arms}, since there are {arms} arms"
    checks.number(
        "least_probability", floor, requirement, lambda p: 0 <= p * max(arms, 1) <= 1 + 1e-12
    )
    return float(floor)


def ids(ledger: Ledger, id: Any) -> list[int]:
    """One id or several, once it is checked that each is of a choice that stands."""
    given = np.atleast_1d(np.asarray(plain("id", id)))
    for each in given.tolist():
        if not (type(each) in (int, float) and 0 <= each < len(ledger.choices) and each % 1 == 0):
            raise ValueError(f"no choice has the id {each!r}")
        if each in ledger.withdrawn:
            raise ValueError(f"choice {each} has been withdrawn")
    return given.astype(int).tolist()


def rewards(ledger: Ledger, id: Any, reward: Any, again: bool) -> dict[int, float]:
    """The rewards by id. With `again` each choice must have one already, and otherwise none."""
    check_aligned(id=id, reward=reward)
    given, values = np.atleast_1d(np.asarray(plain("id", id)), np.asarray(plain("reward", reward)))
    if given.ndim != 1 or given.shape != values.shape:
        raise ValueError(
            f"give one reward for each id, got shapes {given.shape} and {values.shape}"
        )
    paid: dict[int, float] = {}
    for each, value in zip(ids(ledger, given), values.tolist(), strict=True):
        if each in paid:
            raise ValueError(f"choice {each} already has a reward in this call, {paid[each]}")
        if each in ledger.rewards and not again:
            earlier = ledger.rewards[each]
            raise ValueError(f"choice {each} already has a reward, {earlier}. See correct")
        if again and each not in ledger.rewards:
            raise ValueError(f"choice {each} has no reward to correct. Give it with learn")
        value = float(value) if isinstance(value, bool) else value
        checks.number(
            f"the reward of choice {each}", value, "finite. If it never came, leave it out"
        )
        paid[each] = float(value)
    return paid


def results(
    ledger: Ledger, frame: pd.DataFrame, arm: Any, reward: Any, context: Any, probability: Any
) -> list[Event]:
    """The events of `learn_from`: a choice and its reward for each row."""
    columns = names_in(frame, context) or list(ledger.encoding.is_text or ())
    check_columns(frame, [arm, reward, *columns])
    known = {normal(each): each for each in ledger.places} | {each: each for each in ledger.places}
    arms = [known.get(each, known.get(normal(each), each)) for each in map(label, frame[arm])]
    if unknown := [each for each in dict.fromkeys(arms) if each not in ledger.places]:
        raise ValueError(f"the agent has no arms {unknown[:10]}. Add them with add_arm")
    paid = numbers(frame[reward]).tolist()
    odds = [None] * len(frame) if probability is None else propensities(frame, probability).tolist()
    rows = rows_of(frame[columns]) if columns else rows_of(None) * len(frame)
    rows = rows and ledger.encoding.read(rows)
    now, batch, events = time.time(), ledger.batches, []
    given = zip(arms, odds, rows, paid, strict=True)
    for id, (name, chance, row, y) in enumerate(given, len(ledger.choices)):
        events.append(Event("choice", now, id, name, chance, row, batch=batch))
        events.append(Event("reward", now, id, reward=y, batch=batch))
    if len(rows) >= _NO_COINCIDENCE and ledger.holds(events):
        warnings.warn("the log has these very rows already. They now count twice", stacklevel=3)
    return events
