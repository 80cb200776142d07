"""An agent's open log, with the ledger and the policy's state that follow from it."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import jax

from jaxbandit._agent.calls import Sizes
from jaxbandit._agent.contexts import Context
from jaxbandit._agent.journal import Event, Journal
from jaxbandit._agent.learner import Learner
from jaxbandit._agent.ledger import Ledger
from jaxbandit._core import faults
from jaxbandit._policies.asking import may_finish
from jaxbandit._policies.base import Policy

_REFUSALS = {
    faults.REJECTED: "its loss is not defined for it, as for a negative count, or it needs the "
    "probability of the choice, as Exp3 and TsallisINF do",
    faults.OUT_OF_RANGE: "it lies outside reward_range",
    faults.OUT_OF_BOUNDS: "it lies outside bounds",
    faults.ABOVE_UPPER: "it lies above upper",
    faults.OFF_SUPPORT: "it is not in the support",
    faults.BAD_CHOICE: "it lies so far from the others that the policy could no longer choose",
}


class Mirror:
    """Keeps memory in step with a log that others may write to, or that may refuse a change."""

    def __init__(self, journal: Journal, policy: Policy, settings: dict[str, Any]) -> None:
        self.journal, self._policy, self._settings = journal, policy, settings
        self._ledger, self._lock = Ledger(), threading.RLock()
        self._learner: Learner | None = None
        self._may_finish = may_finish(policy)
        self._spoilt = False  # Memory is changing. If that is cut short, only the log is right.
        self._reported: set[str] = set()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Ledger]:
        # In float64 whatever the mode, so that every process rebuilds the same state.
        with self._lock, jax.enable_x64(True):
            if self._spoilt:
                self._ledger, self._learner = Ledger(), None
            self._enter_new_events()
            yield self._ledger
            self._spoilt = False

    @contextlib.contextmanager
    def writing(self) -> Iterator[Ledger]:
        with self.reading(), self.journal.transaction():
            self._enter_new_events()
            yield self._ledger
            current = self._learner is not None and self._learner.revision == self._ledger.revision
            if current and self._learner and (new := self._learner.faults - self._reported):
                causes = "\n".join(f"{faults.explained(kind)}." for kind in sorted(new))
                self._reported |= new
                warnings.warn(f"The policy cannot be trusted: {causes}", RuntimeWarning, 4)

    def record(self, events: list[Event]) -> None:
        self._spoilt = True
        self.journal.append(events)
        self._ledger.enter(events)

    def learner(self, rows: list[Context]) -> Learner:
        """One that knows the whole ledger, and has room for choices in these contexts."""
        ledger, learner, self._spoilt = self._ledger, self._learner, True
        for row in rows:
            ledger.encoding.include(row)
        horizon = planned = self._settings["horizon"]
        while horizon < len(ledger.choices) + len(rows):
            horizon *= 2
        # A policy that seeks the best arm would wait for ever for one that has been removed.
        narrowed = self._may_finish and ledger.offered
        places = sorted(ledger.offered if narrowed else ledger.places.values())
        sizes = Sizes(len(places), len(ledger.encoding.places), horizon, planned)
        wanted = sizes, places, ledger.revision
        if learner is None or (learner.sizes, learner.places, learner.revision) != wanted:
            learner = self._learner = Learner(
                self._policy, self._settings["seed"], sizes, places, ledger
            )
        learner.catch_up()
        return learner

    def teach(self, events: list[Event]) -> None:
        """Record new or corrected rewards, unless the policy cannot learn from one of them."""
        before = self.learner([each.context for each in events if each.kind == "choice"]).faults
        self.record(events)
        learner = self.learner([])
        refused = (learner.faults & _REFUSALS.keys()) - before
        if older := learner.faults & _REFUSALS.keys() & before:
            ids: Any = [each.id for each in events if each.reward is not None]
            refused |= older & learner.faults_alone(ids)
        for kind in (kind for kind in _REFUSALS if kind in refused):
            raise ValueError(
                f"{type(self._policy).__name__} cannot learn from a reward, so none was taken: "
                f"{_REFUSALS[kind]}"
            )

    def _enter_new_events(self) -> None:
        self._spoilt = True
        self._ledger.enter(self.journal.events_after(self._ledger.count))
        self._spoilt = False
