"""Running sums that stay accurate over millions of float32 additions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Sum(NamedTuple):
    """A Kahan sum: `excess` is what rounding added to `value`, and the next term pays it back."""

    value: Array
    excess: Array

    @classmethod
    def of(cls, value: Array) -> "Sum":
        return cls(value, jnp.zeros_like(value))

    def plus(self, term: Array) -> "Sum":
        term = term - self.excess
        value = self.value + term
        return Sum(value, (value - self.value) - term)

    def faded(self, discount: Any, term: Array) -> "Sum":
        """discount × value + term.

        It subtracts the share that fades, so that the rounding of this step is compensated too.
        """
        return self.plus(term - (1 - jnp.asarray(discount, term.dtype)) * self.value)


def discounted_count(discount: Any, count: Array) -> Array:
    """1 + g + … + gⁿ⁻¹, for the discount g and a floating count n."""
    loss = 1 - jnp.asarray(discount, count.dtype)
    safe = jnp.where(loss > 0, jnp.minimum(loss, 1 - jnp.finfo(count.dtype).epsneg), 0.5)
    # At g = 1 the formula is 0/0. This expansion has the right value and derivative there.
    limit = count * (1 - loss * (count - 1) / 2)
    whole = jnp.where(loss > 0, -jnp.expm1(count * jnp.log1p(-safe)) / safe, limit)
    return jnp.maximum(whole, jnp.minimum(count, 1))
