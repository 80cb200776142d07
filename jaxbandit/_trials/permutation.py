"""The studentised permutation test of Chung and Romano (2013), for any risk measure.

It is exact when two arms have one law, and holds in the limit when only their risks are equal. Its
quantiles also give an interval for the difference (Pauly, Asendorf and Konietschke, 2016).
"""

import functools
import itertools
import math

import numpy as np
from scipy import special

from jaxbandit._trials.gaps import TAIL, Gap
from jaxbandit._trials.pairs import TIE, Cells, Pair
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk


def relabellings(pair: Pair) -> int:
    """How many there are, or a number beyond all need."""
    first, second = min(pair.first.size, 200), min(pair.second.size, 200)
    return 2**first if pair.paired else math.comb(first + second, first)


def permuted(pair: Pair, measure: Loss | Risk, value: float, pairs: int, shift: float = 0.0) -> Gap:
    """The test of equal risks, after the first arm is lowered by `shift`.

    `value` is the difference of the risks, and `pairs` how many such tests a table needs.
    """
    (error,), first = pair.observed(measure).errors, pair.first
    cells = Cells.of(pair._replace(first=first._replace(rewards=first.rewards - shift)), merge=True)
    draws = cells.draws(pairs)
    given, count = _relabelled(cells, draws)
    ratios = np.sort(cells.estimates(measure, given, cells.copies - given).ratios()[:count])
    slack, seen = TIE * 1e3 * (1 + np.abs(ratios)), (value - shift) / error
    beyond = int(TAIL * count + TIE)
    low, high = (ratios + slack)[-1 - beyond], (ratios - slack)[beyond]
    # Ties count as half in the chance. The ends count them in full, which keeps the test exact.
    chance = np.mean([ratios + slack < seen, ratios - slack < seen]) if value else 0.5
    if count == draws and min(chance, 1 - chance) < 1 / draws:  # Beyond what the draws can show.
        tail = special.stdtr(first.size + pair.second.size * (not pair.paired) - 2, seen)
        chance = max(chance, tail) if value > 0 else min(chance, tail)
    return Gap(value, value - low * error, value - high * error, chance)


def _relabelled(cells: Cells, draws: int) -> tuple[np.ndarray, int]:
    """The first arm's copies of each cell in each relabelling, and how many of those count."""
    sizes = cells.pair.first.size, cells.pair.second.size
    if cells.masses is None and sum(sizes) > 256:
        rng = np.random.default_rng(0)
        dealt = rng.multivariate_hypergeometric(cells.copies, sizes[0], draws - 1)
        return np.vstack([cells.own, dealt]), draws
    chosen, count = _choices(*sizes, cells.pair.paired, draws)
    if cells.masses is None:
        chosen = np.add.reduceat(chosen, np.cumsum(cells.copies) - cells.copies, axis=1)
    return (chosen if count < draws else np.vstack([cells.own, chosen[1:]])), count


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
