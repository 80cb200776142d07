"""Exact refits on a geometric schedule, and one Newton step a sample in between."""

from functools import partial
from typing import Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxbandit._core import faults
from jaxbandit._core.pytrees import Real
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.base import Estimator, LocalMetric, Sample, map_blocks
from jaxbandit._estimators.exact import measure_metric
from jaxbandit._estimators.history import History
from jaxbandit._estimators.recursive import Recursive
from jaxbandit._numerics.erm import Problem
from jaxbandit._numerics.linalg import Metric
from jaxbandit._numerics.summation import Sum
from jaxbandit.losses import Loss


class Lazy(Estimator):
    """The refits cost a geometric series, so a run is linear in its horizon."""

    recursive: Recursive
    history: History
    growth: Array
    refitted_at: Int[Array, ""]
    converged: Bool[Array, ""]

    @classmethod
    def start(cls, problem: Problem, spec: Spec, blocks: int | None, growth: Real) -> Self:
        recursive, history = Recursive.start(problem, spec, blocks), History.start(spec)
        # Whether 50 has grown by 1.1 at 55 must not depend on rounding.
        growth = jnp.asarray(growth * (1 - 1e-6), spec.dtype)
        return cls(recursive, history, growth, jnp.int32(0), jnp.array(True))

    @property
    def theta(self) -> Array:
        return self.recursive.theta

    def update(self, problem: Problem, sample: Sample) -> Self:
        history = self.history.add(problem.loss, sample)

        def refit_block(block: Array | None, start: Array) -> tuple[Recursive, Array]:
            solution = problem.minimise(partial(history.expand, problem.loss, block), start)
            hessian = Metric.of(solution.hessian, problem.reg)
            return Recursive(Sum.of(solution.theta), hessian), solution.converged

        def refit() -> tuple[Recursive, Array, Array]:
            recursive, converged = map_blocks(refit_block, self.theta)
            return recursive, history.count, jnp.all(converged)

        def step() -> tuple[Recursive, Array, Array]:
            return self.recursive.update(problem, sample), self.refitted_at, self.converged

        # All runs share the schedule, so this stays a branch under `vmap`.
        due = history.count >= self.growth * self.refitted_at
        recursive, refitted_at, converged = lax.cond(due, refit, step)
        return type(self)(recursive, history, self.growth, refitted_at, converged)

    def local_metric(
        self, loss: Loss, sample: Sample, before: LocalMetric, projected: Array | None
    ) -> Metric:
        theta = self.theta if projected is None else projected
        return lax.cond(
            self.refitted_at == self.history.count,
            lambda: measure_metric(self.history, loss, theta, before.ridge),
            lambda: self.recursive.local_metric(loss, sample, before, projected),
        )

    def faults(self) -> dict[str, Array]:
        return {faults.UNCONVERGED: ~self.converged, **self.history.faults()}
