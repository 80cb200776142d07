"""What another policy would have earned, from a log with propensities."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._frames.columns import check_columns, numbers, refuse_missing
from jaxbandit._frames.labels import merged, normal
from jaxbandit._frames.propensities import for_each_row, propensities, warn_if_too_frequent
from jaxbandit._trials.plausible import FEW, Pooled, bootstrap_rows
from jaxbandit.losses import Loss, Mean, check_measure, check_rewards, without_link
from jaxbandit.risks import Risk

# Overlap is poor if the log is worth fewer rows of the target's own play than this, or than 1% of
# its length. A log that is worth half of its length or more is merely short.
_FEW_EFFECTIVE = 30


class Evaluation(NamedTuple):
    """The result of `evaluate`.

    Each of the log's n rows has a reward y, and a weight w: the target's probability of choosing
    that row's arm, divided by the logged probability.

    Attributes:
        value: The risk, or the mean, of the rewards under those weights. The mean is Σwy/Σw.
        low: The lower end of its 95% interval.
        high: The upper end of that interval.
        effective_samples: (Σw)²/Σw², which is about how many rounds of the target's own play the
            log is worth.
        ips: The inverse propensity score Σwy/n. It estimates the mean without bias, but with more
            noise.
    """

    value: float
    low: float
    high: float
    effective_samples: float
    ips: float


def evaluate(
    log: pd.DataFrame,
    *,
    arm: Hashable,
    reward: Hashable,
    propensity: Any,
    target: Any,
    risk: Loss | Risk | None = None,
    seed: int = 0,
) -> Evaluation:
    """Estimate what a fixed policy would have earned, from the log of another policy.

    The policy to be judged is the *target*. Each row is weighted by the target's probability of
    choosing that row's arm, divided by the probability with which it was in fact chosen. The
    estimate is the mean, or the risk, of the rewards under those weights.

    The log can only speak for choices that it holds now and then. If it holds too few of the
    target's, you get a warning of poor overlap. The interval assumes independent rows, and a
    target that was not chosen by looking at this log. For a target that learns, use `envs.Replay`.

    Args:
        log: A frame with one choice a row. Drop the rows that have no reward yet.
        arm: The column of chosen arms.
        reward: The column of their rewards. Higher is better, so negate a cost.
        propensity: The probability with which each row's arm was chosen: a column's name, one
            number for all rows, or an array.
        target: The probability that the target would choose each row's arm, in the same forms, or
            as a function of the log. It can also be a dict from arms to fixed probabilities.
        risk: The risk measure: one from `risks`, or a loss. By default, the mean.
        seed: The seed of the resampling that makes the interval.

    Returns:
        An `Evaluation`, with the estimate as `value`, and its 95% interval from `low` to `high`.

    Examples:
        This log chose each arm half of the time. What if it had always chosen arm a?

        >>> import jaxbandit as jb
        >>> import pandas as pd
        >>> log = pd.DataFrame({"arm": ["a", "b"] * 100, "paid": [1, 0, 3, 0] * 50})
        >>> result = jb.evaluate(log, arm="arm", reward="paid", propensity=0.5, target={"a": 1})
        >>> result.value, result.effective_samples
        (2.0, 100.0)
    """
    risk = Mean() if risk is None else risk
    check_measure("risk", risk)
    checks.integer("seed", seed)
    check_columns(log, [arm, reward])
    refuse_missing(log[arm], log[arm].isna())
    rewards = numbers(log[reward])
    check_rewards(f"column {reward!r}", rewards, risk)
    probabilities = propensities(log, propensity)
    arms = merged(log[arm])
    warn_if_too_frequent(arms, probabilities)
    weights = _targets(log, arms, target) / probabilities
    if not weights.any():
        raise ValueError("the target would have chosen no row's arm, so the log says nothing of it")

    measure, used, pooled = without_link(risk), weights > 0, Pooled.of(rewards)
    rng, imagined = np.random.default_rng(seed % 2**64), pooled.imagined(rewards[used])
    plausible = bootstrap_rows(measure, rewards[used], weights[used], imagined, rng)
    effective = weights.sum() ** 2 / np.sum(weights**2)
    if doubt := _doubt(weights, effective, bool(plausible.fragile)):
        warnings.warn(doubt, stacklevel=2)
    low, high = plausible.interval(pooled.floor, pooled.ceiling, measure)[:, 1]
    figures = plausible.value[1], low, high, effective, np.mean(weights * rewards)
    return Evaluation._make(map(float, figures))


def _targets(log: pd.DataFrame, arms: pd.Series, target: Any) -> np.ndarray:
    """The probability that the target would choose each row's arm."""
    if isinstance(target, Mapping):
        played = set(arms)
        spelt = {normal(each): each for each in played}
        names = {each: each if each in played else spelt.get(normal(each)) for each in target}
        if unknown := [each for each in target if target[each] and names[each] is None]:
            raise ValueError(f"the target plays {unknown}, which column {arms.name!r} never holds")
        total = sum(target.values())
        checks.number("the total of target", total, "1", lambda p: np.isclose(p, 1, atol=1e-3))
        shares = dict.fromkeys(played | {None}, 0.0)
        for each, share in target.items():
            shares[names[each]] += share
        target = [shares[each] for each in arms]
    chances = for_each_row(log, "target", target(log) if callable(target) else target)
    checks.entries("target", chances, "a probability from 0 to 1", lambda p: (p >= 0) & (p <= 1))
    return chances


def _doubt(weights: np.ndarray, effective: float, fragile: bool) -> str | None:
    """The warning that the estimate deserves, if any. `effective` is the effective sample size."""
    n, mean = len(weights), weights.mean()
    if effective < max(_FEW_EFFECTIVE, n / 100) and effective < n / 2:
        return (
            f"poor overlap: the log's {n:,} rows are worth only {effective:,.1f} of the target's. "
            "A few rows decide the estimate, so do not rely on its interval"
        )
    # With full overlap and true propensities, the weights have a mean of 1. Four standard errors
    # allow for chance, and 0.01 for probabilities that were rounded.
    if abs(mean - 1) > 4 * weights.std() / np.sqrt(n) + 0.01:
        return (
            f"poor overlap: the weights have a mean of {mean:.3g}, where it should be 1. The "
            "target plays arms that the logger seldom or never did, or the probabilities are "
            "wrong, or rows were left out by their arm. The estimate may be biased"
        )
    if fragile or effective < FEW:
        return f"{effective:,.1f} effective samples are too few for this measure's interval"
    return None
