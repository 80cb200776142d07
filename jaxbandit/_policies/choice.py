"""A choice, and the ways of making one from scores or from probabilities."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._core.pytrees import take

# Scores within this many times eps of the best, relative to its size, count as tied. At 0, rounding
# would decide between arms that are equal in theory. A far larger margin would tie arms that do
# differ.
_TIE_MARGIN = 16


class _Fields(NamedTuple):
    arm: Int[Array, ""]
    log_prob: Float[Array, ""]
    ok: Bool[Array, ""]


@jax.tree_util.register_pytree_with_keys_class
class Choice(_Fields):
    """A policy's decision in one round, as `Policy.choose` returns it.

    Hand it back to the policy's `commit` and `learn`, however late its reward comes. It is a named
    tuple of `arm`, `log_prob` and `ok`, so it unpacks into those three. The `memo` is an attribute
    beside them.

    Args:
        arm: The index of the chosen arm, from 0.
        log_prob: The logarithm of the probability with which that arm was chosen. It is NaN where
            there is no formula for it, as in Thompson sampling.
        ok: Whether the choice was sound. It is false if, say, a score was NaN or no arm was
            available, and `simulate` then reports a fault.
        memo: Data of your own for `commit` and `learn` to read. It can be any pytree of arrays,
            with the same shapes in every round.

    Examples:
        >>> import jaxbandit as jb
        >>> import jax
        >>> choice = jb.Choice(arm=2, log_prob=0.0, ok=True, memo={"expert": 5})
        >>> tuple(choice), choice.memo
        ((2, 0.0, True), {'expert': 5})

        `Choice.argmax` makes one from scores. Here the best arm is not available.

        >>> int(jb.Choice.argmax(jax.random.key(0), [1.0, 3.0, 2.0], [True, False, True]).arm)
        2
    """

    memo: Any = None

    def __new__(cls, arm: Any, log_prob: Any, ok: Any, memo: Any = None) -> "Choice":
        choice = super().__new__(cls, arm, log_prob, ok)
        choice.memo = memo
        return choice

    @staticmethod
    def argmax(key: PRNGKeyArray, scores: Array, mask: Array, memo: Any = None) -> "Choice":
        """The best available arm, for scores that were drawn at random. Its `log_prob` is NaN.

        Args:
            key: A random key, which breaks ties as an `IndexPolicy` does.
            scores: One for each arm. A score may be infinite. NaN for an available arm makes `ok`
                false.
            mask: For each arm, whether it is available.
            memo: The memo that the choice will carry.
        """
        arm, _, ok = choose_best(key, jnp.asarray(scores, float), jnp.asarray(mask, bool))
        return Choice(arm, intractable(), ok, memo)

    def _replace(self, **changes: Any) -> "Choice":
        return Choice(**{**self._asdict(), "memo": self.memo, **changes})

    def tree_flatten_with_keys(self) -> tuple[list[Any], None]:
        names = (*self._fields, "memo")
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> "Choice":
        return cls(*children)


def intractable() -> Any:
    """The log-probability of a choice that has no formula for one."""
    return np.array(np.nan, jnp.result_type(float))  # NumPy's, which `jax_debug_nans` ignores.


def choose_best(key: PRNGKeyArray, scores: Float[Array, " K"], mask: Bool[Array, " K"]) -> Choice:
    choice = choose_uniformly(key, best_arms(scores, mask))
    return choice._replace(ok=choice.ok & ~jnp.any(mask & jnp.isnan(scores)))


def best_arms(scores: Float[Array, " K"], mask: Bool[Array, " K"]) -> Bool[Array, " K"]:
    ranked = jnp.where(mask & ~jnp.isnan(scores), scores, -jnp.inf)
    best = _largest(ranked)
    scale = jnp.where(jnp.isfinite(best), jnp.abs(best), 0)
    return mask & (ranked >= best - _TIE_MARGIN * jnp.finfo(scores.dtype).eps * scale)


def best_of(values: Float[Array, " K"], mask: Bool[Array, " K"] | None) -> Int[Array, ""]:
    """The first available arm that has the highest value."""
    mask = jnp.ones(len(values), bool) if mask is None else jnp.asarray(mask, bool)
    return jnp.argmax(best_arms(jnp.asarray(values, float), mask)).astype(jnp.int32)


def nan_if_overflowed(scores: Array) -> Array:
    """Turn infinite scores into NaN, for formulas in which an infinity can only be a fault."""
    return scores + 0 * lax.stop_gradient(scores)


def choose_by_odds(key: PRNGKeyArray, odds: Float[Array, " K"], mask: Bool[Array, " K"]) -> Choice:
    """Draw an arm. If the probabilities are not valid, draw uniformly and set `ok` to false."""
    if jnp.shape(odds) != mask.shape:
        raise ValueError(f"probabilities must have shape {mask.shape}, got {jnp.shape(odds)}")
    odds = jnp.where(mask, odds, 0.0)
    valid = jnp.all(odds >= 0) & (jnp.abs(jnp.sum(odds) - 1) < 1e-3)
    odds = jnp.where(valid, odds, mask / jnp.maximum(jnp.sum(mask), 1))
    arms, cumulative = jnp.arange(len(mask), dtype=jnp.int32), jnp.cumsum(odds)
    reached = (odds > 0) & (cumulative > _uniform(key) * cumulative[-1])
    # However the sums are rounded, an arm of probability 0 is never drawn.
    arm = jnp.min(jnp.where(reached, arms, jnp.max(jnp.where(odds > 0, arms, 0))))
    return Choice(arm, jnp.log(take(odds, arm)), valid & jnp.any(mask))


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
