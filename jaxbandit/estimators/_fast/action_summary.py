"""Sufficient statistics on a fixed set of actions, for a loss that pools, as the entropic does.

If an action's n rewards have the empirical entropic risk ρ, then Σ exp(γ yₛ) = n exp(γρ). So
their total loss is n ℒ(ρ, ξ) plus a constant, and one sample of weight n stands for them all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxbandit._core import faults
from jaxbandit._core.pytrees import put, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.objective import Expansion, expand
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._layout import empty_columns
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss


class ActionSummary(NamedTuple):
    """Stands in for a `History`, with one pooled sample for each action."""

    x: Columns
    mass: Sum  # The total weight of each action's samples.
    risk: Sum  # The empirical risk of each action's rewards.
    changed: Bool[Array, ""]  # Whether an action has come that there was no place for.

    @classmethod
    def start(cls, spec: Spec) -> "ActionSummary":
        nothing = Sum.of(jnp.zeros(spec.arms, spec.dtype))
        return cls(empty_columns(spec, spec.arms), nothing, nothing, jnp.array(False))

    def add(self, loss: Loss, sample: Sample) -> "ActionSummary":
        pool = loss._traits().pool
        assert pool is not None
        slot, fits = self._slot(sample)
        weight = jnp.where(fits, sample.weight, 0)
        mass, risk = take((self.mass, self.risk), slot)
        pooled, mass = (mass.value > 0) & (weight > 0), mass.plus(weight)
        distance = jnp.where(weight > 0, sample.y - risk.value, 0)
        change = pool(jnp.where(pooled, distance, 0), weight / jnp.where(pooled, mass.value, 1))
        risk = risk.plus(jnp.where(pooled, change, distance).astype(weight.dtype))
        x = self.x.with_column(slot, jnp.where(weight > 0, sample.x, self.x.column(slot)))
        changed = self.changed | (weight < sample.weight)
        return ActionSummary(x, *put((self.mass, self.risk), slot, (mass, risk)), changed)

    def scarce(self, block: Array | None) -> Bool[Array, ""]:
        return jnp.any(take(self.mass.value, block) == 0)

    def expand(self, loss: Loss, block: Array | None, theta: Array) -> Expansion:
        samples = self.x, self.risk.value, self.mass.value
        if block is not None:
            samples = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, block, 1, -1), samples)
        return expand(loss, theta, *samples)

    def faults(self) -> dict[str, Array]:
        return {faults.ACTIONS_CHANGED: jnp.any(self.changed)}

    def _slot(self, sample: Sample) -> tuple[Array, Bool[Array, ""]]:
        """The place for the sample's action, and whether there is one.

        A place that holds this action is best, and then a free one. Among equals, the one with the
        arm's own index wins.
        """
        free, same = self.mass.value == 0, jnp.all(self.x.dense() == sample.x[:, None], axis=0)
        own = jnp.arange(len(free)) == sample.arm
        rank = jnp.where(same | free, jnp.where(own, 2, 1) + jnp.where(same, 2, 0), 0)
        slot = jnp.argmax(rank).astype(jnp.int32) if sample.block is None else sample.block
        return slot, take(rank, slot) > 0
