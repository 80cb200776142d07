"""The features of n samples, as the columns of a d × n matrix, so that sums over them vectorise.

There are two layouts with the same methods, which `DenseColumns` documents. In both, every leaf has
the samples in its last axis.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import pick, put, take
from jaxbandit._numerics.arrow import Arrow, is_last
from jaxbandit._numerics.linalg import dot, gram, matmul


class DenseColumns(eqx.Module):
    array: Float[Array, "d n"]

    @classmethod
    def zeros(cls, dim: int, count: int, dtype: Any) -> Self:
        return cls(jnp.zeros((dim, count), dtype))

    @property
    def dim(self) -> int:
        return len(self.array)

    def dense(self) -> Float[Array, "d n"]:
        return self.array

    def column(self, index: Array) -> Float[Array, " d"]:
        return lax.dynamic_index_in_dim(self.array, index, 1, False, allow_negative_indices=False)

    def with_column(self, index: Array, x: Float[Array, " d"]) -> Self:
        update = lax.dynamic_update_index_in_dim
        return type(self)(update(self.array, x, index, 1, allow_negative_indices=False))

    def picked(self, indices: Int[Array, " m"]) -> Self:
        """The columns at these indices."""
        # Row by row, because a single gather makes XLA transpose the matrix, and transpose it back,
        # in every round.
        return type(self)(lax.map(lambda row: pick(row, indices), self.array))

    def magnitudes(self) -> Self:
        """The absolute value of every entry."""
        return type(self)(jnp.abs(self.array))

    def predictions(self, theta: Float[Array, " d"]) -> Float[Array, " n"]:
        """⟨θ, xₛ⟩ for each sample."""
        return matmul(theta, self.array)

    def sum(self, weights: Float[Array, " n"]) -> Float[Array, " d"]:
        """Σ wₛ xₛ."""
        return matmul(self.array, weights)

    def gram(self, weights: Float[Array, " n"]) -> Float[Array, "d d"]:
        """Σ wₛ xₛ xₛᵀ."""
        return gram(self.array, weights)

    def no_gram(self) -> Float[Array, "d d"]:
        """The Gram matrix of no samples: zeros, in the form that `gram` returns."""
        return jnp.zeros((len(self.array),) * 2, self.array.dtype)

    def squared_widths(self, metric: Any) -> Float[Array, " n"]:
        """xₛᵀA⁻¹xₛ for each sample, where `metric` holds A."""

        def add_row(total: Array, row: Array) -> tuple[Array, None]:
            return total + self.predictions(row) ** 2, None

        return lax.scan(add_row, jnp.zeros_like(self.array[0]), metric.root.value)[0]


class OneHotColumns(eqx.Module):
    """Each column is `value` in the row `cell`, `last` in the last row, and otherwise 0."""

    cell: Int[Array, " n"]
    value: Float[Array, " n"]
    last: Float[Array, " n"]
    dim: int = eqx.field(static=True)

    @classmethod
    def zeros(cls, dim: int, count: int, dtype: Any) -> Self:
        zeros = jnp.zeros(count, dtype)
        return cls(jnp.zeros(count, jnp.int32), zeros, zeros, dim)

    def dense(self) -> Float[Array, "d n"]:
        return jax.vmap(self._spread, out_axes=1)(self.cell, self.value, self.last)

    def column(self, index: Array) -> Float[Array, " d"]:
        return self._spread(*take((self.cell, self.value, self.last), index))

    def with_column(self, index: Array, x: Float[Array, " d"]) -> Self:
        head = jnp.where(is_last(x), 0, x)
        cell = dot((head != 0).astype(x.dtype), jnp.arange(self.dim, dtype=x.dtype))
        cell = cell.astype(jnp.int32)
        return put(self, index, type(self)(cell, take(head, cell), x[-1], self.dim))

    def picked(self, indices: Int[Array, " m"]) -> Self:
        return pick(self, indices)

    def magnitudes(self) -> Self:
        return type(self)(self.cell, jnp.abs(self.value), jnp.abs(self.last), self.dim)

    def predictions(self, theta: Float[Array, " d"]) -> Float[Array, " n"]:
        return pick(theta, self.cell) * self.value + theta[-1] * self.last

    def sum(self, weights: Float[Array, " n"]) -> Float[Array, " d"]:
        head = self._by_cell(weights * self.value)
        return jnp.where(is_last(head), dot(weights, self.last), head)

    def gram(self, weights: Float[Array, " n"]) -> Arrow:
        squares = type(self)(self.cell, self.value**2, self.last**2, self.dim)
        return Arrow(squares.sum(weights), self._by_cell(weights * self.value * self.last))

    def no_gram(self) -> Arrow:
        return Arrow(*[jnp.zeros(self.dim, self.value.dtype)] * 2)

    def squared_widths(self, metric: Any) -> Float[Array, " n"]:
        pivots, left = metric.pivots.value, self.last - self.predictions(metric.lower)
        return self.value**2 / pick(pivots, self.cell) + left**2 / pivots[-1]

    def _spread(self, cell: Array, value: Array, last: Array) -> Float[Array, " d"]:
        """One sample as a full vector."""
        rows = jnp.arange(self.dim)
        return jnp.where(is_last(rows), last, jnp.where(rows == cell, value, 0))

    def _by_cell(self, terms: Float[Array, " n"]) -> Float[Array, " d"]:
        """The sum of the terms in each cell."""

        # A scatter-add would be shorter. But it cannot be compiled into one CPU kernel with the
        # rest of the round, and on a GPU its order of summation varies from run to run.
        def add(totals: Array, sample: tuple[Array, Array]) -> tuple[Array, None]:
            return put(totals, sample[0], take(totals, sample[0]) + sample[1]), None

        def looped() -> Array:
            return lax.scan(add, jnp.zeros(self.dim, terms.dtype), (self.cell, terms))[0]

        def masked() -> Array:
            members = jnp.arange(self.dim)[:, None] == self.cell[None]
            return jnp.sum(jnp.where(members, terms[None], 0), axis=1)

        return lax.platform_dependent(cpu=looped, default=masked)


Columns = DenseColumns | OneHotColumns
