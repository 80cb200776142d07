"""Noise that is adapted to a loss: its risk is 0, so a reward's risk is ⟨θ*, x⟩."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.containers import Aligned
from jaxbandit._core.pytrees import Real, setting, take
from jaxbandit._numerics.risk import risk, risk_of_sorted
from jaxbandit.envs import _draws
from jaxbandit.losses import Loss, check_measure, has_link
from jaxbandit.risks import Quantile, Risk


class Noise(eqx.Module):
    """The base of the built-in noises, which work out some constants once a run."""

    @abc.abstractmethod
    def start(self, arms: int) -> Any:
        """Check the settings against the number of arms, and return the constants for `sample`."""

    @abc.abstractmethod
    def sample(self, constants: Any, key: Array, action: Array, arm: Array) -> Array:
        """One draw, for the played action."""

    def undifferentiable(self) -> Any:
        """The settings in which a gradient would be wrong, because a draw jumps when they move."""
        return ()


class GaussianNoise(Noise):
    """Gaussian noise for `Linear`, shifted so that its risk is 0.

    The shift makes ⟨θ*, x⟩ the risk of the action x. Under a risk-averse loss the shift is upwards,
    and grows with the scale. So a noisy action can have the best mean and still a poor risk.

    Args:
        loss: The loss or risk measure under which the risk is 0. Raising every reward by 1 must
            raise that risk by 1, which rules out `Logistic` and `Poisson`. For those, use `Clicks`
            and `Counts`.
        scale: The standard deviation: a number, one for each arm, or a function of the action.

    Examples:
        This arm's 0.1-expectile is 1, and its mean is nearly 2.

        >>> import jax
        >>> import jaxbandit as jb
        >>> loss = jb.losses.Expectile(0.1)
        >>> env = jb.envs.Linear([1.0], [[1.0]], jb.envs.GaussianNoise(loss, scale=1.0))
        >>> rewards = jb.rollout(jb.Uniform(), env, jax.random.key(0), horizon=1000).reward
        >>> round(float(jb.risk(loss, rewards))), round(float(rewards.mean()))
        (1, 2)
    """

    loss: Loss | Risk
    scale: Any = setting(default=1.0)

    def __check_init__(self) -> None:
        check_measure("loss", self.loss)
        _check_scale(self.scale)
        _check_follows_shifts(self.loss)
        if isinstance(self.loss, Quantile):
            requirement = "below 1, since a Gaussian has no largest value"
            checks.number("alpha", self.loss.alpha, requirement, lambda alpha: alpha < 1)

    def start(self, arms: int) -> Array:
        _check_arms("scale", self.scale, arms)
        return _gaussian_risk(self.loss, 1.0 if callable(self.scale) else self.scale)

    def sample(self, constants: Array, key: Array, action: Array, arm: Array) -> Array:
        scale = _for_played(self.scale, action, arm)
        if not callable(self.scale):
            shift = _for_played(constants, action, arm)
        elif self.loss._traits().scales:
            shift = constants * scale
        else:
            shift = _gaussian_risk(self.loss, scale)
        return scale * _draws.normal(key) - shift


class AsymmetricNoise(Noise):
    """Skewed noise for `Linear`, whose p-expectile is 0.

    Use it with the loss `losses.Expectile(p)`. It is two halves of Gaussians, of different widths,
    that meet at 0. For p below 1/2 the upper half is the wider. The density at z is in proportion
    to::

        exp(−w z² / (2 scale²)),   where w = 1 − p if z < 0, and otherwise p

    Args:
        p: The level of the expectile, strictly between 0 and 1.
        scale: The width of the noise, which is not its standard deviation: a number, one for each
            arm, or a function of the action.

    Examples:
        This arm's 0.1-expectile is 1, and its mean is nearly 2.

        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.Linear([1.0], [[1.0]], jb.envs.AsymmetricNoise(0.1, scale=0.5))
        >>> rewards = jb.rollout(jb.Uniform(), env, jax.random.key(0), horizon=1000).reward
        >>> round(float(jb.risk(jb.losses.Expectile(0.1), rewards))), round(float(rewards.mean()))
        (1, 2)

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """

    p: Real = setting()
    scale: Any = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.open_unit_interval("p", self.p)
        _check_scale(self.scale)

    def start(self, arms: int) -> tuple[Array, Array]:
        _check_arms("scale", self.scale, arms)
        return lax.rsqrt(self.p), lax.rsqrt(1 - self.p)

    def sample(self, constants: Any, key: Array, action: Array, arm: Array) -> Array:
        # The density is two half-Gaussians, each with mass in proportion to its width. Inverting
        # its distribution function makes a draw continuous in p, so gradients in p are right.
        upper, lower = constants
        share = lower / (upper + lower)
        u = _draws.uniform(key) + 2.0**-24  # Half a step of the draw, so that u is never 0.
        below = u < share
        tail = jnp.where(below, u / share, (1 - u) / (1 - share))
        z = jnp.where(below, -lower, upper) * 2**0.5 * lax.erf_inv(1 - jnp.maximum(tail, 2.0**-24))
        return _for_played(self.scale, action, arm) * z


class DiscreteNoise(Noise, Aligned):
    """Noise for `Linear` that takes one of a few values, shifted so that its risk is 0.

    Arm k draws `outcomes[k, i]` with probability `probabilities[k, i]`, and the risk of that law is
    subtracted. For plain arms that pay the outcomes themselves, `Discrete` is simpler.

    Args:
        loss: The loss or risk measure under which the risk is 0. Raising every reward by 1 must
            raise that risk by 1, which rules out `Logistic` and `Poisson`.
        outcomes: The m values of each of the K arms, of shape (K, m).
        probabilities: Of shape (K, m), with rows that sum to 1.

    Examples:
        >>> import jaxbandit as jb
        >>> outcomes, odds = [[-1, 1], [-4, 4]], [[0.5, 0.5], [0.25, 0.75]]
        >>> noise = jb.envs.DiscreteNoise(jb.risks.CVaR(0.25), outcomes, odds)
        >>> [round(risk, 2) for risk in noise.risks().tolist()]  # What each arm subtracts.
        [-1.0, -4.0]
        >>> env = jb.envs.Linear(theta=[1.0, 0.5], actions=[[1, 0], [0, 1]], noise=noise)
    """

    loss: Loss | Risk
    outcomes: Any = setting()
    probabilities: Any = setting()

    def __check_init__(self) -> None:
        check_measure("loss", self.loss)
        checks.array("outcomes", self.outcomes, arms=None, outcomes=None)
        arms, count = self.outcomes.shape
        checks.array("probabilities", self.probabilities, arms=arms, outcomes=count)
        check_laws(self.probabilities)
        _check_follows_shifts(self.loss)

    def undifferentiable(self) -> Any:
        return self.probabilities

    def risks(self) -> Array:
        """The risk of each arm's outcomes before they are shifted, of shape (K,)."""
        return jax.vmap(risk, (None, 0, 0))(self.loss, self.outcomes, self.probabilities)

    def start(self, arms: int) -> tuple[Array, Array]:
        _check_arms("outcomes", self.outcomes, arms)
        return self.outcomes - self.risks()[:, None], jnp.cumsum(self.probabilities, axis=1)

    def sample(self, constants: Any, key: Array, action: Array, arm: Array) -> Array:
        outcomes, cumulative = take(constants, arm)
        return take(outcomes, jnp.sum(cumulative[:-1] <= _draws.uniform(key)))


def check_laws(probabilities: Any) -> None:
    checks.entries("probabilities", probabilities, "at least 0", lambda p: p >= 0)
    totals = probabilities.sum(axis=1)
    checks.entries("each arm's total probability", totals, "1", lambda p: np.isclose(p, 1))


def _for_played(value: Any, action: Array, arm: Array) -> Array:
    """A setting's value for the played action: from a function, an array by arm, or a number."""
    if callable(value):
        return value(action)
    return take(value, arm) if jnp.ndim(value) else value


def _gaussian_risk(loss: Loss | Risk, scale: Any) -> Array:
    """The risk of N(0, scale²), elementwise."""
    scale = jnp.asarray(scale, float)
    if formula := loss._traits().gaussian_risk:
        return formula(scale)
    # Integrate on a grid. A loss is smooth, so a coarse one will do. A measure may be as rough as a
    # quantile, which the finer grid gets right to 0.001 standard deviations.
    nodes = np.linspace(-10, 10, 1001 if isinstance(loss, Loss) else 10_001)
    weights = jnp.asarray(np.exp(-(nodes**2) / 2), float)
    return jnp.vectorize(lambda scale: risk_of_sorted(loss, scale * nodes, weights))(scale)


def _check_scale(scale: Any) -> None:
    if callable(scale):
        return
    if np.ndim(scale) > 1:
        raise ValueError(f"scale must be a number or one for each arm, got shape {scale.shape}")
    checks.entries("scale", scale, "finite and at least 0", lambda s: np.isfinite(s) & (s >= 0))


def _check_arms(name: str, value: Any, arms: int) -> None:
    if not callable(value) and np.ndim(value) and len(value) != arms:
        raise ValueError(f"the noise's {name} is for {len(value)} arms, but there are {arms}")


def _check_follows_shifts(loss: Loss | Risk) -> None:
    """Subtracting the risk makes it 0 only if shifting all rewards shifts the risk as much."""
    if loss._traits().residual_only:
        return
    if has_link(loss):
        raise ValueError("clicks and counts have no added noise: use envs.Clicks or envs.Counts")
    samples = np.array([0.2, 0.5, 1.5])
    gain = risk(loss, samples + 1) - risk(loss, samples)
    if not checks.is_traced(gain) and not np.isclose(gain, 1, atol=1e-3):
        raise ValueError(
            "added noise cannot be adapted to this loss: raising every reward by 1 must raise "
            f"its risk by 1, not by {gain:.3g}. Write an Env that draws the rewards itself"
        )
