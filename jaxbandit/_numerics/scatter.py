"""A running sum of outer products, from which Gaussians can be drawn in O(d²)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import put
from jaxbandit._numerics.linalg import Metric, gram, matmul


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
        z = jax.random.normal(key, (2 * dim,), jnp.float32)
        return matmul(z[:dim], self.factor) + matmul(z[dim:], self.newest)

    def _folded(self) -> "Scatter":
        total = self.older + gram(self.newest.T, jnp.ones_like(self.older[0]))
        # G may be singular or 0, so take W G with WᵀW = (G + εI)⁻¹, in units of G's diagonal.
        scales = jnp.sqrt(jnp.where(jnp.diagonal(total) > 0, jnp.diagonal(total), 1))
        unit = total / jnp.outer(scales, scales)
        factor = matmul(Metric.of(unit, 1e-4).root.value, unit) * scales[None]
        return Scatter(total, factor, jnp.zeros_like(total), jnp.int32(0))
