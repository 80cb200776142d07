"""How the cost of a round grows with the horizon, for every policy and family of environments.

`python -m benchmarks.growth [NAME ...]` times only the cases with those names.
"""

import sys
import time
from collections.abc import Sequence

import jaxbandit as jb
from benchmarks.families import ENVS, POLICIES, job_of
from benchmarks.harness import isolated
from jaxbandit._engine.strategy import Strategy, compile_program

HORIZON, WIDTH = 4000, 4
# These have costly rounds, and get a shorter run.
_SHORTER = {"Generic": 400, "Exact-d50": 500, "Exact-discount": 1000, "AutoBandit-discount": 2000}


def microseconds(name: str, lockstep: bool) -> list[float]:
    """Of a round of one run, at the horizon and at ten times that, timed by turns."""
    horizon, plays = _SHORTER.get(name, HORIZON), []
    for rounds in (horizon, 10 * horizon):
        case = POLICIES[name]() if name in POLICIES else (jb.Uniform(), ENVS[name](rounds))
        job, runs = job_of(*case, rounds), WIDTH if lockstep else 10 * horizon // rounds
        plays.append((compile_program(Strategy(lockstep, runs), job), job, runs))
    turns: list[list[float]] = []
    deadline = time.perf_counter() + 1
    while len(turns) < 2 or (len(turns) < 6 and time.perf_counter() < deadline):
        turns.append([])
        for program, job, runs in plays:
            start = time.perf_counter()
            program.play(job, range(runs), cancelled=lambda: False)
            turns[-1].append(1e6 * (time.perf_counter() - start) / runs / job.game.horizon)
    return list(map(min, zip(*turns, strict=True)))


def _both_ways(name: str) -> list[list[float]]:
    return [microseconds(name, lockstep) for lockstep in (False, True)]


def growth(names: Sequence[str] = (*POLICIES, *ENVS)) -> None:
    print(f"\n### Microseconds a round on one core, at T = {HORIZON:,} and at ten times that\n")
    print("| | In turn | × at 10 T | In lockstep | × at 10 T |\n|---|--:|--:|--:|--:|")
    for name in names:
        costs = isolated(_both_ways, name)
        cells = (f"{short:.2f} | {long / short:.2f}" for short, long in costs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    growth(sys.argv[1:] or (*POLICIES, *ENVS))
