"""The risk measure of a sample, for any loss or measure."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbandit._core import checks
from jaxbandit._core.edits import fresh_jit
from jaxbandit._core.pytrees import cast_floats, pick
from jaxbandit._numerics.fit import checked_samples
from jaxbandit._numerics.objective import usable
from jaxbandit.losses import Loss, check_measure
from jaxbandit.risks import Risk

# Up to so many samples are ranked by comparing every pair. A sort would be less work, but would
# split the CPU's loop over rounds into many kernels, which costs more until about this size.
_FEW = 128


def risk(loss: Loss | Risk, samples: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """The value of a sample of rewards under a risk measure. Higher is better.

    Use it to judge rewards that you have seen, or to get a feel for a measure before you give it to
    a policy. For a loss ℒ, it is the one prediction ξ that minimises Σ wₛ ℒ(yₛ, ξ) over the samples
    yₛ. The function works under `jit`, `vmap` and `grad`.

    In masked arrays, a sample is left out if it or its weight is masked. Pandas objects must have
    the same index.

    Args:
        loss: A loss, such as `losses.Expectile(0.1)`, or a measure such as `risks.CVaR(0.1)`.
        samples: Rewards, of shape (n,), in any order.
        weights: Non-negative weights wₛ, of shape (n,). They need not sum to 1, but must not all be
            0. By default they are equal.

    Returns:
        A scalar array. It is in units of reward for the built-in measures, except that `Logistic`
        gives a log-odds and `Poisson` a logarithm. It is NaN if a loss has no minimum, as for
        `Logistic` on a sample without a click.

    Examples:
        A gamble that loses 10 once in ten times, and otherwise wins 10:

        >>> import jaxbandit as jb
        >>> measures = jb.losses.Mean(), jb.losses.Expectile(0.25), jb.risks.CVaR(0.125)
        >>> [round(float(jb.risk(each, [-10.0, 10.0], weights=[1, 9])), 2) for each in measures]
        [8.0, 5.0, -6.0]
    """
    check_measure("loss", loss)
    rewards, masses = checked_samples(loss, "samples", samples, weights)
    if not checks.is_traced(masses) and not np.any(masses):
        raise ValueError("weights must not all be 0")
    return _risk(*cast_floats((loss, rewards, masses)))


def risk_of_sorted(measure: Loss | Risk, samples: Array, weights: Array) -> Array:
    """`risk` of samples that rise, the quickest way, which may round more or have no gradient."""
    formula = measure._traits().quick_risk or measure
    if isinstance(formula, Loss):
        return _risk(measure, samples, weights)
    return _evaluated(formula, samples, weights)


@fresh_jit
def _risk(measure: Loss | Risk, samples: Array, weights: Array) -> Array:
    if isinstance(measure, Loss):
        return _elicited(measure, samples, weights)
    order = rising_order(lax.stop_gradient(samples))
    # A NaN would be sorted out of the lower tail, and go unnoticed.
    spoilt = 0 * jnp.max(lax.stop_gradient(jnp.abs(samples) + weights))
    return _evaluated(measure, *pick((samples, weights), order)) + spoilt


def _evaluated(formula: Callable[[Array, Array], Array], samples: Array, weights: Array) -> Array:
    value = formula(samples, weights / jnp.sum(weights))
    return checks.returned("a risk measure", value, like=samples[0])


def rising_order(samples: Array) -> Array:
    if len(samples) > _FEW:
        return jnp.argsort(samples)
    places, others, own = jnp.arange(len(samples)), samples[None], samples[:, None]
    ranks = jnp.sum((others < own) | ((others == own) & (places[None] < places[:, None])), axis=1)
    return jnp.argmax(ranks[None] == places[:, None], axis=1)


def _elicited(loss: Loss, samples: Array, weights: Array) -> Array:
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
    """Whether the function is clear of 0 within `reach`, or a few times that, of the root.

    A slope that only tends to 0, as Logistic's does without a click, rounds to 0 at a false root.
    """

    def probe(step: Array, rising: Array) -> Array:
        value = increasing(root + reach * 4 ** jnp.asarray(step, root.dtype)) * jnp.sign(reach)
        return jnp.where(jnp.isnan(value), rising, value > 0)

    return lax.fori_loop(0, 6, probe, jnp.array(True))
