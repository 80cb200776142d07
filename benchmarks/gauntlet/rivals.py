"""Each rival at its best setting for one problem, measured on runs that did not choose it."""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import jaxbandit as jb
from benchmarks import peers
from benchmarks.gauntlet.problems import Problem
from benchmarks.problems import in_blocks, tape
from jaxbandit.losses import Expectile, Mean

MEASURING, TUNING = 0, 1  # Seeds.
_STEPS = 10.0 ** np.arange(-2, 1.1, 0.5)


class Score(NamedTuple):
    regrets: list[float]  # Of each run.
    settled_wrongly: float = np.nan
    setting: str = ""


def measure(policy: jb.Policy, problem: Problem, env: jb.Env) -> Score:
    """A run has settled wrongly if, in its last tenth, under a tenth of its choices are best."""
    sizes = problem.horizon, problem.runs, MEASURING
    regret = jb.simulate(policy, env, *sizes, feedback_every=problem.batch).regret.values[0]
    right = np.diff(regret[:, -problem.horizon // 10 :]) == 0
    return Score(regret[:, -1].tolist(), float(np.mean(right.mean(axis=1) < 0.1)))


def best_of(points: Sequence[Any], regret: Callable[[Any, int], float], runs: int) -> Any:
    """Each of three stages keeps the best quarter, and gives them four times the runs."""
    for count in (runs // 16, runs // 4, runs):
        points = sorted(points, key=lambda point: regret(point, max(1, count)))
        points = points[: max(2, len(points) // 4)]
    return points[0]


def tuned(kind: type[jb.Policy], problem: Problem) -> Score:
    def build(point: dict[str, Any]) -> jb.Policy:
        lazy = None if isinstance(problem.loss, Mean | Expectile) else 1.1
        shared = {"per_arm": problem.per_arm, "theta_prior": problem.prior, "refit_growth": lazy}
        return kind(problem.loss, **shared, **point)

    def regret(point: dict[str, Any], runs: int) -> float:
        options = {"every": problem.horizon, "feedback_every": problem.batch}
        results = jb.simulate(build(point), problem.env, problem.horizon, runs, TUNING, **options)
        return results.regret.mean().item()

    with warnings.catch_warnings(action="ignore"):  # Poor settings lock in, and say so.
        best = best_of(_grid(kind, problem), regret, problem.runs // 2)
        score = measure(build(best), problem, problem.env)
    return score._replace(setting=", ".join(f"{name}={value:.3g}" for name, value in best.items()))


def _grid(kind: type[jb.Policy], problem: Problem) -> list[dict[str, Any]]:
    one_by_one = problem.env.fixed_actions or problem.per_arm
    axes: dict[str, Any] = {"reg": (0.01, 0.1, 1, 10), "warmup": (0, 3) if one_by_one else (0,)}
    if kind is jb.SquareCB:
        axes["gamma"] = 1 / (problem.scale * np.append(_STEPS, [1e-3, 3e-3]))
    else:
        axes["sigma"] = problem.scale * _STEPS / (3 if kind is jb.ConvexLinUCB else 1)
    if kind is jb.ConvexLinUCB:
        axes |= {"kappa": (1,), "theta_bound": (problem.scale / 30, problem.scale / 3)}
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def vowpal_wabbit(problem: Problem, tuning_runs: int = 16, runs: int = 24) -> Score | None:
    """SquareCB, for the mean or a risk-averse expectile. It is slow, so it gets fewer runs."""
    p = problem.loss.p if isinstance(problem.loss, Expectile) else None
    if not (p < 0.5 if p else isinstance(problem.loss, Mean)):
        return None
    features, rewards, values = tape(problem.env, tuning_runs + runs, problem.horizon)
    rewards = (rewards - problem.prior) / problem.scale

    @functools.lru_cache(tuning_runs)
    def text(run: int) -> list[list[str]]:
        return list(peers.as_text(in_blocks(features[run]) if problem.per_arm else features[run]))

    @functools.cache
    def final(run: int, point: tuple[float, float]) -> float:
        return peers.vowpal_wabbit_run(
            text(run), rewards[run], values[run], *point, p, problem.batch
        )

    points = list(itertools.product(peers.GAMMAS, peers.LEARNING_RATES))
    best = best_of(points, lambda at, count: sum(final(i, at) for i in range(count)), tuning_runs)
    regrets = [float(final(tuning_runs + run, best)) for run in range(runs)]
    return Score(regrets, setting="gamma={}, rate={}".format(*best))
