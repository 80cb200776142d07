"""Generalised linear bandits: ⟨θ*, x⟩ is the logit of a click, or the logarithm of a rate."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, xlogy

from jaxbandit._core.pytrees import take
from jaxbandit.envs import _draws
from jaxbandit.envs._base import Round
from jaxbandit.envs._linear import LinearEnv
from jaxbandit.envs._multi_armed import coin, coin_log_likelihood
from jaxbandit.losses import Logistic, Poisson


class Clicks(LinearEnv):
    """A logistic bandit, in which an action pays 1 for a click and otherwise 0.

    For the true parameter θ*, the action x gets a click with probability::

        1 / (1 + exp(−⟨θ*, x⟩))

    Regret is in that probability, against each round's best action. Learn it with a policy whose
    loss is `losses.Logistic()`. Below, there are K actions with d features each.

    Args:
        theta: θ*, of shape (d,), or (K, d) for a parameter per arm. It can also be a prior, a
            function `key -> θ*` that is drawn from once a run.
        actions: A fixed array of shape (K, d); a function `key -> (K, d)`, which draws new actions
            every round; or an infinite set, such as `actions.Ball(d)`.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.Clicks(theta=[2.0, -1.0], actions=[[1, 0], [0, 1], [0, 0]])
        >>> key = jax.random.key(0)
        >>> chances = env.observe(env.start(key), key, 0).values
        >>> [round(chance, 2) for chance in chances.tolist()]
        [0.88, 0.27, 0.5]
    """

    _link_loss = Logistic

    def respond(self, state: Any, key: Array, round: Round, arm: Array) -> tuple[Any, Array]:
        return state, coin(_draws.uniform(key), take(round.values, arm))

    def log_likelihood(self, state: Any, round: Round, arm: Array, reward: Array) -> Array:
        return coin_log_likelihood(reward, take(round.values, arm))


class Counts(LinearEnv):
    """A Poisson bandit, in which an action pays a count, such as a number of sales.

    For the true parameter θ*, the action x pays a Poisson count whose mean is exp⟨θ*, x⟩. Regret is
    in that mean, against each round's best action. Learn it with a policy whose loss is
    `losses.Poisson()`. Above a mean of 3,000, counts come from a normal law that is corrected for
    the skew. Below, there are K actions with d features each.

    Args:
        theta: θ*, of shape (d,), or (K, d) for a parameter per arm. It can also be a prior, a
            function `key -> θ*` that is drawn from once a run.
        actions: A fixed array of shape (K, d); a function `key -> (K, d)`, which draws new actions
            every round; or an infinite set, such as `actions.Ball(d)`.

    Examples:
        For plain arms with known rates, take their logarithms as θ*, with one-hot actions.

        >>> import jax
        >>> import numpy as np
        >>> import jaxbandit as jb
        >>> env, key = jb.envs.Counts(np.log([2.0, 5.0]), np.eye(2)), jax.random.key(0)
        >>> [round(rate, 2) for rate in env.observe(env.start(key), key, 0).values.tolist()]
        [2.0, 5.0]
    """

    _link_loss = Poisson

    def respond(self, state: Any, key: Array, round: Round, arm: Array) -> tuple[Any, Array]:
        return state, _draws.poisson(key, take(round.values, arm))

    def log_likelihood(self, state: Any, round: Round, arm: Array, reward: Array) -> Array:
        rate, reward = take(round.values, arm), jnp.asarray(reward, float)
        return xlogy(reward, rate) - rate - gammaln(reward + 1)
