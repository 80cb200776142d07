"""L-BFGS, from optax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit._core.pytrees import Real, select
from jaxbandit._numerics.newton import newton
from jaxbandit._numerics.objective import Expansion, Objective, Solution

# L-BFGS stops after this many iterations, or after `_PATIENCE` in a row that lower neither the
# value nor the gradient. Newton's method then goes on from its best point, so these two decide the
# time that a solve takes, and not its accuracy.
_MAX_ITERATIONS = 1000
_PATIENCE = 10


class _Search(NamedTuple):
    theta: Array
    optimizer_state: Any
    best_theta: Array
    best_error: Array
    idle: Array  # Iterations since the value or the error last fell.
    iterations: Array


def lbfgs(objective: Objective, reg: Real, start: Array, guess: Expansion | None) -> Solution:
    """Minimise `objective`, using no Hessian until Newton's method confirms the solution."""
    del guess
    optimizer = optax.lbfgs()

    # The line search differentiates the value. Give it the gradient that the expansion holds.
    @jax.custom_vjp
    def value(theta: Array) -> Array:
        return objective(theta).value

    value.defvjp(
        lambda theta: objective(theta)[:2],
        lambda gradient, cotangent: (cotangent * gradient,),
    )

    def iterate(search: _Search) -> _Search:
        here = objective(search.theta)
        error = here.error()
        step, optimizer_state = optimizer.update(
            here.gradient,
            search.optimizer_state,
            search.theta,
            value=here.value,
            grad=here.gradient,
            value_fn=value,
        )
        improved = error < search.best_error
        descended = optax.tree.get(optimizer_state, "value") < here.value
        best = select(improved, (search.theta, error), (search.best_theta, search.best_error))
        idle = jnp.where(improved | descended, 0, search.idle + 1)
        return _Search(search.theta + step, optimizer_state, *best, idle, search.iterations + 1)

    def unfinished(search: _Search) -> Array:
        hopeful = (search.idle < _PATIENCE) & jnp.all(jnp.isfinite(search.theta))
        return (search.best_error > 1) & hopeful & (search.iterations < _MAX_ITERATIONS)

    zero, unknown = jnp.int32(0), jnp.array(jnp.inf, start.dtype)
    search = _Search(start, optimizer.init(start), start, unknown, zero, zero)
    search = lax.while_loop(unfinished, iterate, search)
    solution = newton(objective, reg, search.best_theta, None)
    return solution._replace(iterations=solution.iterations + search.iterations - 1)
