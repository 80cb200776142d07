"""The least and the greatest reward that can be, as a user gives them."""

from typing import Any

import numpy as np

Bounds = tuple[float, float]  # An end that is not known is infinite.


def checked_bounds(bounds: Any) -> Bounds:
    try:
        low, high = bounds
        ends = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be a pair, such as (0, 1) or (0, None), got {bounds!r}"
        ) from None
    if not ends[0] < ends[1]:
        raise ValueError(f"bounds must be a lower and then a higher number, got {bounds!r}")
    return ends


def bounds_of(rewards: np.ndarray, given: Any) -> Bounds:
    """The `given` bounds, which must hold the rewards. Where none is given, yes/no has its own."""
    low, high = checked_bounds((None, None) if given is None else given)
    if len(beyond := rewards[(rewards < low) | (rewards > high)]):
        raise ValueError(
            f"the rewards must be within the bounds, from {low:g} to {high:g}, got {beyond[0]} "
            f"({len(beyond):,} of {len(rewards):,} are outside)"
        )
    if (low, high) == (-np.inf, np.inf) and len(rewards) and is_yes_or_no(rewards):
        return min(0.0, rewards.min()), max(1.0, rewards.max())
    return low, high


def is_yes_or_no(rewards: np.ndarray) -> bool:
    """Whether all are 0 or 1, but for rounding. Rewards in tiny units are not rounded zeros."""
    misses = np.minimum(np.abs(rewards), np.abs(rewards - 1))
    return bool(np.all(misses <= 1e-6 * np.abs(rewards).max(initial=0)))
