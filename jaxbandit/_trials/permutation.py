"""The studentised permutation test of Chung and Romano (2013), for any risk measure.

It is exact when two arms have one law, and holds in the limit when only their risks are equal. Its
quantiles also give an interval for the difference (Pauly, Asendorf and Konietschke, 2016).
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse, special

from jaxbandit._numerics.influence import risks_and_influences
from jaxbandit._trials.gaps import TAIL, Gap
from jaxbandit._trials.plausible import binned, padded
from jaxbandit.losses import Loss, is_mean
from jaxbandit.risks import Risk

# The relabellings, the true one included. A table of many pairs, or of long arms, gets the fewer.
_DRAWS, _FEWER_DRAWS, _MOST_WORK = 2000, 400, 20_000
_TIE = 1e-9


class Law(NamedTuple):
    """An arm's rewards in rising order, with their weights."""

    rewards: np.ndarray
    weights: np.ndarray
    units: np.ndarray | None  # Which rows move together, numbered from 0. By default none do.

    @property
    def size(self) -> int:
        return len(self.rewards) if self.units is None else int(self.units.max()) + 1


class Pair(NamedTuple):
    first: Law
    second: Law
    paired: bool  # Whether both have the same units, within each of which the labels are swapped.

    def relabellings(self) -> int:
        """How many there are, or a number beyond all need."""
        first, second = min(self.first.size, 200), min(self.second.size, 200)
        return 2**first if self.paired else math.comb(first + second, first)

    def welch(self, measure: Loss | Risk, value: float) -> Gap:
        """By Student's law, for a great many units or for very few."""
        variances = _Cells.of(self, merge=False).observed(measure)
        freedoms = np.maximum([self.first.size - 1, self.second.size - 1], 1)[: len(variances)]
        shares = variances / variances.sum() if variances.any() else np.ones_like(variances)
        return Gap.student(
            value, np.sqrt(variances.sum()), max(1 / np.sum(shares**2 / freedoms), 1)
        )

    def permuted(self, measure: Loss | Risk, value: float, pairs: int, shift: float = 0.0) -> Gap:
        """The test of equal risks, after the first arm is lowered by `shift`.

        `value` is the difference of the risks, and `pairs` how many such tests a table needs.
        """
        scale = max(np.ptp(np.append(self.first.rewards, self.second.rewards)), 1e-300)
        least = _TIE * scale  # So that samples without spread can still be ranked.
        error = max(np.sqrt(_Cells.of(self, merge=False).observed(measure).sum()), least)
        lowered = self._replace(first=self.first._replace(rewards=self.first.rewards - shift))
        cells = _Cells.of(lowered, merge=True)
        draws = _DRAWS if pairs * len(cells.rewards) <= _MOST_WORK else _FEWER_DRAWS
        given, count = cells.relabelled(draws)
        differences, variances = cells.statistics(measure, given)
        differences = np.where(np.abs(differences) > least, differences, 0)
        ratios = np.sort((differences / np.maximum(np.sqrt(variances.sum(axis=0)), least))[:count])
        slack, seen = _TIE * 1e3 * (1 + np.abs(ratios)), (value - shift) / error
        beyond = int(TAIL * count + _TIE)
        low, high = (ratios + slack)[-1 - beyond], (ratios - slack)[beyond]
        # Ties count as half in the chance. The ends count them in full, which keeps the test exact.
        chance = np.mean([ratios + slack < seen, ratios - slack < seen]) if value else 0.5
        if (
            count == draws and min(chance, 1 - chance) < 1 / draws
        ):  # Beyond what the draws can show.
            tail = special.stdtr(self.first.size + self.second.size * (not self.paired) - 2, seen)
            chance = max(chance, tail) if value > 0 else min(chance, tail)
        return Gap(value, value - low * error, value - high * error, chance)


class _Cells(NamedTuple):
    """Both arms' rewards, as the cells that a relabelling deals out."""

    rewards: np.ndarray  # Rising.
    masses: Any  # (cells, rewards), or None if each reward is a cell.
    own: np.ndarray  # How many copies of each cell the first arm has.
    copies: np.ndarray  # How many the two have together.
    pair: Pair

    @classmethod
    def of(cls, pair: Pair, merge: bool) -> "_Cells":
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

    def observed(self, measure: Loss | Risk) -> np.ndarray:
        return self.statistics(measure, self.own[None])[1][:, 0]

    def relabelled(self, draws: int) -> tuple[np.ndarray, int]:
        """The first arm's copies of each cell in each relabelling, and how many of those count."""
        sizes = self.pair.first.size, self.pair.second.size
        if self.masses is None and sum(sizes) > 256:
            rng = np.random.default_rng(0)
            dealt = rng.multivariate_hypergeometric(self.copies, sizes[0], draws - 1)
            return np.vstack([self.own, dealt]), draws
        chosen, count = _choices(*sizes, self.pair.paired, draws)
        if self.masses is None:
            chosen = np.add.reduceat(chosen, np.cumsum(self.copies) - self.copies, axis=1)
        return (chosen if count < draws else np.vstack([self.own, chosen[1:]])), count

    def statistics(self, measure: Loss | Risk, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The differences of the risks, and the one or two parts of their variances."""
        laws, held = (self.pair.first, self.pair.second), (given, self.copies - given)
        values, scores = zip(
            *map(functools.partial(self._scored, measure), held, laws), strict=True
        )
        corrections = np.array([[law.size / max(law.size - 1, 1)] for law in laws])
        if self.pair.paired:
            moves = (held[0] * scores[0] - held[1] * scores[1]).reshape(len(given), 2, -1)
            return values[0] - values[1], corrections[:1] * np.sum(moves.sum(axis=1) ** 2, axis=1)
        squares = [np.sum(n * score**2, axis=1) for n, score in zip(held, scores, strict=True)]
        return values[0] - values[1], corrections * squares

    def _scored(self, measure: Loss | Risk, held: np.ndarray, law: Law) -> tuple[Any, Any]:
        """An arm's risk in each relabelling, and how far each of its cells moves that."""
        weights = np.asarray(held if self.masses is None else held @ self.masses, float)
        totals = weights.sum(axis=1, keepdims=True)
        if is_mean(measure):
            values = weights @ self.rewards / totals[:, 0]
            influences = self.rewards - values[:, None]
        else:
            with jax.enable_x64(True):
                given = *padded(self.rewards, weights), float(len(law.rewards))
                values, influences = map(np.asarray, risks_and_influences(measure, *given))
            influences = influences[:, : len(self.rewards)]
        return values, (influences if self.masses is None else influences @ self.masses.T) / totals


@functools.lru_cache(maxsize=16)
def _choices(first: int, second: int, paired: bool, draws: int) -> tuple[np.ndarray, int]:
    """Which units go to the first arm: in all ways if there are fewer than `draws`, or at random.

    There are always `draws` rows, so that one compiled program serves, and also their true count.
    """
    rng, count = np.random.default_rng(0), 2**first if paired else math.comb(first + second, first)
    if paired:
        ways = list(itertools.product((0, 1), repeat=first)) if count < draws else None
        kept = np.array(ways) if ways else rng.integers(2, size=(draws, first))
        chosen = np.hstack([kept, 1 - kept])
    elif count < draws:
        places = np.array(list(itertools.combinations(range(first + second), first)))
        chosen = np.eye(first + second, dtype=int)[places].sum(axis=1)
    else:
        chosen = rng.permuted(np.tile(np.repeat([1, 0], [first, second]), (draws, 1)), axis=1)
    return np.resize(chosen, (draws, first + second)), min(count, draws)
