"""Noticing that a policy's prior, and not its data, has ruled an arm out.

The ridge pulls what is little known towards the prior. If rewards are near 100 and the prior is
0, every arm looks hopeless beside the first that was played, and is never played again.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxbandit._core.pytrees import take
from jaxbandit._policies.linear import LinearState
from jaxbandit.estimators import Estimator

_STARVED = 10  # An arm with a tenth of the leader's data, or less.
_EARLY = 30  # After so few rounds, the pull must be twice the reach to count.


def locked_in(
    estimator: Estimator,
    state: LinearState,
    features: Float[Array, "K d"],
    mask: Bool[Array, " K"],
    reach: Float[Array, " K"],
) -> Bool[Array, ""]:
    """`reach` is how far behind the leader each arm's prediction can be, and it still be tried."""
    estimate, rounds = state.estimate, jnp.sum(state.pulls.learnt).astype(features.dtype)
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
    pull = estimator._ridge(x.dtype) * jnp.linalg.norm(solved, axis=1) * size

    ignorance = (estimator.widths(estimate, x) / lengths) ** 2
    starved = mask & (ignorance > _STARVED * take(ignorance, leader))
    overruled = pull > reach * (1 + _EARLY / (1 + rounds))
    return jnp.any(starved & overruled & (reach < gaps) & (gaps <= pull + reach))
