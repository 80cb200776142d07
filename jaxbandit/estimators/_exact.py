"""The empirical risk minimiser, by the cheapest path that the loss allows."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.erm import SOLVERS
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._lazy import Lazy
from jaxbandit.estimators._ridge import Ridge
from jaxbandit.estimators._sample import Sample
from jaxbandit.estimators._solving import FollowingSigns, Solving


class Exact(Estimator):
    """A linear estimator that is exact after every sample, for any convex loss.

    Its estimate is what `fit` would give on all samples so far. With features x, rewards y and
    weights w, that is::

        θ̂ = argmin Σ w ℒ(y, ⟨θ, x⟩) + reg ‖θ − prior‖²/2

    It gets there by the cheapest path that the loss allows. In general it keeps its samples, and
    has room for `spec.horizon` of them. For the mean it is `Ridge`, which keeps none. If it is too
    slow, try `Lazy`. The methods are described under `Estimator`.

    Args:
        loss: The loss ℒ, such as `losses.Expectile(0.1)`. It decides which risk is estimated.
        reg: The ridge, which pulls θ̂ towards `prior`. It must be positive.
        per_arm: If true, each of the `spec.arms` arms has a θ of its own. Otherwise they share one.
        prior: A guess of θ: one number for every entry, or an array of shape (d,). By default 0.
        projection: A function from θ to an allowed θ, such as `projections.Ball(1)`. It is applied
            to the fit, to give `state.theta`. By default there is none.
        metric: Which matrix H measures the uncertainty: "local" for Σ w ∂²ℒ x xᵀ + λI, or "global"
            for Σ w x xᵀ + λI.
        metric_reg: The ridge λ of H. By default it is `reg`.
        solver: How the loss is minimised: "newton" or "lbfgs".
        discount: A number in (0, 1], to forget old samples. Each new sample multiplies the weight
            of all older ones by it.

    Examples:
        The rewards 0 and 10 have a mean of 5, but their 0.1-expectile is 1.

        >>> import jaxbandit as jb
        >>> exact = jb.estimators.Exact(jb.losses.Expectile(0.1), reg=1e-6)
        >>> state = exact.start(jb.Spec(arms=1, dim=1, horizon=9))
        >>> for reward in (0.0, 10.0):
        ...     state = exact.update(state, x=[1.0], y=reward)
        >>> round(float(exact.predict(state, [[1.0]])[0]), 4)
        1.0

    References:
        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    _: KW_ONLY
    solver: str = eqx.field(default="newton", static=True)
    discount: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        checks.one_of("solver", self.solver, SOLVERS)
        checks.forgetting(self.discount)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Any]:
        return self._path()._start(spec, prior)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Any]:
        return self._path()._fit(state, sample)

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Any]:
        return self._path()._update(state, sample)

    def _path(self) -> Estimator:
        """The cheapest estimator that is exact for this loss, with the same settings."""
        traits, model = self.loss._traits(), (self.loss, self.reg, self.per_arm)
        shared = {n: getattr(self, n) for n in ("prior", "projection", "metric", "metric_reg")}
        if traits.quadratic:
            return Ridge(*model, discount=self.discount, **shared)
        if self.discount is not None:  # Every weight changes, so every sample needs a refit.
            return Lazy(*model, growth=1, solver=self.solver, discount=self.discount, **shared)
        kind = FollowingSigns if traits.quadratic_by_sign else Solving
        return kind(*model, solver=self.solver, **shared)
