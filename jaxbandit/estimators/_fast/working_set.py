"""The exact expectile fit without a pass over the history in every round.

A sample's expectile loss is one quadratic for as long as its residual keeps its sign. Fix an
anchor θ₀ and a matrix A, and call |y − ⟨θ₀, x⟩| / ‖x‖_{A⁻¹} the sample's margin. By
Cauchy-Schwarz, its residual keeps its sign while ‖θ − θ₀‖_A is at most that margin.

So the samples with a margin of `radius` or more are folded into one quadratic, and only the few
others are kept. Within `radius` of the anchor this model *is* the objective. If its minimiser
lies there, it is a local minimiser of a convex function, hence the exact fit. If not, we solve
on the whole history and anchor there.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core.pytrees import Real, rarely
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.erm import Problem, with_derivatives_of
from jaxbandit._numerics.linalg import Metric, matmul
from jaxbandit._numerics.objective import Expansion, Solution, expand, sum_rounding, theta_rounding
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._history import History
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss


def capacity(spec: Spec) -> int:
    """A round costs O(capacity), and an O(horizon) rebuild comes every (capacity/d)² or so."""
    balanced = 2.5 * spec.dim ** (2 / 3) * spec.horizon ** (1 / 3)
    return 16 * max(2, round(balanced / 16))


def pays_off(spec: Spec) -> bool:
    # Among thousands of runs in lockstep, some run needs a rebuild in every round.
    return not spec.lockstep and 2 * capacity(spec) <= spec.horizon


class WorkingSet(NamedTuple):
    x: Float[Array, "d capacity"]
    y: Float[Array, " capacity"]
    weight: Float[Array, " capacity"]
    size: Int[Array, ""]
    anchor: Float[Array, " d"]
    norm: Float[Array, "d d"]  # A
    dual_norm: Metric
    radius: Float[Array, ""]
    latest_hessian: Float[Array, "d d"]  # Of all samples, at the latest fit.
    # The expansion of the folded samples, at the anchor.
    gradient: Sum
    hessian: Sum
    tolerance: Float[Array, " d"]
    sum_tolerance: Float[Array, " d"]

    @classmethod
    def start(cls, problem: Problem, spec: Spec) -> "WorkingSet":
        x = jnp.zeros((spec.dim, capacity(spec)), spec.dtype)
        origin = x[:, 0] if problem.prior is None else x[:, 0] + problem.prior
        nothing = Expansion.zero(origin)
        anchor = lax.stop_gradient(_anchor(origin, nothing.hessian, problem.reg))
        unbounded = jnp.array(jnp.inf, spec.dtype)
        samples = x, x[0], jnp.ones_like(x[0]), jnp.int32(0)
        fields: tuple[Any, ...] = *samples, *anchor, unbounded, nothing.hessian, *_folded(nothing)
        return cls(*fields)

    def admit(self, loss: Loss, sample: Sample) -> "WorkingSet":
        """Keep the sample if it is near and there is room. Otherwise fold it."""
        x, y = sample.x[:, None], sample.y[None]
        margin = _margins(self.anchor, self.dual_norm, x, y)[0]
        kept = (margin < self.radius) & (self.size < len(self.y))
        slot = kept & (jnp.arange(len(self.y)) == self.size)
        folded = expand(loss, self.anchor, x, y, jnp.where(kept, 0, sample.weight)[None])
        return self._replace(
            x=jnp.where(slot[None], x, self.x),
            y=jnp.where(slot, y, self.y),
            weight=jnp.where(slot, sample.weight, self.weight),
            size=self.size + kept.astype(jnp.int32),
            radius=jnp.where(kept, self.radius, jnp.minimum(self.radius, margin)),
            gradient=self.gradient.plus(folded.gradient),
            hessian=self.hessian.plus(folded.hessian),
            tolerance=self.tolerance + folded.tolerance,
            sum_tolerance=self.sum_tolerance + folded.sum_tolerance,
        )

    def expand(self, loss: Loss, theta: Array) -> Expansion:
        gradient, hessian, shift = self.gradient.value, self.hessian.value, theta - self.anchor
        bend = matmul(hessian, shift)
        in_sum = sum_rounding(bend) + theta_rounding(matmul(jnp.abs(hessian), jnp.abs(shift)))
        in_theta = theta_rounding(matmul(jnp.abs(hessian), jnp.abs(theta)))
        tolerances = self.tolerance + in_sum + in_theta, self.sum_tolerance + in_sum
        value = jnp.sum((gradient + bend / 2) * shift)
        folded = Expansion(value, gradient + bend, hessian, *tolerances)
        kept = jnp.where(jnp.arange(len(self.y)) < self.size, self.weight, 0)
        return folded.plus(expand(loss, theta, self.x, self.y, kept))

    def certifies(self, theta: Array) -> Bool[Array, ""]:
        shift = theta - self.anchor
        return jnp.sum(shift * matmul(self.norm, shift)) <= self.radius**2


def refit(
    problem: Problem, history: History, working_set: WorkingSet, sample: Sample, start: Array
) -> tuple[Solution, WorkingSet]:
    """Solve for the sample's block. `history` holds the sample; `working_set` does not yet."""
    solution, working_set = _refit(
        *lax.stop_gradient((problem, history, working_set, sample, start))
    )
    generic = problem.minimise(partial(history.expand, problem.loss, sample.block), solution.theta)
    theta, hessian = with_derivatives_of(generic[:2], solution[:2])
    return solution._replace(theta=theta, hessian=hessian), working_set


def _refit(
    problem: Problem, history: History, working_set: WorkingSet, sample: Sample, start: Array
) -> tuple[Solution, WorkingSet]:
    def from_history(failed: tuple[Solution, WorkingSet]) -> tuple[Solution, WorkingSet]:
        objective = partial(history.expand, problem.loss, sample.block)
        solution = problem.solve(objective, failed[0].theta)
        return solution, _rebuild(problem, history, sample.block, solution, len(working_set.y))

    working_set = working_set.admit(problem.loss, sample)
    # Unless a residual changes sign, this step lands on the fit, and the solver only confirms it.
    new = sample.expand(problem.loss, start)
    start -= Metric.of(working_set.latest_hessian + new.hessian, problem.reg).solve(new.gradient)
    solution = problem.solve(partial(working_set.expand, problem.loss), start)
    working_set = working_set._replace(latest_hessian=solution.hessian)
    return rarely(~working_set.certifies(solution.theta), from_history, (solution, working_set))


def _rebuild(
    problem: Problem, history: History, block: Array | None, solution: Solution, capacity: int
) -> WorkingSet:
    anchor, norm, dual_norm = _anchor(solution.theta, solution.hessian, problem.reg)
    margins = _margins(anchor, dual_norm, history.x, history.y)
    margins = jnp.where(history.members(block), margins, jnp.inf)
    radius = _widest_radius(margins, 3 * capacity // 4)  # The rest is room for new samples.
    near = margins < radius
    ranks = jnp.cumsum(near, dtype=jnp.int32)
    slots = jnp.searchsorted(ranks, jnp.arange(1, capacity + 1, dtype=jnp.int32))
    buffers = history.x, history.y, history.weight
    x, y, weight = (jnp.take(buffer, slots, axis=-1, mode="clip") for buffer in buffers)
    folded = history.expand(problem.loss, block, anchor, skip=near)
    return WorkingSet(
        x, y, weight, ranks[-1], anchor, norm, dual_norm, radius, solution.hessian, *_folded(folded)
    )


def _anchor(theta: Array, hessian: Array, reg: Real) -> tuple[Array, Array, Metric]:
    return theta, hessian + reg * jnp.eye(len(theta), dtype=theta.dtype), Metric.of(hessian, reg)


def _folded(expansion: Expansion) -> tuple[Sum, Sum, Array, Array]:
    return Sum.of(expansion.gradient), Sum.of(expansion.hessian), *expansion[3:]


def _margins(anchor: Array, dual_norm: Metric, x: Array, y: Array) -> Array:
    # Row by row, because a matrix-vector product vectorises over the samples.
    white = lax.map(lambda row: matmul(row, x), dual_norm.root.value)
    widths = jnp.sqrt(matmul(jnp.ones_like(anchor), white**2))
    return jnp.where(widths > 0, jnp.abs(y - matmul(anchor, x)) / widths, jnp.inf)


def _widest_radius(margins: Array, room: int) -> Array:
    """To within 3%, the largest radius with at most `room` margins below it, found unsorted."""

    def refine(step: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
        exponent, best = search
        radius = jnp.exp2(exponent)
        fits = jnp.sum(margins < radius, dtype=jnp.int32) <= room
        stride = jnp.exp2(5 - jnp.asarray(step, exponent.dtype))
        return exponent + jnp.where(fits, stride, -stride), jnp.where(fits, radius, best)

    zero = jnp.zeros((), margins.dtype)
    return lax.fori_loop(0, 12, refine, (zero, zero))[1]
