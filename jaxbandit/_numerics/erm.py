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
from jaxbandit._core.edits import may_be_edited
from jaxbandit._core.pytrees import Real, select
from jaxbandit._numerics.lbfgs import lbfgs
from jaxbandit._numerics.newton import newton
from jaxbandit._numerics.objective import Expansion, Objective, Solution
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

    def solve(self, objective: Objective, start: Array, guess: Expansion | None = None) -> Solution:
        """Run the solver. Derivatives do not pass through it: for those, see `minimise`."""
        return SOLVERS[self.solver](self.penalised(objective), self.reg, start, guess)

    def minimise(
        self, objective: Objective, start: Array, guess: Expansion | None = None
    ) -> Solution:
        """Solve, with the derivatives that the implicit function theorem gives the solution.

        `objective` is a pytree, such as a `jax.tree_util.Partial`. `guess` estimates its
        expansion at `start`, with the ridge, and can only save time.
        """
        guess = lax.stop_gradient(guess)
        if may_be_edited(self.loss):  # It may close over a value that is being differentiated.
            return self._implicitly(objective, start, guess)
        problem, fixed, start = lax.stop_gradient((self, objective, start))
        solution = problem.solve(fixed, start, guess)
        return with_derivatives_of(_solve_again, (self, objective), solution)

    def _implicitly(self, objective: Objective, start: Array, guess: Expansion | None) -> Solution:
        """Solve by `custom_root`, which also differentiates values that the loss closes over."""

        def solve(_: Any, start: Array) -> tuple[Array, Any]:
            theta, *rest = self.solve(objective, start, guess)
            # `custom_root` cannot differentiate beside integer outputs.
            return theta, jax.tree.map(lambda leaf: leaf.astype(theta.dtype), rest)

        def solve_linear(product: Callable[[Array], Array], b: Array) -> Array:
            return jnp.linalg.solve(jax.jacfwd(product)(b), b)

        def gradient(theta: Array) -> Array:
            return self.penalised(objective)(theta).gradient

        theta, rest = lax.custom_root(gradient, start, solve, solve_linear, has_aux=True)
        at_theta, converged, swamped, iterations = rest
        found = Solution(theta, at_theta, converged > 0, swamped > 0, iterations.astype(jnp.int32))
        slow = objective(theta).hessian
        return found.with_hessian(with_derivatives_of(lambda _, h: h, (slow,), found.hessian))


class Verdict(NamedTuple):
    """How the last solve ended."""

    converged: Bool[Array, ""]
    flat: Bool[Array, ""]  # Whether the loss had no curvature at any sample.

    @classmethod
    def start(cls) -> "Verdict":
        return cls(jnp.array(True), jnp.array(False))

    @classmethod
    def of(cls, solution: Solution, scarce: Callable[[], Array]) -> "Verdict":
        """Judge a solution. `scarce()` says whether the samples are still few.

        A direction that is lost to rounding is harmless where columns are redundant, since no
        action points along it. But while samples are scarce, the next action may.
        """
        sound = solution.converged & ~lax.cond(solution.swamped, scarce, lambda: jnp.array(False))
        return cls(sound, jnp.all(solution.hessian.diagonal() == 0))

    def faults(self) -> dict[str, Array]:
        return {
            faults.UNCONVERGED: jnp.any(~self.converged & ~self.flat),
            faults.NO_CURVATURE: jnp.any(~self.converged & self.flat),
        }


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivatives_of(reference: Callable[..., Any], args: tuple[Any, ...], value: Any) -> Any:
    """Return `value`, but differentiate `reference(value, *args)` in its place.

    The reference must give the same result, by a slower way that can be differentiated. It is
    traced only under differentiation, and must close over no array.
    """
    return value


@with_derivatives_of.defjvp
def _(reference: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    value = lax.stop_gradient(primals[1])

    def equal(*args: Any) -> Any:
        # `vmap` takes it for granted that each leaf varies over the batch wherever `value`'s does.
        return select(jnp.array(True), reference(value, *args), value)

    return jax.jvp(equal, primals[0], tangents[0])


def _solve_again(found: Solution, problem: Problem, objective: Objective) -> Solution:
    again = problem._implicitly(objective, found.theta, None)
    return found._replace(theta=again.theta).with_hessian(again.hessian)
