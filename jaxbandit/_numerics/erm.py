"""Regularised empirical risk minimisation, with implicit gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, as_setting, cast_floats, select
from jaxbandit._numerics.lbfgs import lbfgs
from jaxbandit._numerics.linalg import Metric, matmul
from jaxbandit._numerics.newton import newton
from jaxbandit._numerics.objective import Expansion, Objective, Solution, expand, usable
from jaxbandit.losses import Loss, Mean, check_loss

SOLVERS = {"newton": newton, "lbfgs": lbfgs}


class Problem(eqx.Module):
    """What is minimised and how, apart from the samples."""

    loss: Loss
    reg: Real
    solver: str = eqx.field(default="newton", static=True)

    def solve(self, objective: Objective, start: Array) -> Solution:
        """Run the solver. Derivatives do not pass through it: for those, see `minimise`."""
        return SOLVERS[self.solver](objective, self.reg, start)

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
            lambda theta: objective(theta).penalised(theta, self.reg).gradient,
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


class Fit(NamedTuple):
    """The result of `fit`."""

    theta: Float[Array, " d"]
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


def fit(
    loss: Loss,
    X: ArrayLike,
    y: ArrayLike,
    reg: Real = 1.0,
    weights: ArrayLike | None = None,
    solver: str = "newton",
    start: ArrayLike | None = None,
) -> Fit:
    """Minimise Σ wₛ ℒ(yₛ, ⟨θ, Xₛ⟩) + reg ‖θ‖²/2 over θ.

    Works under `jit`, `vmap` and `grad`. A solve that fails says so in `converged`.

    Args:
        loss: The loss ℒ.
        X: Features, of shape (n, d).
        y: Rewards, of shape (n,).
        reg: The ridge, which must be positive.
        weights: Non-negative weights of shape (n,). By default they are all 1.
        solver: "newton" (damped) or "lbfgs".
        start: A warm start. By default, the ridge regression.

    >>> result = fit(Mean(), [[1.0], [1.0]], [2.0, 4.0], reg=1.0)
    >>> round(float(result.theta[0]), 4), bool(result.converged)
    (2.0, True)
    """
    check_loss(loss)
    checks.positive("reg", reg)
    checks.one_of("solver", solver, SOLVERS)
    features, rewards, start = as_setting(X), as_setting(y), as_setting(start)
    checks.array("X", features, n=None, d=None)
    count, dim = features.shape
    checks.array("y", rewards, n=count)
    if start is not None:
        checks.array("start", start, d=dim)
    problem = Problem(loss, as_setting(reg), solver)
    return _fit(*cast_floats((problem, features, rewards, sample_weights(weights, count), start)))


def sample_weights(weights: ArrayLike | None, count: int) -> Any:
    if weights is None:
        return jnp.ones(count)
    weights = as_setting(weights)
    checks.array("weights", weights, n=count)
    checks.entries("weights", weights, "at least 0", lambda w: w >= 0)
    return weights


@jax.jit
def _fit(problem: Problem, X: Array, y: Array, weights: Array, start: Array | None) -> Fit:
    def objective(theta: Array) -> Expansion:
        used = usable(problem.loss, y, matmul(X, theta), weights)
        return expand(problem.loss, theta, X.T, y, weights, used)

    if start is None:
        # Starting among the rewards keeps an exponential loss from overflowing.
        origin = jnp.zeros(X.shape[1], X.dtype)
        squares = expand(Mean(), origin, X.T, y, weights)
        start = -Metric.of(squares.hessian, problem.reg).solve(squares.gradient)
        start = select(jnp.all(jnp.isfinite(start)), start, origin)
    solution = problem.minimise(objective, lax.stop_gradient(start))
    return Fit(solution.theta, solution.converged, solution.iterations)
