"""The exact expectile fit by rank-one changes, with no factorisation in a usual round.

A sample's expectile loss is one quadratic for as long as its residual keeps its sign. So θ̂ is a
weighted ridge regression, whose weights agree with the signs of its own residuals. A new sample,
or a new weight for one whose sign is wrong, changes that regression by rank one. When no sign is
wrong, θ̂ is a local minimiser of a convex function, hence the exact fit.

Always mending the last wrong sign is Murty's rule, which cannot cycle but for rounding. If it takes
too many steps, if rounding may have built up, or if the working set cannot vouch for the signs that
it left out, we solve on the whole history and start afresh.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core.pytrees import put, take
from jaxbandit._core.rarely import rarely
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, factorise
from jaxbandit._numerics.erm import Problem, Verdict
from jaxbandit._numerics.linalg import dot
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._fast.working_set import Certificate, WorkingSet
from jaxbandit.estimators._history import History
from jaxbandit.estimators._layout import empty_metric
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss

# Solve afresh once `Regression.rounding` passes this, which takes about 16,000 well-conditioned
# changes. Their error is then about 500 roundings, or 6 × 10⁻⁵ in float32. A larger value lets more
# error build up, and a smaller one pays for more full solves.
_MOST_ROUNDING = 2**14
# Solve afresh once a round has made this many changes, plus one for each feature. It ends a cycle
# that rounding has caused. With far fewer, ordinary rounds would need a full solve.
_MOST_CHANGES = 32


class Regression(NamedTuple):
    """The ridge solution and its Hessian, updated together when one sample's weight changes."""

    theta: Sum
    metrics: tuple[AnyMetric, ...]  # The Hessian with the fit's ridge, and perhaps with another.
    # The variance of the rounding error since the last full solve, in units of what one
    # well-conditioned change adds.
    rounding: Float[Array, ""]

    def reweighted(self, x: Array, residual: Array, change: Array) -> "Regression":
        """The regression after `change` is added to the weight of the sample at `x`."""
        updates = [metric.plus(x, change, compensated=False) for metric in self.metrics]
        metrics, directions = zip(*updates, strict=True)
        # The change divides the determinant by this. The further it is from 1, the more digits the
        # update loses.
        kept = jnp.abs(1 - change * dot(x, directions[0]))
        rounding = self.rounding + 1 + jnp.maximum(kept**2, 1 / kept) / 16
        return Regression(self.theta.plus(change * residual * directions[0]), metrics, rounding)


class Signs(NamedTuple):
    """One block's fit, and the samples whose signs each round must check."""

    regression: Regression
    working_set: WorkingSet

    @classmethod
    def start(cls, spec: Spec, prior: Array, ridges: tuple[Array, ...]) -> "Signs":
        metrics = tuple(empty_metric(spec, ridge) for ridge in ridges)
        regression = Regression(Sum.of(prior), metrics, jnp.zeros((), spec.dtype))
        return cls(regression, WorkingSet.start(spec, prior, metrics[0]))

    def with_metrics(self, *metrics: AnyMetric) -> "Signs":
        return self._replace(regression=self.regression._replace(metrics=metrics))

    def refit(
        self, problem: Problem, ridges: tuple[Array, ...], history: History, sample: Sample
    ) -> tuple["Signs", Verdict]:
        """Solve for the sample's block. `history` holds the sample already."""
        working_set = self.working_set.with_newest(sample)
        regression, curvature, settled = _settle(problem.loss, self.regression, working_set, sample)
        working_set = working_set._replace(curvature=curvature).admit(sample)
        theta = regression.theta.value
        sound = settled & (regression.rounding <= _MOST_ROUNDING) & jnp.isfinite(dot(theta, theta))
        sound &= working_set.certifies(theta, problem.reg)
        value = Signs(regression, working_set), Verdict.start()
        # About how many rounds pass between full solves. It sizes their batches in lockstep.
        one_in = max(8, (len(working_set.y) // len(theta)) ** 2 // 4)
        return rarely(~sound, _afresh, value, (problem, ridges, history, sample.block), one_in)


class _Search(NamedTuple):
    regression: Regression
    curvature: Float[Array, " capacity"]
    wrong: Int[Array, ""]  # The place of the sample to mend next, or −1 if no sign is wrong.
    residual: Float[Array, ""]  # That sample's residual.
    due: Float[Array, ""]  # The curvature that its sign calls for.
    changes: Int[Array, ""]


def _settle(
    loss: Loss, regression: Regression, samples: WorkingSet, newest: Sample
) -> tuple[Regression, Array, Bool[Array, ""]]:
    """Add the newest sample, and mend wrong signs one by one.

    Return the regression, the curvature that it gives each sample, and whether all signs are right.
    """
    places = jnp.arange(len(samples.y), dtype=jnp.int32)

    def mend(search: _Search) -> _Search:
        change = search.due - take(search.curvature, search.wrong)
        x = samples.x.column(search.wrong)
        regression = search.regression.reweighted(x, search.residual, change)
        curvature = put(search.curvature, search.wrong, search.due)
        predictions = samples.x.predictions(regression.theta.value)
        due = samples.weight * loss.curvature(samples.y, predictions)
        wrong = jnp.max(jnp.where((due != curvature) & (places <= samples.size), places, -1))
        y, prediction, due = take((samples.y, predictions, due), jnp.maximum(wrong, 0))
        return _Search(regression, curvature, wrong, y - prediction, due, search.changes + 1)

    def unsettled(search: _Search) -> Array:
        return (search.wrong >= 0) & (search.changes < _MOST_CHANGES + len(newest.x))

    prediction = dot(regression.theta.value, newest.x)
    residual, due = newest.y - prediction, newest.weight * loss.curvature(newest.y, prediction)
    start = _Search(regression, samples.curvature, samples.size, residual, due, jnp.int32(0))
    search = lax.while_loop(unsettled, mend, start)
    return search.regression, search.curvature, search.wrong < 0


def _afresh(value: tuple[Signs, Verdict], context: Any) -> tuple[Signs, Verdict]:
    """Solve on the whole history, and build a new working set around the solution."""
    (regression, working_set), (problem, ridges, history, block) = value[0], context
    start = regression.theta.value
    start = jnp.where(jnp.isfinite(start), start, 0)
    solution = problem.solve(partial(history.expand, problem.loss, block), start)
    stacked = lax.map(partial(factorise, solution.hessian), jnp.stack(ridges))  # Compiled once.
    metrics = tuple(take(stacked, jnp.int32(i)) for i in range(len(ridges)))
    verdict = Verdict.of(solution, lambda: history.scarce(block))
    # Rank-one changes carry an error along. So count a doubtful solve as nearly at the limit of
    # rounding, and a failed one as past it, which has them repeated soon.
    changes = jnp.where(solution.swamped, history.size(block) // 8, _MOST_ROUNDING)
    rounding = jnp.where(verdict.converged, _MOST_ROUNDING - changes, jnp.inf).astype(start.dtype)
    around = Certificate(solution.theta, solution.hessian, metrics[0], rounding)
    working_set = working_set.rebuilt(problem.loss, history, block, around)
    regression = Regression(Sum.of(solution.theta), metrics, rounding)
    return Signs(regression, working_set), verdict
