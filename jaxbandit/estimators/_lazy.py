"""Exact refits on a geometric schedule, and one Newton step a sample in between."""

from dataclasses import KW_ONLY
from typing import NamedTuple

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
from jaxbandit._numerics.erm import SOLVERS, Verdict
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._history import History
from jaxbandit.estimators._ridge import Steps
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.estimators._solving import measure_metric


class Refitted(NamedTuple):
    steps: Steps
    history: History
    refitted_at: Int[Array, ""]
    verdict: Verdict

    def faults(self) -> dict[str, Array]:
        return self.verdict.faults() | self.history.faults()


class Lazy(Estimator):
    """An approximation of `Exact` whose cost is linear in the horizon, for any loss.

    It is exact whenever the number of samples has grown by the factor `growth`. In between, each
    sample takes one Newton step. The other arguments are those of `Exact`, but `reg` and
    `metric_reg` may also give each of the d columns a ridge of its own.
    """

    _: KW_ONLY
    growth: Real = setting(default=1.1)
    solver: str = eqx.field(default="newton", static=True)

    def __check_init__(self) -> None:
        checks.one_of("solver", self.solver, SOLVERS)
        checks.at_least_one("growth", self.growth)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Refitted]:
        steps = Steps.start(spec, prior, self._problem(spec.dtype).reg)
        fit = Refitted(steps, History.start(spec), jnp.int32(0), Verdict.start())
        return self._project(prior), fit

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Refitted]:
        before, dtype = state.fit, sample.x.dtype
        problem, history = self._problem(dtype, self.solver), before.history.add(self.loss, sample)

        def refit_block(block: Array | None, start: Array) -> tuple[Steps, Verdict]:
            solution = problem.minimise(Partial(History.expand, history, self.loss, block), start)
            hessian = factorise(solution.hessian, problem.reg)
            verdict = Verdict.of(solution, lambda: history.scarce(block))
            return Steps(Sum.of(solution.theta), hessian), verdict

        def refit() -> tuple[Steps, Array, Verdict]:
            steps, verdicts = map_blocks(refit_block, before.steps.theta.value)
            return steps, history.count, Verdict(*map(jnp.all, verdicts))

        def step() -> tuple[Steps, Array, Verdict]:
            return before.steps.step(self.loss, sample), before.refitted_at, before.verdict

        # Whether 50 has grown by 1.1 at 55 must not depend on rounding.
        growth = jnp.asarray(self.growth * (1 - 1e-6), dtype)
        # All runs share the schedule, so this stays a branch under `vmap`.
        due = history.count.astype(dtype) >= growth * before.refitted_at.astype(dtype)
        steps, refitted_at, verdict = lax.cond(due, refit, step)
        return self._project(steps.theta.value), Refitted(steps, history, refitted_at, verdict)

    def _local_metric(
        self, state: Estimate, sample: Sample, theta: Array, fit: Refitted
    ) -> AnyMetric:
        return lax.cond(
            fit.refitted_at == fit.history.count,
            lambda: measure_metric(fit.history, self.loss, theta, self._ridge(theta.dtype)),
            lambda: Estimator._local_metric(self, state, sample, theta, fit),
        )

    def _check_ridge(self, name: str, ridge: Real) -> None:
        if jnp.ndim(ridge) == 0:
            return checks.positive(name, ridge)
        checks.entries(name, ridge, "positive and finite", lambda r: np.isfinite(r) & (r > 0))

    def _jumps(self) -> bool:
        return not self.loss.smooth_curvature
