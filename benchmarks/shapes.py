"""How the cost of a round moves with the features."""

import time

import numpy as np

import jaxbandit as jb
from benchmarks import ours
from benchmarks.harness import isolated
from benchmarks.problems import LOSS, policy

DIMENSIONS = range(20, 31)
LINEAR = {name: policy(name) for name in ("LinUCB", "exact", "generic", "lazy", "OGD")} | {
    "Thompson": jb.Thompson(LOSS),
    "SquareCB": jb.SquareCB(LOSS),
    "AutoBandit": jb.AutoBandit(LOSS),
}


def microseconds_by_dimension(name: str) -> np.ndarray:
    """By turns, so that a slow spell of the machine hits all sizes alike."""
    envs = [jb.envs.random_linear(LOSS, dim=dim, arms=10) for dim in DIMENSIONS]
    works = [ours.simulation(LINEAR[name], env, 1 if name == "generic" else 8, 500) for env in envs]
    best = np.full(len(works), np.inf)
    for _ in range(8):
        for index, (play, rounds) in enumerate(works):
            start = time.perf_counter()
            play()
            best[index] = min(best[index], 1e6 * (time.perf_counter() - start) / rounds)
    return best


def dimensions(names: tuple[str, ...] = tuple(LINEAR)) -> None:
    print("\n### Microseconds a round by d, on `random_linear` with K = 10 and T = 500\n")
    print(f"| | {' | '.join(map(str, DIMENSIONS))} | Largest step |")
    print("|---|" + "--:|" * (len(DIMENSIONS) + 1))
    for name in names:
        costs = isolated(microseconds_by_dimension, name)
        step = max(costs[1:] / costs[:-1])
        print(f"| {name} | {' | '.join(f'{cost:.1f}' for cost in costs)} | {step:.2f} × |")
