"""Recovering an effect that a ridge hides, such as that of a thin margin between two columns.

No ridge can be weaker than the rounding error of the Hessian, which squares the features. But a
line search reads the features themselves, so it can follow a direction that the Hessian has lost.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._numerics.arrow import factorise
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.erm import Solution
from jaxbandit.estimators._history import History
from jaxbandit.losses import Loss, has_link

# The first undoes the ridge where the Hessian sees, and the second where it does not.
_SEARCHES = 2
_LEAST_SHARE = 1e-5  # Of the ridge. It keeps a column of zeros invertible.
# A step is thin if its columns cancel, and it moves the fit by under 3% of what they would singly.
_THIN = 0.03**2


def unshrunk(
    history: History, loss: Loss, block: Array | None, solution: Solution, ridge: Array
) -> Float[Array, " d"]:
    """The fit without its ridge if that gains far more than chance explains, or else the given."""
    given, dtype = solution.theta, solution.theta.dtype
    rounding = 4 * len(given) * jnp.finfo(dtype).eps * solution.hessian.diagonal()
    hessian = factorise(solution.hessian, rounding + _LEAST_SHARE * ridge)

    def each(term: Callable, theta: Array, x: Columns, y: Array, used: Array) -> Array:
        return jnp.where(used, jnp.vectorize(term)(y, x.predictions(theta)), 0)

    def search(_: int, theta: Array) -> Array:
        def gradient(x: Columns, y: Array, weight: Array, used: Array) -> Array:
            return x.sum(weight * each(loss.slope, theta, x, y, used))

        def bend(x: Columns, y: Array, weight: Array, used: Array) -> Array:
            moves = jnp.where(used, x.predictions(direction), 0)
            return jnp.sum(weight * each(loss.curvature, theta, x, y, used) * moves**2)

        slope = history.total(gradient, block, jnp.zeros_like(theta))
        direction = hessian.solve(slope)
        curvature = history.total(bend, block, jnp.zeros((), dtype))
        length = jnp.sum(slope * direction) / jnp.where(curvature > 0, curvature, jnp.inf)
        return theta - length * direction

    def sums(x: Columns, y: Array, weight: Array, used: Array) -> Array:
        fall = each(loss, given, x, y, used) - each(loss, found, x, y, used)
        slope, curvature = (each(term, given, x, y, used) for term in (loss.slope, loss.curvature))
        terms = fall, slope**2, each(loss.slope, found, x, y, used) ** 2, curvature, used
        return jnp.sum(weight[None] * jnp.stack(terms), axis=1)

    found = lax.fori_loop(0, _SEARCHES, search, given)
    fall, *squares, curvature, size = history.total(sums, block, jnp.zeros(5, dtype))
    # A count's dispersion is at least 1.
    before, after = (jnp.maximum(each / curvature, has_link(loss)) for each in squares)
    # Noise alone gains about one dispersion a parameter, so the threshold lies well above that.
    # Fewer samples than that can be fitted well by chance, if the rewards take few values.
    threshold = 2 * len(given) + 15
    clear = (2 * fall > before * threshold) & (size > threshold)
    # But an arm whose thin margin is unseen may not get that many. Wilks's ratio judges fewer.
    thin = 2 * fall < _THIN * jnp.sum(solution.hessian.diagonal() * (found - given) ** 2)
    early = (size - len(given)) * jnp.log(before / after) > threshold
    return jnp.where(clear | (thin & early & (fall > 0) & (size > len(given))), found, given)
