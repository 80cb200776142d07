"""Thompson's rule: draw a plausible θ, and play the best action for it."""

from dataclasses import KW_ONLY
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._numerics.linalg import dot
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.estimating import EstimatingPolicy, FitState, OnExactFit, OnGivenEstimator
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimate

_REACH = 3.5  # A draw lies this many widths above its mean about once in 4,000 rounds.


class SamplingRule(EstimatingPolicy):
    sigma: eqx.AbstractVar[Real]
    _needs: ClassVar[tuple[str, ...]] = ("sample",)

    def __check_init__(self) -> None:
        checks.non_negative("sigma", self.sigma)

    def choose(self, state: FitState, key: Array, features: Array, mask: Array) -> Choice:
        theta = self._estimator().sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        if isinstance(state.estimate, Estimate):
            scores = self._predictions(state._replace(theta=theta), features)
        else:
            scores = nan_if_overflowed(dot(jnp.asarray(features, theta.dtype), theta))
        mask = state.pulls.warm_up(self.warmup, mask)
        return Choice.argmax(jax.random.fold_in(key, 1), scores, mask)

    def choose_action(self, state: FitState, key: Array, actions: Ellipsoid) -> Array:
        self._check_infinite_set(state, actions)
        theta = self._estimator().sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        return actions.best(theta, jax.random.fold_in(key, 1))

    def _reach(self, state: FitState, features: Array) -> Array:
        return _REACH * self.sigma * state.metric.widths(features)


class Sampling(OnGivenEstimator, SamplingRule):  # type: ignore[misc]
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


class Thompson(OnExactFit, SamplingRule):
    """Thompson sampling on the risk measure of a loss, for actions that have features.

    It takes the risk of an action x to be ⟨θ, x⟩, and fits θ̂ to the past rewards, as
    `ConvexLinUCB` does. Each round it draws a plausible θ around that fit, and plays the best
    action for the draw. The curvature H, a sum over the past actions, keeps the draw close to θ̂
    where much is known::

        θ ~ N(θ̂, σ² H⁻¹),    H = Σ ∂²ℒ x xᵀ + αI

    Choose it to explore by chance, with one scale to tune. That suits rewards that come in batches,
    since the choices of a batch then differ. The probability of a choice has no formula, so
    `log_prob` is NaN. If you need it, use `SquareCB`.

    Args:
        loss: The loss ℒ whose risk measure is maximised, such as `losses.Expectile(0.1)`.
        reg: The ridge α, which pulls the estimate towards `theta_prior`. It must be positive.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own. Use it when all arms show the same features.
        solver: How the fit is solved, `"newton"` or `"lbfgs"`.
        refit_growth: If given, fit exactly only when the number of samples has grown by this
            factor, such as 1.1, and take one Newton step a round in between. That is an
            approximation of our own, which saves time on long horizons.
        theta_prior: A rough guess of θ: a number for every entry, or an array of shape (d,). By
            default 0. Set it when rewards lie far from 0, or the policy may never leave the first
            arm that it plays.
        sigma: σ, which sets how much it explores. It must be tuned to the units of reward.

    Examples:
        Here arm 1 has the better mean, but so much noise that arm 0 has the better 0.1-expectile.

        >>> import jaxbandit as jb
        >>> env = jb.envs.gaussian_expectile(0.1)
        >>> policy = jb.Thompson(jb.losses.Expectile(0.1), reg=0.1, warmup=5)
        >>> results = jb.simulate(policy, env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 150  # Always playing arm 1 has 500.
        True

    References:
        Agrawal and Goyal, *Thompson sampling for contextual bandits with linear payoffs*, ICML
        2013. That paper treats the mean, and we claim no proof for other losses.
    """

    _: KW_ONLY
    sigma: Real = setting(default=1.0)
