"""Convex LinUCB (Saux and Maillard, Risk-aware linear bandits with convex loss, 2023)."""

from dataclasses import KW_ONLY

import equinox as eqx
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._estimators import start_estimator
from jaxbandit._estimators.base import LocalMetric
from jaxbandit._numerics.erm import SOLVERS, Problem
from jaxbandit._policies.base import Choice
from jaxbandit._policies.linear import LinearState
from jaxbandit._policies.risk_aware import RiskAwarePolicy


class ConvexLinUCB(RiskAwarePolicy):
    """Optimism about the risk measure that `loss` elicits. Every round it will

    1. fit      θ̂ = argmin Σ ℒ(y, ⟨θ, x⟩) + α‖θ‖²/2,
    2. project  θ̄ = Π(θ̂),
    3. add the bonus 2(κσ√g + √(κα) S) ‖x‖_{H⁻¹}, where H = Σ ∂²ℒ(y, ⟨θ̄, x⟩) x xᵀ + καI
       and g = 2 log(1/δ) + log det H − d log(κα),
    4. play the argmax of ⟨θ̄, x⟩ + bonus.

    Takes the arguments of `LinUCB`, and these.

    Args:
        loss: The loss ℒ.
        kappa: κ, the ratio M/m of the loss's curvature bounds, from which it is derived by default.
        reward_range: (low, high), which bounds the curvature of the entropic loss.
        bonus: "local", as above; "global", which measures widths in Σ x xᵀ and has no use for
            κ; or a function `(state, features) -> (K,)`, for which `state.metric` is H.
        projection: Π, a function of θ. By default there is none.
        solver: "newton" or "lbfgs".
        refit_growth: If given, fit exactly only when the sample count has grown by this factor,
            and take one Newton step a round in between. That is an approximation.
    """

    _: KW_ONLY
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        checks.one_of("solver", self.solver, SOLVERS)
        if self.refit_growth is not None:
            checks.number("refit_growth", self.refit_growth, "at least 1", lambda g: g >= 1)

    def start(self, spec: Spec) -> LinearState:
        estimator = start_estimator(self._problem(), spec, self._blocks(spec), self.refit_growth)
        return self._first_state(spec, self._project(estimator.theta), estimator)

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        sample = self._sample(state, features, choice, reward)
        estimator = state.estimator.update(self._problem(), sample)
        theta = self._project(estimator.theta)
        if self._is_global:
            metric = sample.added_to(state.metric, 1.0)
        else:
            before = LocalMetric(state.theta, self._ridge(), state.metric)
            projected = None if self.projection is None else theta
            metric = estimator.local_metric(self.loss, sample, before, projected)
        return LinearState(theta, metric, state.pulls.learn(choice.arm), estimator)

    def faults(self, state: LinearState) -> dict[str, Array]:
        return state.estimator.faults()

    @property
    def _plays_by_curvature(self) -> bool:
        return not self._is_global or self.refit_growth is not None

    def _problem(self) -> Problem:
        return Problem(self.loss, self.reg, self.solver)
