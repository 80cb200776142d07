"""Playing runs with a compiled program, in calls that are short enough to stop between."""

import functools
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxbandit._engine.job import Job, Outcome, Saved, Span

# How long a compiled call should last. It cannot be interrupted, so with far longer calls Ctrl-C
# would seem dead. With far shorter ones, the cost of calling would show.
_SECONDS_A_CALL = 0.15


@dataclass
class Program:
    call: Callable[[Job, Span, Saved], tuple[Saved, Outcome]]
    saved_shapes: Saved
    width: int  # The most runs in a call.
    rows: int  # The most rows of records that a call returns for each run.
    lockstep: bool
    pace: int = 64  # How many rounds fit in `_SECONDS_A_CALL`. It starts low, and is measured.

    def play(self, job: Job, runs: range, cancelled: Callable[[], bool]) -> Outcome:
        """Play these runs to the horizon. No result depends on how they are cut into calls."""
        horizon, ends, parts = job.game.horizon, job.ends, []
        while runs:
            whole_runs = self.pace // horizon if job.kept <= self.rows else 1
            count = min(len(runs), self.width, self.width if self.lockstep else whole_runs or 1)
            begin, saved, kept = 0, self._nothing, {}
            while begin < horizon:
                if cancelled():
                    raise CancelledError
                # Runs in turn share one saved position, so only a lone run can be cut.
                length = self.pace if self.lockstep or count == 1 else horizon
                first = bisect_right(ends, begin)
                end = min(horizon, begin + length, ends[min(first + self.rows, job.kept) - 1])
                saved, outcome = self._timed(job, Span(runs.start, count, begin, end), saved)
                stop = bisect_left(ends, end) + 1
                for name, rows in outcome.records.items():
                    if name not in kept:
                        kept[name] = np.empty((count, job.kept, *rows.shape[2:]), rows.dtype)
                    kept[name][:, first:stop] = rows[:count, : stop - first]
                begin = end
            parts.append(Outcome(kept, {kind: n[:count] for kind, n in outcome.faults.items()}))
            runs = runs[count:]
        return jax.tree.map(lambda *part: np.concatenate(part), *parts) if parts[1:] else parts[0]

    @functools.cached_property
    def _nothing(self) -> Saved:
        """What a run is given in place of a saved position, when it starts."""
        return jax.device_put([np.zeros(like.shape, like.dtype) for like in self.saved_shapes])

    def _timed(self, job: Job, span: Span, saved: Saved) -> tuple[Saved, Any]:
        """Make one call, and adjust `pace` to the time that it took."""
        start = time.perf_counter()
        saved, outcome = self.call(job, Span(*map(np.int32, span)), saved)
        outcome = jax.tree.map(np.asarray, outcome)
        seconds = time.perf_counter() - start
        rounds = (span.end - span.begin) * (1 if self.lockstep else span.count)
        # Later rounds may cost more, so the pace grows at most fourfold. A call that ended early
        # never lowers it, since its time may be mostly overhead.
        affordable = int(rounds * _SECONDS_A_CALL / seconds)
        least = self.pace if seconds < _SECONDS_A_CALL else 1
        self.pace = max(least, min(4 * rounds, affordable), 1)
        return saved, outcome
