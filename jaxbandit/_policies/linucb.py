"""LinUCB: ridge regression, and optimism about the mean."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.overrides import added_setting
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._numerics.arrow import quadratic_forms
from jaxbandit._numerics.linalg import dot, largest_gain, matmul, safe_sqrt
from jaxbandit._numerics.summation import discounted_count
from jaxbandit._policies.confidence import Confidence, ConfidencePolicy
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.optimism import Optimism
from jaxbandit.estimators import Estimate, Ridge


class LinUCB(ConfidencePolicy):
    """Optimism about the mean reward, for actions that have features.

    It takes the mean reward of an action x to be ⟨θ, x⟩, for an unknown θ with d entries, and
    estimates θ̂ by ridge regression. It plays the action with the highest score, whose bonus is
    large for an action that is unlike those tried so far. With a sum over the past actions::

        score(x) = ⟨θ̂, x⟩ + β √(xᵀV⁻¹x),    V = Σ x xᵀ + αI
        β = σ √(2 log(1/δ) + log det V − d log α) + √α S

    Choose it when only the mean matters, or as the risk-neutral baseline for `ConvexLinUCB`. If the
    true θ changes with time, let it forget, by one of `discount` and `window`. The first makes it
    D-LinUCB, and the second SW-UCB. Either adds O(d³) to the cost of a round. With a window, β is
    the one above with the bound d log(1 + nL²/(dα)) for the n rewards in the window, as in
    `fixed_radius`. That is not the radius of SW-UCB's paper.

    Args:
        reg: The ridge α, which pulls the estimate towards `theta_prior`. It must be positive.
        sigma: σ, which sets how much it explores, in units of reward. In theory it is the
            sub-Gaussian scale of the noise, such as a Gaussian's standard deviation. That explores
            far more than is useful, so tune it.
        delta: The probability δ that the confidence sets may fail. A smaller one explores more.
        theta_bound: A bound S on the distance from `theta_prior` to the true parameter.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own. Use it when all arms show the same features.
        theta_prior: A rough guess of θ: a number for every entry, or an array of shape (d,). By
            default 0. Set it when rewards lie far from 0, or the policy may never leave the first
            arm that it plays.
        fixed_radius: Replace log det V − d log α by its bound d log(1 + TL²/(dα)), so that β is the
            same in every round up to the horizon T.
        action_bound: A bound L on the norm of an action, for `fixed_radius` and for forgetting.
        discount: Above 0 and at most 1. Each new reward multiplies the weight of all older ones by
            it, so 0.99 remembers about 100 rewards.
        window: Only so many of the latest rewards count.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.random_linear(jb.losses.Mean(), dim=3, arms=8, noise_scale=0.1)
        >>> policy = jb.LinUCB(sigma=0.1)
        >>> results = jb.simulate(policy, env, horizon=200, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 30  # Random play has over 150.
        True

    References:
        Abbasi-Yadkori, Pál and Szepesvári, *Improved algorithms for linear stochastic bandits*,
        NeurIPS 2011.

        Haipeng Luo, CSCI 659, lecture 7, 2022, for `fixed_radius`.

        Russac, Vernade and Cappé, *Weighted linear bandits for non-stationary environments*,
        NeurIPS 2019, for `discount`.

        Cheung, Simchi-Levi and Zhu, *Learning to optimize under non-stationarity*, AISTATS 2019,
        for `window`.
    """

    _: KW_ONLY
    fixed_radius: bool = eqx.field(default=False, static=True)
    action_bound: Real = setting(default=1.0)
    discount: Real | None = setting(default=None)
    window: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        checks.positive("action_bound", self.action_bound)

    def radius(self, state: FitState) -> Array:
        if self._has_proof():
            return super().radius(state)
        estimator, learnt = self._inner().estimator, jnp.sum(state.pulls.learnt)
        count = state.horizon if self.fixed_radius else learnt.astype(state.horizon.dtype)
        if estimator.window is not None:
            count = jnp.minimum(count, estimator.window)
        if estimator.discount is not None:
            count = discounted_count(estimator.discount**2, count)
        gain = largest_gain(count, state.theta.size, self.reg, self.action_bound)
        if estimator.discount is not None and not self.fixed_radius:  # 1 forgets nothing.
            gain = jnp.where(estimator.discount < 1, gain, state.metric.information_gain())
        return self._radius_at(gain)

    def _rule(self, radius: Callable[[Any], Array]) -> Optimism:
        forgetting = {name: added_setting(self, LinUCB, name) for name in ("discount", "window")}
        kind = Ridge if forgetting["discount"] is None else _WeightedRidge
        fit = kind(reg=self.reg, per_arm=self.per_arm, prior=self.theta_prior, **forgetting)
        return Optimism(fit, radius, warmup=self.warmup)

    def _has_proof(self) -> bool:
        fit = self._inner().estimator
        return not self.fixed_radius and fit.discount is None and fit.window is None

    def _confidence(self) -> Confidence:
        return Confidence("global", self.reg, self.sigma)


class _WeightedRidge(Ridge):
    """D-LinUCB measures ‖x‖ in the norm of V⁻¹WV⁻¹, where W has the weights squared."""

    def _widths(self, state: Estimate, rows: Array) -> Array:
        solved = state.metric.solve_rows(rows)
        of_data = jnp.maximum(quadratic_forms(state.fit.recent.squared_gram(), solved), 0)
        widths = safe_sqrt(of_data + self.reg * dot(solved, solved))
        return jnp.minimum(widths, super()._widths(state, rows))  # αI ⪯ W ⪯ V bounds rounding.

    def _covariance(self, state: Estimate) -> Array:
        inverse = super()._covariance(state)
        of_data = matmul(inverse, state.fit.recent.squared_gram())
        return matmul(of_data + self.reg * inverse, inverse)
