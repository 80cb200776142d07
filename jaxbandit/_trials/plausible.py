"""Plausible values of an arm's mean and risk, by a Bayesian bootstrap with an imagined reward.

A plain bootstrap knows of no reward beyond those seen, so its intervals for a tail are far too
narrow. Ours draws twice: with one more reward below them all, and with one above. For clicks that
gives the interval of Clopper and Pearson.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit._core.edits import fresh_jit
from jaxbandit._numerics.risk import risk_of_sorted
from jaxbandit.losses import Loss, Mean
from jaxbandit.risks import Risk

DRAWS = 2000
FEW = 5  # Fewer rewards than this do not show their own spread.
_LEANING = 0.6
_UNBINNED = 256


class Plausible(NamedTuple):
    """The last axis of each array holds the mean and the risk."""

    value: np.ndarray
    low: np.ndarray  # Draws with the imagined reward below,
    high: np.ndarray  # and above.
    leaning: np.ndarray  # Whether that one reward all but decides the risk.

    def interval(self, bounds: "Bounds", measure: Loss | Risk) -> np.ndarray:
        """95% intervals, with the two ends along the first axis."""
        low = np.minimum(np.quantile(self.low, 0.025, axis=-2), self.value)
        ends = np.stack([low, np.maximum(np.quantile(self.high, 0.975, axis=-2), self.value)])
        clipped = np.clip(
            ends, np.minimum(bounds.floor, self.value), np.maximum(bounds.ceiling, self.value)
        )
        return np.where([True, measure._traits().scales], clipped, ends)


class Bounds(NamedTuple):
    """What all rewards together say of an arm that has too few to speak for itself."""

    floor: float
    ceiling: float
    least: float
    most: float
    spread: float  # Within an arm.

    @classmethod
    def of(cls, rewards: np.ndarray, arms: np.ndarray | None = None) -> "Bounds":
        arms = np.zeros(len(rewards), int) if arms is None else arms
        counts = np.bincount(arms)
        squares = np.sum((rewards - (np.bincount(arms, rewards) / counts)[arms]) ** 2)
        spread = np.sqrt(squares / max(len(rewards) - len(counts), 1))
        ceiling = 1 if np.isin(rewards, (0, 1)).all() else np.inf
        floor = 0 if rewards.min() == 0 or ceiling == 1 else -np.inf
        return cls(floor, ceiling, rewards.min(), rewards.max(), spread)

    def imagined(self, rewards: np.ndarray) -> np.ndarray:
        """The low reward and the high one."""
        if self.ceiling == 1:
            return np.array([0.0, 1.0])
        ends, pooled = np.array([rewards.min(), rewards.max()]), len(rewards) < FEW
        if ends[0] == ends[1] and not (pooled and self.spread):
            ends, pooled = np.array([self.least, self.most]), True
        return np.maximum(ends + reach(rewards, pooled * self.spread) * [-1, 1], self.floor)


def independent(
    measure: Loss | Risk,
    rewards: np.ndarray,
    weights: np.ndarray,
    imagined: np.ndarray,
    rng: np.random.Generator,
) -> Plausible:
    """For rows that were drawn independently, and each count by a positive weight."""
    order = np.argsort(rewards)
    rewards, weights = rewards[order], weights[order]
    bins, centres = binned(rewards, weights)
    totals, squares = (np.append(np.bincount(bins, w), w.sum()) for w in (weights, weights**2))
    scales = squares / totals
    # A bin's total of exponential weights is a gamma draw. The imagined row counts as a usual one.
    draws = rng.standard_gamma(np.append((totals / scales)[:-1], 1), (DRAWS, len(scales))) * scales
    low = measured(measure, np.append(imagined[0], centres), np.roll(draws, 1, axis=1))
    high = measured(measure, np.append(centres, imagined[1]), draws)
    value, leaning = judged(measure, rewards, weights, imagined, scales[-1])
    return Plausible(value, low, high, leaning)


def judged(
    measure: Loss | Risk,
    rewards: np.ndarray,
    weights: np.ndarray,
    imagined: np.ndarray,
    weight: float,
) -> tuple[np.ndarray, Any]:
    """The mean and risk of rising rewards, and whether one more would move the risk most of the way
    to itself. A sample that small says little of such a measure.
    """
    ends = min(imagined[0], rewards[0]), max(imagined[1], rewards[-1])
    laws = np.stack([np.r_[0, weights, 0], np.r_[weight, weights, 0], np.r_[0, weights, weight]])
    values = measured(measure, np.r_[ends[0], rewards, ends[1]], laws)
    moves, ways = (values[1:, 1] - values[0, 1]) * [-1, 1], (ends - values[0, 1]) * [-1, 1]
    room = ways > 1e-9 * np.max(np.abs(ends))
    return values[0], np.any(room & (moves > _LEANING * ways)) & measure._traits().residual_only


def binned(rewards: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bin of each of the rising rewards, and the mean of each bin.

    Equal rewards share one. If that leaves many, each spans half a standard error of a quantile,
    so a million rewards cost what 6,000 do.
    """
    n, starts = len(rewards), np.append(True, np.diff(rewards) > 0)
    if len(firsts := np.flatnonzero(starts)) > _UNBINNED:
        spans = np.floor(4 * np.sqrt(n) * np.arcsin(np.sqrt((firsts + 0.5) / n)))
        starts[firsts[1:]] = np.diff(spans) > 0
    bins, least = np.cumsum(starts) - 1, rewards[starts]
    above = np.bincount(bins, weights * (rewards - least[bins]))
    return bins, least + above / np.bincount(bins, weights)


def measured(measure: Loss | Risk, rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean and the risk of rising rewards, under each row of weights."""
    means = weights @ rewards / weights.sum(axis=1)
    if type(measure) is Mean:
        return np.stack([means, means], axis=1)
    # Few sizes, so that unequal arms share a compilation.
    spare = max(1 << (len(rewards) - 1).bit_length(), 32) - len(rewards)
    law = np.pad(rewards, (0, spare), "edge"), np.pad(weights, ((0, 0), (0, spare)))
    with jax.enable_x64(True):
        risks = np.asarray(_risks(measure, *law))
    if not np.isfinite(risks).all():
        raise ValueError(f"{measure!r} has no finite value on these rewards")
    return np.stack([means, risks], axis=1)


def reach(values: np.ndarray, least_spread: float = 0.0) -> np.ndarray:
    """How far below the lowest value, and above the highest, to imagine another.

    Each side has its own spread. A small sample may not show a long tail, so it reaches further.
    """
    offsets, n = values - np.median(values), len(values)
    squares = np.array([np.sum(side(offsets, 0) ** 2) for side in (np.minimum, np.maximum)])
    spreads = np.sqrt(2 * squares / max(n - 1, 1))
    # Rewards that are mostly equal may show no spread at all on one side.
    spreads = np.maximum(spreads, max(least_spread, spreads.max() / 4))
    return spreads * np.clip(0.75 + 24 / n, 1.5, 4)


@fresh_jit
def _risks(measure: Loss | Risk, rewards: Array, weights: Array) -> Array:
    # A few rows at a time stay in the processor's cache.
    return jax.lax.map(lambda row: risk_of_sorted(measure, rewards, row), weights, batch_size=50)
