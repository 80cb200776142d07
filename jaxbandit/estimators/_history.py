"""Every sample so far, in a buffer as long as the horizon."""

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
from jaxbandit._core.pytrees import Real, put
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.objective import Expansion, expand
from jaxbandit.estimators._layout import empty_columns
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss

# A pass over the history reads this many samples at a time, and skips the tiles that are still
# empty. Far larger tiles would waste work early in a run, and far smaller ones would make more
# turns of the loop. In lockstep, the whole buffer is one tile.
_TILE = 256
_plus = partial(jax.tree.map, jnp.add)


class History(eqx.Module):
    x: Columns
    y: Float[Array, " capacity"]
    weight: Float[Array, " capacity"]
    arm: Int[Array, " capacity"]  # The block, or −1 where there is no sample of any weight.
    count: Int[Array, ""]
    tile: int = eqx.field(static=True)
    # These two are set on a copy, to change how `total` reads the samples. A state never holds
    # them. Each weight is multiplied by `discount` for every newer sample, and `targets(block, x,
    # y)` takes the place of the rewards.
    discount: Real | None = None
    targets: Callable[[Array | None, Columns, Array], Array] | None = None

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
        return self.count if block is None else jnp.sum(self.members(block), dtype=jnp.int32)

    def scarce(self, block: Array | None) -> Bool[Array, ""]:
        """Whether samples are so few that the next action may well be in a new direction."""
        return self.size(block) <= 2 * self.x.dim

    def expand(self, loss: Loss, block: Array | None, theta: Array) -> Expansion:
        return self.total(partial(expand, loss, theta), block, Expansion.zero(theta, self.x))

    def total(self, term: Callable, block: Array | None, zero: Any, plus: Callable = _plus) -> Any:
        """Add up `term(x, y, weight, is_member)` over the tiles in use, starting from `zero`."""

        def of_tile(first: Array | int) -> Any:
            x, y, weight, arm = jax.tree.map(
                lambda buffer: lax.dynamic_slice_in_dim(buffer, first, self.tile, axis=-1),
                (self.x, self.y, self.weight, self.arm),
            )
            used = _members(arm, block)
            if self.discount is not None:
                fade = self._fade(first + jnp.arange(self.tile))
                weight, used = weight * fade, used & (fade > 0)
            return term(x, y if self.targets is None else self.targets(block, x, y), weight, used)

        tiles = len(self.y) // self.tile
        if tiles == 1:
            return of_tile(0)

        # A fixed trip count, unlike a `while_loop`, can be differentiated in reverse.
        def add_tile(index: Array, total: Any) -> Any:
            first = index * self.tile
            counts = first < self.count
            if self.discount is not None:
                counts &= self._fade(first + self.tile - 1) > 0
            return lax.cond(counts, lambda: plus(total, of_tile(first)), lambda: total)

        return lax.fori_loop(0, tiles, add_tile, zero)

    def faults(self) -> dict[str, Array]:
        return {faults.HISTORY_FULL: jnp.any(self.count > self.y.shape[-1])}

    def _fade(self, places: Array) -> Array:
        """The discount factor of the sample at each place.

        Below eps² it is exactly 0, so that tiles too old to matter can be skipped.
        """
        ages = jnp.maximum(self.count - 1 - places, 0).astype(self.y.dtype)
        exponents = ages * jnp.log(jnp.asarray(self.discount, ages.dtype))
        return jnp.where(exponents > 2 * np.log(jnp.finfo(ages.dtype).eps), jnp.exp(exponents), 0)


def _members(arm: Array, block: Array | None) -> Array:
    return arm >= 0 if block is None else arm == block
