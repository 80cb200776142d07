"""The empirical risk minimiser, solved again after every sample."""

from functools import partial
from typing import Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxbandit._core import faults
from jaxbandit._core.pytrees import Real, put, repeat, take
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.action_summary import ActionSummary
from jaxbandit._estimators.base import Estimator, LocalMetric, Sample, map_blocks
from jaxbandit._estimators.history import History
from jaxbandit._estimators.working_set import WorkingSet, refit
from jaxbandit._numerics.erm import Problem
from jaxbandit._numerics.linalg import Metric
from jaxbandit.losses import Loss


class Exact(Estimator):
    minimiser: Float[Array, "*blocks d"]
    hessian: Float[Array, "d d"]  # Of the block that was solved last.
    converged: Bool[Array, ""]
    data: History | ActionSummary
    working_sets: WorkingSet | None

    @classmethod
    def start(
        cls,
        data: History | ActionSummary,
        spec: Spec,
        blocks: int | None,
        working_sets: WorkingSet | None = None,
    ) -> Self:
        hessian = jnp.zeros((spec.dim, spec.dim), spec.dtype)
        return cls(repeat(hessian[0], blocks), hessian, jnp.array(True), data, working_sets)

    @property
    def theta(self) -> Array:
        return self.minimiser

    def update(self, problem: Problem, sample: Sample) -> Self:
        data, working_sets, block = (
            self.data.add(problem.loss, sample),
            self.working_sets,
            sample.block,
        )
        start = take(self.theta, block)
        if working_sets is None:
            solution = problem.minimise(partial(data.expand, problem.loss, block), start)
        else:
            assert isinstance(data, History)
            solution, working_set = refit(problem, data, take(working_sets, block), sample, start)
            working_sets = sample.stored(working_sets, working_set)
        theta = put(self.theta, block, solution.theta)
        return type(self)(theta, solution.hessian, solution.converged, data, working_sets)

    def local_metric(
        self, loss: Loss, sample: Sample, before: LocalMetric, projected: Array | None
    ) -> Metric:
        def from_solution() -> Metric:
            return put(before.metric, sample.block, Metric.of(self.hessian, before.ridge))

        if projected is None:
            return from_solution()
        # The solver's Hessian serves unless the projection has moved some block.
        unmoved = put(before.theta, sample.block, take(self.theta, sample.block))
        return lax.cond(
            jnp.all(projected == unmoved),
            from_solution,
            lambda: measure_metric(self.data, loss, projected, before.ridge),
        )

    def faults(self) -> dict[str, Array]:
        return {faults.UNCONVERGED: ~self.converged, **self.data.faults()}


def measure_metric(data: History | ActionSummary, loss: Loss, theta: Array, ridge: Real) -> Metric:
    """H^ridge(θ), from a pass over the data."""
    return map_blocks(
        lambda block, theta: Metric.of(data.expand(loss, block, theta).hessian, ridge), theta
    )
