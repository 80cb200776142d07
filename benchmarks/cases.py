"""The work that is timed on both the last release and the current code, in names that both have.

`python -m benchmarks.cases NAME` times one call for each line of its input, with whichever
jaxbandit it imports.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxbandit as jb
from benchmarks import ours, problems
from benchmarks.harness import Work, peak_memory
from benchmarks.problems import LOSS, policy


def published(name: str, runs: int, horizon: int = problems.HORIZON) -> Work:
    return ours.simulation(policy(name, per_arm=True), jb.envs.linear_expectile(), runs, horizon)


def linear(name: str, dim: int, arms: int, runs: int, horizon: int) -> Work:
    env = jb.envs.random_linear(LOSS, dim=dim, arms=arms)
    return ours.simulation(policy(name), env, runs, horizon)


def arms(kind: type[jb.Policy], runs: int) -> Work:
    return ours.simulation(kind(), jb.envs.Bernoulli(problems.ARM_MEANS), runs)


def dirichlet(runs: int, horizon: int) -> Work:
    risk = jb.risks.CVaR(0.1)
    policy, env = jb.DirichletThompson(risk, upper=1), jb.envs.random_discrete(risk)
    return ours.simulation(policy, env, runs, horizon)


def contexts() -> Work:
    return ours.simulation(jb.LinUCB(sigma=0, per_arm=True), problems.gaussian_contexts(), 256)


def auto(make_env: Callable[[], jb.Env], runs: int) -> Work:
    return ours.simulation(jb.AutoBandit(LOSS), make_env(), runs)


def table() -> jb.Env:
    """20 contexts × 5 arms."""
    rng = np.random.default_rng(0)
    cells = np.repeat(np.arange(100), 32)
    rewards = rng.normal(rng.random(100)[cells], rng.uniform(0.2, 1, 100)[cells])
    frame = pd.DataFrame({"context": cells // 5, "arm": cells % 5, "reward": rewards})
    return jb.envs.Table.from_frame(frame, arm="arm", reward="reward", loss=LOSS, context="context")


def gradient(name: str, runs: int = 32, horizon: int = 1000, **settings: Any) -> Work:
    """What it returns is the gradient, in place of regrets."""
    env = jb.envs.random_linear(LOSS)

    def regret(value: float, key: jax.Array) -> jax.Array:
        soft = jb.Softmax(jb.ConvexLinUCB(LOSS, **settings, **{name: value}), 0.1)
        return jb.expected_regret(soft, env, key, horizon, runs)

    return partial(jax.jit(jax.grad(regret)), 0.1, jax.random.key(0)), runs * horizon


CASES: dict[str, Callable[[], Work]] = {
    "`linear_expectile`, generic": partial(published, "generic", 64),
    "`linear_expectile`, exact": partial(published, "exact", 256),
    "`linear_expectile`, lazy": partial(published, "lazy", 512),
    "`linear_expectile`, OGD": partial(published, "OGD", 1024),
    "`linear_expectile`, LinUCB": partial(published, "LinUCB", 1024),
    "`linear_expectile`, exact, T = 150,000": partial(published, "exact", 2, 150_000),
    "`linear_expectile`, exact, one run": partial(published, "exact", 1),
    "`linear_expectile`, OGD, one run": partial(published, "OGD", 1),
    "Exact, d = 10, K = 20": partial(linear, "exact", 10, 20, 48, 1500),
    "Exact, d = 10, K = 10": partial(linear, "exact", 10, 10, 48, 1500),
    "Exact, d = 50, K = 10": partial(linear, "exact", 50, 10, 2, 1500),
    "Exact, d = 250, K = 10, T = 500": partial(linear, "exact", 250, 10, 1, 500),
    "Lazy, d = 50, K = 10, T = 500": partial(linear, "lazy", 50, 10, 8, 500),
    "OGD, d = 250, K = 10, T = 500": partial(linear, "OGD", 250, 10, 4, 500),
    "OGD, d = 5, K = 1,000, T = 500": partial(linear, "OGD", 5, 1000, 8, 500),
    "Per-arm LinUCB, fresh contexts": contexts,
    "UCB": partial(arms, jb.UCB, 2048),
    "ExploreThenCommit": partial(arms, jb.ExploreThenCommit, 2048),
    "Exp3": partial(arms, jb.Exp3, 1024),
    "TsallisINF": partial(arms, jb.TsallisINF, 1024),
    "BetaThompson": partial(arms, jb.BetaThompson, 512),
    "DirichletThompson, 11 values": partial(dirichlet, 100, 1500),
    "DirichletThompson, 11 values, T = 100,000": partial(dirichlet, 1, 100_000),
    "AutoBandit, `gaussian_expectile`": partial(auto, jb.envs.gaussian_expectile, 200),
    "AutoBandit, `linear_expectile`": partial(auto, jb.envs.linear_expectile, 200),
    "AutoBandit, `synthetic_crop`": partial(auto, partial(jb.envs.synthetic_crop, LOSS), 100),
    "AutoBandit, 20 contexts × 5 arms": partial(auto, table, 4),
    "`sweep` with `out=`, 100 points × 40 runs": partial(ours.sweeping, 40, True),
    "Gradient in `sigma`": partial(gradient, "sigma"),
    "Gradient in `reg`": partial(gradient, "reg", sigma=0.1, bonus="global"),
}

# Runs are given for an accelerator. A CPU, which only rehearses these, plays far fewer.
_FEWER = 512 if jax.default_backend() == "cpu" else 1
GPU_CASES: dict[str, Callable[[], Work]] = {
    "`linear_expectile`, exact, 32,768 runs": partial(published, "exact", 32_768 // _FEWER),
    "`linear_expectile`, exact, 512 runs": partial(published, "exact", 512 // _FEWER),
    "The same, T = 15,000": partial(published, "exact", 512 // _FEWER, 15_000),
    "`sweep` of OGD, 100 points × 40 runs": partial(ours.sweeping, 40, False),
    "`linear_expectile`, OGD, 32,768 runs": partial(published, "OGD", 32_768 // _FEWER),
    "Exact, d = 50, K = 10, 512 runs": partial(linear, "exact", 50, 10, 512 // _FEWER, 1500),
    "AutoBandit, 20 contexts × 5 arms, 4,096 runs": partial(auto, table, 4096 // _FEWER),
    "BetaThompson, 131,072 runs": partial(arms, jb.BetaThompson, 131_072 // _FEWER),
}

if __name__ == "__main__":
    play, rounds = (CASES | GPU_CASES)[sys.argv[1]]()
    for _ in sys.stdin:
        start = time.perf_counter()
        regret = float(np.mean(play()))
        print(json.dumps([time.perf_counter() - start, rounds, regret, peak_memory()]), flush=True)
