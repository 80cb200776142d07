"""Sufficient statistics for the entropic loss on a fixed set of actions.

If an action's n rewards have the empirical entropic risk ρ, then Σ exp(γ yₛ) = n exp(γρ). So
their total loss is n ℒ(ρ, ξ) plus a constant, and one sample of weight n stands for them all.
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import put, take
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.base import Sample
from jaxbandit._numerics.objective import Expansion, expand
from jaxbandit._numerics.summation import Sum
from jaxbandit.losses import Entropic, Loss


class ActionSummary(eqx.Module):
    x: Float[Array, "d K"]
    count: Int[Array, " K"]
    risk: Sum

    @classmethod
    def start(cls, spec: Spec) -> Self:
        x = jnp.zeros((spec.dim, spec.arms), spec.dtype)
        return cls(x, jnp.zeros(spec.arms, jnp.int32), Sum.of(x[0]))

    def add(self, loss: Loss, sample: Sample) -> Self:
        assert isinstance(loss, Entropic)
        count, risk = take((self.count, self.risk), sample.arm)
        surprise = jnp.where(count > 0, loss.gamma * (sample.y - risk.value), 0)
        change = _log_mean_exp(surprise, (count + 1).astype(surprise.dtype)) / loss.gamma
        risk = risk.plus(jnp.where(count > 0, change, sample.y))
        x = lax.dynamic_update_index_in_dim(self.x, sample.x, sample.arm, axis=1)
        return type(self)(x, *put((self.count, self.risk), sample.arm, (count + 1, risk)))

    def expand(self, loss: Loss, block: Array | None, theta: Array) -> Expansion:
        x, risk, count = self.x, self.risk.value, self.count.astype(theta.dtype)
        if block is not None:
            x, risk, count = (lax.dynamic_slice_in_dim(a, block, 1, -1) for a in (x, risk, count))
        return expand(loss, theta, x, risk, count)

    def faults(self) -> dict[str, Array]:
        return {}


def _log_mean_exp(z: Array, n: Array) -> Array:
    """log((n − 1 + exp z)/n), exact near 0 and without overflow. Past 60, exp z dwarfs n."""
    capped = jnp.minimum(z, 60)
    return jnp.log1p(jnp.expm1(capped) / n) + (z - capped)
