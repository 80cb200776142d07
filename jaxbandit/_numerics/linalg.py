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

# Up to this dimension, a CPU multiplies fastest by entrywise products and sums, which XLA fuses
# with their neighbours. Above it, matrix-vector products are faster.
_SMALL_DIM = 24
# Above this dimension, LAPACK and matrix-matrix products are used. They keep XLA from compiling the
# loop over rounds into one kernel, which on smaller matrices loses more time than they gain.
_LIBRARY_DIM = 128


@jax.jit
def matmul(a: Array, b: Array) -> Array:
    """A matrix product at full precision. By default, a GPU keeps only three digits of float32."""
    # A CPU always has full precision, and on JAX 0.12 asking for it makes it ten times as slow.
    usual, exact = (partial(jnp.matmul, precision=each) for each in ("default", "highest"))
    return lax.platform_dependent(a, b, cpu=usual, default=exact)


def dot(a: Float[Array, "*rows d"], b: Float[Array, "..."]) -> Float[Array, "*rows"]:
    """Inner products along the last axis. `b` is one vector, or has a row for each row of `a`."""
    if b.ndim > 1 or len(b) <= _SMALL_DIM:
        return jnp.sum(a * jnp.broadcast_to(b, a.shape), axis=-1)
    return matmul(a, b)


def row_products(a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
    """a bᵀ, computed so that on a CPU the loop over rounds can stay one compiled kernel."""
    if b.shape[1] <= _SMALL_DIM:
        return jnp.sum(b[None] * a[:, None], axis=-1)
    return lax.platform_dependent(
        cpu=lambda: lax.map(partial(matmul, b), a), default=lambda: matmul(a, b.T)
    )


def gram(x: Float[Array, "d n"], weights: Float[Array, " n"]) -> Float[Array, "d d"]:
    """Σ wₛ xₛ xₛᵀ over the columns of `x`."""

    def fused() -> Array:
        return jnp.sum(x[:, None] * (x * weights[None])[None], axis=-1)

    def product() -> Array:
        return matmul(x * weights[None], x.T)

    def row_by_row() -> Array:
        # On a CPU, XLA vectorises matrix-vector products, but no other sum over a long axis.
        return lax.map(lambda row: matmul(x, row * weights), x)

    if len(x) > _LIBRARY_DIM:
        return product()
    if x.shape[1] == 1:
        return fused()
    on_accelerator = fused if len(x) <= _SMALL_DIM else product
    return lax.platform_dependent(cpu=row_by_row, default=on_accelerator)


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
        root = _diagonal(1 / jnp.sqrt(jnp.asarray(ridge, dtype)), dim)
        return cls(Sum.of(root), Sum.of(jnp.zeros((), dtype)))

    @classmethod
    def of(cls, gram: Float[Array, "d d"], ridge: Real) -> "Metric":
        """Factorise A = gram + ridge I."""
        root = _inverse_root(gram + _diagonal(jnp.asarray(ridge, gram.dtype), len(gram)), ridge)
        gain = -jnp.sum(jnp.log(ridge * jnp.diagonal(root) ** 2))
        return cls(Sum.of(root), Sum.of(gain))

    def plus(
        self, x: Float[Array, " d"], weight: Real, compensated: bool = True
    ) -> tuple["Metric", Float[Array, " d"]]:
        """Add w x xᵀ to A in O(d²), by Potter's square-root update. Also return the new A⁻¹x.

        Without `compensated`, W is updated by a plain sum, which on a large matrix is several times
        faster, but lets rounding add up.
        """
        root, white = self.root, self.whiten(x)
        solved, growth = self.colour(white), weight * dot(white, white)
        shrink = weight / (1 + growth + jnp.sqrt(1 + growth))
        change = jnp.outer(-shrink * white, solved)
        root = root.plus(change) if compensated else root._replace(value=root.value + change)
        return Metric(root, self.gain.plus(jnp.log1p(growth))), solved / (1 + growth)

    def whiten(self, v: Float[Array, " d"]) -> Float[Array, " d"]:
        """W v, whose norm is that of v in A⁻¹."""
        return dot(self.root.value, v)

    def whitened_bound(self, bounds: Float[Array, " d"]) -> Float[Array, " d"]:
        """A bound on the size of each entry of W v, given `bounds` on those of v."""
        return dot(jnp.abs(self.root.value), bounds)

    def colour(self, z: Float[Array, "*blocks d"]) -> Float[Array, "*blocks d"]:
        """Wᵀz, which turns standard normal noise z into noise with the covariance A⁻¹."""
        if z.shape[-1] <= _SMALL_DIM or z.ndim == 2:
            return jnp.sum(self.root.value * z[..., None], axis=-2)
        return matmul(z, self.root.value)

    def solve(self, b: Float[Array, "*blocks d"]) -> Float[Array, "*blocks d"]:
        """A⁻¹ b. With blocks, row k is solved in block k."""
        if self.root.value.ndim == 3:
            return jax.vmap(Metric.solve)(self, b)
        return self.colour(self.whiten(b))

    def solve_rows(self, rows: Float[Array, "K d"]) -> Float[Array, "K d"]:
        """A⁻¹x for each row x."""
        root = self.root.value
        if root.ndim == 3:
            return self.solve(rows)
        return row_products(row_products(rows, root), root.T)

    def widths(self, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        """‖x‖ in the norm of A⁻¹, for each row x. With blocks, row k is measured in block k."""
        root = self.root.value
        white = row_products(features, root) if root.ndim == 2 else jax.vmap(dot)(root, features)
        return safe_sqrt(dot(white**2, jnp.ones_like(white[0])))

    def whitened_variances(self, variances: Float[Array, " d"]) -> Float[Array, " d"]:
        """The variance of each entry of W v, if v has independent entries with these variances."""
        return dot(self.root.value**2, variances)

    def information_gain(self) -> Float[Array, ""]:
        """log det A − d log λ, over all blocks."""
        return jnp.sum(self.gain.value)


def largest_gain(count: Any, dim: int, ridge: Real, action_bound: Real) -> Array:
    """d log(1 + nL²/(dλ)): the most information gain that n actions of norm L can give."""
    return dim * jnp.log1p(count * action_bound**2 / (dim * ridge))


def _diagonal(entries: Array, dim: int) -> Float[Array, "d d"]:
    return jnp.eye(dim, dtype=entries.dtype) * entries.reshape(1, -1)


def _inverse_root(matrix: Float[Array, "d d"], ridge: Real) -> Float[Array, "d d"]:
    """The inverse of the Cholesky factor, by Gaussian elimination on [A | I]."""
    if len(matrix) > _LIBRARY_DIM:
        return _cholesky(matrix)
    dim = len(matrix)
    padding = -2 * dim % 8  # Rows that fill whole vector registers are faster.
    table = jnp.concatenate([matrix, jnp.eye(dim, dim + padding, dtype=matrix.dtype)], axis=1)
    # In exact arithmetic no pivot is below the ridge, and a smaller one than the rounding error of
    # the elimination would be noise.
    floors = jnp.maximum(ridge, jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix))

    def add_row(j: Array | int, done: Array) -> Array:
        row = table[j] - matmul(done[:, j], done)
        row *= lax.rsqrt(jnp.maximum(row[j], floors[j]))
        return lax.dynamic_update_index_in_dim(done, row, j, axis=0)

    def looped() -> Array:
        return lax.fori_loop(0, dim, add_row, jnp.zeros_like(table))[:, dim : 2 * dim]

    def unrolled() -> Array:
        # On an accelerator each step of a loop launches kernels, whereas unrolled steps fuse.
        rest, rows = table[:, : 2 * dim], []
        for j in range(dim):
            rows.append(rest[0] * lax.rsqrt(jnp.maximum(rest[0, j], floors[j])))
            rest = rest[1:] - jnp.outer(rows[j][j + 1 : dim], rows[j])
        return jnp.stack(rows)[:, dim:]

    on_accelerator = unrolled if dim <= _SMALL_DIM else partial(_cholesky, matrix)
    return lax.platform_dependent(cpu=looped, default=on_accelerator)


def _cholesky(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The inverse of the Cholesky factor, by the platform's own routines."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    # Collinear features leave pivots that are only rounding noise. Raising the diagonal by a few
    # units in the last place keeps them from turning negative.
    matrix += 4 * jnp.finfo(matrix.dtype).eps * identity * matrix
    return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)
