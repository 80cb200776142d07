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
    """Gaussian arms that are judged by an expectile: Saux and Maillard's first experiment.

    With the defaults, the second arm has the better mean and the worse expectile. So a policy that
    aims at the mean settles on the wrong arm. `experiments.paper` gives the policies that go with
    it.

    Args:
        p: The level of the expectile, strictly between 0 and 1. Below 1/2 it is averse to risk.
        theta: The p-expectile of each arm.
        scales: The standard deviation of each arm.

    Returns:
        A `Linear` environment with one-hot actions.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.gaussian_expectile()
        >>> env.start(jax.random.key(0)).theta.tolist()  # The true expectiles.
        [1.0, 0.0]

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    return Linear(theta, np.eye(len(scales)), GaussianNoise(Expectile(p), scales))


def bernoulli_entropic(
    gamma: Real = 1.0,
    *,
    outcomes: Any = ((1, -1), (2, -2)),
    probabilities: Any = ((0.5, 0.5), (0.25, 0.75)),
) -> Linear:
    """Arms with two outcomes, judged by their entropic risk: Saux and Maillard's second experiment.

    The entropic risk of a reward Y is log(E exp(γY))/γ. With the defaults, the first arm has the
    better mean, 0 against −1, and the second has the better risk. `experiments.paper` gives the
    policies that go with it.

    Args:
        gamma: γ. Above 0 it seeks risk, and below 0 it is averse to it.
        outcomes: The m possible rewards of each of the K arms, of shape (K, m).
        probabilities: The probability of each outcome, of shape (K, m), with rows that sum to 1.

    Returns:
        A `Linear` environment with one-hot actions.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.bernoulli_entropic()
        >>> [round(risk, 2) for risk in env.start(jax.random.key(0)).theta.tolist()]
        [0.43, 0.67]

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    noise = DiscreteNoise(Entropic(gamma), outcomes, probabilities)
    return Linear(_Risks(noise), np.eye(len(outcomes)), noise)


def linear_expectile(
    p: Real = 0.1, *, theta: Any = None, scales: Any = (0.5, 1.5), jitter: Real = 0.1
) -> Linear:
    """Random actions that are judged by an expectile: Saux and Maillard's third experiment.

    In each round, arm k's action is the k-th unit vector plus Gaussian jitter, scaled to length 1.
    Rewards have `AsymmetricNoise`. With the defaults, the second arm tends to have the better mean
    and the worse expectile. `experiments.paper` gives the policies that go with it.

    Args:
        p: The level of the expectile, strictly between 0 and 1. Below 1/2 it is averse to risk.
        theta: The true parameter θ*, so that the action x has the p-expectile ⟨θ*, x⟩. By default,
            (0.9, 0, 0.1) scaled to length 1.
        scales: The scale of each arm's noise. There are as many arms as scales.
        jitter: The standard deviation of the jitter in each feature.

    Returns:
        A `Linear` environment.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env, key = jb.envs.linear_expectile(), jax.random.key(0)
        >>> env.observe(env.start(key), key, 0).features.shape  # Two arms, with three features.
        (2, 3)

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    if theta is None:
        theta = np.array([0.9, 0, 0.1]) / np.hypot(0.9, 0.1)
    checks.non_negative("jitter", jitter)
    actions = _Jittered(np.eye(len(scales), len(theta)), jitter)
    return Linear(theta, actions, AsymmetricNoise(p, scales))


class _Risks(eqx.Module):
    """Gives θ* as each arm's risk. As a function, it has the run's precision and follows γ."""

    noise: DiscreteNoise

    def __call__(self, key: Array) -> Array:
        return self.noise.risks()


class _Jittered(eqx.Module):
    centres: Any = setting()
    jitter: Real = setting()

    def __call__(self, key: Array) -> Array:
        return _draws.unit_rows(self.centres + self.jitter * _draws.normal(key, self.centres.shape))
