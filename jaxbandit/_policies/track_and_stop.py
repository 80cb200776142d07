"""Track-and-Stop (Garivier and Kaufmann, Optimal best arm identification, 2016)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.rarely import rarely
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.padding import computed_padded
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice, best_of
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy

_REFRESH = 1.01  # The weights are improved whenever the rewards have grown by this factor.
_LEAST_GAP = 1e-3  # As a share of the best mean. The weights of arms that tie are their limit.
_LEAST_WEIGHT = 1e-4  # Relative to the best arm's. It keeps an arm's evidence above rounding.


class Tracking(NamedTuple):
    weights: Float[Array, " K"]  # The shares of the draws that it aims at.
    refresh_at: Int[Array, ""]  # After how many rewards they are next improved.
    threshold: Float[Array, ""]  # As it was when they last were. It only rises.
    answer: Int[Array, ""]  # −1 until it has one.


class TrackAndStop(MultiArmedPolicy, IndexPolicy):
    """Finds the coin with the best mean, in as few draws as can be for a small `delta`, and stops.

    It finds the shares of the draws that would settle the question soonest if its means were the
    true ones, and plays the arm that is furthest behind its share. An arm that has had under about
    √t of the t draws goes first. It stops once, for the leader a and every other arm b::

        Nₐ kl(μ̂ₐ, m) + N_b kl(μ̂_b, m) > threshold

    Here N counts an arm's rewards, and m is the mean of the two arms' rewards together.

    Choose it for rewards that are 0 or 1. If the two best arms are equal it never stops, and
    `TopTwo` with an `epsilon` is the better choice.

    Args:
        delta: The most chance that it stops with a wrong answer.
        threshold: "proved" is ln(2t(K − 1)/δ). "heuristic" is ln((ln t + 1)/δ), which stops about
            three times as soon, and has no proof.
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> results = jb.simulate(jb.TrackAndStop(0.01), env, horizon=1000, runs=20)
        >>> bool((results.recommended == 1).all()), bool(results.rounds.mean() < 100)
        (True, True)

    References:
        Garivier and Kaufmann, *Optimal best arm identification with fixed confidence*, COLT 2016.
    """

    delta: Real = setting()
    threshold: str = eqx.field(default="proved", static=True)

    def __check_init__(self) -> None:
        checks.open_unit_interval("delta", self.delta)
        checks.one_of("threshold", self.threshold, ("proved", "heuristic"))

    def start(self, spec: Spec) -> ArmState:
        even = jnp.full(spec.arms, 1 / spec.arms, spec.dtype)
        return (
            super()
            .start(spec)
            ._replace(recent=Tracking(even, jnp.int32(0), 0 * even[0], jnp.int32(-1)))
        )

    def scores(self, state: ArmState, features: Array) -> Array:
        weights, answer = state.recent.weights, state.recent.answer
        counts = state.pulls.chosen.astype(weights.dtype)
        draws = jnp.sum(counts)
        starved = jnp.min(counts) <= jnp.maximum(jnp.sqrt(draws) - len(counts) / 2, 0)
        behind = jnp.where(starved, 0, draws * weights) - counts
        return jnp.where(jnp.arange(len(counts)) == answer, jnp.inf, behind)

    def learn(self, state: ArmState, features: Array, choice: Choice, reward: Array) -> ArmState:
        tracking, state = state.recent, super().learn(state, features, choice, reward)
        totals, counts = lax.stop_gradient(state.totals.value), state.pulls.learnt
        seen = totals, counts.astype(totals.dtype), lax.stop_gradient(self.delta)
        due = jnp.sum(counts) >= tracking.refresh_at
        tracking = rarely(due, partial(_refreshed, self.threshold), tracking, seen, one_in=1)
        # Most rounds are ruled out without a logarithm.
        near = (tracking.answer < 0) & _passes(_above_kl, *seen[:2], tracking.threshold)
        answer = lax.cond(near, lambda: _answer(self.threshold, *seen), lambda: tracking.answer)
        return state._replace(recent=tracking._replace(answer=answer))

    def finished(self, state: ArmState) -> Array:
        return state.recent.answer >= 0

    def recommend(self, state: ArmState, features: Array, mask: Array | None = None) -> Array:
        means = jnp.where(state.pulls.learnt > 0, state.totals.value, -1)
        leader = best_of(means / jnp.maximum(state.pulls.learnt, 1), mask)
        return jnp.where(self.finished(state), state.recent.answer, leader)


def _threshold(kind: str, counts: Array, delta: Real) -> Array:
    draws = jnp.maximum(jnp.sum(counts), 1)
    scale = 2 * draws * max(len(counts) - 1, 1) if kind == "proved" else jnp.log(draws) + 1
    return jnp.log(scale / delta).astype(counts.dtype)


def _refreshed(kind: str, tracking: Tracking, seen: tuple[Array, Array, Any]) -> Tracking:
    totals, counts, delta = seen
    means = (totals + 0.5) / (counts + 1)  # Never 0 or 1.
    weights, leads = improved_weights(tracking.weights, means), means == jnp.max(means)
    weights = jnp.where(leads, jnp.mean(weights, where=leads), weights)  # Joint leaders are alike.
    # Weights that are equal by symmetry must tie, however the program was compiled.
    weights = jnp.round(weights * 2**20) / 2**20
    again = jnp.ceil(_REFRESH * jnp.sum(counts)).astype(jnp.int32)
    return Tracking(weights, again, _threshold(kind, counts, delta), tracking.answer)


def _answer(kind: str, totals: Array, counts: Array, delta: Real) -> Array:
    passed = _passes(_kl, totals, counts, _threshold(kind, counts, delta))
    return jnp.where(passed, jnp.argmax(totals / jnp.maximum(counts, 1)), -1).astype(jnp.int32)


def _passes(
    kl: Callable[[Array, Array], Array], totals: Array, counts: Array, threshold: Array
) -> Array:
    """Whether the leader's likelihood ratio against every other arm is over the threshold."""
    means = totals / jnp.maximum(counts, 1)
    leads = jnp.arange(len(means)) == jnp.argmax(means)
    mean, count = jnp.max(means), jnp.sum(jnp.where(leads, counts, 0))
    pooled = (count * mean + totals) / jnp.maximum(count + counts, 1)
    return jnp.all(leads | (count * kl(mean, pooled) + counts * kl(means, pooled) > threshold))


def _above_kl(p: Array, q: Array) -> Array:
    """A bound from the greatest curvature between the two, with some room for rounding."""
    return 0.501 * (p - q) ** 2 / jnp.maximum(jnp.minimum(p * (1 - p), q * (1 - q)), 1e-20)


def improved_weights(weights: Float[Array, " K"], means: Float[Array, " K"]) -> Float[Array, " K"]:
    """One step towards the shares of the draws that tell the best coin from the others soonest.

    With x draws of arm b for each of the best arm a, the evidence is kl(μₐ, m) + x kl(μ_b, m). It
    must be the same for all b, and the ratios kl(μₐ, m)/kl(μ_b, m) must sum to 1. For Gaussian arms
    those are D x/(1 + x) and x². The step solves that case, with D and the ratios matched at the
    given weights. It gains about a digit, which is more than the means move between two steps.
    """
    best, leads = jnp.max(means), jnp.arange(len(means)) == jnp.argmax(means)
    others = jnp.minimum(means, best * (1 - _LEAST_GAP))
    x = weights / jnp.sum(weights * leads)
    pooled = best - (best - others) * x / (1 + x)
    of_best, of_others = _kl_of_both(best, others, pooled)
    distances = jnp.where(leads, jnp.inf, (of_best + x * of_others) * (1 + x) / x)
    ease = jnp.where(leads, 1, distances / jnp.min(distances))
    factors, most = jnp.where(leads, 0, of_best / of_others / x**2), jnp.max(x * ~leads)
    for _ in range(2):
        most /= jnp.sqrt(jnp.sum(factors * (most / (ease * (1 + most) - most)) ** 2))
    x = jnp.where(leads, 1, jnp.maximum(most / (ease * (1 + most) - most), _LEAST_WEIGHT))
    # Rounding can swallow the gap between two nearly equal means.
    return jnp.where(jnp.all(jnp.isfinite(x)), x / jnp.sum(x), weights)


def _kl_of_both(best: Array, others: Array, pooled: Array) -> list[Array]:
    """In one vector, which fills a CPU's registers better than two."""
    means = jnp.concatenate([jnp.broadcast_to(best, others.shape), others])
    return jnp.split(computed_padded(_kl, means, jnp.tile(pooled, 2), filler=0.5), 2)


def _kl(p: Array, q: Array) -> Array:
    """Between coins. It keeps its digits when they are close."""
    heads = p * jnp.log1p(jnp.where(p > 0, (p - q) / jnp.where(q > 0, q, 1), 0))
    return heads + (1 - p) * jnp.log1p(jnp.where(p < 1, (q - p) / jnp.where(q < 1, 1 - q, 1), 0))
