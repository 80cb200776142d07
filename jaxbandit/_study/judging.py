"""Judging the iterates of `tune` on runs that they were not trained on."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxbandit._numerics.resampling import standard_error, with_replicates
from jaxbandit._study.objective import SIGNS, Measured
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

# Gradients are drawn with the numbers of the steps, and the judges' runs with these.
CHOOSING, REPORTING, PROBING = (np.uint32(2**32 - i) for i in (1, 2, 3))


class Iterate(NamedTuple):
    step: int
    free: Any
    costs: np.ndarray  # What is minimised, and then its replicates. NaN after a fault.

    def lead_over(self, other: "Iterate") -> float:
        """By how many standard errors of their paired difference this one is the better."""
        if np.isnan(other.costs[0]):
            return math.inf
        gains = other.costs - self.costs
        return float(gains[0] / max(standard_error(gains), 1e-6 * abs(self.costs[0]), 1e-30))


class Judge:
    """Plays every iterate on the same runs, so that their differences have little noise."""

    def __init__(
        self,
        play: Callable[[Any, Array], Measured],
        batches: int,
        key: Array,
        of: str,
        risk: Loss | Risk,
        direction: int,
    ) -> None:
        """`play` plays one batch of runs. `direction` turns a value into a cost."""
        self._play, self._batches, self._key = play, batches, key
        self._of, self._risk, self._direction = of, risk, direction
        self.iterates: list[Iterate] = []

    def add(self, step: int, free: Any) -> Iterate:
        self.iterates.append(Iterate(step, free, self._direction * self._values(free, CHOOSING)))
        return self.iterates[-1]

    def best(self) -> Iterate:
        """The latest that is within a standard error of the least cost.

        Among equals the latest has learnt from the most runs, and the least cost is partly luck.
        """
        least = min(self.iterates, key=lambda each: np.nan_to_num(each.costs[0], nan=np.inf))
        return next((each for each in reversed(self.iterates) if least.lead_over(each) <= 1), least)

    def report(self, free: Any) -> tuple[float, float]:
        """The value and its standard error, on runs that had no part in the choice either."""
        values = self._values(free, REPORTING)
        return float(values[0]), float(standard_error(values))

    def history(self) -> dict[int, tuple[float, float]]:
        return {
            step: (self._direction * float(costs[0]), float(standard_error(costs)))
            for step, _, costs in self.iterates
        }

    def _values(self, free: Any, use: Any) -> np.ndarray:
        key, sign = jax.random.fold_in(self._key, use), SIGNS[self._of]
        played = [self._play(free, jax.random.fold_in(key, i)) for i in range(self._batches)]
        outcomes = np.concatenate([each.outcomes + 0 * each.value for each in played])
        return sign * with_replicates(self._risk, sign * outcomes)


def signal_share(gradients: Sequence[Any]) -> float:
    """The share of a gradient's squared length that is not noise, from independent estimates."""
    rows = np.array([ravel_pytree(each)[0] for each in gradients], float)
    squares, total = np.sum(rows**2), np.sum(rows, axis=0)
    shared = (total @ total - squares) / (len(rows) - 1)
    return float(np.clip(shared / squares, 0, 1)) if squares > 0 else 0.0
