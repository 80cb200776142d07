"""Regularised empirical risk minimisation, with implicit gradients."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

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
        """Solve, with the derivatives that the implicit function theorem gives the solution."""

        def solve(_: Any, start: Array) -> tuple[Array, Any]:
            theta, *rest = self.solve(objective, start)
            # `custom_root` cannot differentiate beside integer outputs.
            return theta, [leaf.astype(theta.dtype) for leaf in rest]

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
        hessian = with_derivatives_of(objective(theta).hessian, hessian)
        return Solution(theta, hessian, converged > 0, iterations.astype(jnp.int32))


@jax.custom_jvp
def with_derivatives_of(reference: Any, value: Any) -> Any:
    """`value`, with the derivatives of `reference`, an equal that is slower to compute.

    Unless it is differentiated, the compiler drops the computation of `reference`.
    """
    return value


with_derivatives_of.defjvp(lambda primals, tangents: (primals[1], tangents[0]))
