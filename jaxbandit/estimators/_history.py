"""Every sample so far, in a buffer as long as the horizon."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import faults
from jaxbandit._core.pytrees import Real, put, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.objective import Expansion, expand
from jaxbandit.estimators._layout import empty_columns
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss

# A pass over the history reads this many samples at a time, and skips the tiles that are still
# empty. Far larger tiles would waste work early in a run, and far smaller ones would make more
# turns of the loop.
_TILE = 256
# In lockstep each turn waits for the host, so tiles are longer. With a discount few samples count,
# and much of a long tile would be wasted.
_LOCKSTEP_TILE, _FADING_LOCKSTEP_TILE = 2048, 512
_FEW_TILES = 64  # So many are looked at in less time than one takes to read.
_plus = partial(jax.tree.map, jnp.add)


class History(eqx.Module):
    x: Columns
    y: Float[Array, " capacity"]
    weight: Float[Array, " capacity"]
    arm: Int[Array, " capacity"]  # The block, or −1 where there is no sample of any weight.
    count: Int[Array, ""]
    tile: int = eqx.field(static=True)
    # These three are set on a copy, to change how `total` reads the samples. A state never holds
    # them. Each weight is multiplied by `discount` for every newer sample, and `targets(block, x,
    # y)` takes the place of the rewards. Samples outside the `fence` are left out.
    discount: Real | None = None
    targets: Callable[[Array | None, Columns, Array], Array] | None = None
    fence: Float[Array, "2 d-1"] | None = None

    @classmethod
    def start(cls, spec: Spec) -> Self:
        tile = spec.horizon if spec.lockstep else min(spec.horizon, _TILE)
        capacity = -(-spec.horizon // tile) * tile
        y, arm = jnp.zeros(capacity, spec.dtype), jnp.full(capacity, -1, jnp.int32)
        return cls(empty_columns(spec, capacity), y, jnp.ones_like(y), arm, jnp.int32(0), tile)

    def add(self, loss: Loss, sample: Sample) -> Self:
        x = self.x.with_column(self.count, sample.x)
        block = jnp.where(sample.weight > 0, 0 if sample.block is None else sample.block, -1)
        rest = put((self.y, self.weight, self.arm), self.count, (sample.y, sample.weight, block))
        return type(self)(x, *rest, self.count + 1, self.tile)

    def members(self, block: Array | None) -> Bool[Array, " capacity"]:
        """Which places hold a sample of this block."""
        return _members(self.arm, block)

    def size(self, block: Array | None) -> Int[Array, ""]:
        """How many samples the block has. With a discount, those that have faded do not count."""
        if block is None:
            return self.count
        if self.discount is None:
            return jnp.sum(self.members(block), dtype=jnp.int32)
        return self.total(lambda *tile: jnp.sum(tile[-1], dtype=jnp.int32), block, jnp.int32(0))

    def scarce(self, block: Array | None) -> Bool[Array, ""]:
        """Whether samples are so few that the next action may well be in a new direction."""
        return self.size(block) <= 2 * self.x.dim

    def expand(self, loss: Loss, block: Array | None, theta: Array) -> Expansion:
        return self.total(partial(expand, loss, theta), block, Expansion.zero(theta, self.x))

    def total(self, term: Callable, block: Array | None, zero: Any, plus: Callable = _plus) -> Any:
        """Add up `term(x, y, weight, is_member)` over the tiles in use, starting from `zero`."""

        def of_tile(first: Array | int) -> Any:
            x, y, weight, used = self._tile(first, block)
            return term(x, y if self.targets is None else self.targets(block, x, y), weight, used)

        return self._over_tiles(of_tile, zero, plus)

    def repeats(self) -> Int[Array, ""]:
        """How many rewards equal the one before."""

        def of_tile(first: Array | int) -> Array:
            _, y, _, used = self._tile(first, None)
            first = jnp.minimum(first, len(self.y) - len(y))
            before = jnp.append(take(self.y, jnp.maximum(first - 1, 0)), y[:-1])
            return jnp.sum(used & (y == before) & (first + jnp.arange(len(y)) > 0), dtype=jnp.int32)

        return self._over_tiles(of_tile, jnp.int32(0), _plus)

    @property
    def _length(self) -> int:
        """How many samples a pass reads at a time."""
        return min(self.tile, _LOCKSTEP_TILE if self.discount is None else _FADING_LOCKSTEP_TILE)

    def _tile(self, first: Array | int, block: Array | None) -> tuple[Columns, Array, Array, Array]:
        x, y, weight, arm = jax.tree.map(
            lambda buffer: lax.dynamic_slice_in_dim(buffer, first, self._length, axis=-1),
            (self.x, self.y, self.weight, self.arm),
        )
        used, places = _members(arm, block), jnp.arange(len(y))
        if len(self.y) % len(y):  # The last tile then overlaps the one before.
            places += jnp.minimum(first, len(self.y) - len(y)) - first
            used &= places >= 0
        if self.fence is not None:
            used &= within(self.fence, x.dense())
        if self.discount is None:
            return x, y, weight, used
        fade = self._fade(first + places)
        return x, y, weight * fade, used & (fade > 0)

    def _over_tiles(self, of_tile: Callable, zero: Any, plus: Callable) -> Any:
        """Fixed trip counts, unlike a `while_loop`, can be differentiated in reverse."""

        def added(total: Any, first: Any, sizes: list[int]) -> Any:
            """The stretch of `sizes[0]` places from `first`, in parts of the sizes that follow."""
            if len(sizes) == 1:
                return plus(total, of_tile(first))

            def add_part(index: Array, total: Any) -> Any:
                start = first + index * sizes[1]
                counts = start < jnp.minimum(self.count, len(self.y))
                if self.discount is not None:
                    counts &= self._fade(start + sizes[1] - 1) > 0
                return lax.cond(counts, lambda: added(total, start, sizes[1:]), lambda: total)

            return lax.fori_loop(0, -(-sizes[0] // sizes[1]), add_part, total)

        tiles = -(-len(self.y) // self._length)
        if tiles == 1:
            return of_tile(0)
        # With a discount nearly all tiles of a long history are idle, so groups are skipped whole.
        many = self.discount is not None and tiles > _FEW_TILES
        groups = [math.isqrt(tiles) * self._length] if many else []
        return added(zero, 0, [len(self.y), *groups, self._length])

    def faults(self) -> dict[str, Array]:
        return {faults.HISTORY_FULL: jnp.any(self.count > self.y.shape[-1])}

    def _fade(self, places: Array) -> Array:
        """The discount factor of the sample at each place.

        Below eps² it is exactly 0, so that tiles too old to matter can be skipped.
        """
        ages = jnp.maximum(self.count - 1 - places, 0).astype(self.y.dtype)
        exponents = ages * jnp.log(jnp.asarray(self.discount, ages.dtype))
        return jnp.where(exponents > 2 * np.log(jnp.finfo(ages.dtype).eps), jnp.exp(exponents), 0)


def within(fence: Float[Array, "2 d-1"], x: Float[Array, "d n"]) -> Bool[Array, " n"]:
    """Which columns lie between the fence's two rows. The last entry, the intercept's, is free."""
    return jnp.all((x[:-1] >= fence[0][:, None]) & (x[:-1] <= fence[1][:, None]), axis=0)


def _members(arm: Array, block: Array | None) -> Array:
    return arm >= 0 if block is None else arm == block
