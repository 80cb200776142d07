"""Intervals for a risk that hold at all times at once."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._core.bounds import Bounds, bounds_of, checked_bounds
from jaxbandit._core.containers import plain
from jaxbandit._numerics.betting import check_has_bets
from jaxbandit._trials.narrowing import risk_ends
from jaxbandit.losses import Loss, check_measure, check_rewards, without_link
from jaxbandit.risks import Quantile, Risk


def confidence_sequence(
    risk: Loss | Risk,
    rewards: Any,
    bounds: tuple[float | None, float | None] = (None, None),
    delta: float = 0.05,
) -> pd.DataFrame:
    """Give an interval for the risk after each reward. All of them hold at once.

    So you may look as often as you like, and stop when you please. The rewards must be independent
    draws from one law. An arm's rewards are that under any policy, if its law stays the same and
    there are no contexts.

    Args:
        risk: A loss, such as `losses.Mean()` or `losses.Expectile(0.1)`, or `risks.Quantile` or
            `risks.CVaR`.
        rewards: The rewards in the order in which they were drawn. Never sort them.
        bounds: The least and the greatest reward that can be, known beforehand. The lower end needs
            the first, and the upper end the second. An end whose bound is None is infinite. A
            quantile needs neither.
        delta: The most chance that any of the intervals misses the true risk.

    Returns:
        A frame of `low` and `high`, with a row for each reward, and their index if they have one.
        Each interval lies within the one before.

    Examples:
        >>> import jaxbandit as jb
        >>> import numpy as np
        >>> rewards = np.random.default_rng(0).beta(2, 5, 1000)
        >>> ends = jb.confidence_sequence(jb.losses.Mean(), rewards, bounds=(0, 1))
        >>> bool(ends.low.iloc[-1] < 2 / 7 < ends.high.iloc[-1] < ends.low.iloc[-1] + 0.04)
        True

    References:
        Waudby-Smith and Ramdas, *Estimating means of bounded random variables by betting*, 2024.
        Casgrain, Larsson and Ziegel, *Sequential testing for elicitable functionals via
        supermartingales*, 2022.
    """
    check_measure("risk", risk)
    check_has_bets("risk", risk)
    checks.open_unit_interval("delta", delta)
    values = np.asarray(plain("rewards", rewards), float)
    if values.ndim != 1:
        raise ValueError(f"rewards must be one sequence of numbers, got the shape {values.shape}")
    checks.finite("rewards", values)
    check_rewards("rewards", values, risk)
    if not isinstance(risk, Quantile):
        require_a_bound(checked_bounds(bounds), values)
    bounds_of(values, bounds)
    given = values, np.ones_like(values), checked_bounds(bounds), np.log(2 / delta)
    ends = risk_ends(without_link(risk), *given)
    if (crossed := ends[0] > ends[1]).any():
        warnings.warn(
            f"no one value of the risk fits the first {crossed.argmax() + 1:,} rewards, so the "
            "intervals are NaN from there. Their law has changed, or they are sorted",
            stacklevel=2,
        )
    index = rewards.index if isinstance(rewards, pd.Series) else None
    return pd.DataFrame(np.where(crossed, np.nan, ends).T, index, ["low", "high"])


def require_a_bound(bounds: Bounds, rewards: np.ndarray) -> None:
    if np.isinf(bounds).all():
        seen = f". Yours run from {rewards.min():g} to {rewards.max():g}" if len(rewards) else ""
        raise ValueError(
            "give bounds=(least, greatest), the rewards that can be. Without them, no number of "
            f"rewards can rule out a rare disaster{seen}"
        )
