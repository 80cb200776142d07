"""The sums of a ridge regression that forgets.

The data fade and the ridge does not, which is no change of rank one. So we keep Σ w x xᵀ itself,
and factorise it after every sample.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import faults
from jaxbandit._core.pytrees import Real, blank, put, repeat
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import Gram
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._layout import empty_columns
from jaxbandit.estimators._sample import Sample, map_blocks


class Moments(NamedTuple):
    """The two sums that decide a ridge regression, for each block of the model."""

    gram: Gram  # Σ w x xᵀ
    cross: Any  # Σ w y x

    @classmethod
    def zero(cls, spec: Spec, theta: Array) -> "Moments":
        gram = repeat(empty_columns(spec, 1).no_gram(), len(theta) if theta.ndim == 2 else None)
        return cls(gram, jnp.zeros_like(theta))

    @classmethod
    def of(cls, x: Columns, y: Array, weights: Array, arms: Array, theta: Array) -> "Moments":
        def of_block(block: Array | None, _: Array) -> Moments:
            own = weights if block is None else jnp.where(arms == block, weights, 0)
            return cls(x.gram(own), x.sum(own * y))

        return map_blocks(of_block, theta)


class Fading(NamedTuple):
    """The moments under a discount, by which they are multiplied at every sample."""

    sums: Moments  # Each array is a `Sum`.
    squares: Gram  # Σ g²ᵃ w x xᵀ, for the discount g and the age a, also as sums.
    like: Columns  # One empty column, which gives a new sample its layout: dense or one-hot.

    @classmethod
    def start(cls, spec: Spec, theta: Array) -> "Fading":
        sums = jax.tree.map(Sum.of, Moments.zero(spec, theta))
        return cls(sums, sums.gram, empty_columns(spec, 1))

    def add(self, sample: Sample, theta: Array, discount: Real) -> "Fading":
        x = self.like.with_column(jnp.int32(0), sample.x)
        new = Moments.of(x, sample.y[None], sample.weight[None], sample.arm[None], theta)
        sums = jax.tree.map(lambda term, old: old.faded(discount, term), new, self.sums)
        squares = jax.tree.map(lambda t, old: old.faded(discount**2, t), new.gram, self.squares)
        return Fading(sums, squares, self.like)

    def moments(self) -> Moments:
        return _values(self.sums)

    def squared_gram(self) -> Gram:
        return _values(self.squares)


class Sliding(NamedTuple):
    """The moments of a window: a ring of samples, with the sums of each of its √window tiles.

    Subtracting a sample that leaves would leave its rounding error behind. So its tile is summed
    again instead.
    """

    x: Columns
    y: Float[Array, " capacity"]
    weight: Float[Array, " capacity"]
    arm: Int[Array, " capacity"]
    oldest: Int[Array, ""]  # The place that the next sample overwrites.
    tiles: Moments

    @classmethod
    def start(cls, spec: Spec, theta: Array, window: int) -> "Sliding":
        size, count = _tiling(window)
        zeros, arms = jnp.zeros(size * count, spec.dtype), jnp.zeros(size * count, jnp.int32)
        tiles = blank(Moments.zero(spec, theta), count)
        return cls(empty_columns(spec, size * count), zeros, zeros, arms, jnp.int32(0), tiles)

    def add(self, sample: Sample, theta: Array, window: int) -> "Sliding":
        size, rest = _tiling(window)[0], (sample.y, sample.weight, sample.arm)
        ring = self.x.with_column(self.oldest, sample.x), *put(self[1:4], self.oldest, rest)
        tile = self.oldest // size
        own = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, tile * size, size, -1), ring)
        tiles = put(self.tiles, tile, Moments.of(own[0], own[1], own[2], own[3], theta))
        return Sliding(*ring, (self.oldest + 1) % window, tiles)

    def moments(self) -> Moments:
        return jax.tree.map(lambda tiles: jnp.sum(tiles, axis=0), self.tiles)


class Forgetting(NamedTuple):
    recent: Any  # `Fading` or `Sliding`.
    swamped: Bool[Array, ""]  # Whether rounding outweighed the ridge in the last solve.

    def fault_flags(self) -> dict[str, Array]:
        return {faults.UNCONVERGED: self.swamped}


def _tiling(window: int) -> tuple[int, int]:
    """The size of a tile, which is ⌈√window⌉, and the number of tiles."""
    size = math.isqrt(window - 1) + 1
    return size, math.ceil(window / size)


def _values(sums: Any) -> Any:
    return jax.tree.map(lambda each: each.value, sums, is_leaf=lambda node: isinstance(node, Sum))
