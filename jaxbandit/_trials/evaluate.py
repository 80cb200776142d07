"""What another policy would have earned, from a log with propensities."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._core.bounds import bounds_of
from jaxbandit._frames.columns import check_columns, numbers, refuse_missing
from jaxbandit._frames.labels import merged
from jaxbandit._frames.propensities import propensities, warn_if_too_frequent
from jaxbandit._trials import targets
from jaxbandit._trials.plausible import (
    DRAWS,
    FEW,
    Pooled,
    binned,
    bootstrap_rows,
    estimated,
    mean_and_risk,
    within,
)
from jaxbandit.losses import Loss, Mean, check_measure, check_rewards, is_mean, without_link
from jaxbandit.risks import Risk

# Overlap is poor if the log is worth fewer rows of the target's own play than this, or than 1% of
# its length. A log that is worth half of its length or more is merely short.
_FEW_EFFECTIVE = 30
_MOST_UNITS = 256  # For a joint bootstrap, more rows are dealt into so many groups at random.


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
        ips: The inverse propensity score Σwy/n. It has more noise than `value`, but no bias if
            the logger gave each of the target's arms a chance in every row.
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
    target: Any = None,
    risk: Loss | Risk | None = None,
    seed: int = 0,
    target_arm: Any = None,
    baseline: Any = None,
    predicted: Any = None,
    bounds: tuple[float | None, float | None] = (None, None),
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
        target_arm: In place of `target`, the arm that the target would play in each row: a column's
            name, one arm for all rows, an array, or a function of the log. The name of the column
            of arms stands for the logger, here and in `baseline`.
        baseline: Another policy, given in the same way as the target, or as a dict. The result is
            then the target's value less the baseline's, with the interval of that difference.
        predicted: A model's predicted rewards, as a frame with the log's index and a column for
            each arm. The mean is then doubly robust, and the better the model, the narrower its
            interval. The model must not have been fitted to these rows.
        bounds: The least and the greatest reward that can be. Either may be None.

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
    rewards, measure = numbers(log[reward]), without_link(risk)
    check_rewards(f"column {reward!r}", rewards, risk)
    if (target is None) == (target_arm is None):
        raise TypeError(
            "give either target, which is a probability, or target_arm, which is an arm"
        )
    if predicted is not None and not is_mean(measure):
        raise ValueError("predicted serves only for the mean. Leave it out for another measure")
    probabilities, arms = propensities(log, propensity), merged(log[arm])
    warn_if_too_frequent(arms, probabilities)
    pooled, sides = Pooled.of(rewards, bounds_of(rewards, bounds)), list[_Side]()
    given = {"target": target} if target_arm is None else {"target_arm": target_arm}
    for name, each in (given | ({} if baseline is None else {"baseline": baseline})).items():
        is_arm = isinstance(target, Mapping) and isinstance(each, Hashable) and each in set(arms)
        if name != "target" and isinstance(each, str) and each == arm:  # The logger itself.
            policy = targets.Target(probabilities, arms=arms)
        else:
            policy = targets.read(log, arms, name, each, as_arm=target_arm is not None or is_arm)
        if not policy.chances.any():
            raise ValueError(
                f"the {name} would have chosen no row's arm, so the log says nothing of it"
            )
        model = None if predicted is None else targets.predictions(log, arms, policy, predicted)
        sides.append(_Side.of(measure, pooled, rewards, policy.chances, probabilities, model))
    if doubt := next(filter(None, (side.doubt for side in sides)), None):
        warnings.warn(doubt, stacklevel=2)

    signs, rng = np.array([1, -1][: len(sides)]), np.random.default_rng(seed % 2**64)
    value = signs @ [side.value for side in sides]
    ends = _interval(measure, sides, probabilities, rng)
    reach = pooled.ceiling - pooled.floor
    limits = (pooled.floor, pooled.ceiling) if baseline is None else (-reach, reach)
    low, high = within(limits, np.c_[ends, ends], np.r_[value, value], measure)[:, 1]
    ips = signs @ [np.mean(side.weights * rewards) for side in sides]
    effective = min(_effective(side.weights) for side in sides)
    return Evaluation._make(map(float, (value, low, high, effective, ips)))


class _Side(NamedTuple):
    """The log as the target, or the baseline, would have had it."""

    chances: np.ndarray  # Of each row's arm.
    weights: np.ndarray
    values: np.ndarray  # The rewards, less their predictions if there are any.
    expected: np.ndarray  # What the model predicts that the target earns in each row, or zeros.
    imagined: np.ndarray
    value: float
    doubt: str | None

    @classmethod
    def of(
        cls,
        measure: Loss | Risk,
        pooled: Pooled,
        rewards: np.ndarray,
        chances: np.ndarray,
        logged: np.ndarray,
        model: tuple[np.ndarray, np.ndarray] | None,
    ) -> "_Side":
        weights, (fitted, expected) = chances / logged, model or np.zeros((2, len(rewards)))
        values, used = rewards - fitted, np.flatnonzero(weights)
        imagined = pooled.imagined(rewards[used]) - [fitted[used].max(), fitted[used].min()]
        if model and not pooled.yes_or_no:
            imagined = Pooled.of(values, (-np.inf, np.inf)).imagined(values[used])
        used = used[np.argsort(values[used])]
        typical = np.sum(weights**2) / weights.sum()
        value, fragile = estimated(measure, values[used], weights[used], imagined, typical)
        doubt = _doubt(weights, _effective(weights), bool(fragile))
        return cls(chances, weights, values, expected, imagined, value[1] + expected.mean(), doubt)


def _interval(
    measure: Loss | Risk, sides: list[_Side], logged: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if len(sides) == 1 and not sides[0].expected.any():
        (side,), used = sides, np.flatnonzero(sides[0].weights)
        heaviest = _heaviest(side.chances, 1 - side.chances, logged)
        given = side.values[used], side.weights[used], side.imagined
        return bootstrap_rows(measure, *given, rng, heaviest).ends()[:, 1]
    # Both sides get the same draws, so that what they share cancels.
    count = min(len(logged), _MOST_UNITS)
    units, draws = rng.permutation(len(logged)) % count, rng.standard_exponential((DRAWS, count))
    total = np.zeros((2, DRAWS))
    for sign, side, other in zip((1, -1), sides, [*sides[1:], sides[0]], strict=False):
        lead = side.chances - other.chances
        here, elsewhere = (lead, -lead) if len(sides) > 1 else (side.chances, 1 - side.chances)
        extra = _heaviest(here, elsewhere, logged) * rng.standard_exponential((DRAWS, 1))
        used = np.flatnonzero(side.weights)
        used = used[np.argsort(side.values[used])]
        bins, centres = binned(side.values[used], side.weights[used])
        cells = np.bincount(
            units[used] * len(centres) + bins, side.weights[used], count * len(centres)
        )
        masses = draws @ cells.reshape(count, -1)
        low = mean_and_risk(measure, np.r_[side.imagined[0], centres], np.c_[extra, masses])
        high = mean_and_risk(measure, np.r_[centres, side.imagined[1]], np.c_[masses, extra])
        expected = draws @ np.bincount(units, side.expected) / (draws @ np.bincount(units))
        total += sign * (np.stack([low[:, 1], high[:, 1]])[::sign] + expected)
    return np.array([np.quantile(total[0], 0.025), np.quantile(total[1], 0.975)])


def _heaviest(here: np.ndarray, elsewhere: np.ndarray, logged: np.ndarray) -> float:
    """The weight of the heaviest row that the log could hold, which the imagined row is given.

    The target plays each row's arm with the probability `here`, and another with `elsewhere`. A row
    in which the logger was all but sure of another arm shows that a heavy one might have been. But
    a few such rows cannot stand for more than their own number.
    """
    unseen = np.sort(elsewhere / np.maximum(1 - logged, 1e-12))[::-1]
    return max(np.max(here / logged), np.max(np.minimum(unseen, 1 + np.arange(len(unseen)))), 0)


def _effective(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / np.sum(weights**2)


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
