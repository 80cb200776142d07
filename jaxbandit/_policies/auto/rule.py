"""How `AutoBandit` explores. `docs/mathematics.md` gives the score as one formula.

The constants are pure numbers, so they hold in any units. None is derived: they were chosen by
simulation, on half of the problems of `docs/gauntlet.md`. Run that again after changing one.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._numerics.linalg import safe_sqrt
from jaxbandit._numerics.padding import drawn_padded
from jaxbandit._policies.auto.residuals import Residuals
from jaxbandit._policies.choice import Choice, nan_if_overflowed

# An action counts as untried, and is played first, if its leverage exceeds both `_UNTRIED` times
# the number of columns that vary, and `_LESS_TRIED` times the leader's leverage. A plain arm's is
# below 2 once it is tried. The second test keeps fresh actions from being forced while the leader
# is just as unknown.
_UNTRIED = 2.0
_LESS_TRIED = 5.0
# This share of the variance of all rewards is added to each action's own. At 0, an action whose few
# rewards agree by chance would look certain. Far more would explore quiet actions as if they were
# noisy.
_POOLED = 0.3
# The bonus, in standard errors, is this times u^⅛ − 1, for an action that was tried u times less
# than the leader. Less settles on a wrong arm more often, and more pays for longer exploration.
_OPTIMISM = 1.8
# Each score gets normal noise of `_JITTER` standard errors. Up to `_SPREAD` more are added as the
# pending choices come to outnumber the leader's, which spreads a batch over the plausible arms.
_JITTER = 0.1
_SPREAD = 1.1
# Each action is credited with one imagined good reward, which lies this many of its gaps above its
# estimate, divided by √K for K arms. At 0, an arm whose good outcomes have not shown yet could be
# dropped for good.
_DOUBT = 4.0
# Where rewards repeat, as clicks do, a few equal ones say little of the rare outcomes. So the
# imagined reward rises by up to this many gaps more.
_DOUBT_OF_REPEATS = 8.0
# That rise leaves out the part of a gap that lies within this many standard deviations of the
# action's rewards.
_EXPLAINED = 3.0


def explore(
    key: PRNGKeyArray,
    estimates: Float[Array, " K"],
    variances: Float[Array, " K"],
    leverages: Float[Array, " K"],
    mask: Bool[Array, " K"],
    noise: Residuals,
    pending: Int[Array, ""],
    learnt: Int[Array, ""],
) -> Choice:
    """Choose an action from the estimates of their risks, and the variances of those estimates.

    An action's leverage is about 1/n after it was chosen n times, pending choices included. The
    leader is the available action with the best estimate.
    """
    normal_key, luck_key, tie_key = (jax.random.fold_in(key, i) for i in range(3))
    dtype, variances = estimates.dtype, jnp.maximum(variances, 0)
    gaps = jnp.max(jnp.where(mask, estimates, -jnp.inf)) - estimates
    # Only an action that is less known than the leader is worth exploring. Where actions vary from
    # round to round none is, and greedy play learns enough.
    # XLA may compute an estimate twice and round it apart, so the first's own gap need not be 0.
    first = jnp.arange(len(mask)) == jnp.argmax(jnp.where(mask, estimates, -jnp.inf))
    leaders = jnp.min(jnp.where(mask & (first | (gaps <= 0)), leverages, jnp.inf))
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
    if noise.sizes is not None:  # With per_arm, all of an arm's samples show its outcomes.
        unknown = jnp.minimum(unknown, 1 / jnp.maximum(noise.sizes, 1))
    weight = luck * unknown * (1 - 1 / neglect) / (arms * noise.width**2)
    scores = nan_if_overflowed(z * errors + weight * reach - gaps)

    scores = jnp.where(learnt == 0, scores + leverages, scores)  # With no reward yet, take turns.

    untried = mask & (leverages > jnp.maximum(_UNTRIED * noise.width, _LESS_TRIED * leaders))
    forced = jnp.any(untried)
    choice = Choice.argmax(tie_key, jnp.where(forced, 0, scores), jnp.where(forced, untried, mask))
    return choice._replace(ok=choice.ok & ~jnp.any(mask & jnp.isnan(scores)))
