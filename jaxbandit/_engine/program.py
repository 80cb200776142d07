"""Playing runs with a compiled program, in calls that are short enough to stop between."""

import functools
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxbandit._engine.job import Job, Outcome, Saved, Span
from jaxbandit._engine.stopping import fill_after_stops

# How long a compiled call should last. It cannot be interrupted, so with far longer calls Ctrl-C
# would seem dead. With far shorter ones, the cost of calling would show.
_SECONDS_A_CALL = 0.15
# A call also has an overhead, for copying the position, which grows with the horizon and with the
# machine's load. So one call in this many is as short as can be, to measure it.
_CALLS_A_MEASUREMENT = 32
# The rounds of a call get three times its overhead, up to this multiple of the usual time.
_LONGEST = 7


@dataclass
class Program:
    call: Callable[[Job, Span, Saved], tuple[Saved, Outcome]]
    saved_shapes: Saved
    width: int  # The most runs in a call.
    rows: int  # The most rows of records that a call returns for each run.
    lockstep: bool
    block: int = 1  # A call can end only at a multiple of this many rounds, or at the horizon.
    varied: Collection[int] = ()  # The leaves of the job that have a row for each run.
    pace: int = 64  # How many rounds fit in the time of a call. It starts low, and is measured.
    overhead: float = 0.0  # The seconds that the shortest call last took.

    def play(self, job: Job, runs: Sequence[int], cancelled: Callable[[], bool]) -> Outcome:
        """Play these runs to the horizon. No result depends on how they are cut into calls."""
        parts, hopeful = [], not self.lockstep and job.can_finish
        while len(runs):
            whole_runs = self.pace // job.game.horizon if job.kept <= self.rows else 1
            if hopeful:
                count, play = self.width, self._play_hopefully
            else:
                count = min(self.width, self.width if self.lockstep else whole_runs or 1)
                play = self._play_together
            parts.append(play(job, runs[:count], cancelled))
            runs = runs[count:]
        return jax.tree.map(lambda *part: np.concatenate(part), *parts) if parts[1:] else parts[0]

    def _play_hopefully(
        self, job: Job, runs: Sequence[int], cancelled: Callable[[], bool]
    ) -> Outcome:
        """Runs that can finish share one call. Any that outlasts it is played again alone."""
        until = min(max(self.pace // len(runs), 1), job.ends[self.rows - 1], job.game.horizon)
        outcome = self._play_together(job, runs, cancelled, until)
        for index in np.flatnonzero(
            outcome.ending["cut_short"] & (until < job.game.horizon)
        ).tolist():
            alone = self._play_together(job, runs[index : index + 1], cancelled)
            for ours, its in zip(*map(jax.tree.leaves, (outcome, alone)), strict=True):
                ours[index] = its[0]
        return outcome

    def _play_together(
        self, job: Job, runs: Sequence[int], cancelled: Callable[[], bool], until: int = 0
    ) -> Outcome:
        """By default up to the horizon."""
        horizon, ends, count = until or job.game.horizon, job.ends, len(runs)
        begin, calls, saved, kept = 0, 0, self._nothing, {}
        while begin < horizon:
            if cancelled():
                raise CancelledError
            if calls == 1:  # Otherwise every call would copy its tables again.
                job = jax.device_put(job)
            # Runs in turn share one saved position, so only a lone run can be cut.
            length = self.pace if self.lockstep or count == 1 else horizon
            length = 1 if calls % _CALLS_A_MEASUREMENT == 1 else length
            first = bisect_right(ends, begin)
            end = min(begin + length, ends[min(first + self.rows, job.kept) - 1])
            if end < horizon:
                end = max(begin + self.block, end - end % self.block)
            end = min(end, horizon)
            saved, outcome = self._timed(job, Span.of(runs, self.width, begin, end), saved)
            stop = bisect_left(ends, end) + 1
            for name, rows in outcome.records.items():
                if name not in kept:
                    kept[name] = np.empty((count, job.kept, *rows.shape[2:]), rows.dtype)
                kept[name][:, first:stop] = rows[:count, : stop - first]
            begin, calls = end, calls + 1
            if "cut_short" in outcome.ending and not outcome.ending["cut_short"][:count].any():
                break
        faults, ending = (
            {name: a[:count].copy() for name, a in part.items()} for part in outcome[1:]
        )
        if "cut_short" in ending:
            fill_after_stops(kept, ends, ending["rounds"], job.game.horizon)
        return Outcome(kept, faults, ending)

    @functools.cached_property
    def _nothing(self) -> Saved:
        """What a run is given in place of a saved position, when it starts."""
        return jax.device_put([np.zeros(like.shape, like.dtype) for like in self.saved_shapes])

    def _timed(self, job: Job, span: Span, saved: Saved) -> tuple[Saved, Any]:
        """Make one call, and adjust `pace` to the time that it took."""
        start = time.perf_counter()
        saved, outcome = self.call(job, span, saved)
        outcome = jax.tree.map(np.asarray, outcome)
        seconds = time.perf_counter() - start
        rounds = int(span.end - span.begin) * (1 if self.lockstep else int(span.count))
        shortest = span.begin > 0 and rounds <= self.block
        if "cut_short" in outcome.ending:
            played = np.maximum(outcome.ending["rounds"][: span.count] - span.begin, 1)
            rounds = int(played.max() if self.lockstep else played.sum())
        if shortest:
            self.overhead = seconds
        allowed = min(max(3 * self.overhead, _SECONDS_A_CALL), _LONGEST * _SECONDS_A_CALL)
        seconds = max(seconds - self.overhead, 1e-6)
        # Later rounds may cost more, so the pace grows at most fourfold. A call that ended early
        # never lowers it, since its time may be mostly overhead.
        affordable = int(rounds * allowed / seconds)
        least = self.pace if seconds < allowed else 1
        self.pace = max(least, min(4 * rounds, affordable), 1)
        return saved, outcome
