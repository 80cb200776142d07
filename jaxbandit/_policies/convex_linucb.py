"""Convex LinUCB (Saux and Maillard, Risk-aware linear bandits with convex loss, 2023)."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.overrides import added_setting, outlives_formula
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.choice import nan_if_overflowed
from jaxbandit._policies.confidence import Confidence, ConfidencePolicy
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.estimating import FitState, exact_or_lazy
from jaxbandit.estimators import Estimator
from jaxbandit.losses import Loss, check_loss, has_link


class ConvexUCB(ConfidencePolicy):
    """The paper's bonus and its choice. The paper's two algorithms differ only in their fits."""

    loss: Loss
    _: KW_ONLY
    kappa: Real | None = setting(default=None)
    reward_range: Any = setting(default=None)
    bonus: str | Callable[[FitState, Array], Array] = setting(default="local")
    projection: Callable[[Array], Array] | None = setting(default=None)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        if not callable(self.bonus):
            checks.one_of("bonus", self.bonus, ("local", "global"))
        if self.reward_range is not None:
            checks.interval("reward_range", self.reward_range)
        if self.kappa is not None:
            checks.number("kappa", self.kappa, "finite and at least 1", lambda kappa: kappa >= 1)

    def scores(self, state: FitState, features: Array) -> Array:
        """Step 3: add the bonus. In step 4, `IndexPolicy.choose` plays the highest score."""
        predictions = self._predictions(state, features)
        if not callable(self.bonus):
            return nan_if_overflowed(
                predictions + self.radius(state) * self._widths(state, features)
            )
        bonuses = self.bonus(state, jnp.asarray(features, predictions.dtype))
        return predictions + checks.returned("bonus", bonuses, like=predictions)

    def _confidence(self) -> Confidence:
        if self.bonus == "global":
            m, M = self._bounds('use bonus="local" with kappa=')
            return Confidence("global", self.reg / m, self.sigma * jnp.sqrt(M) / m)
        kappa = self.kappa
        if kappa is None and has_link(self.loss):
            kappa = 1.0  # A reward's variance is then the curvature, which the metric follows.
        if kappa is None:
            m, M = self._bounds("set kappa=")
            kappa = M / m
        return Confidence("local", kappa * self.reg, kappa * self.sigma, stretch=2.0)

    def _covariance(self, state: FitState) -> Array:
        if callable(self.bonus):
            raise ValueError("a bonus of your own cannot be maximised over infinitely many actions")
        return super()._covariance(state)

    def _model(self) -> dict[str, Any]:
        """The estimator's settings that do not depend on how it fits."""
        metric, ridge, *_ = self._confidence()
        model = {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior}
        return model | {"metric": metric, "metric_reg": ridge}

    def _bounds(self, other_remedy: str) -> tuple[Real, Real]:
        """The least and the greatest curvature of the loss, m and M."""
        if has_link(self.loss):  # For |ξ| ≤ S, both links are flattest at −S, steepest at 0 or S.
            m, *others = (self.loss.curvature(1.0, side * self.theta_bound) for side in (-1, 0, 1))
            return m, jnp.maximum(*others)
        if (bounds := curvature_bounds(self.loss, self.reward_range)) is not None:
            return bounds
        if self.loss.curvature_bounds(1.0) is None:
            remedy = "subclass losses.Loss and define curvature_bounds"
        else:
            remedy = "pass reward_range=(low, high)"
        raise ValueError(
            f"the curvature of this loss has no known bounds: {remedy}, or {other_remedy}"
        )


class ConvexLinUCB(ConvexUCB):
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

    _: KW_ONLY
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)
    discount: Real | None = setting(default=None)

    def _estimator(self) -> Estimator:
        return exact_or_lazy(
            self.loss,  # Step 1: fit this loss.
            self.refit_growth,
            solver=self.solver,
            discount=added_setting(self, ConvexLinUCB, "discount"),
            projection=self.projection,  # Step 2: project the fit.
            **self._model(),
        )

    def declare(self) -> Declaration:
        extras = self.projection, self.refit_growth, added_setting(self, ConvexLinUCB, "discount")
        proven = self.bonus == "global" and all(each is None for each in extras)
        proven &= not outlives_formula(self.loss, "curvature_bounds")
        return super().declare()._replace(proven_radius=self._radius_at if proven else None)


def curvature_bounds(loss: Loss, reward_range: Any) -> tuple[Real, Real] | None:
    spread = None if reward_range is None else reward_range[1] - reward_range[0]
    return loss.curvature_bounds(spread)
