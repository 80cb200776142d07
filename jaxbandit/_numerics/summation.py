"""Running sums that stay accurate over millions of float32 additions."""

from typing import NamedTuple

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

    def plus_plainly(self, term: Array) -> "Sum":
        """Several times faster on a large array, for a caller that bounds the error itself."""
        return Sum(self.value + term, self.excess)
