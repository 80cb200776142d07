"""Noticing that a policy's prior, and not its data, has ruled an arm out.

The ridge pulls what is little known towards the prior. If rewards are near 100 and the prior is
0, every arm looks hopeless beside the first that was played, and is never played again.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxbandit._core.pytrees import Real, take
from jaxbandit.estimators import Estimate, Estimator

# An arm is starved if it has a tenth of the leader's data, or less. A far smaller factor would
# blame the prior for arms that were tried, and found to be worse.
_STARVED = 10
# In a short run an arm may just not have had its turn. So the prior must outweigh exploration by
# the factor 1 + _EARLY / rounds, which is 2 after this many rounds.
_EARLY = 30


def locked_in(
    estimator: Estimator,
    estimate: Estimate,
    rounds: Array,
    features: Float[Array, "K d"],
    mask: Bool[Array, " K"],
    reach: Float[Array, " K"],
) -> Bool[Array, ""]:
    """`reach` is how far behind the leader each arm's prediction can be, and it still be tried."""
    x, reach = jnp.where(mask[:, None], features, 0), jnp.where(mask, reach, 0)
    predictions = estimator.predict(estimate, x)
    leader = jnp.argmax(jnp.where(mask, predictions, -jnp.inf))
    gaps = take(predictions, leader) - predictions

    # The ridge λ moves a prediction by at most λ ‖H⁻¹x‖ ‖θ − prior‖. The leader shows the last.
    lengths = jnp.linalg.norm(x, axis=1)
    lengths = jnp.where(lengths > 0, lengths, 1)
    prior = jnp.broadcast_to(estimator._prior(x.dtype), x.shape)
    size = take((predictions - jnp.sum(x * prior, axis=1)) / lengths, leader)
    solve = estimate.metric.solve
    solved = solve(x) if estimator.per_arm else lax.map(solve, x)
    pull = (
        jnp.linalg.norm(jnp.broadcast_to(estimator._ridge(x.dtype), x.shape) * solved, axis=1)
        * size
    )

    ignorance = (estimator.widths(estimate, x) / lengths) ** 2
    starved = mask & (ignorance > _STARVED * take(ignorance, leader))
    overruled = pull > reach * (1 + _EARLY / (1 + rounds))
    return jnp.any(starved & overruled & (reach < gaps) & (gaps <= pull + reach))


def held_back(
    estimator: Estimator, estimate: Estimate, features: Array, mask: Array, theta_bound: Real
) -> Bool[Array, ""]:
    """Whether the rewards lie beyond all that an estimator with small steps has come to predict."""
    theta = estimate.theta
    moved = theta - jnp.broadcast_to(estimator._prior(theta.dtype), theta.shape)
    size = jnp.maximum(theta_bound, jnp.linalg.norm(moved.ravel()))
    longest = jnp.max(jnp.linalg.norm(jnp.where(mask[:, None], features, 0), axis=1))
    return (longest > 0) & estimator._held_back(estimate, 2 * size * longest)
