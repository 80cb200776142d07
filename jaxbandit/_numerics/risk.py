"""The risk measure of a sample, for any loss."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbandit._core import checks
from jaxbandit._core.editions import fresh_jit
from jaxbandit._core.pytrees import as_setting, cast_floats
from jaxbandit._numerics.fit import sample_weights
from jaxbandit._numerics.objective import usable
from jaxbandit.losses import Loss, check_loss


def risk(loss: Loss, samples: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """The ξ that minimises Σ wₛ ℒ(yₛ, ξ), or NaN if the loss has no minimum.

    Works under `jit`, `vmap` and `grad`.

    >>> from jaxbandit.losses import Expectile
    >>> round(float(risk(Expectile(0.1), [0.0, 10.0])), 4)
    1.0
    """
    check_loss(loss)
    rewards = as_setting(samples)
    checks.array("samples", rewards, n=None)
    masses = sample_weights(weights, len(rewards))
    if not checks.is_traced(masses) and not np.any(masses):
        raise ValueError("weights must not all be 0")
    return _risk(*cast_floats((loss, rewards, masses)))


@fresh_jit
def _risk(loss: Loss, samples: Array, weights: Array) -> Array:
    def slope(xi: Array) -> Array:
        used = usable(loss, samples, xi, weights)
        return jnp.sum(jnp.where(used, weights * loss.slope(jnp.where(used, samples, xi), xi), 0))

    weighty = lax.stop_gradient(jnp.where(weights > 0, samples, samples[jnp.argmax(weights)]))
    low, high = jnp.min(weighty), jnp.max(weighty)
    return lax.custom_root(
        slope, low, lambda f, _: _bisect(f, low, high), lambda g, b: b / g(jnp.ones_like(b))
    )


def _bisect(increasing: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Find a root from signs alone, which survive an overflow where Newton's steps would not."""

    def misses(bracket: tuple[Array, Array]) -> Array:
        low, high = bracket
        return ((increasing(low) > 0) | (increasing(high) < 0)) & jnp.isfinite(high - low)

    def widen(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        width = jnp.maximum(high - low, jnp.abs(high) + 1)
        return jnp.where(increasing(low) > 0, low - width, low), jnp.where(
            increasing(high) < 0, high + width, high
        )

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = low + (high - low) / 2
        below = increasing(middle) < 0
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    bracket = lax.while_loop(misses, widen, (low, high))
    low, high = lax.fori_loop(0, 2 * jnp.finfo(low.dtype).bits, halve, bracket)
    reach = jnp.abs(high) + (bracket[1] - bracket[0]) + 1
    crosses = _keeps_rising(increasing, high, reach) & _keeps_rising(increasing, high, -reach)
    # 0/0 where there is no root. A NaN that is written out would stop `jax_debug_nans`.
    found = (crosses & jnp.isfinite(high - low + increasing(high))).astype(high.dtype)
    return high * (found / found)


def _keeps_rising(increasing: Callable[[Array], Array], root: Array, reach: Array) -> Array:
    """Whether the function leaves 0 on this side. One that only tends to 0 is rounded to it."""

    def probe(step: Array, rising: Array) -> Array:
        value = increasing(root + reach * 4 ** jnp.asarray(step, root.dtype)) * jnp.sign(reach)
        return jnp.where(jnp.isnan(value), rising, value > 0)

    return lax.fori_loop(0, 6, probe, jnp.array(True))
