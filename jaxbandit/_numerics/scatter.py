"""A running sum of outer products, from which Gaussians can be drawn in O(d²)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import put
from jaxbandit._numerics.arrow import Arrow, ArrowMetric, times
from jaxbandit._numerics.columns import OneHotColumns
from jaxbandit._numerics.linalg import Metric, gram, matmul, row_products
from jaxbandit._numerics.padding import drawn_padded

_JITTER = 1e-4


class Scatter(NamedTuple):
    """G = Σ v vᵀ. The newest vectors are kept as they are, and every d-th factorises the rest."""

    older: Float[Array, "d d"]
    factor: Float[Array, "d d"]  # FᵀF = older.
    newest: Float[Array, "d d"]  # One a row.
    size: Int[Array, ""]

    @classmethod
    def empty(cls, dim: int, dtype: jnp.dtype) -> "Scatter":
        zeros = jnp.zeros((dim, dim), dtype)
        return cls(zeros, zeros, zeros, jnp.int32(0))

    def plus(self, v: Float[Array, " d"]) -> "Scatter":
        grown = self._replace(newest=put(self.newest, self.size, v), size=self.size + 1)
        return lax.cond(grown.size == len(v), Scatter._folded, lambda grown: grown, grown)

    def draw(self, key: Array) -> Float[Array, " d"]:
        """From N(0, G)."""
        dim = len(self.older)
        z = drawn_padded(jax.random.normal, key, (2 * dim,))
        return matmul(z[:dim], self.factor) + matmul(z[dim:], self.newest)

    def _folded(self) -> "Scatter":
        total = self.older + gram(self.newest.T, jnp.ones_like(self.older[0]))
        # G may be singular or 0, so take W G with WᵀW = (G + εI)⁻¹, in units of G's diagonal.
        scales = _scales(total)
        unit = total / jnp.outer(scales, scales)
        factor = row_products(Metric.of(unit, _JITTER).root.value, unit) * scales[None]
        return Scatter(total, factor, jnp.zeros_like(total), jnp.int32(0))


class OneHotScatter(NamedTuple):
    """The same draws in O(d), for vectors whose Gram matrix is an arrow."""

    older: Arrow
    newest: OneHotColumns
    size: Int[Array, ""]

    @classmethod
    def empty(cls, dim: int, dtype: jnp.dtype) -> "OneHotScatter":
        newest = OneHotColumns.zeros(dim, dim, dtype)
        return cls(newest.no_gram(), newest, jnp.int32(0))

    def plus(self, v: Float[Array, " d"]) -> "OneHotScatter":
        grown = OneHotScatter(self.older, self.newest.with_column(self.size, v), self.size + 1)
        return lax.cond(grown.size == len(v), OneHotScatter._folded, lambda grown: grown, grown)

    def draw(self, key: Array) -> Float[Array, " d"]:
        dim, scales = self.newest.dim, _scales(self.older)
        z = drawn_padded(jax.random.normal, key, (2 * dim,)).astype(scales.dtype)
        unit = Arrow(self.older.main / scales**2, self.older.border / (scales * scales[-1]))
        older = times(unit, ArrowMetric.of(unit, _JITTER).colour(z[:dim])) * scales
        return older + self.newest.sum(z[dim:])

    def _folded(self) -> "OneHotScatter":
        newest = self.newest.gram(jnp.ones_like(self.older.main))
        total = jax.tree.map(jnp.add, self.older, newest)
        return self.empty(self.newest.dim, self.older.main.dtype)._replace(older=total)


def _scales(total: Array | Arrow) -> Float[Array, " d"]:
    return jnp.sqrt(jnp.where(total.diagonal() > 0, total.diagonal(), 1))
