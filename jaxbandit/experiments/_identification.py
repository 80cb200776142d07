"""Published experiments on finding the best arm."""

from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import beta

from jaxbandit import envs
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.choice import Choice, best_of
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy
from jaxbandit._policies.top_two import TopTwo
from jaxbandit._policies.track_and_stop import TrackAndStop
from jaxbandit.envs import _draws
from jaxbandit.experiments._literature import Problems, Row, Study
from jaxbandit.risks import Quantile

FOUR, FIVE = (0.5, 0.45, 0.43, 0.4), (0.3, 0.21, 0.2, 0.19, 0.18)
COINS, WAVE, WAVES = (0.7821, 0.661, 0.709, 0.5, 0.4463, 0.5289), 251, 4
_POINTS = 512  # Of the integral that gives each coin's chance of being the best.


def _track_and_stop() -> Problems:
    known = {"four coins": (FOUR, 4049, 84, 4052), "five coins": (FIVE, 1442, 34, 1406)}
    return {
        name: (
            envs.Bernoulli(coins),
            {
                "heuristic": Row(TrackAndStop(0.1, "heuristic"), *figures),
                "proved": Row(TrackAndStop(0.1)),
            },
        )
        for name, (coins, *figures) in known.items()
    }


def shifted_uniforms(level: float) -> envs.Env:
    """Nine arms uniform from 0 to 1, and one from 0.05 to 1.05, valued by this quantile."""
    quantiles = level + 0.05 * (np.arange(10) == 9)
    return envs.Linear(quantiles, np.eye(10), partial(_around_quantile, level))


def _around_quantile(level: float, key: Array, action: Array, arm: Array) -> Array:
    return _draws.uniform(key) - level


def _quantiles() -> Problems:
    return {
        f"{level}-quantile": (
            shifted_uniforms(level),
            {
                "TopTwo": Row(TopTwo(Quantile(level), 0.05, (0, 1.05), 0.025)),
                "QLUCB": Row(None, published=published),
            },
        )
        for level, published in {0.1: 7581, 0.5: 17_815}.items()
    }


class _Waves(MultiArmedPolicy, RandomisedPolicy):
    """Shares out each wave by the coins' chances of being the best, under uniform priors."""

    rule: str = eqx.field(static=True)

    def start(self, spec: Spec) -> ArmState:
        return super().start(spec)._replace(recent=jnp.full(spec.arms, 1 / spec.arms, spec.dtype))

    def probabilities(self, state: ArmState, features: Array, mask: Array) -> Array:
        return state.recent

    def learn(self, state: ArmState, features: Array, choice: Choice, reward: Array) -> ArmState:
        shares, state = state.recent, super().learn(state, features, choice, reward)
        due = (jnp.sum(state.pulls.learnt) % WAVE == 0) & (self.rule != "equal")
        return state._replace(recent=lax.cond(due, lambda: self._shares(state), lambda: shares))

    def recommend(self, state: ArmState, features: Array, mask: Array | None = None) -> Array:
        return best_of((1 + state.totals.value) / (2 + state.pulls.learnt), mask)

    def _shares(self, state: ArmState) -> Array:
        wins, points = state.totals.value[:, None], (jnp.arange(_POINTS) + 0.5)[None] / _POINTS
        masses = beta.pdf(points, 1 + wins, 1 + state.pulls.learnt[:, None] - wins) + 1e-30
        masses /= jnp.sum(masses, axis=1, keepdims=True)
        below = jnp.cumsum(masses, axis=1) - masses / 2
        chances = jnp.sum(masses / below * jnp.prod(below, axis=0)[None], axis=1) + 1e-30
        chances /= jnp.sum(chances)
        # 1 − p as the sum of the others, which keeps its digits when p is near 1.
        others = jnp.sum((1 - jnp.eye(len(chances))) * chances[None], axis=1)
        shares = chances * others if self.rule == "exploration" else chances
        return shares / jnp.sum(shares)


def _exploration() -> Problems:
    rules = "exploration", "Thompson", "equal"
    known = {"regret a unit": (0.0828, 0.0617, 0.1776), "finds the best": (0.987, 0.981, 0.935)}
    return {
        name: (
            envs.Bernoulli(COINS),
            {r: Row(_Waves(r), published=p) for r, p in zip(rules, figures, strict=True)},
        )
        for name, figures in known.items()
    }


def _draws_to_stop(results: Any) -> Any:
    return results["rounds"].where(~results["cut_short"]).rename("draws until it stops")


def _regret_a_unit(results: Any) -> Any:
    return (results["regret"].isel(t=-1) / results["t"][-1]).rename("regret a unit")


def _finds_the_best(results: Any) -> Any:
    return (1.0 * (results["simple_regret"] == 0)).rename("whether it recommends the best")


STUDIES = {
    "track-and-stop": Study(
        "The draws that Track-and-Stop needs to find the best coin, at δ = 0.1",
        _track_and_stop,
        horizon=1_000_000,
        runs=1000,
        notes="From Garivier and Kaufmann (2016), whose table uses the heuristic threshold.",
        outcomes=dict.fromkeys(["four coins", "five coins"], _draws_to_stop),
    ),
    "best-quantile": Study(
        "The draws needed to find the best quantile of ten arms, at δ = 0.05 and ε = 0.025",
        _quantiles,
        horizon=1_000_000,
        runs=200,
        notes="From Howard and Ramdas (2022), whose repository stores the runs of QLUCB. That "
        "policy is not in this library. Its ε is in levels, and it needs no bounds.",
        outcomes=dict.fromkeys(["0.1-quantile", "0.5-quantile"], _draws_to_stop),
    ),
    "exploration": Study(
        "Exploration sampling on six coins, in four waves of 251",
        _exploration,
        horizon=WAVE * WAVES,
        runs=10_000,
        notes="From Kasy and Sautmann (2021), whose coins were read from their figure. Each unit's "
        "arm is drawn from the wave's shares.",
        outcomes={"regret a unit": _regret_a_unit, "finds the best": _finds_the_best},
    ),
}
