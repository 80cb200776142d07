"""The interface of a policy, and the rules of choice that policies share."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._core.pytrees import take
from jaxbandit._core.spec import Spec

_TIE_MARGIN = 16


class Choice(NamedTuple):
    """An arm, its log-probability (NaN where intractable), and whether the choice was sound."""

    arm: Int[Array, ""]
    log_prob: Float[Array, ""]
    ok: Bool[Array, ""]


class Policy(eqx.Module):
    """A learner, written for one run. It holds settings only; its methods pass the state along."""

    @abc.abstractmethod
    def start(self, spec: Spec) -> Any:
        """The state before the first round: any pytree of arrays."""

    @abc.abstractmethod
    def choose(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Choice:
        """Pick one of the arms that `mask` allows."""

    def commit(self, state: Any, features: Float[Array, "K d"], choice: Choice) -> Any:
        """Note a choice whose reward is still to come."""
        return state

    @abc.abstractmethod
    def learn(
        self, state: Any, features: Float[Array, "K d"], choice: Choice, reward: Float[Array, ""]
    ) -> Any:
        """Take in the reward of a choice, with the features that it was made on."""

    def faults(self, state: Any) -> dict[str, Bool[Array, ""]]:
        """Named flags that are true when the state cannot be trusted. `simulate` warns of them."""
        return {}


class IndexPolicy(Policy):
    """A policy that plays the arm with the highest score, and breaks ties at random."""

    @abc.abstractmethod
    def scores(self, state: Any, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        """A finite score for every arm."""

    def candidates(self, state: Any, mask: Bool[Array, " K"]) -> Bool[Array, " K"]:
        """The available arms that may be played now. A warm-up narrows them to one."""
        return mask

    def choose(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Choice:
        return choose_best(key, *checked_scores(self, state, features, mask))


class RandomisedPolicy(Policy):
    """A policy that draws its arm. If the probabilities are continuous, regret has a gradient."""

    @abc.abstractmethod
    def probabilities(
        self, state: Any, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Float[Array, " K"]:
        """The probability of every arm, which is 0 where the mask is false."""

    def choose(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Choice:
        mask = jnp.asarray(mask, bool)
        odds = self.probabilities(state, features, mask)
        valid = jnp.all(odds >= 0) & (jnp.abs(jnp.sum(odds) - 1) < 1e-3)
        odds = jnp.where(valid, odds, mask / jnp.maximum(jnp.sum(mask), 1))
        arms, cumulative = jnp.arange(len(mask), dtype=jnp.int32), jnp.cumsum(odds)
        reached = (odds > 0) & (cumulative > _uniform(key) * cumulative[-1])
        # However the sums are rounded, an arm of probability 0 is never drawn.
        arm = jnp.min(jnp.where(reached, arms, jnp.max(jnp.where(odds > 0, arms, 0))))
        return Choice(arm, jnp.log(take(odds, arm)), valid & jnp.any(mask))


def checked_scores(
    policy: IndexPolicy, state: Any, features: Array, mask: Array
) -> tuple[Float[Array, " K"], Bool[Array, " K"]]:
    """The policy's scores, and the arms that they decide between."""
    scores, mask = policy.scores(state, features), jnp.asarray(mask, bool)
    if not jnp.shape(scores) == mask.shape == (len(features),):
        raise ValueError(
            f"scores and mask must have one entry for each of the {len(features)} arms, "
            f"got shapes {jnp.shape(scores)} and {mask.shape}"
        )
    return jnp.asarray(scores, jnp.result_type(scores, 0.0)), policy.candidates(state, mask)


def choose_best(key: PRNGKeyArray, scores: Float[Array, " K"], mask: Bool[Array, " K"]) -> Choice:
    choice = choose_uniformly(key, best_arms(scores, mask))
    return choice._replace(ok=choice.ok & jnp.all(jnp.isfinite(scores) | ~mask))


def best_arms(scores: Float[Array, " K"], mask: Bool[Array, " K"]) -> Bool[Array, " K"]:
    ranked = jnp.where(mask & ~jnp.isnan(scores), scores, -jnp.inf)
    # Without a margin, rounding would decide between arms whose scores are equal in theory.
    scale = _largest(jnp.where(mask & jnp.isfinite(scores), jnp.abs(scores), 0))
    return mask & (ranked >= _largest(ranked) - _TIE_MARGIN * jnp.finfo(scores.dtype).eps * scale)


def choose_uniformly(key: PRNGKeyArray, mask: Bool[Array, " K"]) -> Choice:
    mask, uniform = jnp.asarray(mask, bool), _uniform(key)
    count = jnp.sum(mask, dtype=jnp.int32)

    def the_only_one() -> tuple[Array, Array]:
        return jnp.sum(jnp.where(mask, jnp.arange(len(mask)), 0), dtype=jnp.int32), jnp.zeros(())

    def one_of_several() -> tuple[Array, Array]:
        rank = jnp.minimum((uniform * count).astype(jnp.int32), count - 1)
        arm = jnp.sum(jnp.cumsum(mask, dtype=jnp.int32) <= rank, dtype=jnp.int32)
        return arm, -jnp.log(count.astype(float))

    # Ties are rare, and their running sum would be a large part of a small policy's round.
    arm, log_prob = lax.cond(count > 1, one_of_several, the_only_one)
    return Choice(arm, log_prob, count > 0)


def _largest(values: Float[Array, " K"]) -> Float[Array, ""]:
    """The maximum of values that hold no NaN. Not looking for one makes it faster."""
    lowest = np.array(-np.inf, values.dtype)
    return lax.reduce(lax.stop_gradient(values), lowest, lambda a, b: lax.select(a > b, a, b), [0])


def _uniform(key: PRNGKeyArray) -> Float[Array, ""]:
    # float32 in any mode, so that x64 does not change the draw.
    return jax.random.uniform(key, dtype=jnp.float32)
