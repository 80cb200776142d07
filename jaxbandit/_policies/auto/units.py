"""Coordinates in which neither a column's scale nor its offset shows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._core.spec import Spec
from jaxbandit._policies.auto.extremes import Extremes

# The smallest unit for a column. One that creeps from 1e-30 to 1 would otherwise be measured in
# steps of 1e-30, and its square would overflow float32.
_LEAST_STEP = 1e-9


class Units(NamedTuple):
    """Each column is counted from its first value, in steps of its first change, and 1 is appended.

    Until a column changes it has been 0 throughout, so its step can be set late, and nothing that
    was learnt needs converting. These coordinates only keep the numbers tame. The fit does not
    depend on them, since its intercept is free and its ridge follows `ranges`.
    """

    origin: Float[Array, " d"] | None  # None for one-hot features, which must stay sparse.
    step: Float[Array, " d"]  # 0 for a column that has not changed.
    low: Float[Array, " d"]
    high: Float[Array, " d"]
    extremes: Extremes | None = None  # None where the actions are fixed, so that none can be wild.

    @classmethod
    def start(cls, spec: Spec) -> "Units":
        zeros = jnp.zeros(spec.dim, spec.dtype)
        extremes = None if spec.fixed_actions or spec._one_hot else Extremes.start(spec)
        origin = None if spec._one_hot else zeros
        return cls(origin, zeros, zeros + jnp.inf, zeros - jnp.inf, extremes)

    def including(self, x: Float[Array, " d"]) -> "Units":
        """The units once the action `x` has been seen too."""
        first = self.low > self.high
        origin = None if self.origin is None else jnp.where(first, x, self.origin)
        change = jnp.abs(x if origin is None else x - origin)
        new = (self.step == 0) & (change > 0)
        step = jnp.where(new, jnp.maximum(change, _LEAST_STEP), self.step)
        return Units(
            origin, step, jnp.minimum(self.low, x), jnp.maximum(self.high, x), self.extremes
        )

    def learning(self, x: Float[Array, " d"]) -> "Units":
        """The units once the action `x` has a reward too."""
        extremes = self.extremes and self.extremes.including(x)
        return self.including(x)._replace(extremes=extremes)

    def tamed(self) -> "Units":
        """With a new origin and step for each column in which a wild value set them."""
        assert self.extremes is not None
        assert self.origin is not None
        (least, most), (low, high) = self.extremes.fence(), self.extremes.tame()
        wild = (self.origin < least) | (self.origin > most) | (self.step > most - least)
        step = jnp.where(wild, jnp.maximum(high - low, _LEAST_STEP), self.step)
        return self._replace(origin=jnp.where(wild, low, self.origin), step=step)

    def fence(self) -> Float[Array, "2 d"] | None:
        """`Extremes.fence`, in these units."""
        if self.extremes is None:
            return None
        ends = jnp.stack(self.extremes.fence())
        return jnp.where(jnp.isfinite(ends), self.convert(ends)[:, :-1], ends)

    def convert(self, features: Float[Array, "K d"]) -> Float[Array, "K d+1"]:
        """The rows in these units, with a 1 appended for the intercept.

        A column that has not changed yet takes a row's own change as its step, so the row converts
        as it would after `including` it.
        """
        offsets = features if self.origin is None else features - self.origin[None]
        step = self.step[None]
        steps = offsets / jnp.where(step > 0, step, jnp.maximum(jnp.abs(offsets), _LEAST_STEP))
        # Writing into ones appends the 1. Unlike a `pad`, that vectorises on a CPU.
        ones = jnp.ones((len(steps), steps.shape[1] + 1), steps.dtype)
        return lax.dynamic_update_slice(ones, steps, (0, 0))

    def ranges(self) -> Float[Array, " d"]:
        """The range of each column without its wild values, in steps, or 1 if it has none."""
        low, high = (self.low, self.high) if self.extremes is None else self.extremes.tame()
        varies = high > low
        spans = jnp.where(varies, jnp.maximum(high - low, _LEAST_STEP), 1) / jnp.where(
            varies, self.step, 1
        )
        return jnp.maximum(spans, _LEAST_STEP)
