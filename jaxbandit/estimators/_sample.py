"""One observation, and the block of the model that it belongs to.

A model with one parameter per arm is block-diagonal. Its arrays have a leading axis of blocks,
and a sample touches one of them. A shared model has no such axis, and its block is None.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import checks, feedback
from jaxbandit._core.pytrees import computed_once, put, take
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.linalg import dot
from jaxbandit._numerics.objective import Expansion, expand
from jaxbandit.losses import Loss, checked_reward

T = TypeVar("T")


class Sample(NamedTuple):
    x: Float[Array, " d"]
    y: Float[Array, ""]
    weight: Float[Array, ""]
    arm: Int[Array, ""]
    block: Int[Array, ""] | None

    @classmethod
    def checked(
        cls, loss: Any, x: Any, y: Any, arm: Any, weight: Any, like: Array, arms: int | None
    ) -> tuple["Sample", Bool[Array, ""]]:
        """A user's sample, and whether it is valid. If it is not, its weight is 0.

        `like` is a θ, whose width and dtype x must have. `arms` is None for a shared model.
        """
        if arms is not None and arm is None:
            raise ValueError("with per_arm=True, update needs the arm")
        x, x_ok = feedback.finite("the features of a sample", x, like.shape[-1:], like.dtype)
        y, y_ok = checked_reward(loss, y, like.dtype)
        checks.non_negative("weight", weight)
        weight, weight_ok = feedback.finite("weight", weight, (), like.dtype)
        ok = x_ok & y_ok & weight_ok & (weight >= 0)
        index = jnp.asarray(0 if arm is None else arm, jnp.int32)
        if arms is not None:
            index, known = feedback.known_arm(arm, arms)
            ok &= known
        values = jnp.where(ok, x, 0), jnp.where(ok, y, 1), jnp.where(ok, weight, 0)
        return cls(*values, index, None if arms is None else index), ok

    def prediction(self, theta: Float[Array, "*blocks d"]) -> Float[Array, ""]:
        return dot(take(theta, self.block), self.x)

    def slope(self, loss: Loss, theta: Array) -> Float[Array, ""]:
        """w ∂ℒ at the prediction of `theta`."""
        return self._weighted(loss.slope(self.y, self.prediction(theta)))

    def curvature(self, loss: Loss, theta: Array) -> Float[Array, ""]:
        """w ∂²ℒ at the prediction of `theta`."""
        return self._weighted(loss.curvature(self.y, self.prediction(theta)))

    def expand(self, loss: Loss, theta: Float[Array, " d"], like: Columns) -> Expansion:
        """This sample's term of the objective, in the layout (dense or one-hot) of `like`."""
        x = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[..., :1]), like)
        x = x.with_column(jnp.int32(0), self.x)
        return expand(loss, theta, x, self.y[None], self.weight[None])

    def added_to(self, metric: AnyMetric, weight: Array) -> AnyMetric:
        """The metric with `weight` x xᵀ added to this sample's block."""
        return self.stored(metric, take(metric, self.block).plus(self.x, weight)[0])

    def stored(self, blocks: T, new: T) -> T:
        """`blocks`, with `new` as this sample's block."""
        if self.block is not None:
            new = computed_once(new, self.block)  # Otherwise XLA copies every block.
        return put(blocks, self.block, new)

    def _weighted(self, term: Array) -> Array:
        """w × term, which is 0 for a sample that was left out, even if its term is NaN."""
        return self.weight * jnp.where(self.weight > 0, term, 0).astype(self.weight.dtype)


def map_blocks(fn: Callable[[Array | None, Array], T], theta: Float[Array, "*blocks d"]) -> T:
    """`fn(block, theta[block])` for every block."""
    if theta.ndim == 1:
        return fn(None, theta)
    return lax.map(lambda pair: fn(*pair), (jnp.arange(len(theta), dtype=jnp.int32), theta))
