"""Every policy on a usual problem, and every family of environments under a cheap policy."""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
import pandas as pd

import jaxbandit as jb
from benchmarks import cases
from benchmarks.problems import ARM_MEANS, LOSS, policy
from jaxbandit import envs
from jaxbandit._engine.job import Job
from jaxbandit._study.jobs import JobMaker
from jaxbandit._study.timeline import Timeline

CVAR, TENTHS = jb.risks.CVaR(0.1), np.arange(11) / 10
Case = tuple[jb.Policy, jb.Env]


def job_of(policy: jb.Policy, env: jb.Env, horizon: int) -> Job:
    """What `simulate` plays, if it keeps ten rounds of each run."""
    return JobMaker(Timeline.of(horizon // 10, horizon), 0, (), 1).jobs({"": policy}, env)[""]


def _network(key: jax.Array) -> eqx.Module:
    return eqx.nn.MLP(5, "scalar", width_size=16, depth=1, key=key)


def _arms(policy: jb.Policy) -> Callable[[], Case]:
    return lambda: (policy, envs.Bernoulli(ARM_MEANS))


def _laws(policy: jb.Policy) -> Callable[[], Case]:
    return lambda: (policy, envs.random_discrete(CVAR))


def _published(policy: jb.Policy) -> Callable[[], Case]:
    return lambda: (policy, envs.linear_expectile())


POLICIES: dict[str, Callable[[], Case]] = {
    "Uniform": _arms(jb.Uniform()),
    "UCB": _arms(jb.UCB()),
    "UCB-discount": _arms(jb.UCB(discount=0.99)),
    "UCB-window": _arms(jb.UCB(window=100)),
    "KLUCB": _arms(jb.KLUCB()),
    "ExploreThenCommit": _arms(jb.ExploreThenCommit()),
    "Exp3": _arms(jb.Exp3()),
    "SoftElim": _arms(jb.SoftElim()),
    "TsallisINF": _arms(jb.TsallisINF()),
    "BetaThompson": _arms(jb.BetaThompson()),
    "TrackAndStop": _arms(jb.TrackAndStop(0.05)),
    "TopTwo": _arms(jb.TopTwo(LOSS, 0.05)),
    "SuccessiveHalving": _arms(jb.SuccessiveHalving(LOSS)),
    "UUCB": _laws(jb.UUCB(0.1)),
    "CVaRUCB": _laws(jb.CVaRUCB(0.1)),
    "Dirichlet-upper": _laws(jb.DirichletThompson(CVAR, upper=1)),
    "Dirichlet-support": _laws(jb.DirichletThompson(CVAR, support=TENTHS)),
    "LinUCB": _published(policy("LinUCB", per_arm=True)),
    "LinUCB-discount": _published(policy("LinUCB", per_arm=True, discount=0.99)),
    "LinUCB-window": _published(policy("LinUCB", per_arm=True, window=100)),
    "Softmax": _published(jb.Softmax(policy("LinUCB", per_arm=True), 0.1)),
    "OGD": _published(policy("OGD", per_arm=True)),
    "Lazy": _published(policy("lazy", per_arm=True)),
    "Exact": _published(policy("exact", per_arm=True)),
    "Exact-d50": lambda: (policy("exact"), envs.random_linear(LOSS, dim=50)),
    "Exact-discount": _published(policy("exact", per_arm=True, discount=0.9)),
    "Generic": _published(policy("generic", per_arm=True)),
    "Thompson": _published(jb.Thompson(LOSS, per_arm=True)),
    "SquareCB": _published(jb.SquareCB(LOSS, per_arm=True)),
    "SquareCB-network": lambda: (
        jb.SquareCB(LOSS, model=_network),
        envs.random_linear(LOSS, dim=5),
    ),
    "AutoBandit": _published(jb.AutoBandit(LOSS)),
    "AutoBandit-CVaR": _published(jb.AutoBandit(CVAR)),
    "AutoBandit-discount": _published(jb.AutoBandit(LOSS, discount=0.95)),
}


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape)


def _replay(horizon: int, order: str) -> jb.Env:
    rows = _random(4 * horizon, 2)
    log = pd.DataFrame({"arm": (3 * rows[:, 0]).astype(int), "reward": rows[:, 1]})
    return envs.Replay(log, arm="arm", reward="reward", propensity=1 / 3, order=order)


def _supervised(horizon: int, order: str) -> jb.Env:
    rows = _random(horizon, 3)
    return envs.Supervised.from_labels(rows, rows.argmax(axis=1), order=order)


# Each takes the horizon, which sets the length of its log or table.
ENVS: dict[str, Callable[[int], jb.Env]] = {
    "Gaussian": lambda _: envs.Gaussian(ARM_MEANS),
    "Clicks": lambda _: envs.Clicks(_random(3), _random(5, 3)),
    "Counts": lambda _: envs.Counts(_random(3), _random(5, 3)),
    "Ball": lambda _: envs.Linear(_random(3), jb.actions.Ball(3), envs.GaussianNoise(LOSS)),
    "Table": lambda _: cases.table(),
    "Drifting": lambda t: envs.Drifting(envs.Bernoulli(ARM_MEANS), {t // 2: ARM_MEANS[::-1]}),
    "Corrupted": lambda t: envs.Corrupted(ARM_MEANS, t // 100),
    "StochasticallyConstrained": lambda _: envs.StochasticallyConstrained([0.25, 0, 0.5]),
    "Adversarial": lambda t: envs.Adversarial(_random(t, 3)),
    "Scripted": lambda t: envs.Scripted(_random(t, 3, 3), _random(t, 3), _random(t, 3)),
    "Supervised-draw": lambda t: _supervised(t, "draw"),
    "Supervised-shuffle": lambda t: _supervised(t, "shuffle"),
    "Replay": lambda t: _replay(t, "given"),
    "Replay-shuffle": lambda t: _replay(t, "shuffle"),
}
