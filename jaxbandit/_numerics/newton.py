"""Newton's method, damped by backtracking."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import Real, select
from jaxbandit._numerics.linalg import Metric
from jaxbandit._numerics.objective import Expansion, Objective, Solution, stalled_error

# Far up the entropic loss, a step takes only 1 off the exponent.
_MAX_ITERATIONS = 750
_SUFFICIENT_DECREASE = 0.01


class _Search(NamedTuple):
    theta: Array
    at_theta: Expansion
    error: Array
    damping: Array
    converged: Array
    iterations: Array


def newton(objective: Objective, reg: Real, start: Array) -> Solution:
    """Minimise `objective` + reg ‖θ‖²/2. A step that is refused is halved, and counts as one."""

    def iterate(search: _Search) -> _Search:
        here = search.at_theta
        step = -search.damping * Metric.of(here.hessian, reg).solve(here.gradient)
        theta = search.theta + step
        there = objective(theta).penalised(theta, reg)
        error = there.error()

        # Near the minimum, rounding hides a decrease in value. By convexity, a slope that is
        # still downhill proves one.
        promised = _SUFFICIENT_DECREASE * jnp.sum(here.gradient * step)
        decreased = (there.value <= here.value + promised) | (jnp.sum(there.gradient * step) <= 0)
        accepted = (error <= 1) | (decreased & jnp.isfinite(error))

        theta, there, error = select(accepted, (theta, there, error), search[:3])
        stalled = (error > search.error / 2) & (error <= stalled_error(theta.dtype))
        damping = jnp.where(accepted, 1, search.damping / 2)
        return _Search(theta, there, error, damping, (error <= 1) | stalled, search.iterations + 1)

    def unfinished(search: _Search) -> Array:
        hopeful = jnp.isfinite(search.at_theta.value) & (search.damping > 0)
        return ~search.converged & hopeful & (search.iterations < _MAX_ITERATIONS)

    at_start = objective(start).penalised(start, reg)
    error = at_start.error()
    search = _Search(start, at_start, error, jnp.ones_like(error), error <= 1, jnp.int32(0))
    search = lax.while_loop(unfinished, iterate, search)
    return Solution(search.theta, search.at_theta.hessian, search.converged, search.iterations)
