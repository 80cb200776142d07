"""The Gram matrices of one-hot features, on which every operation is O(d).

If a sample has at most one entry that is not 0, besides its last, then Σ w x xᵀ is 0 outside its
diagonal, its last row and its last column: an arrow. That last entry leaves room for an intercept.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbandit._core.pytrees import Real
from jaxbandit._numerics.linalg import Metric, dot, row_products, safe_sqrt
from jaxbandit._numerics.summation import Sum


class Arrow(NamedTuple):
    """A symmetric matrix that is 0 outside its diagonal, its last row and its last column."""

    main: Float[Array, " d"]  # The diagonal.
    border: Float[Array, " d"]  # The last row, with a 0 in the corner.

    def diagonal(self) -> Float[Array, " d"]:
        return self.main


class ArrowMetric(NamedTuple):
    """The `Metric` of an arrow matrix A. Its methods mean what those of `Metric` do.

    It is held as A = L D Lᵀ, where L is the identity but for its last row. So W = D^(−1/2) L⁻¹.
    """

    pivots: Sum  # The diagonal of D.
    lower: Float[Array, "*blocks d"]  # The last row of L, with a 0 in the corner.
    gain: Sum  # log det A − d log λ

    @classmethod
    def empty(cls, dim: int, ridge: Real, dtype: jnp.dtype) -> "ArrowMetric":
        zeros = jnp.zeros(dim, dtype)
        return cls(Sum.of(zeros + ridge), zeros, Sum.of(zeros[0]))

    @classmethod
    def of(cls, gram: Arrow, ridge: Real) -> "ArrowMetric":
        diagonal = gram.main + ridge
        lower = gram.border / diagonal
        # In exact arithmetic no pivot is below the ridge, and a smaller one than the rounding error
        # of the subtraction would be noise.
        floor = jnp.maximum(ridge, jnp.finfo(lower.dtype).eps * diagonal[-1])
        corner = jnp.maximum(diagonal[-1] - dot(lower, gram.border), floor)
        pivots = jnp.where(is_last(lower), corner, diagonal)
        return cls(Sum.of(pivots), lower, Sum.of(jnp.sum(jnp.log(pivots / ridge))))

    @property
    def root(self) -> Sum:
        """W as a full matrix, for the diagnostics."""
        identity = jnp.eye(self.lower.shape[-1], dtype=self.lower.dtype)
        whiten = jnp.vectorize(_whiten, signature="(d),(d),(d)->(d)")
        parts = self.pivots.value[..., None, :], self.lower[..., None, :]
        return Sum.of(whiten(*jnp.broadcast_arrays(*parts, identity)).mT)

    def plus(
        self, x: Float[Array, " d"], weight: Real, compensated: bool = True
    ) -> tuple["ArrowMetric", Float[Array, " d"]]:
        # L⁻¹x is x itself in all entries but the last, which becomes `left`.
        head, left = jnp.where(is_last(x), 0, x), x[-1] - dot(self.lower, x)
        in_head = weight * dot(head, head / self.pivots.value)
        growth = in_head + weight * left**2 / self.pivots.value[-1]
        pivots = self.pivots.plus(weight * jnp.where(is_last(x), left**2 / (1 + in_head), head**2))
        lower = self.lower + weight * left * head / pivots.value
        grown = ArrowMetric(pivots, lower, self.gain.plus(jnp.log1p(growth)))
        return grown, self.solve(x) / (1 + growth)

    def whiten(self, v: Float[Array, " d"]) -> Float[Array, " d"]:
        return _whiten(self.pivots.value, self.lower, v)

    def whitened_bound(self, bounds: Float[Array, " d"]) -> Float[Array, " d"]:
        return _whiten(self.pivots.value, -jnp.abs(self.lower), bounds)

    def colour(self, z: Float[Array, "*blocks d"]) -> Float[Array, "*blocks d"]:
        scaled = z / jnp.sqrt(self.pivots.value)
        return scaled - self.lower * scaled[..., -1:]

    def solve(self, b: Float[Array, "*blocks d"]) -> Float[Array, "*blocks d"]:
        if self.lower.ndim == 2:
            return jax.vmap(ArrowMetric.solve)(self, b)
        scaled = jnp.where(is_last(b), b[-1] - dot(self.lower, b), b) / self.pivots.value
        return scaled - self.lower * scaled[-1]

    def solve_rows(self, rows: Float[Array, "K d"]) -> Float[Array, "K d"]:
        last, lower, pivots = is_last(rows), *map(jnp.atleast_2d, (self.lower, self.pivots.value))
        corner = (rows[:, -1:] - dot(rows, self.lower)[:, None]) / pivots[:, -1:]
        return jnp.where(last, corner, rows * (1 / pivots) - lower * corner)

    def widths(self, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        inverses = 1 / self.pivots.value
        left = features[:, -1] - dot(features, self.lower)
        in_head = dot(features**2, jnp.where(is_last(inverses), 0, inverses))
        return safe_sqrt(in_head + left**2 * inverses[..., -1])

    def whitened_variances(self, variances: Float[Array, " d"]) -> Float[Array, " d"]:
        spread = jnp.where(is_last(variances), dot(self.lower**2, variances), 0)
        return (variances + spread) / self.pivots.value

    def information_gain(self) -> Float[Array, ""]:
        return jnp.sum(self.gain.value)


AnyMetric = Metric | ArrowMetric
Gram: TypeAlias = Any
"""A matrix Σ w x xᵀ: a d × d array for dense features, or an `Arrow` for one-hot ones."""


def factorise(gram: Gram, ridge: Real) -> AnyMetric:
    return ArrowMetric.of(gram, ridge) if isinstance(gram, Arrow) else Metric.of(gram, ridge)


def times(gram: Gram, v: Float[Array, " d"]) -> Float[Array, " d"]:
    """The product of the matrix and a vector."""
    if not isinstance(gram, Arrow):
        return dot(gram, v)
    return gram.main * v + jnp.where(is_last(v), dot(gram.border, v), gram.border * v[-1])


def plus_outer(gram: Gram, x: Float[Array, " d"], weight: Array) -> Gram:
    """Add w x xᵀ."""
    if not isinstance(gram, Arrow):
        return gram + jnp.outer(weight * x, x)
    main = gram.main + weight * x**2
    return Arrow(main, gram.border + jnp.where(is_last(x), 0, weight * x * x[-1]))


def quadratic_forms(gram: Gram, rows: Float[Array, "K d"]) -> Float[Array, " K"]:
    """xᵀGx for each row x. With blocks, row k is measured in block k."""
    if isinstance(gram, Arrow):
        return dot(rows**2, gram.main) + 2 * rows[:, -1] * dot(rows, gram.border)
    return dot(rows, row_products(rows, gram) if gram.ndim == 2 else jax.vmap(dot)(gram, rows))


def is_last(like: Array) -> Bool[Array, "..."]:
    """Which entries are the last of their row."""
    return jax.lax.broadcasted_iota(jnp.int32, like.shape, like.ndim - 1) == like.shape[-1] - 1


def _whiten(pivots: Array, lower: Array, v: Array) -> Array:
    return jnp.where(is_last(v), v[-1] - dot(lower, v), v) / jnp.sqrt(pivots)
