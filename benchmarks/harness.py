"""Timing. Each measurement gets a fresh process, with its own cores and peak memory."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np


class Timing(NamedTuple):
    rate: float  # Rounds a second, after compilation.
    regret: float  # The mean, at the horizon.
    compilation: float = 0.0  # Seconds.
    peak: float = 0.0  # GB of host memory, for the whole process.
    error: float = 0.0  # The standard error of the regret.


Work = tuple[Callable[[], Any], int]
"""A function that returns final regrets, and the rounds that it plays."""


def timed(play: Callable[[], Any], rounds: int, repeats: int = 3) -> Timing:
    """The best of a few calls of `play`, which returns final regrets, after one that compiles."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        regrets = np.asarray(play())
        seconds.append(time.perf_counter() - start)
    best = min(seconds[1:] or seconds)
    error = float(np.std(regrets) / max(1, regrets.size - 1) ** 0.5)
    return Timing(rounds / best, float(np.mean(regrets)), max(0, seconds[0] - best), error=error)


def timed_by_turns(*works: Work, turns: int = 5) -> list[Timing]:
    """For close rates, which a slow spell of the machine must hit alike."""
    first, *later = ([timed(*work, repeats=1) for work in works] for _ in range(turns))
    best = [max(timing.rate for timing in column) for column in zip(first, *later, strict=True)]
    peak = peak_memory()
    return [each._replace(rate=rate, peak=peak) for each, rate in zip(first, best, strict=True)]


def isolated(fn: Callable[..., Any], *args: Any, cores: int | None = 1) -> Any:
    """Call `fn` in a new process that may use only so many cores, or with None all of them."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_with_peak, fn, *args).result()
    finally:
        os.sched_setaffinity(0, allowed)


def _with_peak(fn: Callable[..., Any], *args: Any) -> Any:
    result = fn(*args)
    return result._replace(peak=peak_memory()) if isinstance(result, Timing) else result


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def heading(title: str, ratio: str) -> None:
    print(f"\n### {title}\n\n| | Rounds/s | {ratio} | Regret | Compile (s) | Peak (GB) |")
    print("|---|--:|--:|--:|--:|--:|")


def row(name: str, timing: Timing, baseline: Timing) -> None:
    rate, regret, compilation, peak, error = timing
    ratio = float(f"{rate / baseline.rate:.3g}")
    rate = float(f"{rate:.3g}")
    mean = f"{regret:,.0f} ± {error:.0f}" if error >= 0.5 else f"{regret:,.0f}"
    print(f"| {name} | {rate:,.0f} | {ratio:,g} | {mean} | {compilation:.1f} | {peak:.2f} |")
