"""Which arm of a running experiment is best, by how much, and whether it may stop."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._agent.evidence import Evidence
from jaxbandit._agent.ledger import Ledger
from jaxbandit._core import checks
from jaxbandit._core.bounds import bounds_of
from jaxbandit._numerics.betting import check_has_bets
from jaxbandit._trials import words
from jaxbandit._trials.comparison import MEAN, RISK, signed_columns
from jaxbandit._trials.plausible import mean_and_risk
from jaxbandit._trials.sequence import require_a_bound
from jaxbandit.losses import Loss, Mean, check_measure, is_mean, without_link
from jaxbandit.risks import Quantile, Risk

# An arm is starved if, over the last quarter of at least this many choices, it had less than this
# part of an even chance.
_TO_JUDGE, _STARVED = 40, 0.1


class Verdict:
    """Arms are numbered among those on offer. Ends come before any choice, and after each."""

    def __init__(self, ledger: Ledger, risk: Loss | Risk | None, bounds: Any, delta: float) -> None:
        risk = Mean() if risk is None else risk
        check_measure("risk", risk)
        check_has_bets("risk", risk)
        checks.open_unit_interval("delta", delta)
        if not ledger.arms:
            raise ValueError("there is no arm to judge. Add one with add_arm")
        self.measure, self.log = without_link(risk), Evidence.of(ledger)
        self.labels = pd.Index(ledger.arms, dtype=object, name="arm", tupleize_cols=False)
        self._places = [ledger.places[arm] for arm in ledger.arms]
        paid = self.log.rewards[~np.isnan(self.log.rewards)]
        self.bounds = bounds_of(paid, bounds)
        if len(paid) and not isinstance(risk, Quantile):
            require_a_bound(self.bounds, paid)
        # To be named falsely, one of the K arms must beat a best one.
        self._evidence = np.log(max(len(ledger.places), 2) / delta)
        self._left_out = len(ledger.standing) - len(self.log.ids)
        self._by_pairs = self.log.chances is not None and bool(np.isfinite(self.bounds).all())
        self.own, self.gap = functools.cache(self._own), functools.cache(self._gap)
        self.values = np.array([self._values(place) for place in self._places])

    def table(self, baseline: Any = None) -> pd.DataFrame:
        base, arms = words.place_of_baseline(list(self.labels), baseline), range(len(self.labels))
        counts = pd.DataFrame(
            [
                [np.sum(~late), np.sum(late)]
                for late in (np.isnan(self.log.rewards[self.log.arms == p]) for p in self._places)
            ],
            self.labels,
            ["n", "pending"],
        )
        low, high = _last([[self._steady(arm, goal) for goal in (MEAN, RISK)] for arm in arms])
        # All the intervals so far are intersected, which can leave out today's estimate.
        own = np.where([self.values < low, self.values > high], self.values, [low, high])
        gaps = _last([[self.gap(arm, base, goal) for goal in (MEAN, RISK)] for arm in arms])
        differences = np.array(
            [[self._difference(a, base, goal) for goal in (MEAN, RISK)] for a in arms]
        )
        columns = signed_columns("", self.values, own)
        columns |= signed_columns(
            "_diff", np.where(np.isnan(gaps[0]), differences, np.clip(differences, *gaps)), gaps
        )

        goals = {words.name_of(Mean()): MEAN, words.name_of(self.measure): RISK}
        lines = [self._standing(name, goal) for name, goal in goals.items()]
        if baseline is not None:
            lines += words.against_baseline(self.labels, base, self.measure, gaps[0])
        leader, rivals = self.contenders(RISK)
        stop = len(arms) > 1 and not rivals
        lines += ["You may stop." if stop else "It is too soon to name a winner."][: len(arms) - 1]
        table = counts.assign(**columns)
        table.attrs["verdict"] = "\n".join(lines + self._caveats(counts, leader, rivals))
        table.attrs |= {"winner": self.labels[leader] if stop else None, "stop": stop}
        return table

    def over_time(self, baseline: Any = None) -> pd.DataFrame:
        base, frames = words.place_of_baseline(list(self.labels), baseline), {}
        for arm in range(len(self.labels)):
            columns: dict[str, np.ndarray] = {}
            for name, goal in {"mean": MEAN, "risk": RISK}.items():
                for suffix, ends in {
                    "": self._steady(arm, goal),
                    "_diff": self.gap(arm, base, goal),
                }.items():
                    low, high = _uncrossed(ends)[:, 1:]
                    columns |= {f"{name}{suffix}_low": low, f"{name}{suffix}_high": high}
            frames[arm] = pd.DataFrame(columns)
        places = np.indices((len(self.labels), len(self.log.ids))).reshape(2, -1)
        index = pd.MultiIndex([self.labels, self.log.ids], places, names=["arm", "id"])
        return pd.concat(frames).set_axis(index)

    def contenders(self, goal: int) -> tuple[int, list[int]]:
        """The leader, and the arms that it has not beaten."""
        arms = range(len(self.labels))

        def unbeaten(arm: int) -> list[int]:
            return [
                b for b in arms if b != arm and not _uncrossed(self.gap(arm, b, goal))[0, -1] > 0
            ]

        # Drift can mislead the plain averages, so they only say where to start looking.
        leader = int(np.argmax(np.nan_to_num(self.values[:, goal], nan=-np.inf)))
        for arm in arms:
            leader = arm if self._difference(arm, leader, goal) > 0 else leader
        rivals = unbeaten(leader)
        for arm in rivals:
            if self.gap(arm, leader, goal)[0, -1] > 0 and not unbeaten(arm):
                return arm, []
        return leader, rivals

    def _own(self, arm: int, goal: int) -> np.ndarray:
        if goal == RISK and is_mean(self.measure):
            return self.own(arm, MEAN)
        measure, evidence = self.measure if goal == RISK else Mean(), self._evidence + np.log(2)
        ends = self.log.of_arm(self._places[arm], measure, self.bounds, evidence)
        return np.clip(ends, *self.bounds) if measure._traits().scales else ends

    @functools.cached_property
    def _changed(self) -> np.ndarray:
        """For each arm and time, whether no one value fits its rewards."""
        arms = range(len(self.labels))
        return np.any([[np.greater(*self.own(a, goal)) for a in arms] for goal in (MEAN, RISK)], 0)

    def _steady(self, arm: int, goal: int) -> np.ndarray:
        """An arm's own ends, until any arm has changed. The others may then be drifting unseen."""
        return np.where(self._changed.any(axis=0), np.nan, self.own(arm, goal))

    def _gap(self, first: int, second: int, goal: int) -> np.ndarray:
        if first == second:
            return np.zeros((2, len(self.log.ids) + 1))
        if goal == RISK and is_mean(self.measure):
            return self.gap(first, second, MEAN)
        if first > second:
            return -self.gap(second, first, goal)[::-1]
        if self._pairs(goal):
            return self.log.of_pair(
                self._places[first], self._places[second], self.bounds, self._evidence
            )
        return _uncrossed(self.own(first, goal)) - _uncrossed(self.own(second, goal))[::-1]

    def _difference(self, first: int, second: int, goal: int) -> float:
        if first != second and self._pairs(goal):
            return self.log.difference(self._places[first], self._places[second], self.bounds)
        return self.values[first, goal] - self.values[second, goal]

    def _pairs(self, goal: int) -> bool:
        """Whether arms are compared choice by choice, and not by their own intervals."""
        return self._by_pairs and (goal == MEAN or is_mean(self.measure))

    def _values(self, place: int) -> np.ndarray:
        rows = np.flatnonzero((self.log.arms == place) & ~np.isnan(self.log.rewards))
        if not len(rows):
            return np.full(2, np.nan)
        rows = rows[np.argsort(self.log.rewards[rows])]
        weights = 1 / self.log.own_chances[rows] if self.log.has_contexts else np.ones(len(rows))
        return mean_and_risk(self.measure, self.log.rewards[rows], weights[None])[0]

    def _standing(self, name: str, goal: int) -> str:
        if len(self.labels) == 1:
            return f"{words.label_of(self.labels[0])} is the only arm."
        return words.standing(name, self.labels, *self.contenders(goal))

    def _caveats(self, counts: pd.DataFrame, leader: int, rivals: list[int]) -> list[str]:
        lines, name = [], words.name_of(self.measure)
        if starved := self._starved(leader, rivals):
            lines.append(
                f"The policy has starved {words.listed(self.labels[starved])} of choices, so an "
                "answer may never come. Open the agent with a higher least_probability, such as "
                f"{0.2 / len(self.labels):.2g}."
            )
        if apart := [arm for arm in rivals if self._hardly_met(leader, arm)]:
            lines.append(
                "To allow for drift, means are compared only over the choices in which both had "
                f"a chance. {words.label_of(self.labels[leader])} has had few or none with "
                f"{words.listed(self.labels[apart])}."
            )
        if (changed := self._changed[:, -1]).any():
            lines.append(
                f"The rewards of {words.listed(self.labels[changed])} have changed over time, so "
                "no arm gets an interval of its own, and the arms' averages may mislead."
                + " The differences of the means allow for a change that all arms share."
                * self._by_pairs
            )
        if any(np.greater(*self.gap(leader, arm, MEAN)[:, -1]) for arm in rivals):
            lines.append("The gaps between the arms have changed too. Start a new log.")
        if rivals and (pending := counts["pending"].sum()):
            lines.append(
                f"The rewards still to come ({pending:,}) count at their worst. If one will "
                "never come, for a reason unrelated to its size, withdraw the choice."
            )
        if self._left_out:
            lines.append(
                f"{self._left_out:,} rows of learn_from have no probability, and are left out."
            )
        if len(self.log.ids) and np.isinf(self.bounds).any() and counts["n"].any():
            needy = "mean" if isinstance(self.measure, Quantile) else name
            lines.append(f"No winner can be named by the {needy} until both bounds are given.")
        if self.log.chances is None:
            lines.append("The log lacks the chances of the arms that were not chosen.")
        if not self._pairs(RISK) and counts["n"].any():
            lines.append(f"The verdict by the {name} assumes that no arm changes over time.")
        return lines

    def _hardly_met(self, first: int, second: int) -> bool:
        if not self._by_pairs or self.log.chances is None or len(self.log.ids) < _TO_JUDGE:
            return False
        both = self.log.chances[:, [self._places[first], self._places[second]]]
        return bool(np.mean(both.min(axis=1) > 0) < _STARVED)

    def _starved(self, leader: int, rivals: list[int]) -> list[int]:
        """The contenders that hardly had a chance of late, or never when the leader had one."""
        log, recent = self.log, slice(-(len(self.log.ids) // 4), None)
        if len(log.ids) < _TO_JUDGE or not rivals:
            return []
        chosen = log.arms[recent, None] == np.arange(log.offered.shape[1])
        chances = (chosen if log.chances is None else log.chances[recent])[:, self._places]
        if self._pairs(RISK):
            chances = np.minimum(
                chances, np.where(np.arange(len(self.labels)) == leader, 1, chances[:, [leader]])
            )
        offered = log.offered[recent][:, self._places]
        starved = chances.sum(axis=0) < _STARVED * offered.sum(axis=0) / len(self.labels)
        if log.has_contexts:
            starved |= np.any(offered & (chances == 0), axis=0)
        return (
            [leader]
            if starved[leader] and not log.has_contexts
            else [a for a in rivals if starved[a]]
        )


def _uncrossed(ends: np.ndarray) -> np.ndarray:
    return np.where(ends[0] > ends[1], np.nan, ends)


def _last(ends: list[list[np.ndarray]]) -> np.ndarray:
    """From ends by arm and goal, the latest, with the shape (2 ends, arms, 2 goals)."""
    return _uncrossed(np.moveaxis(np.array([[each[:, -1] for each in row] for row in ends]), 2, 0))
