"""Convex losses. Each elicits the risk measure ρ(ν) = argmin_ξ E ℒ(Y, ξ), for Y ~ ν."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, as_setting, setting

__all__ = ["Entropic", "Expectile", "Loss", "Mean", "from_function"]


class _Traits(NamedTuple):
    """What a loss declares of itself. Each trait opens a shortcut, and none changes a result."""

    residual_only: bool = False  # It depends on y − ξ alone.
    scales: bool = False  # Doubling the rewards doubles the risk.
    quadratic: bool = False  # Its curvature is 1, so one Newton step is exact.
    quadratic_by_sign: bool = False  # It is one quadratic while the residual keeps its sign.
    gaussian_risk: Callable[[Array], Array] | None = None  # Of N(0, scale²).
    # If a sample's risk can stand for the sample: how far a new reward moves that risk, given
    # the reward's distance from it and its share of the weight.
    pool: Callable[[Array, Array], Array] | None = None


class Loss(eqx.Module):
    """A loss ℒ(y, ξ) that is strictly convex in ξ. Subclasses give its value, and nothing else."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass with a formula of its own is another loss, so it inherits no traits.
        decisive = {"__call__", "slope", "curvature", "_traits"}
        if "_traits" not in vars(next(base for base in cls.__mro__ if decisive & set(vars(base)))):
            cls._traits = Loss._traits  # type: ignore[method-assign]

    def _traits(self) -> _Traits:
        return _Traits()

    def _exercise(self) -> list[Any]:
        """Call every method, for a trace to show what they do."""
        y, xi = jnp.ones(2)
        values = [self(y, xi), self.slope(y, xi), self.curvature(y, xi), self.smooth_curvature]
        for spread in (None, y):
            with contextlib.suppress(Exception):  # If a policy needs them, it will say so.
                values.append(self.curvature_bounds(spread))
        return values

    @property
    def smooth_curvature(self) -> bool:
        """A promise that ∂²ℒ is continuous, which more gradients of `expected_regret` need."""
        return False

    @abc.abstractmethod
    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        """The loss of predicting `xi` when the reward is `y`."""

    def slope(self, y: ArrayLike, xi: ArrayLike) -> Array:
        """∂ℒ/∂ξ, elementwise."""
        return _elementwise(jax.grad(self, argnums=1), y, xi)

    def curvature(self, y: ArrayLike, xi: ArrayLike) -> Array:
        """∂²ℒ/∂ξ², elementwise."""
        return _elementwise(jax.grad(jax.grad(self, argnums=1), argnums=1), y, xi)

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real] | None:
        """(m, M) with m ≤ ∂²ℒ ≤ M wherever |y − ξ| ≤ `spread`, or None if they are unknown."""
        return None


class Mean(Loss):
    """(y − ξ)²/2, which elicits the mean."""

    @property
    def smooth_curvature(self) -> bool:
        return True

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return jnp.subtract(y, xi) ** 2 / 2

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real]:
        return 1.0, 1.0

    def _traits(self) -> _Traits:
        return _Traits(True, scales=True, quadratic=True, gaussian_risk=jnp.zeros_like)


class Expectile(Loss):
    """|p − 1{y < ξ}| (y − ξ)², which elicits the p-expectile. p < 1/2 is risk-averse.

    >>> float(Expectile(0.25)(y=1.0, xi=3.0))
    3.0
    """

    p: Real = setting()

    def __check_init__(self) -> None:
        checks.open_unit_interval("p", self.p)

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        residual = jnp.subtract(y, xi)
        return jnp.where(residual < 0, 1 - self.p, self.p) * residual**2

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real]:
        if isinstance(self.p, float):  # Constructors ask, and should compile nothing.
            return 2 * min(self.p, 1 - self.p), 2 * max(self.p, 1 - self.p)
        return 2 * jnp.minimum(self.p, 1 - self.p), 2 * jnp.maximum(self.p, 1 - self.p)

    def _traits(self) -> _Traits:
        return _Traits(True, scales=True, quadratic_by_sign=True, gaussian_risk=self._of_gaussian)

    def _of_gaussian(self, scale: Array) -> Array:
        def reweight(_: Array, e: Array) -> Array:
            # The mean of N(0, 1) with weight p above e and 1 − p below: a Newton step.
            mass = self.p * norm.cdf(-e) + (1 - self.p) * norm.cdf(e)
            return (2 * self.p - 1) * norm.pdf(e) / mass

        return scale * lax.fori_loop(0, 25, reweight, jnp.zeros(()))


class Entropic(Loss):
    """(exp(γr) − 1 − γr)/|γ| with r = y − ξ, which elicits log E exp(γY) / γ.

    γ < 0 is risk-averse. The loss is convex for either sign.
    """

    gamma: Real = setting()

    def __check_init__(self) -> None:
        requirement = "finite and not 0 (its limit at 0 is losses.Mean())"
        checks.number("gamma", self.gamma, requirement, lambda gamma: gamma != 0)

    @property
    def smooth_curvature(self) -> bool:
        return True

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return _exp_above_tangent(self.gamma * jnp.subtract(y, xi)) / jnp.abs(self.gamma)

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real] | None:
        if spread is None:
            return None
        rate = jnp.abs(self.gamma)
        return rate * jnp.exp(-rate * spread), rate * jnp.exp(rate * spread)

    def _traits(self) -> _Traits:
        return _Traits(True, gaussian_risk=lambda scale: self.gamma * scale**2 / 2, pool=self._pool)

    def _pool(self, distance: Array, share: Array) -> Array:
        # log(1 − share + share exp z), exact near 0. Past 60, exp z dwarfs the rest.
        z = self.gamma * distance
        capped = jnp.minimum(z, 60)
        return (jnp.log1p(jnp.expm1(capped) * share) + (z - capped)) / self.gamma


def from_function(fn: Callable[..., Array], /, **params: Any) -> Loss:
    """Make a loss of `fn(y, xi, **params)`. The parameters are leaves, as `p` is in `Expectile`.

    >>> def pseudo_huber(y, xi, width):
    ...     return jnp.sqrt(width**2 + (y - xi) ** 2)
    >>> round(float(from_function(pseudo_huber, width=3).slope(y=0.0, xi=4.0)), 4)
    0.8
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of (y, xi), got {fn!r}")
    return _FunctionLoss({name: as_setting(value) for name, value in params.items()}, fn)


class _FunctionLoss(Loss):
    params: dict[str, Any]
    fn: Callable[..., Array] = setting()

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return _elementwise(lambda y, xi: self.fn(y, xi, **self.params), y, xi)


def check_loss(loss: Any) -> None:
    checks.instance("loss", loss, Loss, "losses.Expectile(0.1) or losses.from_function(fn)")


def _elementwise(fn: Callable[[Array, Array], Array], y: ArrayLike, xi: ArrayLike) -> Array:
    dtype = jnp.result_type(y, xi, 0.0)
    return jnp.vectorize(fn)(*jnp.broadcast_arrays(jnp.asarray(y, dtype), jnp.asarray(xi, dtype)))


@jax.custom_jvp
def _exp_above_tangent(z: Array) -> Array:
    return jnp.expm1(z) - z


# Left alone, autodiff computes (expm1(z) + 1) − 1, which loses the digits of a small γ.
_exp_above_tangent.defjvps(lambda tangent, _, z: tangent * jnp.expm1(z))
