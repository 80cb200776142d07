"""Checks on what a user tells an agent. They change nothing."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._agent.ledger import Ledger
from jaxbandit._core import checks
from jaxbandit._core.containers import check_aligned, plain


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


def awaited(ledger: Ledger, id: Any, reward: Any) -> dict[int, float]:
    """The rewards by id, once it is checked that each id is of a choice that still awaits one."""
    check_aligned(id=id, reward=reward)
    ids, rewards = np.atleast_1d(np.asarray(plain("id", id)), np.asarray(plain("reward", reward)))
    if ids.ndim != 1 or ids.shape != rewards.shape:
        raise ValueError(f"give one reward for each id, got shapes {ids.shape} and {rewards.shape}")
    paid: dict[int, float] = {}
    for each, value in zip(ids.tolist(), rewards.tolist(), strict=True):
        known = type(each) in (int, float) and 0 <= each < len(ledger.choices) and each % 1 == 0
        if not known:
            raise ValueError(f"no choice has the id {each!r}")
        if each in paid or each in ledger.rewards:
            earlier = paid.get(each, ledger.rewards.get(each))
            raise ValueError(f"choice {each} already has a reward, {earlier}")
        value = float(value) if isinstance(value, bool) else value
        checks.number(
            f"the reward of choice {each}", value, "finite. If it never came, leave it out"
        )
        paid[int(each)] = float(value)
    return paid
