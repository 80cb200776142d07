"""The environments of Saux and Maillard's experiments. The better mean has the worse risk."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit.envs import _draws
from jaxbandit.envs._linear import Linear
from jaxbandit.envs._noise import AsymmetricNoise, DiscreteNoise, GaussianNoise
from jaxbandit.losses import Entropic, Expectile


def gaussian_expectile(p: Real = 0.1, *, theta: Any = (1, 0), scales: Any = (0.5, 3)) -> Linear:
    """Gaussian arms with p-expectiles `theta` and standard deviations `scales`."""
    return Linear(theta, np.eye(len(scales)), GaussianNoise(Expectile(p), scales))


def bernoulli_entropic(
    gamma: Real = 1.0,
    *,
    outcomes: Any = ((1, -1), (2, -2)),
    probabilities: Any = ((0.5, 0.5), (0.25, 0.75)),
) -> Linear:
    """Arms that pay one of their `outcomes`, judged by their entropic risk."""
    noise = DiscreteNoise(Entropic(gamma), outcomes, probabilities)
    return Linear(_Risks(noise), np.eye(len(outcomes)), noise)


def linear_expectile(
    p: Real = 0.1, *, theta: Any = None, scales: Any = (0.5, 1.5), jitter: Real = 0.1
) -> Linear:
    """Arm k's action is eₖ + jitter N(0, I) at unit length, and its noise is asymmetric.

    `theta` defaults to (0.9, 0, 0.1) at unit length.
    """
    if theta is None:
        theta = np.array([0.9, 0, 0.1]) / np.hypot(0.9, 0.1)
    checks.non_negative("jitter", jitter)
    actions = _Jittered(np.eye(len(scales), len(theta)), jitter)
    return Linear(theta, actions, AsymmetricNoise(p, scales))


class _Risks(eqx.Module):
    """θ* is derived inside the run, so that it has the run's precision and follows γ."""

    noise: DiscreteNoise

    def __call__(self, key: Array) -> Array:
        return self.noise.risks()


class _Jittered(eqx.Module):
    centres: Any = setting()
    jitter: Real = setting()

    def __call__(self, key: Array) -> Array:
        return _draws.unit_rows(self.centres + self.jitter * _draws.normal(key, self.centres.shape))
