"""What the estimators have in common.

A model with one parameter per arm is block-diagonal. Its arrays have a leading axis of blocks,
and a sample touches one of them. A shared model has no such axis, and its block is None.
"""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core.pytrees import Real, put, take
from jaxbandit._numerics.erm import Problem
from jaxbandit._numerics.linalg import Metric
from jaxbandit.losses import Loss

T = TypeVar("T")


class Sample(NamedTuple):
    x: Float[Array, " d"]
    y: Float[Array, ""]
    arm: Int[Array, ""]
    block: Int[Array, ""] | None

    def prediction(self, theta: Float[Array, "*blocks d"]) -> Float[Array, ""]:
        return jnp.sum(take(theta, self.block) * self.x)

    def added_to(self, metric: Metric, weight: Real) -> Metric:
        return self.stored(metric, take(metric, self.block).plus(self.x, weight)[0])

    def stored(self, blocks: T, new: T) -> T:
        """`blocks`, with `new` as this sample's block."""
        if self.block is not None:
            # XLA cannot fuse across a branch. Fused with its reads, the write copies every block.
            new = lax.cond(self.block >= 0, lambda: new, lambda: jax.tree.map(jnp.zeros_like, new))
        return put(blocks, self.block, new)

    def curvature_added_to(self, metric: Metric, loss: Loss, theta: Array) -> Metric:
        return self.added_to(metric, loss.curvature(self.y, self.prediction(theta)))


class LocalMetric(NamedTuple):
    """H^λ(θ): the curvature of the loss over all samples at `theta`, plus `ridge`."""

    theta: Float[Array, "*blocks d"]
    ridge: Real
    metric: Metric


class Estimator(eqx.Module):
    @property
    @abc.abstractmethod
    def theta(self) -> Float[Array, "*blocks d"]:
        """The estimate, before any projection."""

    @abc.abstractmethod
    def update(self, problem: Problem, sample: Sample) -> Self:
        """Take in one more sample."""

    @abc.abstractmethod
    def local_metric(
        self, loss: Loss, sample: Sample, before: LocalMetric, projected: Array | None
    ) -> Metric:
        """After `update`, move H^λ to the projected estimate, or with None to the estimate."""

    def faults(self) -> dict[str, Bool[Array, ""]]:
        return {}


def map_blocks(fn: Callable[[Array | None, Array], T], theta: Float[Array, "*blocks d"]) -> T:
    """`fn(block, theta[block])` for every block."""
    if theta.ndim == 1:
        return fn(None, theta)
    return lax.map(lambda pair: fn(*pair), (jnp.arange(len(theta), dtype=jnp.int32), theta))
