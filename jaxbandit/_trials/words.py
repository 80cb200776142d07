"""A comparison in plain sentences."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._numerics.risk import risk as risk_of
from jaxbandit._trials.blocks import Layout
from jaxbandit._trials.gaps import TAIL
from jaxbandit.losses import Entropic, Expectile, Loss, is_mean
from jaxbandit.risks import CVaR, MeanVariance, Quantile, Risk

# The fewest rows or blocks with which an arm can win by the mean, or take a whole batch in `plan`.
# With fewer, one lucky result could decide.
LEAST_TO_WIN = 3
# The most arms that a sentence names. Beyond that, it counts the others.
_MOST_LISTED = 6


def name_of(measure: Loss | Risk) -> str:
    return _name_and_meaning(measure, minimise=False)[0]


def explained(measure: Loss | Risk, minimise: bool) -> str:
    """A sentence on what the measure means. It is empty for the mean, and for a user's measure."""
    name, meaning = _name_and_meaning(measure, minimise)
    if not meaning:
        return ""
    seeks = risk_of(measure, np.arange(3.0)) > 1 + 1e-6  # It values 0, 1 and 2 above their mean.
    return f"The {name} is {meaning}." + " So it seeks risk." * bool(seeks)


def _name_and_meaning(measure: Loss | Risk, minimise: bool) -> tuple[str, str]:
    bad, sign = ("high", "plus") if minimise else ("low", "minus")
    match measure:
        case Expectile(p=p):
            times = f"{1 / p - 1:.3g} times"
            return f"{p:g}-expectile", f"an average in which {bad} results count {times}"
        case CVaR(alpha=a):
            return f"CVaR at {a:g}", f"the average of the {bad}est {100 * a:g}% of results"
        case Quantile(alpha=a):
            return f"{a:g}-quantile", f"the result that marks off the {bad}est {100 * a:g}%"
        case Entropic(gamma=gamma):
            return "entropic risk", (
                f"an average in which a result counts {'more' if gamma < 0 else 'less'} "
                f"the {bad}er it is, by a factor of e for every {1 / abs(float(gamma)):.3g}"
            )
        case MeanVariance(weight=weight):
            return "mean–variance", f"the average, {sign} {weight:g} times the variance"
    return "mean" if is_mean(measure) else "risk", ""


def label_of(arm: Any) -> str:
    return " / ".join(map(str, arm)) if isinstance(arm, tuple) else str(arm)


def listed(arms: Collection[Any]) -> str:
    names = [label_of(arm) for arm in list(arms)[:_MOST_LISTED]]
    if len(arms) > _MOST_LISTED:
        names[-1] = f"{len(arms) - _MOST_LISTED + 1:,} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def place_of_baseline(labels: list[Any], baseline: Any) -> int:
    if baseline is not None and baseline not in labels:
        raise ValueError(f"baseline must be one of {listed(labels)}, got {baseline!r}")
    return 0 if baseline is None else labels.index(baseline)


def verdict(
    table: pd.DataFrame,
    measure: Loss | Risk,
    sign: int,
    rivals: Callable[[int, int], list[int] | None],
) -> list[str]:
    """`rivals(leader, goal)` is as in `standing`, where the goal is 0 for the mean."""
    if len(table) == 1:
        return [f"{label_of(table.index[0])} is the only arm."]
    by_mean, by_risk = (int(np.argmax(sign * table[name])) for name in ("mean", "risk"))
    lines = [standing("mean", table.index, by_mean, rivals(by_mean, 0))]
    if is_mean(measure):
        return lines
    name = name_of(measure)
    lines.append(standing(name, table.index, by_risk, rivals(by_risk, 1)))
    mean, risk = table[["mean", "risk"]].iloc[by_risk] - table[["mean", "risk"]].iloc[by_mean]
    if mean and risk:
        worse, better = ("lower", "higher")[::sign]
        lines.append(
            f"Compared with {label_of(table.index[by_mean])}, {label_of(table.index[by_risk])} has "
            f"so far been {abs(mean):.4g} {worse} on average, and {abs(risk):.4g} {better} by the "
            f"{name}."
        )
    return lines


def standing(name: str, labels: pd.Index, leader: int, rivals: list[int] | None) -> str:
    """`rivals` are the arms that the leader has not beaten, or None if it has too few to win."""
    label = label_of(labels[leader])
    if rivals is None:
        return f"By the {name}, {label} leads, but on too few observations to tell."
    if rivals:
        return f"By the {name}, the data cannot tell {label} apart from {listed(labels[rivals])}."
    return f"{label} has the best {name}."


def against_baseline(
    labels: pd.Index, base: int, measure: Loss | Risk, lows: np.ndarray, chances: Any = None
) -> list[str]:
    """Which arms beat the baseline, and by their `chances`, which fail Holm's correction."""
    names, lines = ["mean"] if is_mean(measure) else ["mean", name_of(measure)], []
    for goal, name in enumerate(names):
        beat = lows[:, goal] > 0
        who = "no arm is shown to beat"
        if beat.any():
            who = f"{listed(labels[beat])} {'beats' if beat.sum() == 1 else 'beat'}"
        lines.append(f"By the {name}, {who} the baseline, {label_of(labels[base])}.")
        if chances is None:
            continue
        order = np.argsort(-chances[:, goal], kind="stable")[: beat.sum()]
        tests = len(labels) - 1 - np.arange(len(order))
        sure = np.logical_and.accumulate((1 - chances[order, goal]) * tests <= TAIL + 1e-9)
        if not sure.all():
            doubtful = listed(labels[order[~sure]])
            lines[-1] += f" Among {len(labels) - 1} comparisons, {doubtful} may do so by chance."
    return lines


def too_little_data(
    counts: pd.DataFrame, measure: Loss | Risk, too_few: np.ndarray, missed_worst: np.ndarray
) -> list[str]:
    """The caveats on arms that have too few observations, or none in the worst blocks."""
    labels, lines = counts.index, []
    if too_few.any():
        arms = "every arm" if too_few.all() else listed(labels[too_few])
        size = "n" if counts.shape[1] == 1 else f"The number of {counts.columns[-1]} or rows"
        lines.append(
            f"{size} is too small for the {name_of(measure)} of {arms}: "
            "an arm's own intervals may be too narrow."
        )
    if missed_worst.any():
        lines.append(
            f"The worst quarter of the blocks holds no result of {listed(labels[missed_worst])}, "
            "so the true risk may be far worse than it looks."
        )
    return lines


def no_shared_block(labels: pd.Index, layout: Layout) -> list[str]:
    """The caveat on arms that share no block, if there are any."""
    if last := layout.groups.max():
        first, second = (listed(labels[layout.groups == group]) for group in (0, 1))
        return [
            f"The arms fall into {last + 1:,} groups that share no block, so they cannot all be "
            f"compared. One has {first}, and another {second}. If each block was given one arm, "
            "it is a cluster."
        ]
    pairs = np.argwhere(np.triu(~layout.meet))
    if not len(pairs):
        return []
    shown = "; ".join(listed(labels[pair]) for pair in pairs[:3])
    more = f"; {len(pairs) - 3:,} more pairs" if len(pairs) > 3 else ""
    return [f"These share no block, and are compared only by way of other arms: {shown}{more}."]


def few_shared_blocks(layout: Layout, units: str) -> list[str]:
    """The caveat on a design that is all but one of whole clusters."""
    shared, total = np.sum(layout.present.sum(axis=0) > 1), layout.present.shape[1]
    if not 0 < shared < total / 2:
        return []
    return [
        f"Of {total:,} {units}, only {shared:,} had more than one arm, and the comparison rests on "
        "those alone. If each was given one arm, label all its rows with that arm, and pass it as "
        "the cluster."
    ]
