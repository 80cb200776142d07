"""The empirical risk minimiser, solved again after every sample."""

import dataclasses
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxbandit._core import checks, faults
from jaxbandit._core.pytrees import put, repeat, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.erm import SOLVERS
from jaxbandit._numerics.linalg import Metric
from jaxbandit._numerics.objective import Solution
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._fast import working_set
from jaxbandit.estimators._fast.action_summary import ActionSummary
from jaxbandit.estimators._fast.working_set import WorkingSet
from jaxbandit.estimators._history import History
from jaxbandit.estimators._ridge import Ridge
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.losses import Loss


class Verdict(NamedTuple):
    """How the last solve ended."""

    converged: Bool[Array, ""]
    flat: Bool[Array, ""]

    @classmethod
    def start(cls) -> "Verdict":
        return cls(jnp.array(True), jnp.array(False))

    @classmethod
    def of(cls, solution: Solution) -> "Verdict":
        return cls(solution.converged, jnp.all(jnp.diagonal(solution.hessian) == 0))

    def faults(self) -> dict[str, Array]:
        return {
            faults.UNCONVERGED: jnp.any(~self.converged & ~self.flat),
            faults.NO_CURVATURE: jnp.any(~self.converged & self.flat),
        }


class Solved(NamedTuple):
    minimiser: Float[Array, "*blocks d"]  # Before any projection.
    hessian: Float[Array, "d d"]  # Of the block that was solved last.
    verdict: Verdict
    data: History | ActionSummary
    working_sets: WorkingSet | None

    def faults(self) -> dict[str, Array]:
        return self.verdict.faults() | self.data.faults()


class Exact(Estimator):
    """The estimate of `fit` on all samples so far, by the cheapest path that the loss allows.

    It takes the arguments of `Estimator`, and `solver`, which is "newton" or "lbfgs".

    >>> from jaxbandit.losses import Expectile
    >>> exact = Exact(Expectile(0.1), reg=1e-6)
    >>> state = exact.start(Spec(arms=1, dim=1, horizon=9))
    >>> for reward in (0.0, 10.0):
    ...     state = exact.update(state, x=[1.0], y=reward)
    >>> round(float(exact.predict(state, [[1.0]])[0]), 4)
    1.0
    """

    _: KW_ONLY
    solver: str = eqx.field(default="newton", static=True)

    def __check_init__(self) -> None:
        checks.one_of("solver", self.solver, SOLVERS)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Any]:
        traits, sets = self.loss._traits(), None
        if traits.quadratic:
            return self._as_ridge()._start(spec, prior)
        if traits.quadratic_by_sign and working_set.pays_off(spec):
            first = WorkingSet.start(self._problem(spec.dtype), spec)
            sets = repeat(first, spec.arms if self.per_arm else None)
        data = (ActionSummary if traits.pool and spec.fixed_actions else History).start(spec)
        hessian = jnp.zeros((spec.dim, spec.dim), spec.dtype)
        return self._project(prior), Solved(prior, hessian, Verdict.start(), data, sets)

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, Metric, Any]:
        if self.loss._traits().quadratic:
            return self._as_ridge()._update(state, sample)
        return super()._update(state, sample)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Solved]:
        problem, block = self._problem(sample.x.dtype, self.solver), sample.block
        data, sets = state.fit.data.add(self.loss, sample), state.fit.working_sets
        start = take(state.fit.minimiser, block)
        if sets is None:
            solution = problem.minimise(partial(data.expand, self.loss, block), start)
        else:
            solution, new = working_set.refit(problem, data, take(sets, block), sample, start)
            sets = sample.stored(sets, new)
        theta = put(state.fit.minimiser, block, solution.theta)
        fit = Solved(theta, solution.hessian, Verdict.of(solution), data, sets)
        return self._project(theta), fit

    def _local_metric(self, state: Estimate, sample: Sample, theta: Array, fit: Solved) -> Metric:
        ridge = self._ridge(theta.dtype)

        def from_solution() -> Metric:
            return put(state.metric, sample.block, Metric.of(fit.hessian, ridge))

        if self.projection is None:
            return from_solution()
        # The solver's Hessian serves unless the projection has moved some block.
        unmoved = put(state.theta, sample.block, take(fit.minimiser, sample.block))
        return lax.cond(
            jnp.all(theta == unmoved),
            from_solution,
            lambda: measure_metric(fit.data, self.loss, theta, ridge),
        )

    def _as_ridge(self) -> Ridge:
        return Ridge(**{each.name: getattr(self, each.name) for each in dataclasses.fields(Ridge)})


def measure_metric(data: History | ActionSummary, loss: Loss, theta: Array, ridge: Array) -> Metric:
    """The local metric at `theta`, from a pass over the data."""
    return map_blocks(
        lambda block, theta: Metric.of(data.expand(loss, block, theta).hessian, ridge), theta
    )
