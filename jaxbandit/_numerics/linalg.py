"""Linear algebra on the regularised Gram matrices of a bandit."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import Real
from jaxbandit._numerics.summation import Sum

# By default a GPU multiplies float32 matrices with three significant digits.
matmul = partial(jnp.matmul, precision="highest")

SMALL_DIM = 24
"""Up to here, plain array code beats library calls, and it can be compiled into one kernel."""


def matvec(matrix: Float[Array, "d d"], x: Float[Array, " d"]) -> Float[Array, " d"]:
    return jnp.sum(matrix * x[None], axis=1) if len(x) <= SMALL_DIM else matmul(matrix, x)


def gram(x: Float[Array, "d n"], weights: Float[Array, " n"]) -> Float[Array, "d d"]:
    """Σ wₛ xₛ xₛᵀ over the columns of `x`."""
    dim, count = x.shape
    if dim > SMALL_DIM:
        return matmul(x * weights[None], x.T)

    def fused() -> Array:
        return jnp.sum(x[:, None] * (x * weights[None])[None], axis=-1)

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

    def plus(self, x: Float[Array, " d"], weight: Real) -> tuple["Metric", Float[Array, " d"]]:
        """Add w x xᵀ to A in O(d²), by Potter's square-root update. Also return the new A⁻¹x."""
        white = matvec(self.root.value, x)
        solved, growth = matvec(self.root.value.T, white), weight * jnp.sum(white**2)
        shrink = weight / (1 + growth + jnp.sqrt(1 + growth))
        root = self.root.plus(jnp.outer(-shrink * white, solved))
        return Metric(root, self.gain.plus(jnp.log1p(growth))), solved / (1 + growth)

    def solve(self, b: Float[Array, "*blocks d"]) -> Float[Array, "*blocks d"]:
        """A⁻¹ b. With blocks, row k is solved in block k."""
        if self.root.value.ndim == 3:
            return jax.vmap(Metric.solve)(self, b)
        return matvec(self.root.value.T, matvec(self.root.value, b))

    def widths(self, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        """‖x‖ in the norm of A⁻¹, for each row x. With blocks, row k is measured in block k."""
        root = self.root.value
        if root.ndim == 2 and len(root) > SMALL_DIM:
            white = matmul(features, root.T)
        else:
            white = jnp.sum(root.reshape(-1, *root.shape[-2:]) * features[:, None], axis=-1)
        return safe_sqrt(jnp.sum(white**2, axis=-1))

    def resolves(self, gram: Float[Array, "d d"], ridge: Real) -> Array:
        """False if, in factorising `gram`, rounding has swamped both a pivot and the ridge."""
        rounding = jnp.finfo(gram.dtype).eps * jnp.diagonal(gram)
        lost = 6 * rounding * jnp.diagonal(self.root.value) ** 2 > 1
        return ~jnp.any(lost & (rounding > 1000 * ridge))

    def information_gain(self) -> Float[Array, ""]:
        """log det A − d log λ, over all blocks."""
        return jnp.sum(self.gain.value)


def largest_gain(count: Any, dim: int, ridge: Real, action_bound: Real) -> Array:
    """d log(1 + nL²/(dλ)): the most information gain that n actions of norm L can give."""
    return dim * jnp.log1p(count * action_bound**2 / (dim * ridge))


def _eliminate(matrix: Float[Array, "d d"], ridge: Real) -> Float[Array, "d d"]:
    """The inverse of the Cholesky factor, by Gaussian elimination on [A | I]."""
    dim = len(matrix)
    padding = -2 * dim % 8  # Rows that fill whole vector registers are faster.
    table = jnp.concatenate([matrix, jnp.eye(dim, dim + padding, dtype=matrix.dtype)], axis=1)
    # No true pivot is below the ridge, and one below the rounding error is noise.
    floors = jnp.maximum(ridge, jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix))

    def add_row(j: Array | int, done: Array) -> Array:
        row = table[j] - matmul(done[:, j], done)
        row *= lax.rsqrt(jnp.maximum(row[j], floors[j]))
        return lax.dynamic_update_index_in_dim(done, row, j, axis=0)

    def looped() -> Array:
        return lax.fori_loop(0, dim, add_row, jnp.zeros_like(table))[:, dim : 2 * dim]

    def unrolled() -> Array:
        # Each operation of a loop is a launch on an accelerator, where these few can be fused.
        rest, rows = table[:, : 2 * dim], []
        for j in range(dim):
            rows.append(rest[0] * lax.rsqrt(jnp.maximum(rest[0, j], floors[j])))
            rest = rest[1:] - jnp.outer(rows[j][j + 1 : dim], rows[j])
        return jnp.stack(rows)[:, dim:]

    return lax.platform_dependent(cpu=looped, default=unrolled)


def _cholesky(matrix: Float[Array, "d d"], ridge: Real) -> Float[Array, "d d"]:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    # Collinear features leave pivots that are rounding noise, which must not turn negative.
    matrix += 4 * jnp.finfo(matrix.dtype).eps * identity * matrix
    return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)
