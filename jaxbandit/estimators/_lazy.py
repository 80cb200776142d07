"""Exact refits on a geometric schedule, and one Newton step a sample in between."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Int

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, factorise
from jaxbandit._numerics.erm import SOLVERS, Solution, Verdict
from jaxbandit._numerics.summation import Sum, discounted_count
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._history import History
from jaxbandit.estimators._ridge import Steps
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.estimators._solving import measure_metric
from jaxbandit.losses import Loss, Mean


class Refitted(NamedTuple):
    """What `Lazy` keeps between samples, as the `fit` of its `Estimate`."""

    steps: Steps
    history: Any  # A `History`.
    refitted_at: Int[Array, ""]  # The number of samples at the last refit.
    verdict: Verdict
    first: Any = None  # The `FirstFit`, if the estimator is a `TwoStep`.

    def fault_flags(self) -> dict[str, Array]:
        return self.verdict.faults() | self.history.faults()


class Lazy(Estimator):
    """An approximation of `Exact`, for any loss, whose total cost is linear in the horizon.

    It refits exactly whenever the number of samples has grown by the factor `growth`, so refits
    become rarer as they become dearer. In between, each sample moves θ̂ by one Newton step. It keeps
    its samples, and has room for `spec.horizon` of them. The fit and the methods are described
    under `Estimator`.

    Args:
        loss: The loss ℒ, such as `losses.Expectile(0.1)`. It decides which risk is estimated.
        reg: The ridge, which pulls θ̂ towards `prior`: a positive number, or an array of shape (d,)
            that gives each feature its own.
        per_arm: If true, each of the `spec.arms` arms has a θ of its own. Otherwise they share one.
        prior: A guess of θ: one number for every entry, or an array of shape (d,). By default 0.
        projection: A function from θ to an allowed θ, such as `projections.Ball(1)`. It is applied
            to the fit, to give `state.theta`. By default there is none.
        metric: Which matrix H measures the uncertainty: "local" for Σ w ∂²ℒ x xᵀ + λI, or "global"
            for Σ w x xᵀ + λI.
        metric_reg: The ridge λ of H, also a number or an array. By default it is `reg`.
        growth: The factor by which the samples must grow between refits. At 1, its least value,
            every sample brings a refit.
        solver: How the loss is minimised: "newton" or "lbfgs".
        discount: A number in (0, 1], to forget old samples. Each new sample multiplies the weight
            of all older ones by it. The weights fade at each refit, and the schedule of refits
            follows their total.

    Examples:
        With `growth=2` the fit is exact after 1, 2, 4, 8, … samples. The 0.1-expectile of these
        four rewards is 1.

        >>> import jaxbandit as jb
        >>> lazy = jb.estimators.Lazy(jb.losses.Expectile(0.1), reg=1e-6, growth=2)
        >>> state = lazy.start(jb.Spec(arms=1, dim=1, horizon=9))
        >>> for reward in (0.0, 10.0, 10.0, 0.0):
        ...     state = lazy.update(state, x=[1.0], y=reward)
        >>> round(float(state.theta[0]), 3)
        1.0

    References:
        Our own design, with no proof.
    """

    _: KW_ONLY
    growth: Real = setting(default=1.1)
    solver: str = eqx.field(default="newton", static=True)
    discount: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        checks.one_of("solver", self.solver, SOLVERS)
        checks.at_least_one("growth", self.growth)
        checks.forgetting(self.discount)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Refitted]:
        steps = Steps.start(spec, prior, self._problem(spec.dtype).reg)
        fit = Refitted(steps, History.start(spec), jnp.int32(0), Verdict.start())
        return self._project(prior), fit

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Refitted]:
        fit = state.fit._replace(history=state.fit.history.add(self.loss, sample))
        # All runs share the schedule, so this stays a branch under `vmap`. Neither branch changes
        # the history, so it is left out of what they return.
        fit = lax.cond(
            self._is_due(fit),
            lambda: self._refitted(fit)._replace(history=None),
            lambda: self._stepped(fit, sample)._replace(history=None),
        )._replace(history=fit.history)
        return self._project(fit.steps.theta.value), fit

    def _is_due(self, fit: Refitted) -> Array:
        """Whether the samples, or their discounted weight, have grown enough for a refit."""
        dtype = fit.history.y.dtype
        # In floating point, 50 × 1.1 may exceed 55. The margin makes that refit due all the same.
        growth = jnp.asarray(self.growth * (1 - 1e-6), dtype)
        if self.discount is None:
            return fit.history.count.astype(dtype) >= growth * fit.refitted_at.astype(dtype)
        weight = discounted_count(self.discount, fit.refitted_at.astype(dtype))
        return (fit.history.count - fit.refitted_at).astype(dtype) >= (growth - 1) * weight

    def _refitted(self, fit: Refitted) -> Refitted:
        history = self._seen(fit)
        problem = self._problem(history.y.dtype, self.solver)

        def of_block(block: Array | None, start: Array) -> tuple[Steps, Verdict]:
            solution = problem.minimise(Partial(History.expand, history, self.loss, block), start)
            hessian = factorise(solution.hessian, problem.reg)
            verdict = Verdict.of(solution, lambda: history.scarce(block))
            return Steps(Sum.of(self._refined(history, block, solution)), hessian), verdict

        steps, verdicts = map_blocks(of_block, fit.steps.theta.value)
        verdict = Verdict(*map(jnp.all, verdicts))
        return fit._replace(steps=steps, refitted_at=history.count, verdict=verdict)

    def _refined(self, history: History, block: Array | None, solution: Solution) -> Array:
        """The θ that a refit keeps."""
        return solution.theta

    def _stepped(self, fit: Refitted, sample: Sample) -> Refitted:
        return fit._replace(steps=fit.steps.step(self.loss, self._target(fit, sample)))

    def _seen(self, fit: Refitted) -> History:
        """The samples that a refit minimises over, with their weights discounted."""
        return replace(fit.history, discount=self.discount)

    def _target(self, fit: Refitted, sample: Sample) -> Sample:
        """The sample that a step learns from. `TwoStep` replaces its reward."""
        return sample

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Refitted]:
        theta, metric, fit = super()._update(state, sample)
        if self.metric == "global" and self.discount is not None:
            metric = self._remeasured(fit, Mean(), theta, lambda: metric)
        return theta, metric, fit

    def _local_metric(
        self, state: Estimate, sample: Sample, theta: Array, fit: Refitted
    ) -> AnyMetric:
        stepped = partial(Estimator._local_metric, self, state, sample, theta, fit)
        return self._remeasured(fit, self.loss, theta, stepped)

    def _remeasured(self, fit: Refitted, loss: Loss, theta: Array, otherwise: Any) -> AnyMetric:
        """H from the whole history if this sample brought a refit, or else `otherwise()`."""
        return lax.cond(
            fit.refitted_at == fit.history.count,
            lambda: measure_metric(self._seen(fit), loss, theta, self._ridge(theta.dtype)),
            lambda: otherwise(),
        )

    def _check_ridge(self, name: str, ridge: Real) -> None:
        if jnp.ndim(ridge) == 0:
            return checks.positive(name, ridge)
        checks.entries(name, ridge, "positive and finite", lambda r: np.isfinite(r) & (r > 0))

    def _jumps(self, smooth_curvature: bool) -> bool:
        # A small change of the discount can move a refit to another round.
        return self.discount is not None or not smooth_curvature
