"""How `AutoBandit` explores. Its constants are pure numbers, chosen on half of the gauntlet."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._numerics.linalg import safe_sqrt
from jaxbandit._numerics.padding import drawn_padded
from jaxbandit._policies.auto.residuals import Residuals
from jaxbandit._policies.choice import Choice, nan_if_overflowed

_UNTRIED = 2.0  # A leverage above this stands for no sample,
_LESS_TRIED = 5.0  # if the leader's is this many times smaller.
_POOLED = 0.3  # Of the variance of all rewards, since an action's own few may agree by chance.
_OPTIMISM = 1.8
_JITTER = 0.1  # In standard errors, with nothing pending,
_SPREAD = 1.1  # and what is added once as much is pending as is known.
_DOUBT = 4.0  # How many gaps above the leader an unseen outcome may lie,
_DOUBT_OF_REPEATS = 8.0  # and how many more if rewards repeat,
_EXPLAINED = 3.0  # but for the part of the gap that so many standard deviations cover.


def explore(
    key: PRNGKeyArray,
    estimates: Float[Array, " K"],
    variances: Float[Array, " K"],
    leverages: Float[Array, " K"],
    mask: Bool[Array, " K"],
    noise: Residuals,
    pending: Int[Array, ""],
) -> Choice:
    """An action's leverage is about 1/n after it was chosen n times, pending choices included."""
    normal_key, luck_key, tie_key = (jax.random.fold_in(key, i) for i in range(3))
    dtype, variances = estimates.dtype, jnp.maximum(variances, 0)
    gaps = jnp.max(jnp.where(mask, estimates, -jnp.inf)) - estimates
    # Only what is less known than the leader is worth a detour. Varied actions teach for free.
    leaders = jnp.min(jnp.where(mask & (gaps <= 0), leverages, jnp.inf))
    neglect, unknown = jnp.maximum(leverages / leaders, 1), jnp.minimum(leverages, 1)

    errors = safe_sqrt(variances + _POOLED * unknown * noise.variance / noise.width)
    jitter = _JITTER + _SPREAD * safe_sqrt(jnp.minimum(pending.astype(dtype) * leaders, 1))
    z = _OPTIMISM * (jnp.sqrt(jnp.sqrt(jnp.sqrt(neglect))) - 1)
    z += jitter * drawn_padded(jax.random.normal, normal_key, gaps.shape).astype(dtype)

    # One imagined reward keeps alive an action whose good outcomes have not shown yet. The more
    # arms and columns, the likelier that one is lucky by chance, so the less it weighs.
    arms = jnp.maximum(jnp.sum(mask, dtype=dtype), 1)
    unexplained = jnp.maximum(gaps - _EXPLAINED * safe_sqrt(variances / leverages), 0)
    reach = _DOUBT * gaps / jnp.sqrt(arms) + _DOUBT_OF_REPEATS * noise.repeats * unexplained
    luck = drawn_padded(jax.random.exponential, luck_key, gaps.shape).astype(dtype)
    if noise.sizes is not None:  # An arm's outcomes show wherever it is played.
        unknown = jnp.minimum(unknown, 1 / jnp.maximum(noise.sizes, 1))
    weight = luck * unknown * (1 - 1 / neglect) / (arms * noise.width**2)
    scores = nan_if_overflowed(z * errors + weight * reach - gaps)

    untried = mask & (leverages > jnp.maximum(_UNTRIED * noise.width, _LESS_TRIED * leaders))
    forced = jnp.any(untried)
    choice = Choice.argmax(tie_key, jnp.where(forced, 0, scores), jnp.where(forced, untried, mask))
    return choice._replace(ok=choice.ok & ~jnp.any(mask & jnp.isnan(scores)))
