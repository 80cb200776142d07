"""An agent's events, indexed in memory so that arms, choices and rewards can be looked up."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._agent.contexts import Encoding, as_given
from jaxbandit._agent.journal import Event


class Ledger:
    def __init__(self) -> None:
        self.count = 0  # How many events have been entered.
        self.places: dict[Any, int] = {}  # Each arm's index, which it keeps after it is removed.
        self.offered: frozenset[int] = frozenset()  # The indices of the arms on offer now.
        self.choices: list[Event] = []  # A choice's id is its index here.
        self.offers: list[frozenset[int]] = []  # What was on offer at each choice.
        self.rewards: dict[int, float] = {}  # By the id of their choice.
        self.batches = 0
        # What the policy is told, in order: a choice's id, and whether it is the reward that came.
        self.steps: list[tuple[int, bool]] = []
        self.encoding = Encoding()
        self.withdrawn: set[int] = set()  # The ids of the choices that no longer count.
        self.revision = 0  # How often the past has been changed. A policy must then learn it anew.
        self.given: set[int] = set()  # The ids of the rows from `learn_from`.

    def enter(self, events: Iterable[Event]) -> None:
        new, dropped = list[Event](), dict[tuple[int, bool], int]()  # Each step, up to which place.
        for event in events:
            self.count += 1
            id: Any = event.id
            if event.kind == "add":
                self.offered |= {self.places.setdefault(event.arm, len(self.places))}
            elif event.kind == "remove":
                self.offered -= {self.places[event.arm]}
            elif event.kind == "choice":
                self.steps.append((id, False))
                self.choices.append(event)
                self.offers.append(self.offered)
                self.batches = (event.batch or 0) + 1
                new.append(event)
            elif event.kind == "reward":
                self.steps.append((id, True))
                self.rewards[id] = event.reward or 0.0
                self.given.update([] if event.batch is None else [id])
            elif event.kind == "correct":
                self.rewards[id], self.revision = event.reward or 0.0, self.revision + 1
            else:
                if self.rewards.pop(id, None) is None or id in self.given:
                    self.withdrawn.add(id)
                    dropped[id, False] = len(self.steps)
                dropped[id, True], self.revision = len(self.steps), self.revision + 1
        if dropped:
            self.steps = [step for i, step in enumerate(self.steps) if i >= dropped.get(step, 0)]
            self.encoding, new = Encoding(), list(self.standing.values())
        for choice in new:
            self.encoding.include(choice.context)

    @property
    def standing(self) -> dict[int, Event]:
        """The choices that have not been withdrawn, by id."""
        return {id: each for id, each in enumerate(self.choices) if id not in self.withdrawn}

    @property
    def arms(self) -> list[Any]:
        return [arm for arm, place in self.places.items() if place in self.offered]

    def holds(self, batch: list[Event]) -> bool:
        """Whether one earlier call gave this very batch, in which choices and rewards alternate."""
        pairs = zip(batch[::2], batch[1::2], strict=True)
        wanted = [(choice.arm, choice.context, paid.reward) for choice, paid in pairs]
        calls = itertools.groupby(self.standing.items(), lambda pair: pair[1].time)
        return any(
            wanted == [(c.arm, c.context, self.rewards.get(id)) for id, c in call]
            for _, call in calls
        )

    def mask(self, offered: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self.places), bool)
        mask[list(offered)] = True
        return mask

    def frame(self) -> pd.DataFrame:
        standing = self.standing
        ids, choices = list(standing), list(standing.values())
        contexts = pd.DataFrame(
            [{name: as_given(v) for name, v in (each.context or {}).items()} for each in choices]
        ).astype(dict.fromkeys(self.encoding.coded, "category"))
        batch = "batch"
        while batch in contexts:  # A context could have that name before the log did.
            batch = f"agent_{batch}"
        columns = {
            "id": np.array(ids, int),
            "arm": pd.Series([each.arm for each in choices]),
            "probability": np.array([each.probability for each in choices], float),
            "reward": np.array([self.rewards.get(each) for each in ids], float),
            "chosen_at": pd.to_datetime([each.time for each in choices], unit="s", utc=True),
        }
        batches = np.array([each.batch for each in choices], int)
        return pd.DataFrame(columns).join(contexts).assign(**{batch: batches})
