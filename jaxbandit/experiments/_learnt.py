"""Policies that `tune` learns, beside exact optima and Thompson sampling."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxbandit import envs
from jaxbandit._policies.base import Policy
from jaxbandit._policies.beta_thompson import BetaThompson
from jaxbandit._policies.soft_elim import SoftElim
from jaxbandit._study.tune import tune
from jaxbandit.envs import _draws
from jaxbandit.experiments._literature import Problems, Row, Study
from jaxbandit.experiments._networks import OnCounts, Recurrent, TossOrNot
from jaxbandit.losses import Entropic
from jaxbandit.risks import CVaR
from jaxbandit.theory import bayes_optimum

_CAUTIOUS = {"entropic, γ = −0.3": Entropic(-0.3), "CVaR 0.1": CVaR(0.1)}


def _learnt(
    new: Callable[[Array], Policy], env: envs.Env, runs: int = 1024, **goal: Any
) -> Callable[[int, Array], Policy]:
    def learn(horizon: int, key: Array) -> Policy:
        first, second = jax.random.split(key)
        return tune(lambda it: (it, env), new(first), second, horizon, runs, 300, **goal).policy

    return learn


def _optimum(arms: list[Any], risk: Any, horizon: int, key: Array) -> Policy:
    return bayes_optimum(arms, horizon, risk).policy


def _two_coins() -> Problems:
    env = envs.Bernoulli(_uniform_pair)
    rows = {
        "optimum": Row(partial(_optimum, [(1, 1), (1, 1)], None), published=1.4377),
        "network": Row(_learnt(OnCounts.new, env), 1.478, 0.011),
        "GRU": Row(_learnt(Recurrent.new, env, runs=256)),
        "BetaThompson": Row(BetaThompson(), 2.284, 0.009),
    }
    return {"two coins": (env, rows)}


def _uniform_pair(key: Array) -> Array:
    return _draws.uniform(key, (2,))


def _tuned_soft_elim(env: envs.Env, horizon: int, key: Array) -> Policy:
    return tune(lambda w: (SoftElim(w), env), {"w": 1.0}, key, horizon, runs=1024).policy


def _soft_elim() -> Problems:
    env = envs.Bernoulli([0.6, 0.4])
    rows = {
        "w = 1": Row(SoftElim(), 7.17),
        "tuned": Row(partial(_tuned_soft_elim, env), 4.74, 0.05),
        "BetaThompson": Row(BetaThompson(), 5.47),
    }
    return {"two coins": (env, rows)}


def _cautious() -> Problems:
    known = ((1, 1), 30.715258, 30.72, 30.339), ((6e9, 4e9), 30.490639, 30.47, 29.305)
    problems: Problems = {}
    for (name, risk), (prior, best, learnt, bold) in zip(_CAUTIOUS.items(), known, strict=True):
        env = bayes_optimum([0.5, prior], 1).env
        problems[name] = (
            env,
            {
                "optimum": Row(partial(_optimum, [0.5, prior], risk), best),
                "network": Row(_learnt(TossOrNot.new, env, of="reward", risk=risk), learnt),
                "best for the mean": Row(partial(_optimum, [0.5, prior], None), bold),
            },
        )
    return problems


STUDIES = {
    "learnt-coins": Study(
        "Learnt policies on two coins with uniform priors",
        _two_coins,
        horizon=60,
        runs=50_000,
        notes="The optimum's value was published by Jacko, with his package BinaryBandit. The "
        "networks are trained by 300 steps of tune, on other runs than these.",
    ),
    "learnt-risk": Study(
        "A learnt cautious choice between a sure 0.5 and a coin",
        _cautious,
        horizon=60,
        runs=50_000,
        notes="The coin has a uniform prior for the entropic risk, and is known to be 0.6 for "
        "CVaR. Never tossing it earns 30. The references of the two planned policies are exact.",
        risks=_CAUTIOUS,
    ),
    "soft-elim": Study(
        "SoftElim, tuned by gradient on coins of 0.6 and 0.4",
        _soft_elim,
        horizon=200,
        runs=20_000,
        notes="The policy is that of Boutilier et al. (2020). Tuning starts from w = 1.",
    ),
}
