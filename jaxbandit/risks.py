"""Risk measures that are computed from the rewards directly, such as the mean of the worst tenth.

A risk measure sums up a random reward in one number. As for rewards, higher is better. Unlike the
measures in `losses`, these are not the best prediction under any strictly convex loss, so the
policies that need such a loss refuse them.

Give one wherever a risk is judged: to `risk`, an environment, a noise or a report. The policies
that learn them are `DirichletThompson` and `AutoBandit`, and for CVaR also `CVaRUCB` and `UUCB`.
"""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int

from jaxbandit._core import checks
from jaxbandit._core.edits import may_be_edited
from jaxbandit._core.pytrees import Real, as_setting, setting, take
from jaxbandit._core.traits import HasTraits, Reduction, Traits

__all__ = ["CVaR", "MeanVariance", "Quantile", "Risk", "from_function"]

_FEW = 16  # Samples, over which a loop is written out.


class Risk(HasTraits):
    """The base class of measures that have no loss. Subclass it to define your own.

    A subclass defines only `__call__(samples, weights)`, in `jax.numpy`. It returns one number, for
    which higher is better. The samples come in rising order, and their weights sum to 1. Some
    weights may be 0, and a measure that changes with such a sample is refused when you create it.
    Declare its parameters as fields, as in a dataclass, and give them as floats.

    Of the built-in policies, only `DirichletThompson` can learn a measure of your own.
    `from_function` is a shorter way to write one.

    Examples:
        >>> import jaxbandit as jb
        >>> import jax.numpy as jnp
        >>> class MeanLessDeviation(jb.risks.Risk):
        ...     caution: float  # How many mean absolute deviations to take off the mean.
        ...
        ...     def __call__(self, samples, weights):
        ...         mean = jnp.sum(weights * samples)
        ...         return mean - self.caution * jnp.sum(weights * jnp.abs(samples - mean))
        >>> float(jb.risk(MeanLessDeviation(0.5), [0.0, 10.0]))
        2.5
        >>> policy = jb.DirichletThompson(MeanLessDeviation(0.5))
    """

    @abc.abstractmethod
    def __call__(self, samples: Float[Array, " n"], weights: Float[Array, " n"]) -> Array:
        """The risk of `samples`, which rise, under `weights`, which sum to 1 and may hold zeros.

        For any other sample, use `jaxbandit.risk`, which sorts and normalises it.
        """

    def __check_init__(self) -> None:
        if not may_be_edited(self) or checks.is_traced(self):
            return
        with jax.ensure_compile_time_eval():
            values = (
                self(jnp.arange(1.0, 5), jnp.array([0, 0.375, 0.625, 0])),
                self(jnp.array([2.0, 3, 5, 7]), jnp.array([0.375, 0.625, 0, 0])),
            )
        if not checks.is_traced(values) and not np.allclose(*values, rtol=1e-4, equal_nan=True):
            raise ValueError(
                "a risk measure must heed its weights, but this one changes with samples whose "
                "weight is 0. For example, the worst case is "
                "jnp.min(jnp.where(weights > 0, samples, jnp.inf)), and not samples[0]"
            )

    def _exercise(self) -> Array:
        """Call it, for a trace to show what it does."""
        return self(jnp.arange(2.0), jnp.full(2, 0.5))


class CVaR(Risk):
    """The mean of the lowest share `alpha` of the rewards, which says how bad the bad cases are.

    `CVaR(0.1)` is the average of the worst tenth of the outcomes, however good the others are. The
    smaller `alpha` is, the more cautious the measure, and 1 gives the mean. If the share ends
    inside a sample, that sample counts in part. The name stands for conditional value at risk, and
    it is also called the expected shortfall.

    Only a share `alpha` of the rewards says anything of the tail, so a policy needs many more
    rounds to learn a small one.

    Args:
        alpha: The share of the rewards to average, above 0 and at most 1.

    Examples:
        The worst 40% of these five rewards are 1 and 2.

        >>> import jaxbandit as jb
        >>> round(float(jb.risk(jb.risks.CVaR(0.4), [5.0, 1.0, 4.0, 2.0, 3.0])), 3)
        1.5

    References:
        Rockafellar and Uryasev, *Optimization of conditional value-at-risk*, Journal of Risk, 2000.
    """

    alpha: Real = setting()

    def __check_init__(self) -> None:
        checks.share("alpha", self.alpha)

    def __call__(self, samples: Array, weights: Array) -> Array:
        place = _place_of_quantile(self.alpha, weights)
        quantile, below = take(samples, place), jnp.arange(len(samples)) < place
        # A high quantile of a heavy tail dwarfs the result, and sums that are counted from it lose
        # their digits. So those are counted from 0, or from the sample that is nearest to it.
        origin = jnp.where(self.alpha > 0.5, jnp.clip(0, samples[0], quantile), quantile)
        part = jnp.sum(jnp.where(below, 0, weights)) - (1 - self.alpha)  # The quantile's weight.
        total = jnp.sum(jnp.where(below, weights * (samples - origin), 0))
        return origin + (total + part * (quantile - origin)) / self.alpha

    def _of_draw(self, samples: Array, weights: Array) -> Array:
        """In half the passes. Its rounding is far below the spread that random weights cause."""
        if len(samples) <= _FEW:  # Written out, it needs no running sum.
            left, total = self.alpha, jnp.zeros((), samples.dtype)
            for sample, weight in zip(samples, weights, strict=True):
                part = jnp.minimum(left, weight)
                left, total = left - part, total + part * (sample - samples[0])
            return samples[0] + total / self.alpha
        place = _place_from_below(self.alpha, weights)
        quantile, below = take(samples, place), jnp.arange(len(samples)) < place
        return quantile + jnp.sum(jnp.where(below, weights * (samples - quantile), 0)) / self.alpha

    def _traits(self) -> Traits:
        risks: dict[str, Any] = {"gaussian_risk": self._of_gaussian, "quick_risk": self._of_draw}
        reduction = Reduction(self.alpha, self._pseudo_reward)
        return Traits(True, scales=True, reduction=reduction, **risks)

    def _pseudo_reward(self, y: Array, quantile: Array, _: Array) -> Array:
        return jnp.where(self.alpha < 1, quantile + jnp.minimum(y - quantile, 0) / self.alpha, y)

    def _of_gaussian(self, scale: Array) -> Array:
        partial = self.alpha < 1
        density = norm.pdf(ndtri(jnp.where(partial, self.alpha, 0.5)))
        return -scale * jnp.where(partial, density, 0) / self.alpha


class Quantile(Risk):
    """The least x such that a share `alpha` of the rewards is at most x.

    `Quantile(0.1)` is a reward that you get, or beat, at least nine times in ten. The smaller
    `alpha` is, the more cautious the measure. 0.5 gives the median, and a larger one seeks risk. It
    is also called the value at risk.

    Unlike `CVaR`, it ignores how bad the outcomes below it are. The quantile of a sample is always
    one of its values, with no interpolation.

    Args:
        alpha: The share of the rewards, above 0 and at most 1.

    Examples:
        >>> import jaxbandit as jb
        >>> float(jb.risk(jb.risks.Quantile(0.4), [5.0, 1.0, 4.0, 2.0, 3.0]))
        2.0
        >>> float(jb.risk(jb.risks.Quantile(0.4), [5.0, -1000.0, 4.0, 2.0, 3.0]))
        2.0
    """

    alpha: Real = setting()

    def __check_init__(self) -> None:
        checks.share("alpha", self.alpha)

    def __call__(self, samples: Array, weights: Array) -> Array:
        return take(samples, _place_of_quantile(self.alpha, weights))

    def _of_draw(self, samples: Array, weights: Array) -> Array:
        return take(samples, _place_from_below(self.alpha, weights))

    def _traits(self) -> Traits:
        risks: dict[str, Any] = {"gaussian_risk": self._of_gaussian, "quick_risk": self._of_draw}
        reduction = Reduction(self.alpha, lambda _, quantile, influence: quantile + influence)
        return Traits(True, scales=True, reduction=reduction, **risks)

    def _of_gaussian(self, scale: Array) -> Array:
        return scale * ndtri(self.alpha)


class MeanVariance(Risk):
    """The mean of the rewards, less `weight` times their variance.

    A positive weight is cautious, and the larger it is, the more so. 0 gives the mean, and a
    negative weight seeks risk. The variance counts good surprises as well as bad ones. So unlike
    the other built-in measures, this one can fall when a reward rises.

    Regret under this measure sums, over the rounds, how far the played arm's mean–variance lies
    below the best arm's. Sani, Lazaric and Munos (2012) and Vakili and Zhao (2016) define another
    regret by the same name. They take the variance of all the rewards of a run, which also charges
    for moving between arms whose means differ. To get theirs, record the rewards and give this
    measure to `reward_summary`, as the manual's page on tail risk shows.

    Args:
        weight: The price of variance. It is per unit of reward, so divide it by 100 if you multiply
            the rewards by 100.

    Examples:
        These rewards have the mean 2 and the variance 4.

        >>> import jaxbandit as jb
        >>> float(jb.risk(jb.risks.MeanVariance(0.25), [0.0, 4.0]))
        1.0
    """

    weight: Real = setting()

    def __check_init__(self) -> None:
        checks.number("weight", self.weight)

    def __call__(self, samples: Array, weights: Array) -> Array:
        mean = jnp.sum(weights * samples)
        return mean - self.weight * jnp.sum(weights * (samples - mean) * (samples - mean))

    def _traits(self) -> Traits:
        reduction = Reduction(None, lambda y, mean, _: y - self.weight * (y - mean) ** 2)
        return Traits(
            True, gaussian_risk=lambda scale: -self.weight * scale**2, reduction=reduction
        )


def from_function(fn: Callable[..., Array], /, **params: Any) -> Risk:
    """Make a risk measure from a plain function of a weighted sample.

    The samples come in rising order. Their weights sum to 1, and some may be 0. The function must
    heed the weights, so one such as `jnp.quantile(samples, 0.1)` is refused. Of the built-in
    policies, only `DirichletThompson` can learn a measure of your own.

    Args:
        fn: A function `fn(samples, weights, **params)` of two arrays of shape (n,), written in
            `jax.numpy`. It returns one number, for which higher is better.
        **params: Passed on to `fn` by name. Numbers among them can be changed without recompiling,
            and can be differentiated, as the `alpha` of `CVaR` can.

    Returns:
        A `Risk`.

    Examples:
        >>> import jaxbandit as jb
        >>> import jax.numpy as jnp
        >>> def chance_of_reaching(samples, weights, goal):
        ...     return jnp.sum(weights * (samples >= goal))
        >>> measure = jb.risks.from_function(chance_of_reaching, goal=2)
        >>> float(jb.risk(measure, [1.0, 2.0, 3.0, 4.0]))
        0.75
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of (samples, weights), got {fn!r}")
    return _FunctionRisk({name: as_setting(value, name) for name, value in params.items()}, fn)


class _FunctionRisk(Risk):
    params: dict[str, Any]
    fn: Callable[..., Array] = setting()

    def __call__(self, samples: Array, weights: Array) -> Array:
        return self.fn(samples, weights, **self.params)


def _place_of_quantile(alpha: Real, weights: Array) -> Int[Array, ""]:
    """Found from the nearer end, since a running sum near 1 cannot tell small weights apart."""
    alpha = lax.stop_gradient(alpha)
    running, eps = _running_sum(weights[::-1]), jnp.finfo(weights.dtype).eps
    share = (1 - alpha) * (1 + 4 * eps) + jnp.where(alpha < 1, eps / 2, 0)  # alpha is rounded too.
    from_above = len(weights) - 1 - jnp.sum(running <= share * running[-1], dtype=jnp.int32)
    return jnp.where(alpha > 0.5, from_above, _place_from_below(alpha, weights))


def _place_from_below(alpha: Real, weights: Array) -> Int[Array, ""]:
    running = _running_sum(weights)
    goal = alpha * running[-1] * (1 - 4 * jnp.finfo(running.dtype).eps)
    return jnp.sum(running < goal, dtype=jnp.int32)


def _running_sum(weights: Array) -> Array:
    weights = lax.stop_gradient(weights)
    # Equal weights become ones, which add up exactly. Eight tenths must reach 0.8.
    return jnp.cumsum(jnp.where(weights == jnp.max(weights), 1, weights / jnp.max(weights)))
