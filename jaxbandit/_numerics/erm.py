"""Regularised empirical risk minimisation, with implicit gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxbandit._core import faults
from jaxbandit._core.editions import has_users_code
from jaxbandit._core.pytrees import Real
from jaxbandit._numerics.lbfgs import lbfgs
from jaxbandit._numerics.newton import newton
from jaxbandit._numerics.objective import Objective, Solution
from jaxbandit.losses import Loss

SOLVERS = {"newton": newton, "lbfgs": lbfgs}


class Problem(eqx.Module):
    """What is minimised and how, apart from the samples."""

    loss: Loss
    reg: Real
    prior: Array | None = None  # Where the ridge pulls θ, if not to 0.
    solver: str = eqx.field(default="newton", static=True)

    def penalised(self, objective: Objective) -> Objective:
        return lambda theta: objective(theta).penalised(theta, self.reg, self.prior)

    def solve(self, objective: Objective, start: Array) -> Solution:
        """Run the solver. Derivatives do not pass through it: for those, see `minimise`."""
        return SOLVERS[self.solver](self.penalised(objective), self.reg, start)

    def minimise(self, objective: Objective, start: Array) -> Solution:
        """Solve, with the derivatives that the implicit function theorem gives the solution.

        `objective` is a pytree, such as a `jax.tree_util.Partial`.
        """
        if has_users_code(self.loss):  # It may close over a value that is being differentiated.
            return self._implicitly(objective, start)
        problem, fixed, start = lax.stop_gradient((self, objective, start))
        return with_derivatives_of(_solve_again, (self, objective), problem.solve(fixed, start))

    def _implicitly(self, objective: Objective, start: Array) -> Solution:
        def solve(_: Any, start: Array) -> tuple[Array, Any]:
            theta, *rest = self.solve(objective, start)
            # `custom_root` cannot differentiate beside integer outputs.
            return theta, jax.tree.map(lambda leaf: leaf.astype(theta.dtype), rest)

        def solve_linear(product: Callable[[Array], Array], b: Array) -> Array:
            hessian = jax.jacfwd(product)(b)
            return jnp.linalg.solve(hessian, b)

        theta, (hessian, converged, iterations) = lax.custom_root(
            lambda theta: self.penalised(objective)(theta).gradient,
            start,
            solve,
            solve_linear,
            has_aux=True,
        )
        hessian = with_derivatives_of(lambda _, slow: slow, (objective(theta).hessian,), hessian)
        return Solution(theta, hessian, converged > 0, iterations.astype(jnp.int32))


class Verdict(NamedTuple):
    """How the last solve ended."""

    converged: Bool[Array, ""]
    flat: Bool[Array, ""]

    @classmethod
    def start(cls) -> "Verdict":
        return cls(jnp.array(True), jnp.array(False))

    @classmethod
    def of(cls, solution: Solution) -> "Verdict":
        return cls(solution.converged, jnp.all(solution.hessian.diagonal() == 0))

    def faults(self) -> dict[str, Array]:
        return {
            faults.UNCONVERGED: jnp.any(~self.converged & ~self.flat),
            faults.NO_CURVATURE: jnp.any(~self.converged & self.flat),
        }


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivatives_of(reference: Callable[..., Any], args: tuple[Any, ...], value: Any) -> Any:
    """`value`, or under differentiation `reference(value, *args)`: an equal that is slower.

    Until then `reference` is not even traced. It must close over no array.
    """
    return value


@with_derivatives_of.defjvp
def _(reference: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    return jax.jvp(partial(reference, lax.stop_gradient(primals[1])), primals[0], tangents[0])


def _solve_again(found: Solution, problem: Problem, objective: Objective) -> Solution:
    again = problem._implicitly(objective, found.theta)
    return found._replace(theta=again.theta, hessian=again.hessian)
