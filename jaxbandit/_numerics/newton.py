"""Newton's method, damped by backtracking."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import Real, select
from jaxbandit._numerics.arrow import factorise
from jaxbandit._numerics.objective import (
    Expansion,
    Objective,
    Solution,
    largest_ratio,
    stalled_error,
)

# Far up the entropic loss, a step takes only 1 off the exponent.
_MAX_ITERATIONS = 750
_SUFFICIENT_DECREASE = 0.01
_PATIENCE = 6


class _Search(NamedTuple):
    theta: Array
    at_theta: Expansion
    error: Array
    damping: Array
    idle: Array  # Iterations since the gradient last halved.
    resolved: Array
    iterations: Array

    def converged(self) -> Array:
        stalled = (self.idle >= _PATIENCE) & (self.error <= stalled_error(self.theta.dtype))
        return (self.error <= 1) | stalled


def newton(objective: Objective, reg: Real, start: Array) -> Solution:
    """Minimise `objective`, whose Hessian leaves out its ridge `reg`.

    A step that is refused is halved, and counts as one.
    """

    def iterate(search: _Search) -> _Search:
        here = search.at_theta
        metric = factorise(here.hessian, reg)
        step = -search.damping * metric.solve(here.gradient)
        theta = search.theta + step
        there = objective(theta)
        error = jnp.maximum(there.error(), there.whitened_error(theta, reg, metric))

        # Near the minimum, rounding hides a decrease in value. By convexity, a slope that is
        # still downhill proves one.
        promised = _SUFFICIENT_DECREASE * jnp.sum(here.gradient * step)
        decreased = (there.value <= here.value + promised) | (jnp.sum(there.gradient * step) <= 0)
        accepted = (error <= 1) | (decreased & jnp.isfinite(error))

        # On the old scale, because far up an exponential the tolerance falls with the gradient.
        halved = largest_ratio(there.gradient, here.tolerance) <= here.error() / 2
        idle = jnp.where(accepted & halved, 0, search.idle + 1)
        theta, there, error = select(accepted, (theta, there, error), search[:3])
        resolved = metric.resolves(here.hessian, reg)
        damping = jnp.where(accepted, 1, search.damping / 2)
        return _Search(theta, there, error, damping, idle, resolved, search.iterations + 1)

    def unfinished(search: _Search) -> Array:
        hopeful = jnp.isfinite(search.at_theta.value) & (search.damping > 0)
        return ~search.converged() & hopeful & (search.iterations < _MAX_ITERATIONS)

    at_start, zero = objective(start), jnp.int32(0)
    # This bounds both errors, and needs no factorisation.
    error = largest_ratio(at_start.gradient, at_start.sum_tolerance)
    search = _Search(start, at_start, error, jnp.ones_like(error), zero, jnp.array(True), zero)
    search = lax.while_loop(unfinished, iterate, search)
    converged = search.converged() & search.resolved
    return Solution(search.theta, search.at_theta.hessian, converged, search.iterations)
