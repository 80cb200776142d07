"""Plausible values of an arm's mean and risk, by a Bayesian bootstrap with an imagined reward.

A plain bootstrap knows of no reward beyond those seen, so its intervals for a tail are far too
narrow. Ours draws twice: with one more reward below them all, and with one above. For clicks that
gives the interval of Clopper and Pearson.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit._core.bounds import Bounds, is_yes_or_no
from jaxbandit._core.edits import fresh_jit
from jaxbandit._numerics.risk import risk_of_sorted
from jaxbandit.losses import Loss, is_mean
from jaxbandit.risks import Risk

# The number of bootstrap draws. With 2,000, a probability near 97.5% has a standard error of 0.35
# percentage points. Time and memory grow in proportion.
DRAWS = 2000
_FEWER_DRAWS, _MANY_ARMS = 600, 200
# An arm with fewer rows or blocks than this is marked `too_few`. Fewer rewards say little of their
# own spread, so such an arm also borrows that of the other arms.
FEW = 5
# A risk is fragile if one imagined reward pulls it more than this share of the way to that reward,
# as happens to the CVaR at 0.01 of 30 rows. Near 0 every arm would be marked, and at 1 none would.
_FRAGILE_PULL = 0.6
# Up to this many distinct rewards, the bootstrap is exact. More are binned, to bound its cost.
_MOST_UNBINNED = 256


class Plausible(NamedTuple):
    """An arm's bootstrap draws. A last axis of 2 is the mean, then the risk."""

    low: np.ndarray  # (DRAWS, 2), with the imagined reward below those seen.
    high: np.ndarray  # (DRAWS, 2), with the imagined reward above them.

    def ends(self) -> np.ndarray:
        """95% intervals, with the two ends along the first axis."""
        return np.stack(
            [np.quantile(self.low, 0.025, axis=0), np.quantile(self.high, 0.975, axis=0)]
        )


def within(
    bounds: Bounds, ends: np.ndarray, values: np.ndarray, measure: Loss | Risk
) -> np.ndarray:
    """Intervals that hold their `values`, and reach no further than the bounds allow."""
    ends = np.stack([np.minimum(ends[0], values), np.maximum(ends[1], values)])
    clipped = np.clip(ends, np.minimum(bounds[0], values), np.maximum(bounds[1], values))
    # A mean lies within the range of the rewards, and so does a risk that scales with them.
    # Others, such as the mean less the variance, may lie outside it.
    return np.where([True, measure._traits().scales], clipped, ends)


class Pooled(NamedTuple):
    """What the rewards of all arms together say of the range and spread of any one arm's."""

    floor: float  # No reward can be lower.
    ceiling: float  # No reward can be higher.
    yes_or_no: bool
    least: float  # The lowest reward that was seen.
    most: float  # The highest reward that was seen.
    spread: float  # The standard deviation of the rewards around their own arm's mean.

    @classmethod
    def of(cls, rewards: np.ndarray, bounds: Bounds, arms: np.ndarray | None = None) -> "Pooled":
        arms = np.zeros(len(rewards), int) if arms is None else arms
        counts = np.bincount(arms)
        squares = np.sum((rewards - (np.bincount(arms, rewards) / counts)[arms]) ** 2)
        spread = np.sqrt(squares / max(len(rewards) - len(counts), 1))
        yes_or_no = is_yes_or_no(rewards) and np.allclose(bounds, [0, 1], atol=1e-6)
        return cls(*bounds, yes_or_no, rewards.min(), rewards.max(), spread)

    def imagined(self, rewards: np.ndarray) -> np.ndarray:
        """The two rewards to imagine for an arm: one below its `rewards`, and one above."""
        limits = np.array([self.floor, self.ceiling])
        if self.yes_or_no:
            return limits
        ends, borrows = np.array([rewards.min(), rewards.max()]), len(rewards) < FEW
        if ends[0] == ends[1] and not (borrows and self.spread):
            ends, borrows = np.where(np.isfinite(limits), limits, [self.least, self.most]), True
        beyond = distances_beyond(rewards, borrows * self.spread)
        return np.clip(ends + beyond * [-1, 1], *limits)


def draws_for(arms: int) -> int:
    """A table of very many arms gets fewer, to bound its time."""
    return DRAWS if arms <= _MANY_ARMS else _FEWER_DRAWS


def bootstrap_rows(
    measure: Loss | Risk,
    rewards: np.ndarray,
    weights: np.ndarray,
    imagined: np.ndarray,
    rng: np.random.Generator,
    imagined_weight: float = 1.0,
    count: int = DRAWS,
) -> Plausible:
    """Bootstrap one arm whose rows are independent, and each have a positive weight."""
    order = np.argsort(rewards)
    rewards, weights = rewards[order], weights[order]
    bins, centres = binned(rewards, weights)
    totals, squares = (np.bincount(bins, each) for each in (weights, weights**2))
    shapes, scales = np.append(totals**2 / squares, 1), np.append(squares / totals, imagined_weight)
    # Each row's weight is multiplied by an exponential draw. A bin's total of those is drawn at
    # once, from the gamma law of the same mean and variance. The last draw is the imagined row's.
    draws = rng.standard_gamma(shapes, (count, len(scales))) * scales
    low = mean_and_risk(measure, np.append(imagined[0], centres), np.roll(draws, 1, axis=1))
    high = mean_and_risk(measure, np.append(centres, imagined[1]), draws)
    return Plausible(low, high)


def estimated(
    measure: Loss | Risk,
    rewards: np.ndarray,
    weights: np.ndarray,
    imagined: np.ndarray,
    weight: float,
) -> tuple[np.ndarray, Any]:
    """The mean and the risk of sorted rewards, and whether the risk is fragile.

    It is fragile if either imagined reward, added with this `weight`, would pull the risk most of
    the way to itself. The sample is then too small to say much of such a measure.
    """
    ends = min(imagined[0], rewards[0]), max(imagined[1], rewards[-1])
    laws = np.stack([np.r_[0, weights, 0], np.r_[weight, weights, 0], np.r_[0, weights, weight]])
    values = mean_and_risk(measure, np.r_[ends[0], rewards, ends[1]], laws)
    pulls, distances = (values[1:, 1] - values[0, 1]) * [-1, 1], (ends - values[0, 1]) * [-1, 1]
    room = distances > 1e-9 * np.max(np.abs(ends))
    return values[0], np.any(
        room & (pulls > _FRAGILE_PULL * distances)
    ) & measure._traits().residual_only


def binned(rewards: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge neighbours among sorted rewards. Return each reward's bin, and each bin's mean.

    Equal rewards share a bin. If that leaves many bins, each is widened to span half the standard
    error of a quantile, so that a million rewards cost what 6,000 do.
    """
    n, starts = len(rewards), np.append(True, np.diff(rewards) > 0)
    if len(firsts := np.flatnonzero(starts)) > _MOST_UNBINNED:
        spans = np.floor(4 * np.sqrt(n) * np.arcsin(np.sqrt((firsts + 0.5) / n)))
        starts[firsts[1:]] = np.diff(spans) > 0
    bins, least = np.cumsum(starts) - 1, rewards[starts]
    above = np.bincount(bins, weights * (rewards - least[bins]))
    return bins, least + above / np.bincount(bins, weights)


def mean_and_risk(measure: Loss | Risk, rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean and the risk of sorted rewards, under each row of `weights`."""
    means = weights @ rewards / weights.sum(axis=1)
    if is_mean(measure):
        return np.stack([means, means], axis=1)
    with jax.enable_x64(True):
        risks = np.asarray(_risks(measure, *padded(rewards, weights)))
    if not np.isfinite(risks).all():
        raise ValueError(
            f"{measure!r} has no finite value on these rewards, or on those that are imagined "
            f"beyond them (from {rewards[0]:.4g} to {rewards[-1]:.4g} in all). If it needs a "
            "narrower range, as a logarithm does, give bounds within which it is finite"
        )
    return np.stack([means, risks], axis=1)


def padded(rewards: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To a power of two, so that arms of unequal sizes share a compiled program."""
    spare = max(1 << (len(rewards) - 1).bit_length(), 32) - len(rewards)
    return np.pad(rewards, (0, spare), "edge"), np.pad(weights, ((0, 0), (0, spare)))


def distances_beyond(values: np.ndarray, least_spread: float = 0.0) -> np.ndarray:
    """How far below the lowest value, and above the highest, to imagine another.

    Each side has its own standard deviation, measured from the median. The distance is 1.5 of
    those. A small sample may hide a long tail, so under 32 values it grows, up to 4. These numbers
    were chosen on the negated lognormal law. Smaller ones let the intervals miss a long tail, and
    larger ones widen them. `python -m benchmarks intervals` measures their coverage.
    """
    offsets, n = values - np.median(values), len(values)
    squares = np.array([np.sum(side(offsets, 0) ** 2) for side in (np.minimum, np.maximum)])
    spreads = np.sqrt(2 * squares / max(n - 1, 1))
    # Rewards that are mostly equal may show no spread at all on one side.
    spreads = np.maximum(spreads, max(least_spread, spreads.max() / 4))
    return spreads * np.clip(0.75 + 24 / n, 1.5, 4)


@fresh_jit
def _risks(measure: Loss | Risk, rewards: Array, weights: Array) -> Array:
    # Taking 50 rows at a time keeps the work in the processor's cache.
    return jax.lax.map(lambda row: risk_of_sorted(measure, rewards, row), weights, batch_size=50)
