"""Telling a wild value from the rest of its column."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbandit._core.spec import Spec

# A far value is believed once this many rows lie as far. An action that is truly so far out is
# therefore tried up to this many times before it is learnt.
BELIEVED = 4
# The next of m values from a smooth law lies R of their ranges beyond them with a chance of about
# R^(1 − m). The fence is put where a row's chance of that, in any column, is this. It is never
# nearer than `_LEAST_REACH` ranges.
_BY_CHANCE = 1e-3
_LEAST_REACH = 1.5


class Extremes(NamedTuple):
    """The lowest and the highest values of each column, over the rows that have a reward."""

    lows: Float[Array, "BELIEVED d"]  # Rising.
    highs: Float[Array, "BELIEVED d"]  # Falling.
    rows: Int[Array, ""]

    @classmethod
    def start(cls, spec: Spec) -> "Extremes":
        none = jnp.full((BELIEVED, spec.dim), jnp.inf, spec.dtype)
        return cls(none, -none, jnp.int32(0))

    def including(self, x: Float[Array, " d"]) -> "Extremes":
        return Extremes(_inserted(self.lows, x), -_inserted(-self.highs, -x), self.rows + 1)

    def fence(self) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
        """The values beyond which a row is wild.

        Peeling one, two or more values off each end of a column leaves a core. Each core sets a
        fence by its own range, and the tightest holds. A core of equal values sets none.
        """
        lows, highs = self.lows[1:], self.highs[1:]
        sizes = (self.rows - 2 * jnp.arange(1, BELIEVED)).astype(lows.dtype)[:, None]
        chance = _BY_CHANCE / lows.shape[1]
        ranges = jnp.maximum(chance ** (-1 / jnp.maximum(sizes - 1, 1)), _LEAST_REACH)
        judges, reach = (sizes > 1) & (highs > lows), ranges * (highs - lows)
        low, high = (
            jnp.where(judges, lows - reach, -jnp.inf),
            jnp.where(judges, highs + reach, jnp.inf),
        )
        return low.max(axis=0), high.min(axis=0)

    def tame(self) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
        """The least and the greatest value of each column within its fence."""
        low, high = (end[None] for end in self.fence())
        return (
            jnp.where(self.lows >= low, self.lows, jnp.inf).min(axis=0),
            jnp.where(self.highs <= high, self.highs, -jnp.inf).max(axis=0),
        )


def _inserted(rising: Float[Array, "k d"], x: Float[Array, " d"]) -> Float[Array, "k d"]:
    """The k least of each column and its entry of `x`."""
    before = jnp.concatenate([x[None], rising[:-1]])
    return jnp.minimum(rising, jnp.maximum(before, x[None]))
