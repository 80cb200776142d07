"""An agent's events, indexed in memory so that arms, choices and rewards can be looked up."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._agent.contexts import Encoding
from jaxbandit._agent.journal import Event


class Ledger:
    def __init__(self) -> None:
        self.count = 0  # How many events have been entered.
        self.places: dict[Any, int] = {}  # Each arm's index, which it keeps after it is removed.
        self.offered: frozenset[int] = frozenset()  # The indices of the arms on offer now.
        self.choices: list[Event] = []  # A choice's id is its index here.
        self.offers: list[frozenset[int]] = []  # What was on offer at each choice.
        self.rewards: dict[int, float] = {}  # By the id of their choice.
        # What the policy is told, in order: a choice's id, and whether it is the reward that came.
        self.steps: list[tuple[int, bool]] = []
        self.encoding = Encoding()

    def enter(self, event: Event) -> None:
        self.count += 1
        if event.kind == "add":
            self.offered |= {self.places.setdefault(event.arm, len(self.places))}
        elif event.kind == "remove":
            self.offered -= {self.places[event.arm]}
        elif event.kind == "choice":
            self.encoding.include(event.context)
            self.steps.append((len(self.choices), False))
            self.choices.append(event)
            self.offers.append(self.offered)
        elif event.id is not None and event.reward is not None:
            self.steps.append((event.id, True))
            self.rewards[event.id] = event.reward

    @property
    def arms(self) -> list[Any]:
        return [arm for arm, place in self.places.items() if place in self.offered]

    def holds(self, batch: list[Event]) -> bool:
        """Whether one earlier call gave this very batch, in which choices and rewards alternate."""
        pairs = zip(batch[::2], batch[1::2], strict=True)
        wanted = [(choice.arm, choice.context, paid.reward) for choice, paid in pairs]
        calls = itertools.groupby(enumerate(self.choices), lambda pair: pair[1].time)
        return any(
            wanted == [(c.arm, c.context, self.rewards.get(id)) for id, c in call]
            for _, call in calls
        )

    def mask(self, offered: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self.places), bool)
        mask[list(offered)] = True
        return mask

    def frame(self) -> pd.DataFrame:
        ids = range(len(self.choices))
        columns = {
            "id": np.array(ids, int),
            "arm": pd.Series([each.arm for each in self.choices]),
            "probability": np.array([each.probability for each in self.choices], float),
            "reward": np.array([self.rewards.get(each) for each in ids], float),
            "chosen_at": pd.to_datetime([each.time for each in self.choices], unit="s", utc=True),
        }
        contexts = pd.DataFrame([each.context or {} for each in self.choices])
        return pd.DataFrame(columns).join(contexts)
