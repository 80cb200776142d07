"""Regression under any loss, on data that are given all at once."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import checks, containers
from jaxbandit._core.edits import fresh_jit
from jaxbandit._core.pytrees import Real, as_setting, cast_floats, select
from jaxbandit._numerics.columns import DenseColumns
from jaxbandit._numerics.erm import SOLVERS, Problem
from jaxbandit._numerics.linalg import Metric, gram, matmul
from jaxbandit._numerics.objective import Expansion, Objective, expand, usable
from jaxbandit.losses import Loss, Mean, check_loss, check_rewards

# A fit has converged if what rounding may do to the predictions is below this share of their size.
# Much less, and sound fits in float32 would fail. Much more, and collinear columns would pass.
_ACCURACY = 1e-3


class Fit(NamedTuple):
    """The result of `fit`.

    Attributes:
        theta: The fitted parameter θ, of shape (d,). The prediction for features x is ⟨θ, x⟩.
        converged: Whether θ can be trusted. It is false if the solve failed, or if rounding leaves
            θ in doubt. Neither raises an error, so check it.
        iterations: The number of steps that the solver took.
    """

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
    """Fit a linear model of a risk measure to data that you already have.

    This is ridge regression with any loss in place of the squared error, and it is the fit that
    `ConvexLinUCB` makes in each round. The prediction ⟨θ, x⟩ then estimates the loss's risk measure
    for the features x. Over the samples s, it minimises::

        Σ wₛ ℒ(yₛ, ⟨θ, Xₛ⟩) + reg ‖θ‖²/2

    There is no intercept, so add a column of ones if you want one. The function works under `jit`
    and `vmap`, and has gradients in the data, the weights, `reg` and the loss's parameters.

    In masked arrays, a row is left out if its reward, its weight or any of its features is masked.
    Pandas objects must have the same index. A sparse matrix is made dense.

    Args:
        loss: The loss ℒ, such as `losses.Expectile(0.1)`. A measure from `risks` is refused.
        X: Features, of shape (n, d).
        y: Rewards, of shape (n,).
        reg: The ridge, which pulls θ towards 0. It must be positive.
        weights: Non-negative weights wₛ, of shape (n,). By default they are all 1.
        solver: `"newton"`, for damped Newton steps, or `"lbfgs"`.
        start: A first guess of θ, of shape (d,). By default it is the ridge regression, or 0 for
            `Logistic` and `Poisson`.

    Returns:
        A `Fit`, with `theta`, `converged` and `iterations`. `converged` is false if the solve
        failed, or if rounding leaves θ in doubt, as it does in float32 for collinear columns and a
        tiny `reg`.

    Examples:
        The first arm paid 4 twice, and the second 0 and 10. A cautious fit prefers the first.

        >>> import jaxbandit as jb
        >>> X, y = [[1, 0], [1, 0], [0, 1], [0, 1]], [4.0, 4.0, 0.0, 10.0]
        >>> result = jb.fit(jb.losses.Expectile(0.1), X, y, reg=0.001)
        >>> [round(float(entry), 1) for entry in result.theta], bool(result.converged)
        ([4.0, 1.0], True)
    """
    check_loss(loss)
    checks.positive("reg", reg)
    checks.one_of("solver", solver, SOLVERS)
    rewards, weights, features = checked_samples(loss, "y", y, weights, X=X)
    if start is not None:
        containers.check_aligned(**{"start": start, "the columns of X": getattr(X, "dtypes", None)})
        checks.array("start", start := as_setting(start, "start"), d=features.shape[1])
    problem = Problem(loss, as_setting(reg), solver=solver)
    return _fit(*cast_floats((problem, features, rewards, weights, start)))


def checked_samples(measure: Any, name: str, rewards: Any, weights: Any, **X: Any) -> list[Any]:
    """The rewards, the weights and, if it is given, `X`: as arrays, without their masked rows."""
    containers.check_aligned(**X, **{name: rewards}, weights=weights)
    values, masks = zip(*map(containers.unmasked, (rewards, weights, *X.values())), strict=True)
    rewards, weights, *features = map(as_setting, values)
    for each in features:
        checks.array("X", each, n=None, d=None)
    checks.array(name, rewards, n=len(features[0]) if features else None)
    check_rewards(name, rewards, measure)
    weights = np.ones(len(rewards)) if weights is None else weights
    checks.array("weights", weights, n=len(rewards))
    checks.entries("weights", weights, "at least 0", lambda w: w >= 0)
    masked = np.any(np.broadcast_arrays(*masks), axis=0)
    if masked.all():
        raise ValueError("every sample is masked")
    return [each[~masked] if masked.any() else each for each in (rewards, weights, *features)]


@fresh_jit
def _fit(problem: Problem, X: Array, y: Array, weights: Array, start: Array | None) -> Fit:
    loss, origin = problem.loss, jnp.zeros(X.shape[1], X.dtype)
    if start is None and loss._traits().link is not None:
        start = origin  # The rewards are on another scale than ξ.
    if start is None:
        # Starting among the rewards keeps an exponential loss from overflowing.
        squares = expand(Mean(), origin, DenseColumns(X.T), y, weights)
        start = -Metric.of(squares.hessian, problem.reg).solve(squares.gradient)
        start = select(jnp.all(jnp.isfinite(start)), start, origin)
    start, steps = lax.stop_gradient(start), jnp.int32(0)
    if loss._traits().residual_only:
        # Fitting the residuals of a first solve keeps the digits that a large offset would take.
        fixed, *data = lax.stop_gradient((problem, X, y, weights))
        first = fixed.solve(_objective(fixed.loss, *data), start)
        start, origin, steps = origin, first.theta, first.iterations
        problem, y = Problem(loss, problem.reg, -origin), y - matmul(X, origin)
    solution = problem.minimise(_objective(loss, X, y, weights), start)
    last_step, sure = _verify(*lax.stop_gradient((problem, X, y, weights, origin, solution.theta)))
    converged = solution.converged & sure
    theta = origin + (solution.theta + jnp.where(converged, last_step, 0))
    return Fit(theta, converged, steps + solution.iterations)


def _objective(loss: Loss, X: Array, y: Array, weights: Array) -> Objective:
    return Partial(_expand, loss, X, y, weights)


def _expand(loss: Loss, X: Array, y: Array, weights: Array, theta: Array) -> Expansion:
    used = usable(loss, y, matmul(X, theta), weights)
    return expand(loss, theta, DenseColumns(X.T), y, weights, used)


def _verify(
    problem: Problem, X: Array, y: Array, weights: Array, origin: Array, theta: Array
) -> tuple[Array, Bool[Array, ""]]:
    """One more Newton step, and whether it and what rounding can do to θ are both small."""
    loss, reg, xi = problem.loss, problem.reg, matmul(X, theta)
    here = problem.penalised(_objective(loss, X, y, weights))(theta)
    y, xi = (jnp.where(weights > 0, values, 1) for values in (y, xi))
    slope, curvature = (
        jnp.where(weights > 0, weights * term(y, xi), 0) for term in (loss.slope, loss.curvature)
    )
    # Rounding hides the weak directions of a Hessian. They show in that of the whitened data.
    eps, rough = float(jnp.finfo(X.dtype).eps), Metric.of(here.hessian, reg).root.value
    whitened = gram(matmul(rough, X.T), curvature) + reg * matmul(rough, rough.T)
    root = matmul(Metric.of(whitened, eps).root.value, rough)
    step = -matmul(matmul(root, here.gradient), root)
    noise = eps * jnp.linalg.norm(X * slope[:, None], axis=0)
    doubt = jnp.abs(step) / 10 + matmul(jnp.abs(matmul(root.T, root)), noise)

    # Each entry counts by what it adds to the predictions, beside the residuals.
    norms = jnp.sqrt(jnp.diagonal(here.hessian) + reg)
    residuals = jnp.sum(jnp.abs(slope)) / jnp.sqrt(jnp.sum(curvature) + eps * reg)
    size = jnp.max(jnp.abs(origin + theta) * norms) + residuals
    return step, jnp.max(doubt * norms) <= _ACCURACY * size
