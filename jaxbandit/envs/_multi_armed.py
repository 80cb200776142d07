"""Stochastic multi-armed bandits. Their actions are one-hot, so linear policies can play too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.containers import Aligned
from jaxbandit._core.pytrees import setting, take
from jaxbandit.envs import _draws
from jaxbandit.envs._base import Env, Round
from jaxbandit.envs._noise import GaussianNoise
from jaxbandit.losses import Mean


class Arms(NamedTuple):
    theta: Array  # The means, which are θ* for one-hot actions.


class MultiArmedEnv(Env):
    """The base of the environments whose K actions are always the K one-hot vectors."""

    @property
    def comparator_name(self) -> str:
        return "the arm with the best mean"

    @property
    def fixed_actions(self) -> bool:
        return True

    @property
    def one_hot_actions(self) -> bool:
        return True


class StochasticArms(MultiArmedEnv, Aligned):
    """The base of `Bernoulli` and `Gaussian`, whose means are given or drawn once a run."""

    means: Any = setting()

    def __check_init__(self) -> None:
        if not callable(self.means):
            checks.array("means", self.means, K=None)

    def start(self, key: Array) -> Arms:
        return Arms(_draws.given_or_drawn(self.means, key))

    def observe(self, state: Arms, key: Array, t: Array) -> Round:
        return one_hot_round(state.theta)

    def undifferentiable(self, state: Any, round: Round) -> Any:
        return ()


class Bernoulli(StochasticArms):
    """Arms that each pay 1 with a probability of their own, and otherwise 0.

    Regret is against the best mean, and the state holds the means as `theta`. Actions are one-hot,
    so linear policies can play too.

    Args:
        means: The probability that each arm pays 1. It can also be a prior, a function
            `key -> means` that is drawn from once a run.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> key = jax.random.key(0)
        >>> jb.envs.Bernoulli([0.25, 0.75]).start(key).theta.tolist()
        [0.25, 0.75]

        With a prior, each run meets another problem.

        >>> env = jb.envs.Bernoulli(lambda key: jax.random.uniform(key, (5,)))
        >>> env.start(key).theta.shape
        (5,)
    """

    def __check_init__(self) -> None:
        check_probabilities("means", self.means)

    def respond(self, state: Arms, key: Array, round: Round, arm: Array) -> tuple[Arms, Array]:
        return state, coin(_draws.uniform(key), take(round.values, arm))

    def log_likelihood(self, state: Arms, round: Round, arm: Array, reward: Array) -> Array:
        return coin_log_likelihood(reward, take(round.values, arm))


class Gaussian(StochasticArms):
    """Arms that each pay a Gaussian reward, judged by their means.

    Regret is against the best mean, and the state holds the means as `theta`. Actions are one-hot,
    so linear policies can play too. To judge Gaussian arms by a risk, use `Linear` with
    `GaussianNoise`.

    Args:
        means: The mean of each arm. It can also be a prior, a function `key -> means` that is drawn
            from once a run.
        scale: The standard deviation: a number, or one for each arm.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.Gaussian([0.0, 0.5], scale=[0.1, 2.0])
        >>> env.start(jax.random.key(0)).theta.tolist()
        [0.0, 0.5]
    """

    scale: Any = setting(default=1.0)

    def __check_init__(self) -> None:
        GaussianNoise(Mean(), self.scale).start(_draws.shape_of(self.means)[0])

    def respond(self, state: Arms, key: Array, round: Round, arm: Array) -> tuple[Arms, Array]:
        mean, scale = take((round.values, jnp.broadcast_to(self.scale, state.theta.shape)), arm)
        return state, mean + scale * _draws.normal(key)


def one_hot_round(values: Array, context: Any = None) -> Round:
    return Round.of(jnp.eye(len(values)), values, context=context)


def coin(uniform: Array, probability: Array) -> Array:
    """1 with this probability, or else 0.

    A prior can give a probability outside [0, 1]. The result is then NaN, which is reported.
    """
    return jnp.where((probability >= 0) & (probability <= 1), uniform < probability, jnp.nan)


def coin_log_likelihood(reward: Array, probability: Array) -> Array:
    return jnp.log(jnp.where(reward == 1, probability, 1 - probability))


def check_probabilities(name: str, value: Array | Callable[..., Array]) -> None:
    if not callable(value):
        checks.entries(name, value, "between 0 and 1", lambda p: (p >= 0) & (p <= 1))
