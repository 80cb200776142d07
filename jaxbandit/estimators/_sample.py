"""One observation, and the block of the model that it belongs to.

A model with one parameter per arm is block-diagonal. Its arrays have a leading axis of blocks,
and a sample touches one of them. A shared model has no such axis, and its block is None.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import computed_once, put, take
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.linalg import dot
from jaxbandit._numerics.objective import Expansion, expand
from jaxbandit.losses import Loss

T = TypeVar("T")


class Sample(NamedTuple):
    x: Float[Array, " d"]
    y: Float[Array, ""]
    weight: Float[Array, ""]
    arm: Int[Array, ""]
    block: Int[Array, ""] | None

    def prediction(self, theta: Float[Array, "*blocks d"]) -> Float[Array, ""]:
        return dot(take(theta, self.block), self.x)

    def slope(self, loss: Loss, theta: Array) -> Float[Array, ""]:
        return self._weighted(loss.slope(self.y, self.prediction(theta)))

    def curvature(self, loss: Loss, theta: Array) -> Float[Array, ""]:
        return self._weighted(loss.curvature(self.y, self.prediction(theta)))

    def expand(self, loss: Loss, theta: Float[Array, " d"], like: Columns) -> Expansion:
        x = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[..., :1]), like)
        x = x.with_column(jnp.int32(0), self.x)
        return expand(loss, theta, x, self.y[None], self.weight[None])

    def added_to(self, metric: AnyMetric, weight: Array) -> AnyMetric:
        return self.stored(metric, take(metric, self.block).plus(self.x, weight)[0])

    def stored(self, blocks: T, new: T) -> T:
        """`blocks`, with `new` as this sample's block."""
        if self.block is not None:
            new = computed_once(new, self.block)  # Or the write would copy every block.
        return put(blocks, self.block, new)

    def _weighted(self, term: Array) -> Array:
        return self.weight * jnp.where(self.weight > 0, term, 0).astype(self.weight.dtype)


def map_blocks(fn: Callable[[Array | None, Array], T], theta: Float[Array, "*blocks d"]) -> T:
    """`fn(block, theta[block])` for every block."""
    if theta.ndim == 1:
        return fn(None, theta)
    return lax.map(lambda pair: fn(*pair), (jnp.arange(len(theta), dtype=jnp.int32), theta))
