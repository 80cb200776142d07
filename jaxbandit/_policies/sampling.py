"""Thompson's rule: draw a plausible θ, and play the best action for it."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._numerics.linalg import dot
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.rule import Rule
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimate

_REACH = 3.5  # A draw lies this many widths above its mean about once in 4,000 rounds.


class Sampling(Rule):
    """The rule of Thompson sampling, on any estimator that can draw a plausible θ.

    Each round it plays the action x with the largest ⟨θ, x⟩, for a new draw::

        θ = estimator.sample(state, key, sigma)

    For the linear estimators that is N(θ̂, σ² H⁻¹). Choose it to pair Thompson's rule with an
    estimator of your choice, such as one that forgets. `Thompson` is this rule on the exact fit.
    The probability of a choice has no formula, so `log_prob` is NaN.

    Args:
        estimator: One from `estimators` that has `sample`, or your own.
        sigma: σ, which sets how much it explores. It must be tuned to the units of reward.
        warmup: Each arm is first played this many times, in turn.

    Examples:
        The two arms swap after 300 rounds, and a discount lets the policy follow.

        >>> import jaxbandit as jb
        >>> policy = jb.Sampling(jb.estimators.Ridge(discount=0.97), sigma=0.5)
        >>> env = jb.envs.Drifting(jb.envs.Bernoulli([0.9, 0.1]), {300: [0.1, 0.9]})
        >>> results = jb.simulate(policy, env, horizon=600, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 100  # Either fixed arm has 240.
        True

    References:
        Agrawal and Goyal, *Thompson sampling for contextual bandits with linear payoffs*, ICML
        2013.
    """

    sigma: Real = setting(default=1.0)
    _needs: ClassVar[tuple[str, ...]] = ("sample",)

    def __check_init__(self) -> None:
        checks.non_negative("sigma", self.sigma)

    def choose(self, state: FitState, key: Array, features: Array, mask: Array) -> Choice:
        theta = self.estimator.sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        if isinstance(state.estimate, Estimate):
            scores = self._predictions(state._replace(theta=theta), features)
        else:
            scores = nan_if_overflowed(dot(jnp.asarray(features, theta.dtype), theta))
        mask = state.pulls.warm_up(self.warmup, mask)
        return Choice.argmax(jax.random.fold_in(key, 1), scores, mask)

    def choose_action(self, state: FitState, key: Array, actions: Ellipsoid) -> Array:
        self._check_infinite_set(state, actions)
        theta = self.estimator.sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        return actions.best(theta, jax.random.fold_in(key, 1))

    def _reach(self, state: FitState, features: Array) -> Array:
        return _REACH * self.sigma * state.metric.widths(features)
