"""Which rounds a study keeps, at each of its horizons."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from jaxbandit._core import checks
from jaxbandit._engine.job import ends_of_rows

Every: TypeAlias = int | str | Iterable[float]

# Twenty to a decade, and round numbers, so that rounds such as 500 and 2,000 are among them.
_DECADE = 10, 11, 12, 14, 16, 18, 20, 22, 25, 28, 32, 36, 40, 45, 50, 56, 63, 70, 80, 90
_LOG_SPACED = [*range(1, 10), *(step * 10**power for power in range(9) for step in _DECADE)]


@dataclass(frozen=True)
class Timeline:
    """The rounds that each job keeps.

    If the horizon `varies`, it is the last axis of a sweep, so jobs take the `horizons` in turn.
    """

    every: int | str | list[int]
    horizons: tuple[int, ...]
    varies: bool = False

    @classmethod
    def of(cls, every: Every, horizon: Any, varies: bool = False) -> "Timeline":
        """Check a user's arguments."""
        horizons = list(horizon) if varies else [horizon]
        if not horizons:
            raise ValueError("horizon must be a number of rounds, or a list of one or more")
        for each in horizons:
            checks.integer("horizon", each, minimum=1)
        return cls(_checked(every, int(max(horizons))), tuple(map(int, horizons)), varies)

    def every_at(self, horizon: int) -> int | tuple[int, ...]:
        """What a job needs: a step, or all the rounds that it keeps."""
        if isinstance(self.every, int):
            return min(self.every, horizon)
        rounds = _LOG_SPACED if isinstance(self.every, str) else self.every
        return *(t for t in rounds if t < horizon), horizon

    @cached_property
    def t(self) -> np.ndarray:
        """The rounds that any job keeps, counting from 1."""
        return np.unique(np.concatenate(self._rounds)) if self.varies else self._rounds[0]

    @property
    def size(self) -> int:
        """The length of `t`, found without making `t`, which may be too long for the memory."""
        longest = max(self.horizons)
        ends = ends_of_rows(self.every_at(longest), longest)
        return len(ends) + sum(each not in ends for each in self.horizons if each < longest)

    @property
    def kept(self) -> np.ndarray:
        """For each horizon, which of `t` it keeps."""
        return np.array([np.isin(self.t, rounds) for rounds in self._rounds])

    def columns(self, job: int) -> slice | np.ndarray:
        """Where a job's rounds are in `t`."""
        if not self.varies:
            return slice(None)
        return np.searchsorted(self.t, self._rounds[job % len(self.horizons)])

    @cached_property
    def _rounds(self) -> list[np.ndarray]:
        def rounds(horizon: int) -> np.ndarray:
            every = self.every_at(horizon)
            if isinstance(every, int):
                return np.minimum(np.arange(every, horizon + every, every), horizon)
            return np.array(every)

        return [rounds(horizon) for horizon in self.horizons]


def _checked(every: Any, longest: int) -> int | str | list[int]:
    if isinstance(every, str):
        if every != "log":
            raise ValueError(f'every must be an integer, "log" or a list of rounds, got {every!r}')
        return every
    if not np.iterable(every):
        checks.integer("every", every, minimum=1)
        return min(int(every), longest)
    rounds = np.array(list(every))
    if rounds.ndim != 1 or rounds.dtype.kind not in "fiu":
        raise TypeError(f"as a list, every must hold the numbers of rounds, got {every!r:.200}")
    # `np.geomspace` gives 99.99999 for 100.
    checks.entries("every", rounds, "rounds from 1 on", lambda t: np.isfinite(t) & (t > 1 - 1e-6))
    return [int(t) for t in np.unique(rounds.round())]
