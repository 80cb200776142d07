"""Ending the loop over rounds when a run has finished, and filling in what it did not play."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbandit._core.rarely import most_of_any_run
from jaxbandit._engine.records import RECORDABLE, unplayed


def until_over(begin: Any, end: Any, step: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`fori_loop`, whose carry starts with a position. In lockstep it ends with the last run."""
    if carry[0].over is None:
        return lax.fori_loop(begin, end, step, carry)

    def going_on(loop: tuple[Any, Any]) -> Any:
        return (loop[0] < end) & (most_of_any_run(jnp.int32(~loop[1][0].over)) > 0)

    return lax.while_loop(going_on, lambda loop: (loop[0] + 1, step(*loop)), (begin, carry))[1]


def fill_after_stops(
    records: dict[str, np.ndarray], ends: Sequence[int], rounds: np.ndarray, horizon: int
) -> None:
    """In place. The regret and the probes stay as they were, and nothing is played or paid."""
    for run, played in enumerate(rounds.tolist()):
        if played < horizon:
            last, first = bisect_left(ends, played), bisect_right(ends, played)
            for name, rows in records.items():
                rows[run, first:] = unplayed(rows) if name in RECORDABLE else rows[run, last]
