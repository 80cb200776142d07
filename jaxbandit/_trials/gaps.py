"""What is known of the difference between two arms."""

from typing import NamedTuple

import numpy as np
from scipy import stats

TAIL = 0.025  # Of a 95% interval, on each side.
# The chance of an arm that is not shown to be the better is kept just below that of one that is.
_UNSHOWN = 1 - TAIL - 1e-3


class Gap(NamedTuple):
    """The first arm's value less the second's. The first is shown to be better if `low` > 0."""

    value: float
    low: float
    high: float
    chance: float  # That the first is the better: one less the one-sided p-value.

    @classmethod
    def student(cls, value: float, error: float, freedom: float) -> "Gap":
        reach = stats.t.isf(TAIL, freedom) * error
        chance = stats.t.cdf(value / error, freedom) if error > 0 else (1 + np.sign(value)) / 2
        return cls(value, value - reach, value + reach, chance)

    @classmethod
    def of_draws(cls, value: float, lows: np.ndarray, highs: np.ndarray) -> "Gap":
        """From draws for the lower end and for the upper, which may be the same."""
        chance = (1 + np.mean(np.sign([lows, highs]))) / 2 if value else 0.5
        return cls(value, np.quantile(lows, TAIL), np.quantile(highs, 1 - TAIL), chance)

    def flipped(self) -> "Gap":
        return Gap(-self.value, -self.high, -self.low, 1 - self.chance)

    def no_surer_than(self, other: "Gap") -> "Gap":
        chance = (min if self.value > 0 else max)(self.chance, other.chance)
        return Gap(self.value, min(self.low, other.low), max(self.high, other.high), chance)

    def moved_to(self, other: "Gap") -> "Gap":
        """With each end of the other, unless that would change which arm is shown to be better."""
        low = other.low if (other.low > 0) == (self.low > 0) else self.low
        return self._replace(
            low=low, high=other.high if (other.high < 0) == (self.high < 0) else self.high
        )

    def settled(self, first_may_win: bool, second_may_win: bool) -> "Gap":
        """With an interval that holds the value, and a chance that agrees with the interval."""
        low = min(self.low, self.value, np.inf if first_may_win else 0)
        high = max(self.high, self.value, -np.inf if second_may_win else 0)
        allowed = (1 - TAIL, 1) if low > 0 else (0, TAIL) if high < 0 else (1 - _UNSHOWN, _UNSHOWN)
        return Gap(self.value, low, high, float(np.clip(self.chance, *allowed)))
