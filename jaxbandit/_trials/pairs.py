"""Two arms' rewards, and the difference of their risks when those are dealt out anew."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxbandit._numerics.influence import risks_and_influences
from jaxbandit._trials.gaps import Gap
from jaxbandit._trials.plausible import binned, padded
from jaxbandit.losses import Loss, is_mean
from jaxbandit.risks import Risk

TIE = 1e-9
# The deals of one test. A table of many pairs, or of long arms, gets the fewer.
_DRAWS, _FEWER_DRAWS, _MOST_WORK = 2000, 400, 20_000


class Law(NamedTuple):
    """An arm's rewards in rising order, with their weights."""

    rewards: np.ndarray
    weights: np.ndarray
    units: np.ndarray | None  # Which rows move together, numbered from 0. By default none do.

    @property
    def size(self) -> int:
        return len(self.rewards) if self.units is None else int(self.units.max()) + 1


class Estimates(NamedTuple):
    """The last axis is the deal."""

    risks: np.ndarray  # Of each arm.
    variances: np.ndarray  # Of their difference: a part for each arm, or one if they are paired.
    least: float  # No error is less, so that samples without spread can still be ranked.

    @property
    def errors(self) -> np.ndarray:
        return np.maximum(np.sqrt(self.variances.sum(axis=0)), self.least)

    def ratios(self, truth: float = 0.0) -> np.ndarray:
        """How many standard errors each difference lies above `truth`."""
        misses = self.risks[0] - self.risks[1] - truth
        return np.where(np.abs(misses) > self.least, misses, 0) / self.errors


class Pair(NamedTuple):
    first: Law
    second: Law
    paired: bool  # Whether both have the same units, within each of which the labels are swapped.

    def observed(self, measure: Loss | Risk) -> Estimates:
        cells = Cells.of(self, merge=False)
        return cells.estimates(measure, cells.own[None], (cells.copies - cells.own)[None])

    def welch(self, measure: Loss | Risk, value: float) -> Gap:
        """By Student's law, for a great many units or for very few."""
        variances = self.observed(measure).variances[:, 0]
        freedoms = np.maximum([self.first.size - 1, self.second.size - 1], 1)[: len(variances)]
        shares = variances / variances.sum() if variances.any() else np.ones_like(variances)
        return Gap.student(
            value, np.sqrt(variances.sum()), max(1 / np.sum(shares**2 / freedoms), 1)
        )


class Cells(NamedTuple):
    """Both arms' rewards, as the cells that are dealt out. If paired, each half is one arm's."""

    rewards: np.ndarray  # Rising.
    masses: Any  # (cells, rewards), or None if each reward is a cell.
    own: np.ndarray  # How many copies of each cell the first arm has.
    copies: np.ndarray  # How many the two have together.
    pair: Pair

    @classmethod
    def of(cls, pair: Pair, merge: bool) -> "Cells":
        """With `merge`, near rewards are binned, which bounds the cost."""
        first, second = pair.first, pair.second
        rewards = np.append(first.rewards, second.rewards)
        order = np.argsort(rewards, kind="stable")
        rewards, weights = rewards[order], np.append(first.weights, second.weights)[order]
        bins, centres = binned(rewards, weights) if merge else (np.arange(len(order)), rewards)
        if first.units is None or second.units is None:
            own = np.bincount(bins[order < first.size], minlength=len(centres))
            return cls(centres, None, own, np.bincount(bins), pair)
        cells = np.append(first.units, first.size + second.units)[order]
        own = np.repeat([1, 0], [first.size, second.size])
        return cls(
            centres, sparse.csr_array((weights, (cells, bins))), own, np.ones_like(own), pair
        )

    def draws(self, pairs: int) -> int:
        """How many deals to make, if a table needs so many `pairs`."""
        return _DRAWS if pairs * len(self.rewards) <= _MOST_WORK else _FEWER_DRAWS

    def partners(self, of_cells: np.ndarray) -> np.ndarray:
        """Each cell's entry, moved to the other cell of its paired unit."""
        return np.roll(of_cells, self.pair.first.size, axis=1)

    def estimates(
        self,
        measure: Loss | Risk,
        first: np.ndarray,
        second: np.ndarray,
        rewards: np.ndarray | None = None,
    ) -> Estimates:
        """When the arms hold so many copies of each cell. `rewards` gives each arm its own."""
        rewards = np.stack([self.rewards] * 2) if rewards is None else rewards
        laws, held = self.pair[:2], (first, second)
        risks, moves = zip(
            *(self._scored(measure, *each) for each in zip(rewards, held, laws, strict=True)),
            strict=True,
        )
        if self.pair.paired:
            moves = (moves[0] - self.partners(moves[1]),)
        variances = [
            np.sum(copies * move**2, axis=1) * law.size / max(law.size - 1, 1)
            for move, copies, law in zip(moves, held, laws, strict=False)
        ]
        return Estimates(np.array(risks), np.array(variances), TIE * max(np.ptp(rewards), 1e-300))

    def _scored(
        self, measure: Loss | Risk, rewards: np.ndarray, held: np.ndarray, law: Law
    ) -> tuple[Any, Any]:
        """An arm's risk in each deal, and how far each of its cells moves that."""
        weights = np.asarray(held if self.masses is None else held @ self.masses, float)
        totals = weights.sum(axis=1, keepdims=True)
        if is_mean(measure):
            values = weights @ rewards / totals[:, 0]
            influences = rewards - values[:, None]
        else:
            with jax.enable_x64(True):
                given = *padded(rewards, weights), float(len(law.rewards))
                values, influences = map(np.asarray, risks_and_influences(measure, *given))
            influences = influences[:, : len(rewards)]
        return values, (influences if self.masses is None else influences @ self.masses.T) / totals
