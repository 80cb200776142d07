"""SquareCB: inverse-gap weighting, on a linear fit or on any model."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import numpy as np
import optax
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.fitted import FittedPolicy
from jaxbandit._policies.inverse_gap import InverseGap
from jaxbandit.estimators import Gradient
from jaxbandit.estimators._gradient import as_model, as_optimizer

_LINEAR_ONLY = {"reg": 1.0, "solver": "newton", "refit_growth": None, "theta_prior": None}
_ADAM = optax.adam(1e-3)


class SquareCB(FittedPolicy, RandomisedPolicy):
    """Inverse-gap weighting, which plays an arm less often the worse its estimate is.

    It fits the risk measure of a loss, with a linear model or with any model that you give it. Let
    an arm's gap be how far its estimate lies below the best. In round t, with K available arms, the
    best arm gets the probability that is left once each of the others has::

        1/(K + γ √t gap)

    Choose it for a neural network, since it needs no measure of its own doubt, or when you need the
    probability of each choice, as for a log to evaluate later. With the expectile loss it is the
    risk-averse method of Farsang, Mineiro and Zhang, which Vowpal Wabbit implements.

    By default the fit is that of `ConvexLinUCB`. Given a `model`, it is `estimators.Gradient`,
    which takes one step of the optimizer for each reward, and `state.model` is the model as trained
    so far. `reg`, `solver`, `refit_growth` and `theta_prior` must then keep their defaults. For a
    network, standardise the features, scale the rewards to about 1, and tune `gamma` and the
    learning rate.

    Args:
        loss: The loss ℒ whose risk measure is maximised, such as `losses.Expectile(0.1)`.
        reg: The ridge of the linear fit, which pulls it towards `theta_prior`. It must be positive.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own. Use it when all arms show the same features.
        solver: How the fit is solved, `"newton"` or `"lbfgs"`.
        refit_growth: If given, fit exactly only when the number of samples has grown by this
            factor, such as 1.1, and take one Newton step a round in between. That is an
            approximation of our own, which saves time on long horizons.
        theta_prior: A rough guess of θ: a number for every entry, or an array of shape (d,). By
            default 0. Set it when rewards lie far from 0, or the policy may never leave the first
            arm that it plays.
        gamma: γ, per unit of reward. A larger one explores less, and 0 plays uniformly.
        model: An Equinox module from one action's features to one number, or with `per_arm` to one
            for each arm. Or a function `key -> module`, for new weights in each run.
        optimizer: An optax optimizer for the model. By default, `optax.adam(1e-3)`.
        replay: How many older samples join each of the optimizer's steps.

    Examples:
        >>> import jaxbandit as jb
        >>> import equinox as eqx
        >>> import optax
        >>> def network(key):
        ...     return eqx.nn.MLP(in_size=3, out_size="scalar", width_size=8, depth=1, key=key)
        >>> loss = jb.losses.Expectile(0.2)
        >>> env = jb.envs.random_linear(loss, dim=3, arms=8, noise_scale=0.1)
        >>> policy = jb.SquareCB(loss, gamma=100, model=network, optimizer=optax.adam(0.03))
        >>> results = jb.simulate(policy, env, horizon=300, runs=5)
        >>> float(results.regret.isel(t=-1).median()) < 75  # Random play has over 200.
        True

    References:
        Foster and Rakhlin, *Beyond UCB: optimal and efficient contextual bandits with regression
        oracles*, ICML 2020.

        Farsang, Mineiro and Zhang, *Conditionally risk-averse contextual bandits*, 2022.
    """

    _: KW_ONLY
    gamma: Real = setting(default=10.0)
    model: Any = eqx.field(default=None, converter=as_model)
    optimizer: Any = eqx.field(default=None, converter=as_optimizer)
    replay: int = eqx.field(default=31, static=True)

    def __check_init__(self) -> None:
        if self.model is None and self.optimizer is not None:
            raise ValueError("an optimizer needs a model; without one, the fit is linear and exact")
        for name, default in _LINEAR_ONLY.items() if self.model is not None else ():
            value = getattr(self, name)
            if not checks.is_traced(value) and np.any(value != default):
                raise ValueError(f"{name} belongs to the linear fit, and does nothing for a model")

    def probabilities(self, state: Any, features: Array, mask: Array) -> Array:
        return self._inner().probabilities(state, features, mask)

    def _inner(self) -> InverseGap:
        return InverseGap(self._estimator(), self.gamma, warmup=self.warmup)

    def _estimator(self) -> Any:
        if self.model is None:
            return self._fit()
        optimizer = _ADAM if self.optimizer is None else self.optimizer
        return Gradient(self.loss, self.model, optimizer, per_arm=self.per_arm, replay=self.replay)
