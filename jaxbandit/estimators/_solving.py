"""The two estimators that `Exact` hands its work to when it must keep its samples."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxbandit._core.derivatives import moving_part
from jaxbandit._core.pytrees import put, repeat, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, factorise
from jaxbandit._numerics.erm import Problem, Verdict, with_derivatives_of
from jaxbandit._numerics.objective import Expansion
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._fast.action_summary import ActionSummary
from jaxbandit.estimators._fast.signs import Signs
from jaxbandit.estimators._history import History
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.losses import Loss

# The most that eps × (greatest curvature / least curvature) may be for a fit by signs to count as
# converged. Beyond it, the lighter side of the loss is lost in the rounding of the heavier. In
# float32, this keeps the level p of an expectile about 10⁻⁴ from 0 and 1.
_MOST_IMBALANCE = 2e-3

Data = History | ActionSummary


class Solved(NamedTuple):
    """What `Solving` and `FollowingSigns` keep between samples."""

    minimiser: Float[Array, "*blocks d"]  # Before any projection.
    at_minimiser: Expansion | None  # Each block's objective there, or None with `signs`.
    verdict: Verdict
    data: Data
    signs: Signs | None = None

    def fault_flags(self) -> dict[str, Array]:
        return self.verdict.faults() | self.data.faults()


class Solving(Estimator):
    """Runs the solver after every sample, from the last solution."""

    _: KW_ONLY
    solver: str = eqx.field(static=True)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Solved]:
        pools = self.loss._traits().pool and spec.fixed_actions
        data = (ActionSummary if pools else History).start(spec)
        zero = Expansion.zero(jnp.zeros(spec.dim, spec.dtype), data.x)
        zero = repeat(zero, spec.arms if self.per_arm else None)
        return self._project(prior), Solved(prior, zero, Verdict.start(), data)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Solved]:
        data, block = state.fit.data.add(self.loss, sample), sample.block
        objective = Partial(type(data).expand, data, self.loss, block)
        before = state.fit.minimiser, state.fit.at_minimiser
        start, at_start = take(before, block)
        # Expansions add up, which saves one of the usual two passes over the data.
        guess = at_start.plus(sample.expand(self.loss, start, like=data.x))
        solution = self._problem(start.dtype, self.solver).minimise(objective, start, guess)
        theta, at_theta = put(before, block, solution[:2])
        verdict = Verdict.of(solution, lambda: data.scarce(block))
        return self._project(theta), Solved(theta, at_theta, verdict, data)

    def _local_metric(
        self, state: Estimate, sample: Sample, theta: Array, fit: Solved
    ) -> AnyMetric:
        def from_solution() -> AnyMetric:
            return sample.stored(state.metric, self._metric_at_minimiser(sample, fit))

        if self.projection is None:
            return from_solution()
        # The solver's Hessian serves unless the projection has moved some block.
        unmoved = put(state.theta, sample.block, take(fit.minimiser, sample.block))
        return lax.cond(
            jnp.all(theta == unmoved),
            from_solution,
            lambda: measure_metric(fit.data, self.loss, theta, self._ridge(theta.dtype)),
        )

    def _metric_at_minimiser(self, sample: Sample, fit: Solved) -> AnyMetric:
        assert fit.at_minimiser is not None
        return factorise(take(fit.at_minimiser.hessian, sample.block), self._ridge(sample.x.dtype))


class FollowingSigns(Solving):
    """Fits an expectile by rank-one changes, as `_fast.signs` explains.

    Its loops cannot be differentiated, so derivatives come from the implicit function theorem.
    """

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Solved]:
        signs = Signs.start(spec, prior[0] if self.per_arm else prior, self._ridges(spec.dtype))
        if self._shares_metric:
            signs = signs.with_metrics(*signs.regression.metrics[:-1])
        signs = repeat(lax.stop_gradient(signs), spec.arms if self.per_arm else None)
        theta = self._project(prior)
        return theta, Solved(prior, None, Verdict.start(), History.start(spec), signs)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Solved]:
        """The `signs` in the result are those of the sample's block. `_update` puts them back."""
        problem, block = self._problem(sample.x.dtype, self.solver), sample.block
        history, signs = state.fit.data.add(self.loss, sample), take(state.fit.signs, block)
        if self._shares_metric:
            signs = signs.with_metrics(*signs.regression.metrics, take(state.metric, block))
        given = signs, problem, self._ridges(sample.x.dtype), history, sample
        signs, verdict = Signs.refit(*lax.stop_gradient(given))
        # If one side weighs next to nothing, rounding decides the signs on the other.
        least, most = self.loss.curvature_bounds() or (1, 1)
        balanced = most * jnp.finfo(sample.y.dtype).eps < _MOST_IMBALANCE * least
        verdict = verdict._replace(converged=verdict.converged & balanced)
        found = signs.regression.theta.value, signs.regression.metrics[0]
        theta = _minimiser(problem, history, block, found)
        theta = put(state.fit.minimiser, block, theta)
        return self._project(theta), Solved(theta, None, verdict, history, signs)

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Solved]:
        theta, metric, fit = super()._update(state, sample)
        signs = fit.signs
        if self._shares_metric:
            signs = signs.with_metrics(*signs.regression.metrics[:-1])
        return theta, metric, fit._replace(signs=sample.stored(state.fit.signs, signs))

    def _metric_at_minimiser(self, sample: Sample, fit: Solved) -> AnyMetric:
        assert fit.signs is not None
        theta, ridge = take(fit.minimiser, sample.block), self._ridge(sample.x.dtype)
        args = fit.data, self.loss, sample.block, theta, ridge
        return with_derivatives_of(_remeasured, args, fit.signs.regression.metrics[-1])

    @property
    def _shares_metric(self) -> bool:
        """Whether `Estimate.metric` is the same matrix as the last of the signs' metrics.

        The state then stores it once, and lends it to the signs during an update.
        """
        return self.metric == "local" and self.projection is None

    def _ridges(self, dtype: Any) -> tuple[Array, ...]:
        """The ridge of each Hessian to keep: the fit's, and that of H if it has its own."""
        reg = jnp.asarray(self.reg, dtype)
        two = self.metric == "local" and self.metric_reg is not None
        return (reg, self._ridge(dtype)) if two else (reg,)


def measure_metric(data: Data, loss: Loss, theta: Array, ridge: Array) -> AnyMetric:
    """The local metric at `theta`, from a pass over the data."""
    return map_blocks(lambda block, row: _remeasured(None, data, loss, block, row, ridge), theta)


def _remeasured(
    _: Any, data: Data, loss: Loss, block: Array | None, theta: Array, ridge: Array
) -> AnyMetric:
    """The local metric of one block. `with_derivatives_of` passes the unused first argument."""
    return factorise(data.expand(loss, block, theta).hessian, ridge)


@jax.custom_jvp
def _minimiser(problem: Problem, history: History, block: Array | None, found: Any) -> Array:
    """The θ of `found`, which also holds the factorised Hessian there, with its derivatives."""
    return found[0]


@partial(_minimiser.defjvp, symbolic_zeros=True)
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """dθ = −H⁻¹ × the change of the gradient at a fixed θ. Only moving samples need a pass."""
    problem, history, block, (_, hessian) = primals
    theta = _minimiser(*primals)
    of_samples = jax.tree.leaves((tangents[0].loss, tangents[1]))
    samples_move = not all(isinstance(each, SymbolicZero) for each in of_samples)

    def gradient(parts: tuple[Problem, History]) -> Array:
        problem, history = parts
        total = Expansion.zero(theta, history.x)
        if samples_move:
            total = history.expand(problem.loss, block, theta)
        return total.penalised(theta, problem.reg, problem.prior).gradient

    of_moving, at, along = moving_part(gradient, primals[:2], tangents[:2])
    # For second derivatives, H needs derivatives of its own.
    args = history, problem.loss, block, theta, problem.reg
    hessian = with_derivatives_of(_remeasured, args, hessian)
    return theta, -hessian.solve(jax.jvp(of_moving, (at,), (along,))[1])
