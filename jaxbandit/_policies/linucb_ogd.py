"""LinUCB-OGD (Saux and Maillard, Risk-aware linear bandits with convex loss, 2023)."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.confidence import Confidence, ConfidencePolicy
from jaxbandit._policies.convex_linucb import risk_confidence
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.optimism import Optimism
from jaxbandit.estimators import OGD
from jaxbandit.losses import Loss
from jaxbandit.projections import Ball


class LinUCBOGD(ConfidencePolicy):
    """Convex LinUCB with online gradient descent in place of the fit, so it keeps no history.

    It takes the risk of an action x to be ⟨θ, x⟩, for an unknown θ with d entries. The samples are
    grouped into episodes. At the end of episode n, it takes one gradient step on that episode's
    actions x and rewards y, and averages all its steps so far. With the default prior of 0::

        θₙ = Π(θₙ₋₁ − εₙ (Σ ∂ℒ(y, ⟨θₙ₋₁, x⟩) x + α θₙ₋₁)),    θ̄ = (θ₁ + … + θₙ)/n

    It plays the highest score, as `ConvexLinUCB` does, except that each sample enters the curvature
    H once, at the θ̄ of its own round::

        score(x) = ⟨θ̄, x⟩ + 2(κσ√g + √(κα) S) √(xᵀH⁻¹x)
        H = Σ ∂²ℒ x xᵀ + καI,    g = 2 log(1/δ) + log det H − d log(κα)

    Choose it when the memory and the cost of a round must not grow with the horizon. The price is a
    step size to tune. The local bonus is that of the paper's experiments, and has no proof for this
    policy.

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
        projection: Π, a function of θ. By default it is the ball of radius `theta_bound` around
            `theta_prior`, so the estimate cannot reach a true θ that lies further away.
        step_size: A number c, for εₙ = c/n, or an optax schedule, which counts episodes from 0.
        episode_length: The number of samples in an episode.
        episode_reg: The ridge in the gradient step. The default, `reg`, shrinks θ̄ for good. To
            remove that bias, give `reg * episode_length / horizon`.

    Examples:
        Here arm 1 has the better mean, but so much noise that arm 0 has the better 0.1-expectile.

        >>> import jaxbandit as jb
        >>> loss, ball = jb.losses.Expectile(0.1), jb.projections.Ball(2)
        >>> env = jb.envs.gaussian_expectile(0.1)
        >>> policy = jb.LinUCBOGD(loss, reg=0.1, sigma=0.1, warmup=5, projection=ball)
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
    step_size: Real | Callable[[Array], Real] = setting(default=0.5)
    episode_length: int = eqx.field(default=5, static=True)
    episode_reg: Real | None = setting(default=None)

    def _rule(self, radius: Callable[[Any], Array]) -> Optimism:
        projection = self.projection
        if projection is None:
            checks.positive("theta_bound, the radius of the default projection,", self.theta_bound)
            projection = Ball(self.theta_bound, self.theta_prior)
        fit = OGD(
            self.loss,
            projection=projection,
            step_size=self.step_size,
            episode_length=self.episode_length,
            episode_reg=self.reg if self.episode_reg is None else self.episode_reg,
            **self._model(),
        )
        return Optimism(fit, radius, warmup=self.warmup)

    def _confidence(self) -> Confidence:
        return risk_confidence(self)
