"""Each arm's mean and risk, with intervals, and how likely it is to be the best."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._trials import words
from jaxbandit._trials.blocks import Layout, bootstrap_blocks
from jaxbandit._trials.observations import Observations, recoded, rows_by_code
from jaxbandit._trials.plausible import DRAWS, FEW, Plausible, Pooled, bootstrap_rows
from jaxbandit.losses import Loss, check_measure, check_rewards, is_mean, without_link
from jaxbandit.risks import Risk


def compare(
    frame: pd.DataFrame,
    *,
    arm: Any,
    reward: Hashable,
    risk: Loss | Risk,
    block: Any = None,
    minimise: bool = False,
    baseline: Any = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Compare the arms of a trial by their mean and their risk, and say how sure that is.

    The intervals come from a Bayesian bootstrap that imagines one more reward, beyond those seen.
    A plain bootstrap would be too sure of the tail. The rows must be a fair sample: for the log of
    a policy that looked at contexts, use `evaluate`.

    Args:
        frame: The results so far, one observation a row. A row that lacks a value in a column in
            use is left out, with a warning.
        arm: The column of treatments, or a list of columns whose combinations are the arms.
        reward: The column of results.
        risk: The risk measure: one from `risks`, such as `risks.CVaR(0.25)`, or a loss, such as
            `losses.Expectile(0.1)` or `losses.Mean()`.
        block: A column, or a list of them, of what rows share, such as the year and the site. Arms
            are then compared within blocks, and whole blocks are resampled.
        minimise: If true, lower results are better, and the risk looks at the high ones.
        baseline: The arm from which differences are taken. By default, the first in sorted order.
        seed: The seed of the resampling.

    Returns:
        A frame with a row for each arm. `mean` and `risk` have 95% intervals, from `_low` to
        `_high`, and so do their differences from the baseline, `mean_diff` and `risk_diff`.
        `p_best` and `p_best_mean` are the probabilities that the arm has the best risk, and the
        best mean. `n` counts its rows, and `blocks` its blocks, if there are any. `too_few` marks
        an arm that has too few for its intervals to be trusted, which also brings a warning.
        `table.attrs["verdict"]` says all this in words, and names a winner only at a probability
        of 97.5% or more.

    Examples:
        The new seed yields more on average, but less in the worst quarter of its plots.

        >>> import jaxbandit as jb
        >>> import pandas as pd
        >>> crop = pd.DataFrame({"seed": ["old", "new"] * 20, "tonnes": [4, 2, 5, 9] * 10})
        >>> table = jb.compare(crop, arm="seed", reward="tonnes", risk=jb.risks.CVaR(0.25))
        >>> table[["mean", "risk"]].round(3).to_dict("index")
        {'new': {'mean': 5.5, 'risk': 2.0}, 'old': {'mean': 4.5, 'risk': 4.0}}
    """
    comparison = Comparison.of(Observations.of(frame, arm, reward, block), risk, minimise, seed)
    table = comparison.table(baseline)
    for caveat in comparison.caveats:
        warnings.warn(caveat, stacklevel=2)
    return table


class Comparison(NamedTuple):
    """The bootstrap of every arm, from which `compare` and `plan` make their tables.

    Higher is always better here, and `sign` turns a figure back into the user's units. A last axis
    of 2 is the mean, then the risk.
    """

    counts: pd.DataFrame  # Each arm's `n`, and its `blocks` if there are any, by its label.
    measure: Loss | Risk
    sign: int
    groups: np.ndarray  # Each arm's group, as in `Layout`. Without blocks there is only one.
    values: np.ndarray  # (arms, 2)
    intervals: np.ndarray  # (2 ends, arms, 2)
    joint_draws: np.ndarray  # (arms, DRAWS, 2), by which the arms of one group are compared.
    too_few: np.ndarray
    missed_worst: np.ndarray  # Whether an arm's risk rests on bad blocks that it was never in.
    caveats: list[str]

    @classmethod
    def of(
        cls, observations: Observations, risk: Loss | Risk, minimise: bool, seed: int
    ) -> "Comparison":
        check_measure("risk", risk)
        checks.integer("seed", seed)
        check_rewards("the rewards", observations.rewards, risk)
        labels, arms, rewards, blocks = observations
        measure, sign = without_link(risk), -1 if minimise else 1
        rng, rows = np.random.default_rng(seed % 2**64), rows_by_code(arms)
        pooled = Pooled.of(rewards, arms)
        imagined = [sign * pooled.imagined(rewards[each])[::sign] for each in rows]
        rewards = sign * rewards

        counts = pd.DataFrame({"n": np.bincount(arms)}, labels)
        groups, caveats = np.zeros(len(rows), int), []
        if blocks is not None:
            layout = Layout.of(arms, blocks)
            counts["blocks"] = layout.present.sum(axis=1)
            groups, caveats = layout.groups, words.no_shared_block(labels, layout)

        found: dict[int, Plausible] = {}
        joint, missed_worst = np.empty((len(rows), DRAWS, 2)), np.zeros(len(rows), bool)
        for group in rows_by_code(groups):
            chosen = np.concatenate([rows[arm] for arm in group])
            if blocks is not None and np.ptp(blocks[chosen]) > 0:
                own = recoded(arms[chosen]), recoded(blocks[chosen]), rewards[chosen]
                ends = [imagined[arm] for arm in group]
                results, joint[group], missed = bootstrap_blocks(measure, *own, ends, rng)
                found.update(zip(group, results, strict=True))
                missed_worst[group] = not is_mean(measure) and missed
                continue
            for arm in group:
                y = rewards[rows[arm]]
                found[arm] = each = bootstrap_rows(measure, y, np.ones_like(y), imagined[arm], rng)
                joint[arm] = np.where(rng.random((DRAWS, 1)) < 0.5, each.low, each.high)

        stacked = Plausible(*map(np.stack, zip(*map(found.get, range(len(rows))), strict=True)))
        floor, ceiling = (sign * pooled.floor, sign * pooled.ceiling)[::sign]
        intervals = stacked.interval(floor, ceiling, measure)
        no_spread = np.ptp(imagined, axis=1) == 0
        too_few = (words.units_of(counts) < FEW) | stacked.fragile | no_spread | missed_worst
        caveats += words.too_little_data(counts, measure, too_few, missed_worst)
        figures = stacked.value, intervals, joint, too_few, missed_worst
        return cls(counts, measure, sign, groups, *figures, caveats)

    def chances(self) -> np.ndarray:
        """Each arm's probability of being the best of its group, by the mean and by the risk."""
        chances = np.empty_like(self.values)
        for group in rows_by_code(self.groups):
            draws = self.joint_draws[group]
            best = draws.max(axis=0)
            leads = draws >= best - 1e-12 * np.abs(best)  # Arms that tie but for rounding share.
            chances[group] = np.mean(leads / leads.sum(axis=0), axis=1)
        return chances

    def table(self, baseline: Any = None) -> pd.DataFrame:
        labels, comparable = list(self.counts.index), self.groups.max() == 0
        if baseline is not None and baseline not in labels:
            raise ValueError(f"baseline must be one of {words.listed(labels)}, got {baseline!r}")
        base = 0 if baseline is None else labels.index(baseline)
        gaps = self.values - self.values[base]
        low, high = np.quantile(self.joint_draws - self.joint_draws[base], [0.025, 0.975], axis=1)
        differences = np.stack([gaps, np.minimum(low, gaps), np.maximum(high, gaps)])
        differences[:, self.groups != self.groups[base]] = np.nan

        chances = self.chances() if comparable else np.full_like(gaps, np.nan)
        columns = self._columns("", self.values, self.intervals)
        columns |= {"p_best": chances[:, 1], "p_best_mean": chances[:, 0]}
        columns |= self._columns("_diff", differences[0], differences[1:])
        table = self.counts.assign(**columns, too_few=self.too_few)
        verdict = words.verdict(table, self.measure, self.sign) if comparable else []
        table.attrs["verdict"] = "\n".join(verdict + self.caveats)
        return table

    def _columns(self, suffix: str, values: np.ndarray, ends: np.ndarray) -> dict[str, np.ndarray]:
        """The mean and the risk with the ends of their intervals, in the user's units."""
        parts = zip(("", "_low", "_high"), (values, *ends[:: self.sign]), strict=True)
        signed = {end: self.sign * part + 0.0 for end, part in parts}  # Adding 0 turns −0 into 0.
        return {
            f"{name}{suffix}{end}": part[:, index]
            for index, name in enumerate(("mean", "risk"))
            for end, part in signed.items()
        }
