"""LinUCB-OGD (Saux and Maillard, Risk-aware linear bandits with convex loss, 2023)."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import equinox as eqx
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.ogd import GradientDescent
from jaxbandit._policies.base import Choice
from jaxbandit._policies.linear import LinearState
from jaxbandit._policies.risk_aware import RiskAwarePolicy
from jaxbandit.projections import Ball


class LinUCBOGD(RiskAwarePolicy):
    """Convex LinUCB with online gradient descent in place of the fit, so it keeps no history.

    At the end of episode n,

        θₙ = Π(θₙ₋₁ − εₙ (Σ ∂ℒ(y, ⟨θₙ₋₁, x⟩) x + α θₙ₋₁)),    θ̄ = (θ₁ + … + θₙ)/n,

    and each sample enters H once, with its curvature at the θ̄ of its round.

    Takes the arguments of `LinUCB`, with `kappa`, `reward_range` and `bonus` as in
    `ConvexLinUCB`, and these.

    Args:
        projection: Π. By default, the ball of radius `theta_bound`.
        step_size: A number c, for εₙ = c/n, or an optax schedule, which counts episodes from 0.
        episode_length: The number of samples in an episode.
        episode_reg: The ridge in the step. The default, `reg`, shrinks θ̄ for good;
            `reg * episode_length / horizon` removes that bias.
    """

    _: KW_ONLY
    step_size: Real | Callable[[Array], Real] = setting(default=0.5)
    episode_length: int = eqx.field(default=5, static=True)
    episode_reg: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        checks.integer("episode_length", self.episode_length, minimum=1)
        if not callable(self.step_size):
            checks.positive("step_size", self.step_size)
        if self.episode_reg is not None:
            checks.non_negative("episode_reg", self.episode_reg)
        if self.projection is None:
            checks.positive("theta_bound, the radius of the default projection,", self.theta_bound)

    def start(self, spec: Spec) -> LinearState:
        descent = GradientDescent.start(spec, self._blocks(spec))
        return self._first_state(spec, descent.average.value, descent)

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        sample = self._sample(state, features, choice, reward)
        if self._is_global:
            metric = sample.added_to(state.metric, 1.0)
        else:
            metric = sample.curvature_added_to(state.metric, self.loss, state.theta)
        descent = state.estimator.add(self.loss, sample)
        ended = descent.samples == self.episode_length
        descent = lax.cond(ended, lambda: self._end_episode(descent), lambda: descent)
        return LinearState(descent.average.value, metric, state.pulls.learn(choice.arm), descent)

    def _end_episode(self, descent: GradientDescent) -> GradientDescent:
        if callable(self.step_size):
            step_size = self.step_size(descent.episodes)
        else:
            step_size = self.step_size / (descent.episodes + 1).astype(descent.iterate.dtype)
        reg = self.reg if self.episode_reg is None else self.episode_reg
        project = Ball(self.theta_bound) if self.projection is None else self._project
        return descent.end_episode(step_size, reg, project)
