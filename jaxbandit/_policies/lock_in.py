"""Noticing that a policy's prior, and not its data, has ruled an arm out.

The ridge pulls what is little known towards the prior. If rewards are near 100 and the prior is
0, every arm looks hopeless beside the first that was played, and is never played again.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxbandit._core import faults
from jaxbandit._core.pytrees import Real, take
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._policies.fit_state import FitState
from jaxbandit.estimators import Estimate, Estimator

# An arm is starved if it has a tenth of the leader's data, or less. A far smaller factor would
# blame the prior for arms that were tried, and found to be worse.
_STARVED = 10
# In a short run an arm may just not have had its turn. So the prior must outweigh exploration by
# the factor 1 + _EARLY / rounds, which is 2 after this many rounds.
_EARLY = 30


def lock_in_flags(
    estimator: Any,
    state: Any,
    features: Float[Array, "K d"],
    mask: Bool[Array, " K"],
    reach_of: Callable[[Any, Array], Array],
    slack: Real,
    theta_bound: Real = 1.0,
) -> dict[str, Array]:
    """`theta_bound` is how far the policy expects θ to lie from the prior."""
    estimate = state.estimate if isinstance(state, FitState) else None
    if not (is_linear(estimator) and isinstance(getattr(estimate, "metric", None), AnyMetric)):
        return {}
    rounds, reach = jnp.sum(state.pulls.learnt).astype(features.dtype), reach_of(state, features)
    # An arm that a subclass's score rules out was not ruled out by the prior.
    locked = _overruled(
        estimator, state.estimate, rounds, features, mask & (reach >= 0), reach + slack
    )

    # With small steps, the estimate itself can stay near the prior, far from all rewards.
    moved = state.theta - jnp.broadcast_to(estimator._prior(features.dtype), state.theta.shape)
    size = jnp.maximum(theta_bound, jnp.linalg.norm(moved.ravel()))
    longest = jnp.max(jnp.linalg.norm(jnp.where(mask[:, None], features, 0), axis=1))
    stalled = (longest > 0) & estimator._held_back(estimate, 2 * size * longest)
    return {faults.LOCKED_IN: locked | stalled}


def is_linear(estimator: Any) -> bool:
    """Whether it predicts ⟨θ, x⟩."""
    return isinstance(estimator, Estimator) and type(estimator).predict is Estimator.predict


def _overruled(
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

    ignorance = (estimate.metric.widths(x) / lengths) ** 2
    starved = mask & (ignorance > _STARVED * take(ignorance, leader))
    overruled = pull > reach * (1 + _EARLY / (1 + rounds))
    return jnp.any(starved & overruled & (reach < gaps) & (gaps <= pull + reach))
