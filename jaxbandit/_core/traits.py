"""What a loss or a risk measure declares of itself, so that nobody need ask for its type."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
from jax import Array


class Link(NamedTuple):
    """How a loss elicits the mean when its ξ is on another scale than the rewards."""

    mean: Callable[[Array], Array]  # The mean reward at a given ξ.
    allows: Callable[[Any], Any]  # Whether a reward is possible.
    requirement: str  # The same in words, for an error message.


class Reduction(NamedTuple):
    """How a risk becomes the mean of a pseudo-reward, once a quantile or the mean is known."""

    quantile: Any  # The level of that quantile, or None for the mean.
    # A function of a reward, that quantile or mean, and the reward's influence on it.
    pseudo_reward: Callable[[Array, Array, Array], Array]


class Traits(NamedTuple):
    """Each trait opens a shortcut, and changes no result, except for `link` and `reduction`."""

    residual_only: bool = False  # It depends on y − ξ alone, so the risk follows a shift.
    scales: bool = False  # Doubling the rewards doubles the risk.
    quadratic: bool = False  # Its curvature is 1, so one Newton step is exact.
    quadratic_by_sign: bool = False  # It is one quadratic while the residual keeps its sign.
    gaussian_risk: Callable[[Array], Array] | None = None  # The risk of N(0, scale²).
    # If a sample's risk can stand for the sample: how far a new reward moves that risk, given
    # the reward's distance from it and its share of the weight.
    pool: Callable[[Array, Array], Array] | None = None
    # The risk of samples whose weights sum to 1, where no derivative is wanted.
    quick_risk: Callable[[Array, Array], Array] | None = None
    link: Link | None = None
    reduction: Reduction | None = None


class HasTraits(eqx.Module):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass with a formula of its own is another measure, so it inherits no traits.
        decisive = {"__call__", "slope", "curvature", "_traits"}
        if "_traits" not in vars(next(base for base in cls.__mro__ if decisive & set(vars(base)))):
            cls._traits = HasTraits._traits  # type: ignore[method-assign]

    def _traits(self) -> Traits:
        return Traits()

    @abc.abstractmethod
    def _exercise(self) -> Any:
        """Call every method, for a trace to show what they do."""
