"""Our side of each comparison: all of `simulate`, with its random draws and its dataset."""

import re
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxbandit as jb
from benchmarks.harness import Timing, Work, timed, timed_by_turns
from benchmarks.problems import HORIZON, LOSS, policy


def simulate(
    policy: jb.Policy, env: jb.Env, runs: int, horizon: int = HORIZON, repeats: int = 3
) -> Timing:
    return timed(*simulation(policy, env, runs, horizon), repeats)


def keeping_every_round(policy: jb.Policy, env: jb.Env, runs: int) -> Timing:
    """With the action, the reward and the regret of each, as pymab does."""

    def play() -> np.ndarray:
        record = "action", "reward"
        return jb.simulate(policy, env, HORIZON, runs, record=record, progress=False).regret[
            ..., -1
        ]

    return timed(play, runs * HORIZON, repeats=10)


def simulation(policy: jb.Policy, env: jb.Env, runs: int, horizon: int = HORIZON) -> Work:
    def play() -> np.ndarray:
        return jb.simulate(policy, env, horizon, runs, every=horizon // 10, progress=False).regret[
            ..., -1
        ]

    return play, runs * horizon


def ensemble(env: jb.Env, runs: int) -> list[Timing]:
    """The exact policy, and the one that docs/extending.md builds."""
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
    (code,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "class Ensemble" in c)
    names = {"__name__": __name__}
    exec(code, names)
    own = names["Ensemble"](jb.estimators.Exact(LOSS, reg=0.1), sigma=0.5)
    return timed_by_turns(*(simulation(each, env, runs) for each in (policy("exact"), own)))


def sweep(runs: int, keep: bool) -> Timing:
    return timed(*sweeping(runs, keep), repeats=2)


def sweeping(runs: int, keep: bool) -> Work:
    """100 points of OGD, keeping every round, on disk too if `keep`."""
    grid = {"p": np.linspace(0.05, 0.5, 10), "sigma": np.geomspace(0.01, 1, 10)}

    def build(p: float, sigma: float) -> tuple[jb.Policy, jb.Env]:
        policy = jb.LinUCBOGD(jb.losses.Expectile(p), sigma=sigma, reg=0.1, warmup=5, per_arm=True)
        return policy, jb.envs.linear_expectile(p)

    def play() -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            results = jb.sweep(
                build, grid, HORIZON, runs, out=folder if keep else None, progress=False
            )
        return results.regret[..., -1]

    return play, 100 * runs * HORIZON


def unswept(runs: int) -> Timing:
    """As many rounds as `sweep`, at one of its points."""
    policy = jb.LinUCBOGD(jb.losses.Expectile(0.25), sigma=0.1, reg=0.1, warmup=5, per_arm=True)
    env = jb.envs.linear_expectile(0.25)

    def play() -> np.ndarray:
        return jb.simulate(policy, env, HORIZON, 100 * runs, progress=False).regret[..., -1]

    return timed(play, 100 * runs * HORIZON, repeats=2)


def rates(cases: list[tuple]) -> list[float]:
    return [float(f"{simulate(*case, repeats=2).rate:.3g}") for case in cases]


def device_kind() -> str:
    return jax.devices()[0].device_kind
