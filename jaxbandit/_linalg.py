"""Linear algebra on the regularised Gram matrices of a bandit."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxbandit._pytrees import Real
from jaxbandit._summation import Sum

# By default a GPU multiplies float32 matrices with three significant digits.
matmul = partial(jnp.matmul, precision="highest")

SMALL_DIM = 24
"""Up to here, plain array code beats library calls, and it can be compiled into one kernel."""


def gram(x: Float[Array, "d n"], weights: Float[Array, " n"]) -> Float[Array, "d d"]:
    """Σ wₛ xₛ xₛᵀ over the columns of `x`."""
    dim, count = x.shape
    if dim > SMALL_DIM:
        return matmul(x * weights, x.T)

    def fused() -> Array:
        return jnp.sum(x[:, None] * (x * weights)[None], axis=-1)

    def row_by_row() -> Array:
        # On a CPU, XLA vectorises matrix-vector products, but no other sum over a long axis.
        return lax.map(lambda row: matmul(x, row * weights), x)

    return fused() if count == 1 else lax.platform_dependent(cpu=row_by_row, default=fused)


def safe_sqrt(square: Array) -> Array:
    """The square root, with a derivative of 0 at 0 in place of NaN."""
    zero = square == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, square)))


class Metric(NamedTuple):
    """A matrix A = Σ wₛ xₛ xₛᵀ + λI, held as a root W of its inverse: WᵀW = A⁻¹.

    Widths are then norms of W x, so rounding cannot make them negative. A leading axis, if
    any, runs over the blocks of a block-diagonal A.
    """

    root: Sum
    gain: Sum  # log det A − d log λ

    @classmethod
    def empty(cls, dim: int, ridge: Real, dtype: jnp.dtype) -> "Metric":
        root = jnp.eye(dim, dtype=dtype) / jnp.sqrt(jnp.asarray(ridge, dtype))
        return cls(Sum.of(root), Sum.of(jnp.zeros((), dtype)))

    @classmethod
    def of(cls, gram: Float[Array, "d d"], ridge: Real) -> "Metric":
        """Factorise A = gram + ridge I."""
        factorise = _eliminate if len(gram) <= SMALL_DIM else _cholesky
        root = factorise(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype), ridge)
        gain = -jnp.sum(jnp.log(ridge * jnp.diagonal(root) ** 2))
        return cls(Sum.of(root), Sum.of(gain))

    def plus(self, x: Float[Array, " d"], weight: Real) -> "Metric":
        """Add w x xᵀ to A in O(d²), by Potter's square-root update."""
        white = matmul(self.root.value, x)
        growth = weight * jnp.sum(white**2)
        shrink = weight / (1 + growth + jnp.sqrt(1 + growth))
        change = jnp.outer(-shrink * white, matmul(white, self.root.value))
        return Metric(self.root.plus(change), self.gain.plus(jnp.log1p(growth)))

    def solve(self, b: Float[Array, " d"]) -> Float[Array, " d"]:
        """A⁻¹ b."""
        return matmul(matmul(self.root.value, b), self.root.value)

    def widths(self, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        """‖x‖ in the norm of A⁻¹, for each row x. With blocks, row k is measured in block k."""
        root = self.root.value
        if root.ndim == 2:
            white = matmul(features, root.T)
        else:
            white = jnp.sum(root * features[:, None, :], axis=-1)
        return safe_sqrt(jnp.sum(white**2, axis=-1))

    def information_gain(self) -> Float[Array, ""]:
        """log det A − d log λ, over all blocks."""
        return jnp.sum(self.gain.value)


def largest_gain(count: Any, dim: int, ridge: Real, action_bound: Real) -> Array:
    """d log(1 + nL²/(dλ)): the most information gain that n actions of norm L can give."""
    return dim * jnp.log1p(count * action_bound**2 / (dim * ridge))


def _eliminate(matrix: Float[Array, "d d"], ridge: Real) -> Float[Array, "d d"]:
    """The inverse of the Cholesky factor, by Gaussian elimination on [A | I]."""
    dim = len(matrix)
    rows = jnp.arange(dim)[:, None]
    # No true pivot is below the ridge, and one below the rounding error is noise.
    floors = jnp.maximum(ridge, jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix))

    def eliminate(j: Array, table: Array) -> Array:
        row = table[j] * lax.rsqrt(jnp.maximum(table[j, j], floors[j]))
        return jnp.where(rows == j, row, table - jnp.where(rows > j, row[:dim, None], 0) * row)

    table = jnp.concatenate([matrix, jnp.eye(dim, dtype=matrix.dtype)], axis=1)
    return lax.fori_loop(0, dim, eliminate, table)[:, dim:]


def _cholesky(matrix: Float[Array, "d d"], ridge: Real) -> Float[Array, "d d"]:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)
