"""Infinite sets of actions, to give as the `actions` of `envs.Linear`, `Clicks` or `Counts`.

They are centred at 0, which is what lets an optimist find its best action exactly. For a polytope,
give its vertices as plain actions: every score here is convex, so one of them is best.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, as_setting
from jaxbandit._numerics.linalg import matmul, safe_sqrt

__all__ = ["Ball", "Ellipsoid"]


class Ellipsoid(eqx.Module):
    """An infinite set of actions, which holds every point of an ellipsoid around 0.

    Use it when an action is a vector that you can set freely, within a budget that differs by
    direction. Give it as the `actions` of `envs.Linear`, `Clicks` or `Counts`. For the semi-axes
    a₁, …, aₘ, the set holds the actions::

        u₁a₁ + … + uₘaₘ,  with ‖u‖ ≤ 1

    `LinUCB`, `ConvexLinUCB`, `LinUCBOGD`, `Thompson`, `Optimism` and `Sampling` find their best
    point of it exactly, with no grid, and `Uniform` draws one. The other built-in policies refuse
    it. A set has no arms, so `per_arm` and `warmup` are refused too. To see what was played, record
    `"features"`.

    Args:
        axes: The lengths of the semi-axes, of shape (d,), if they lie along the coordinates. Or the
            vectors aᵢ, as the rows of an array of shape (m, d).

    Examples:
        >>> import jaxbandit as jb
        >>> ellipse = jb.actions.Ellipsoid([2.0, 1.0])
        >>> ellipse.best([1.0, 0.0]).tolist()
        [2.0, 0.0]
        >>> noise = jb.envs.GaussianNoise(jb.losses.Mean(), 0.1)
        >>> env = jb.envs.Linear([1.0, 0.0], ellipse, noise)
    """

    axes: Float[Array, "m d"]

    def __init__(self, axes: Any) -> None:
        axes = as_setting(axes)
        if np.ndim(axes) == 1:
            checks.entries("axes", axes, "lengths of at least 0", lambda length: length >= 0)
            axes = axes[:, None] * np.eye(len(axes))
        checks.array("axes", axes, m=None, d=None)
        self.axes = axes

    @property
    def dim(self) -> int:
        """The number of features of an action."""
        return self.axes.shape[1]

    def best(self, theta: Any, key: PRNGKeyArray | None = None) -> Float[Array, " d"]:
        """The action x with the largest ⟨θ, x⟩, for a `theta` of shape (d,).

        If all actions tie, it is 0, or with a random `key` a point on the surface.
        """
        along = matmul(self.axes, jnp.asarray(theta, float))
        if key is not None:
            along = jnp.where(jnp.all(along == 0), self._direction(key), along)
        return matmul(_unit(along), self.axes)

    def most_promising(
        self, theta: Array, covariance: Float[Array, "d d"], key: PRNGKeyArray
    ) -> Float[Array, " d"]:
        """An optimist's action, which is the x with the largest ⟨θ, x⟩ + √(xᵀ covariance x).

        Args:
            theta: The estimate θ, of shape (d,).
            covariance: The doubt about θ, as a positive semi-definite matrix of shape (d, d).
            key: A random key, which breaks ties.
        """
        spread = matmul(matmul(self.axes, covariance), self.axes.T)
        u = _best_on_sphere(matmul(self.axes, theta), spread, self._direction(key))
        return matmul(u, self.axes)

    def sample(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        """A random action, whose coefficients u are uniform in the unit ball."""
        volume = jax.random.uniform(jax.random.fold_in(key, 0), dtype=jnp.float32).astype(float)
        u = self._direction(jax.random.fold_in(key, 1)) * volume ** (1 / len(self.axes))
        return matmul(u, self.axes)

    def _contains(self, x: Float[Array, " d"]) -> Bool[Array, ""]:
        """Whether a policy's action is in the set, with 1% of slack for rounding."""
        u = matmul(x, jnp.linalg.pinv(self.axes, rtol=jnp.finfo(x.dtype).eps))
        missed = jnp.linalg.norm(matmul(u, self.axes) - x) / jnp.linalg.norm(self.axes)
        return (jnp.linalg.norm(u) < 1.01) & (missed < 0.01)

    def _direction(self, key: PRNGKeyArray) -> Array:
        return _unit(jax.random.normal(key, (len(self.axes),), jnp.float32).astype(float))


class Ball(Ellipsoid):
    """An infinite set of actions, which holds every vector whose norm is at most `radius`.

    Give it as the `actions` of `envs.Linear`, `Clicks` or `Counts`. It is an `Ellipsoid` with equal
    axes, so `LinUCB`, `ConvexLinUCB`, `LinUCBOGD`, `Thompson` and `Uniform` can play on it, without
    `per_arm` or `warmup`. For a ball that confines an estimate of θ, see `projections.Ball`.

    Args:
        dim: The number of features of an action.
        radius: The largest norm of an action, which must be positive.

    Examples:
        >>> import jaxbandit as jb
        >>> noise = jb.envs.GaussianNoise(jb.losses.Mean(), 0.1)
        >>> env = jb.envs.Linear([0.6, 0.8], jb.actions.Ball(2), noise)
        >>> results = jb.simulate(jb.LinUCB(sigma=0.1), env, horizon=200, runs=1, record="features")
        >>> last = results.features.isel(t=-1).values.ravel()
        >>> bool(last @ [0.6, 0.8] > 0.8)  # The best action, (0.6, 0.8), is worth 1.
        True
    """

    def __init__(self, dim: int, radius: Real = 1.0) -> None:
        checks.integer("dim", dim, minimum=1)
        checks.positive("radius", radius)
        super().__init__(radius * np.ones(dim))


def _unit(v: Array) -> Array:
    """v scaled to length 1, or 0 if it is 0. It is scaled down first, lest its square overflow."""
    largest = lax.stop_gradient(jnp.max(jnp.abs(v)))
    v = v / jnp.where(largest == 0, 1, largest)
    return v / jnp.where(largest == 0, 1, safe_sqrt(jnp.sum(v**2)))


def _best_on_sphere(slope: Array, spread: Array, nudge: Array) -> Array:
    """The unit u with the largest ⟨slope, u⟩ + √(uᵀ spread u).

    Along the axes of `spread`, whose eigenvalues are aᵢ², that u is proportional to gᵢ/(μ − aᵢ²)
    for the one μ above them all with Σ (aᵢgᵢ/(μ − aᵢ²))² = 1. If the slope g has no part along the
    widest axis there may be none, and several u tie. A tiny `nudge` to the slope picks one.
    """
    finfo = jnp.finfo(slope.dtype)
    variances, basis = jnp.linalg.eigh(spread)
    scale = jnp.maximum(jnp.max(jnp.abs(slope)), safe_sqrt(jnp.maximum(variances[-1], 0)))
    scale = jnp.where(scale == 0, 1, scale)
    variances = jnp.maximum(variances, 0) / scale / scale
    # The nudge is above the rounding error, so that the key decides a tie, and not the rounding.
    g = matmul(slope / scale + max(4 * float(finfo.eps), 1e-9) * nudge, basis)
    gaps, pulls = variances[-1] - variances, safe_sqrt(variances) * g

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bracket[0]) * jnp.sqrt(bracket[1])
        low = jnp.sum((pulls / (middle + gaps)) ** 2) > 1
        return jnp.where(low, middle, bracket[0]), jnp.where(low, bracket[1], middle)

    # Bisect on the logarithm of the excess of μ over the largest variance, which may be tiny.
    least = jnp.asarray(finfo.eps**3, g.dtype)
    excess = lax.fori_loop(0, finfo.bits, halve, (least, least + jnp.sum(jnp.abs(pulls))))[1]
    return matmul(basis, _unit(g * (excess / (excess + gaps))))
