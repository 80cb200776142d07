"""The settings of other people's experiments, and the mean final regrets that they came to."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import datasets, envs
from jaxbandit._policies.auto.policy import AutoBandit
from jaxbandit._policies.base import Policy
from jaxbandit._policies.beta_thompson import BetaThompson
from jaxbandit._policies.cvar_ucb import UUCB, CVaRUCB
from jaxbandit._policies.dirichlet_thompson import DirichletThompson
from jaxbandit._policies.fitted import Thompson
from jaxbandit._policies.kl_ucb import KLUCB
from jaxbandit._policies.linucb import LinUCB
from jaxbandit._policies.ucb import UCB
from jaxbandit._policies.uniform import Uniform
from jaxbandit.actions import Ball
from jaxbandit.envs import _draws
from jaxbandit.losses import Logistic, Mean
from jaxbandit.risks import CVaR


class Row(NamedTuple):
    """A policy and its known mean final regrets, as in the columns of `Reproduction.table`."""

    # A learnt one is a function of the horizon and a key. None is for a published policy that this
    # library does not have.
    policy: Policy | Callable[[int, Array], Policy] | None
    reference: float = math.nan
    reference_error: float = math.nan
    published: float = math.nan


Problems = dict[str, tuple[envs.Env, dict[str, Row]]]  # By name: the environment, and its rows.


class Study(NamedTuple):
    title: str
    problems: Callable[[], Problems]  # A function, so that importing builds and downloads nothing.
    horizon: int
    runs: int
    notes: str
    risks: dict[str, Any] | None = None  # To judge each problem by this risk of the total reward.
    # Or by the mean of this function of its results, which gives a named number for each run.
    outcomes: dict[str, Callable[[Any], Any]] | None = None


def _cvar() -> Problems:
    references = {
        0.1: ((637, 16), (214, 7), (37.3, 2.0)),
        0.5: ((373, 3), (169, 3), (41.9, 1.3)),
        0.9: ((190, 2), (169, 2), (38.5, 1.3)),
    }
    problems: Problems = {}
    for alpha, (u_ucb, cvar_ucb, m_cvts) in references.items():
        env = envs.random_discrete(CVaR(alpha))
        rows = {
            "UUCB": Row(UUCB(alpha), *u_ucb),
            "CVaRUCB": Row(CVaRUCB(alpha), *cvar_ucb),
            "DirichletThompson": Row(DirichletThompson(env.risk, support=env.outcomes), *m_cvts),
        }
        problems[f"α = {alpha}"] = env, rows
    return problems


def _cvar_features() -> Problems:
    env = envs.Linear([-1, 1, 0.5, -0.5], _in_cube, envs.GaussianNoise(CVaR(0.1), _noise_of_action))
    rows = {
        "AutoBandit(CVaR)": Row(AutoBandit(CVaR(0.1)), 210, 16),
        "AutoBandit(Mean)": Row(AutoBandit(Mean()), 2338),
        "Uniform": Row(Uniform(), 2088),
    }
    return {"α = 0.1": (env, rows)}


def _cvar_wheat() -> Problems:
    frame, risk = datasets.broadbalk(price=12), CVaR(0.1)
    env = envs.Table.from_frame(frame, arm="nitrogen", reward="profit", loss=risk)
    policies = DirichletThompson(risk), AutoBandit(risk), Uniform()
    return {"α = 0.1": (env, {type(policy).__name__: Row(policy) for policy in policies})}


def _kl_ucb() -> Problems:
    rows = {
        "KLUCB": Row(KLUCB(), 131.0, 1.2, published=131.7),
        "UCB": Row(UCB(exploration=0.5**0.5), 393.5, published=393.5),
        "BetaThompson": Row(BetaThompson()),
    }
    return {"ten arms": (envs.Bernoulli([0.1, *np.repeat([0.05, 0.02, 0.01], 3)]), rows)}


def _drift() -> Problems:
    def linucb(discount: float | None = None, window: int | None = None) -> LinUCB:
        return LinUCB(reg=0.1, delta=0.01, discount=discount, window=window)

    steady = envs.Linear([1, 0], _in_clipped_square, envs.GaussianNoise(Mean()))
    switches = {1000: [-1, 0], 2000: [0, 1], 3000: [0, -1]}
    switching = {
        "LinUCB": Row(linucb(), 4203, published=4180),
        "discount": Row(linucb(0.994117), 1035, 6, published=970),
        "window": Row(linucb(window=170), published=745),
    }
    turning = {
        "LinUCB": Row(linucb(), 1444, published=1440),
        "discount": Row(linucb(0.997423), 173, 3, published=235),
    }
    return {
        "θ* switches": (envs.Drifting(steady, switches), switching),
        "θ* turns": (envs.Drifting(steady, _Turning()), turning),
    }


def _logistic() -> Problems:
    problems: Problems = {}
    for norm, thompson, published in ((1, (23.8, 1.2), 133), (9, (5.0, 0.5), 37)):
        rows = {
            "Thompson": Row(Thompson(Logistic()), *thompson),
            "AutoBandit": Row(AutoBandit(Logistic())),
            "OFULog+": Row(None, published=published),
        }
        problems[f"‖θ*‖ = {norm}"] = envs.Clicks(np.full(2, norm / 2**0.5), _in_disc), rows
    return problems


def _ball() -> Problems:
    angles, noise = np.arange(1000) * 2 * np.pi / 1000, envs.GaussianNoise(Mean())
    sets = {"the disc": Ball(2), "1,000 points of its rim": np.c_[np.cos(angles), np.sin(angles)]}
    rows = {"LinUCB": Row(LinUCB()), "Thompson": Row(Thompson(Mean()))}
    return {name: (envs.Linear([0.6, 0.8], each, noise), rows) for name, each in sets.items()}


def _in_cube(key: Array) -> Array:
    return _draws.uniform(key, (10, 4))


def _noise_of_action(action: Array) -> Array:
    return 0.1 + 2 * action[0]


def _in_clipped_square(key: Array) -> Array:
    """50 uniform points of a square. Those outside the unit disc are moved to its rim."""
    points = 2 * _draws.uniform(key, (50, 2)) - 1
    return points / jnp.maximum(jnp.linalg.norm(points, axis=1, keepdims=True), 1)


def _in_disc(key: Array) -> Array:
    areas, turns = _draws.uniform(key, (2, 20))
    return jnp.sqrt(areas)[:, None] * _at_angle(2 * np.pi * turns).T


class _Turning(eqx.Module):
    """Turns θ* by a quarter of a circle over the first 3,000 rounds, and then holds it still."""

    def __call__(self, theta: Array, t: Array) -> Array:
        return _at_angle(np.pi / 2 * jnp.minimum(t.astype(theta.dtype) / 3000, 1))


def _at_angle(angle: Array) -> Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


STUDIES = {
    "cvar": Study(
        "CVaR on five arms whose laws are drawn for each run",
        _cvar,
        horizon=10_000,
        runs=400,
        notes="The setting is that of Baudry, Gautron, Kaufmann and Maillard (2021). "
        "DirichletThompson knows the support, as their M-CVTS does.",
    ),
    "cvar-features": Study(
        "CVaR with features, where the noisy actions have the best mean",
        _cvar_features,
        horizon=3000,
        runs=200,
        notes="The problem and the method are our own. The references fit in two steps too, but "
        "explore by plain sampling, so AutoBandit need not match them.",
    ),
    "cvar-wheat": Study(
        "CVaR of the profit on Broadbalk's wheat (downloaded), at price 12",
        _cvar_wheat,
        horizon=5000,
        runs=100,
        notes="The data are Rothamsted Research's: see datasets.broadbalk. There is no reference, "
        "so uniform play gives the scale.",
    ),
    "kl-ucb": Study(
        "Rare clicks",
        _kl_ucb,
        horizon=20_000,
        runs=1000,
        notes="From Garivier and Cappé (2011). Their UCB has the bonus √(ln t / 2n), where ours "
        "has the horizon for t.",
    ),
    "drift": Study(
        "LinUCB with and without forgetting, while θ* changes",
        _drift,
        horizon=6000,
        runs=200,
        notes="From Russac, Vernade and Cappé (2019), whose values were read by eye. Their code "
        "computes the discounted bonus otherwise than their paper, and their figures follow the "
        "code. We follow the paper, as the reference does.",
    ),
    "logistic": Study(
        "Clicks with features",
        _logistic,
        horizon=4000,
        runs=100,
        notes="From Lee, Yun and Jun (2024), whose repository stores the runs of OFULog+. That "
        "policy has a proof, and is not in this library.",
    ),
    "ball": Study(
        "Infinitely many actions, beside a dense search",
        _ball,
        horizon=2000,
        runs=200,
        notes="There is no outside reference. The two problems should give the same regret.",
    ),
}
