"""Newton's method, damped by backtracking."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import Real, select
from jaxbandit._numerics.arrow import AnyMetric, Gram, factorise
from jaxbandit._numerics.objective import (
    Expansion,
    Objective,
    Solution,
    largest_ratio,
    stalled_error,
)

# The most steps of a solve. Most need a few. But far up the entropic loss, a step takes only 1 off
# the exponent, which in float64 can start at about 710. Far fewer would fail such solves.
_MAX_ITERATIONS = 750
# Armijo's constant: a step must lower the value by this share of what its slope promised. It must
# be under 1/2, or even the exact step on a quadratic would be refused.
_SUFFICIENT_DECREASE = 0.01
# After this many steps in a row that do not halve the gradient, rounding is taken to have stopped
# all progress, and a result with half the digits is accepted. With far fewer, a solve that is only
# backtracking could stop early. More would waste steps.
_PATIENCE = 6
# A solve counts as failed if `swamping_of` exceeds this: a pivot of the Hessian is then mere
# rounding error, and that error is over 1,000 times the ridge. Less is tolerated, since redundant
# columns give such pivots too, and do no harm.
HOPELESS = 1000


class _Search(NamedTuple):
    theta: Array
    at_theta: Expansion
    guessed: Array  # Whether `at_theta` is only the caller's guess.
    unknown: Array  # Whether `at_theta` has yet to be computed, as it is by a step of length 0.
    error: Array  # The gradient in units of its tolerance, so that 1 or less is converged.
    damping: Array  # The share of the Newton step to try next.
    idle: Array  # Iterations since the gradient last halved.
    swamping: Array  # `swamping_of` the last Hessian that was factorised.
    iterations: Array

    def converged(self) -> Array:
        # Around a kink, rounding can also make a cycle in which the gradient keeps halving.
        stalled = (self.idle >= _PATIENCE) | (self.iterations >= _MAX_ITERATIONS)
        return (self.error <= 1) | (stalled & (self.error <= stalled_error(self.theta.dtype)))


def newton(objective: Objective, reg: Real, start: Array, guess: Expansion | None) -> Solution:
    """Minimise `objective`, whose Hessian leaves out its ridge `reg`.

    A step that is refused counts as an iteration, and is tried again at half the length. `guess`
    estimates the expansion at `start`. If the step from it is accepted, that saves one pass over
    the data. Otherwise the true expansion is computed.
    """
    # The objective is most of the compiled program, so it is called in one place only, inside the
    # loop. Its expansion at `start` is therefore found by a first step of length 0.
    expand = jax.jit(lambda theta: objective(theta))
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(expand, start))
    no_metric = jax.tree.map(jnp.zeros_like, jax.eval_shape(factorise, nothing.hessian, reg))
    yes, no = jnp.array(True), jnp.array(False)

    def iterate(search: _Search) -> _Search:
        here, first = search.at_theta, search.unknown
        metric = lax.cond(first, lambda: no_metric, lambda: factorise(here.hessian, reg))
        step = jnp.where(first, 0, -search.damping * metric.solve(here.gradient))
        theta = search.theta + step
        there = expand(theta)
        # The first step has no metric to whiten by, so it takes a bound on both of the errors.
        error = jnp.where(
            first,
            largest_ratio(there.gradient, there.sum_tolerance),
            jnp.maximum(there.error(), there.whitened_error(theta, reg, metric)),
        )

        # Near the minimum, rounding hides a decrease in value. By convexity, a slope that is
        # still downhill proves one.
        promised = _SUFFICIENT_DECREASE * jnp.sum(here.gradient * step)
        decreased = (there.value <= here.value + promised) | (jnp.sum(there.gradient * step) <= 0)
        # The tolerance grows with θ, so a huge step that rounding has caused could look converged,
        # or downhill. It is refused if it raises the value by more than rounding can explain.
        leeway = jnp.abs(here.value) + jnp.sum(here.tolerance * jnp.abs(search.theta))
        blew_up = there.value - here.value > leeway
        accepted = first | (~blew_up & ((error <= 1) | (decreased & jnp.isfinite(error))))

        # Both gradients are measured by the old tolerance. Far up an exponential, the tolerance
        # falls as fast as the gradient, and would hide the progress.
        halved = largest_ratio(there.gradient, here.tolerance) <= here.error() / 2
        idle = jnp.where(first | search.guessed | (accepted & halved), 0, search.idle + 1)
        before = search.theta, here, search.error
        theta, there, error = select(accepted, (theta, there, error), before)
        swamping = jnp.where(first, 0, swamping_of(here.hessian, metric, reg))
        damping = jnp.where(accepted | search.guessed, 1, search.damping / 2)
        unknown, steps = search.guessed & ~accepted, search.iterations + jnp.int32(~first)
        return _Search(theta, there, no, unknown, error, damping, idle, swamping, steps)

    def unfinished(search: _Search) -> Array:
        can_go_on = jnp.isfinite(search.at_theta.value) & (search.damping > 0)
        going_on = ~search.converged() & can_go_on & (search.iterations < _MAX_ITERATIONS)
        return search.guessed | search.unknown | going_on

    one, zero = jnp.ones_like(nothing.value), jnp.int32(0)
    here, guessed = (nothing, no) if guess is None else (guess, yes)
    search = _Search(start, here, guessed, ~guessed, jnp.inf * one, one, zero, 0 * one, zero)
    search = lax.while_loop(unfinished, iterate, search)
    converged = search.converged() & ~(search.swamping > HOPELESS)
    swamped = search.swamping > 0
    return Solution(search.theta, search.at_theta, converged, swamped, search.iterations)


def swamping_of(hessian: Gram, metric: AnyMetric, reg: Real) -> Array:
    """How badly rounding has swamped the Hessian, as a multiple of the ridge.

    A pivot is swamped if it is under three times its own rounding error. This is the largest such
    error, or 0 if no pivot is swamped.
    """
    rounding = jnp.finfo(hessian.diagonal().dtype).eps * hessian.diagonal()
    return jnp.max(jnp.where(3 * metric.whitened_variances(rounding) > 1, rounding / reg, 0))
