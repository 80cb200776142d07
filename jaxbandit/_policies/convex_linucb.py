"""Convex LinUCB (Saux and Maillard, Risk-aware linear bandits with convex loss, 2023)."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxbandit._core import checks
from jaxbandit._core.overrides import added_setting, outlives_formula
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.confidence import Confidence, ConfidencePolicy
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.fitted import exact_or_lazy
from jaxbandit._policies.optimism import Optimism
from jaxbandit.losses import Loss, check_loss, has_link


class ConvexLinUCB(ConfidencePolicy):
    """Optimism about the risk measure of a loss, for actions that have features.

    It takes the risk of an action x to be ⟨θ, x⟩, for an unknown θ with d entries. Every round it
    takes four steps, in which the sums run over the past actions x and their rewards y::

        1. fit            θ̂ = argmin Σ ℒ(y, ⟨θ, x⟩) + α‖θ − theta_prior‖²/2
        2. project        θ̄ = Π(θ̂)
        3. add the bonus  score(x) = ⟨θ̄, x⟩ + 2(κσ√g + √(κα) S) ‖x‖_{H⁻¹}
        4. play           the action with the highest score

    The curvature H says how much is known in each direction, so the bonus is large for an action
    that is unlike those tried so far::

        H = Σ ∂²ℒ(y, ⟨θ̄, x⟩) x xᵀ + καI,    ‖x‖_{H⁻¹} = √(xᵀH⁻¹x)
        g = 2 log(1/δ) + log det H − d log(κα)

    Choose it to run the published algorithm, or when you want its confidence sets. It needs tuning
    to the units of your rewards, which `AutoBandit` does not. It keeps up to `horizon` samples, and
    `LinUCBOGD` is the variant that keeps none.

    Args:
        loss: The loss ℒ whose risk measure is maximised, such as `losses.Expectile(0.1)`.
        reg: The ridge α, which pulls the estimate towards `theta_prior`. It must be positive.
        sigma: σ, which sets how much it explores, in units of reward. The values for which the
            theory holds explore far more than is useful, so tune it. The paper's expectile
            experiments take 0.1.
        delta: The probability δ that the confidence sets may fail. A smaller one explores more.
        theta_bound: A bound S on the distance from `theta_prior` to the true parameter.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own. Use it when all arms show the same features.
        theta_prior: A rough guess of θ: a number for every entry, or an array of shape (d,). By
            default 0. Set it when rewards lie far from 0, or the policy may never leave the first
            arm that it plays.
        kappa: κ, at least 1, which widens the bonus to allow for an uneven curvature. By default it
            is the loss's greatest curvature over its least, or 1 for `Logistic` and `Poisson`. It
            multiplies σ, and 1 is a good start for tuning.
        reward_range: (low, high), which bounds the curvature of `Entropic`. That loss needs it,
            unless you give `kappa` and the bonus is not global. Rewards are not clipped to it.
        bonus: `"local"`, as above; `"global"`, which measures ‖x‖ by Σ x xᵀ in place of H, and has
            no use for κ; or your own function `(state, features) -> (K,)`, for which `state.metric`
            is H.
        projection: Π, a function of θ such as `projections.Ball(1)`. By default there is none.
        solver: How the fit is solved, `"newton"` or `"lbfgs"`.
        refit_growth: If given, fit exactly only when the number of samples has grown by this
            factor, such as 1.1, and take one Newton step a round in between. That is an
            approximation of our own, which saves time on long horizons.
        discount: Above 0 and at most 1. Each new reward multiplies the weight of all older ones by
            it, in the fit and in H. Use it when the true θ changes with time. It has no proof.

    Examples:
        Here arm 1 has the better mean, but so much noise that arm 0 has the better 0.1-expectile.

        >>> import jaxbandit as jb
        >>> env = jb.envs.gaussian_expectile(0.1)
        >>> policy = jb.ConvexLinUCB(jb.losses.Expectile(0.1), reg=0.1, sigma=0.1, warmup=5)
        >>> results = jb.simulate(policy, env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 150  # Always playing arm 1 has 500.
        True

    References:
        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    loss: Loss
    _: KW_ONLY
    kappa: Real | None = setting(default=None)
    reward_range: Any = setting(default=None)
    bonus: str | Callable[[FitState, Array], Array] = setting(default="local")
    projection: Callable[[Array], Array] | None = setting(default=None)
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)
    discount: Real | None = setting(default=None)

    def _rule(self, radius: Callable[[Any], Array]) -> Optimism:
        fit = exact_or_lazy(
            self.loss,  # 1. Fit this loss.
            self.refit_growth,
            solver=self.solver,
            discount=added_setting(self, ConvexLinUCB, "discount"),
            projection=self.projection,  # 2. Project the fit.
            **self._model(),
        )
        return Optimism(fit, radius, warmup=self.warmup)  # 3. Add the bonus. 4. Play the best.

    def _confidence(self) -> Confidence:
        return risk_confidence(self)

    def _has_proof(self) -> bool:
        extras = self.projection, self.refit_growth, added_setting(self, ConvexLinUCB, "discount")
        plain = self.bonus == "global" and all(each is None for each in extras)
        return plain and not outlives_formula(self.loss, "curvature_bounds")


def risk_confidence(policy: Any) -> Confidence:
    """The paper's global or local confidence set, for the fields of either of its algorithms."""
    loss, bonus, kappa, reg, sigma = (
        policy.loss,
        policy.bonus,
        policy.kappa,
        policy.reg,
        policy.sigma,
    )
    check_loss(loss)
    if not callable(bonus):
        checks.one_of("bonus", bonus, ("local", "global"))
    if policy.reward_range is not None:
        checks.interval("reward_range", policy.reward_range)
    if kappa is not None:
        checks.number("kappa", kappa, "finite and at least 1", lambda kappa: kappa >= 1)

    if bonus == "global":
        m, M = _least_and_most_curvature(policy, 'use bonus="local" with kappa=')
        return Confidence("global", reg / m, sigma * jnp.sqrt(M) / m)
    if kappa is None:
        # With a link, a reward's variance is the curvature, which the local metric follows.
        m, M = (1.0, 1.0) if has_link(loss) else _least_and_most_curvature(policy, "set kappa=")
        kappa = M / m
    return Confidence("local", kappa * reg, kappa * sigma, 2.0, bonus if callable(bonus) else None)


def curvature_bounds(loss: Loss, reward_range: Any) -> tuple[Real, Real] | None:
    spread = None if reward_range is None else reward_range[1] - reward_range[0]
    return loss.curvature_bounds(spread)


def _least_and_most_curvature(policy: Any, other_remedy: str) -> tuple[Real, Real]:
    if has_link(loss := policy.loss):  # For |ξ| ≤ S, a link is flattest at −S, steepest at 0 or S.
        m, *others = (loss.curvature(1.0, side * policy.theta_bound) for side in (-1, 0, 1))
        return m, jnp.maximum(*others)
    if (bounds := curvature_bounds(loss, policy.reward_range)) is not None:
        return bounds
    if loss.curvature_bounds(1.0) is None:
        remedy = "subclass losses.Loss and define curvature_bounds"
    else:
        remedy = "pass reward_range=(low, high)"
    raise ValueError(f"the curvature of this loss has no known bounds: {remedy}, or {other_remedy}")
