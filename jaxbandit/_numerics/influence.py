"""How much each reward moves a risk: the influence function, from which standard errors follow."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core.edits import fresh_jit
from jaxbandit._numerics.risk import risk_of_sorted
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk


@fresh_jit
def risks_and_influences(
    measure: Loss | Risk, rising: Array, weights: Array, rows: Array
) -> tuple[Array, Array]:
    """For each row of `weights`, which stands for a sample of about `rows` rewards."""

    def of(masses: Array) -> tuple[Array, Array]:
        shares, value = masses / jnp.sum(masses), risk_of_sorted(measure, rising, masses)
        influence = jnp.where(shares > 0, _influence(measure, rising, shares, value, rows), 0)
        return value, influence - jnp.sum(shares * influence)

    return jax.lax.map(of, weights, batch_size=50)


def _influence(measure: Loss | Risk, y: Array, shares: Array, value: Array, rows: Array) -> Array:
    """Up to a constant."""
    if isinstance(measure, Loss):
        curvature = jnp.sum(jnp.where(shares > 0, shares * measure.curvature(y, value), 0))
        return -measure.slope(y, value) / jnp.where(curvature > 0, curvature, 1)
    if (reduction := measure._traits().reduction) is None:
        return jax.grad(lambda shares: measure(y, shares / jnp.sum(shares)))(shares)
    if (level := reduction.quantile) is None:
        mean = jnp.sum(shares * y)
        return reduction.pseudo_reward(y, mean, y - mean)
    running = jnp.cumsum(shares)

    def quantile(level: Array) -> Array:
        return y[jnp.sum(running < jnp.clip(level, 1e-9, 1 - 1e-9))]

    # The density at the quantile, from the ends of its own interval (McKean and Schrader, 1984).
    error = jnp.sqrt(level * (1 - level) / rows) + 1e-9
    low, high = jnp.maximum(level - 2 * error, 0), jnp.minimum(level + 2 * error, 1)
    sparsity = (quantile(high) - quantile(low)) / (high - low)
    # A standard error higher. The spread of a tail of few rows is too noisy, and one row has none.
    edge = quantile(level + error)
    return reduction.pseudo_reward(y, edge, sparsity * (level - (y <= value)))
