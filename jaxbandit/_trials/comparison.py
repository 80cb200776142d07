"""All that is known of the arms of a trial, from which `compare` and `plan` make their tables."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxbandit._core.bounds import bounds_of
from jaxbandit._trials import plausible, words
from jaxbandit._trials.blocks import Additive, Layout
from jaxbandit._trials.designs import Blocks, Rows, WholeClusters, mean_interval
from jaxbandit._trials.gaps import Gap
from jaxbandit._trials.observations import Observations, recoded, rows_by_code
from jaxbandit._trials.pairs import Law
from jaxbandit._trials.plausible import FEW, Pooled
from jaxbandit.losses import Loss, check_measure, check_rewards, is_mean, without_link
from jaxbandit.risks import Risk

MEAN, RISK = 0, 1  # The two goals, which are the last axis of the arrays here.


class Comparison:
    """Higher is always better here, and `sign` turns a figure back into the user's units."""

    def __init__(
        self, observations: Observations, risk: Loss | Risk, minimise: bool, bounds: Any
    ) -> None:
        check_measure("risk", risk)
        check_rewards("the rewards", observations.rewards, risk)
        labels, arms, rewards = observations[:3]
        self.measure, self.sign = without_link(risk), -1 if minimise else 1
        pooled = Pooled.of(rewards, bounds_of(rewards, bounds), arms)
        ends = [pooled.imagined(rewards[rows]) for rows in rows_by_code(arms)]
        imagined = self.sign * np.array(ends)[:, :: self.sign]
        self.bounds = (
            min(self.sign * each for each in pooled[:2]),
            max(self.sign * each for each in pooled[:2]),
        )
        self.counts = pd.DataFrame({"n": np.bincount(arms)}, labels)
        for name, codes in {
            "blocks": observations.blocks,
            "clusters": observations.clusters,
        }.items():
            if codes is not None:
                self.counts[name] = pd.Series(codes).groupby(arms).nunique().to_numpy()
        self.groups = np.zeros(len(labels), int)  # Only arms of one group can be compared.
        self.caveats: list[str] = []
        self.units = self.counts.iloc[:, -1].to_numpy()  # How many independent ones each arm has.
        self._designs = self._designed(observations._replace(rewards=self.sign * rewards), imagined)
        self._places = pd.Series(self.groups).groupby(self.groups).cumcount().to_numpy()
        self._gap = functools.cache(self._found_gap)

        each = [self._estimated(arm) for arm in range(len(labels))]
        self.values, fragile, self.missed_worst = map(np.array, zip(*each, strict=True))
        no_spread = np.ptp(imagined, axis=1) == 0
        self.too_few = (self.units < FEW) | fragile | no_spread | self.missed_worst
        by_mean = self.units >= words.LEAST_TO_WIN
        self._may_win = np.c_[by_mean, by_mean if is_mean(self.measure) else ~self.too_few]
        self.caveats += words.too_little_data(
            self.counts, self.measure, self.too_few, self.missed_worst
        )

    def gap(self, first: int, second: int, goal: int, refined: bool = False) -> Gap:
        if first == second:
            return Gap(0.0, 0.0, 0.0, 0.5)
        if self.groups[first] != self.groups[second]:
            return Gap(np.nan, np.nan, np.nan, np.nan)
        pair = min(first, second), max(first, second)
        gap = self._gap(*pair, MEAN if is_mean(self.measure) else goal, refined)
        return gap if first < second else gap.flipped()

    def winner(self, goal: int) -> int | None:
        """The leader, if it beats each other arm. That needs no correction for their number."""
        leader, *rivals = np.argsort(-self.values[:, goal], kind="stable").tolist()
        return leader if rivals and all(self.gap(leader, b, goal).low > 0 for b in rivals) else None

    def chances(self, goal: int) -> np.ndarray:
        """Each arm's probability of being the best of its group.

        The joint bootstrap says how the gaps to the leader vary together. Each is then moved, so
        that it is positive as often as its own test says.
        """
        chances, rng = np.empty(len(self.values)), np.random.default_rng(0)
        for design, group in zip(self._designs, rows_by_code(self.groups), strict=True):
            draws, leader = design.draws[1][..., goal], self.values[group, goal].argmax()
            draws = draws + 1e-9 * (np.abs(draws).max() or 1) * rng.normal(
                size=draws.shape
            )  # Ties.
            gaps, count = draws[leader] - draws, draws.shape[1]
            normal = special.ndtri((np.arange(count) + 0.5) / count)
            ahead = np.array([self.gap(group[leader], arm, goal).chance for arm in group])
            scores = normal[gaps.argsort(axis=1).argsort(axis=1)]
            scores += special.ndtri(np.clip(ahead, 1e-12, 1 - 1e-12))[:, None]
            spreads = np.ptp(np.quantile(gaps, [0.025, 0.975], axis=1), axis=0)
            best = np.argmin(spreads[:, None] * scores, axis=0)
            chances[group] = np.bincount(best, minlength=len(group)) / count
        return chances

    def intervals(self) -> np.ndarray:
        """Of shape (2 ends, arms, 2)."""
        ends = np.empty((2, *self.values.shape))
        for arm, (group, place) in enumerate(zip(self.groups, self._places, strict=True)):
            design = self._designs[group]
            ends[:, arm] = design.draws[0][place].ends()
            # The imagined reward is needed for a tail. For a mean it only limits the bootstrap-t.
            goals = slice(None if is_mean(self.measure) else 1)
            usual = mean_interval(*design.unit_means(place))[:, None]
            ends[:, arm, goals] = np.clip(usual, *ends[:, arm, goals])
        return plausible.within(self.bounds, ends, self.values, self.measure)

    def table(self, baseline: Any = None, differences: bool = True) -> pd.DataFrame:
        labels, comparable = list(self.counts.index), self.groups.max() == 0
        base, arms = words.place_of_baseline(labels, baseline), range(len(labels))
        columns = signed_columns("", self.values, self.intervals(), self.sign)
        for name, goal in {"p_best": RISK, "p_best_mean": MEAN}.items():
            columns[name] = self.chances(goal) if comparable else np.full(len(arms), np.nan)
        gaps = np.full((len(arms), 2, 4), np.nan)
        if differences:
            gaps = np.array(
                [[self.gap(a, base, goal, True) for goal in (MEAN, RISK)] for a in arms]
            )
        columns |= signed_columns(
            "_diff", gaps[..., 0], np.moveaxis(gaps[..., 1:3], 2, 0), self.sign
        )
        table = self.counts.assign(**columns, too_few=self.too_few)

        lines = words.verdict(table, self.measure, self.sign, self._rivals) if comparable else []
        if baseline is not None:
            lines += words.against_baseline(
                table.index, base, self.measure, gaps[..., 1], gaps[..., 3]
            )
        winner = self.winner(RISK)
        table.attrs["verdict"] = "\n".join(lines + self.caveats)
        table.attrs["winner"] = None if winner is None else labels[winner]
        return table

    def _rivals(self, leader: int, goal: int) -> list[int] | None:
        """The arms that the leader has not beaten, best first. None if it has too few to win."""
        if not self._may_win[leader, goal]:
            return None
        order = np.argsort(-self.values[:, goal], kind="stable").tolist()
        return [arm for arm in order if arm != leader and not self.gap(leader, arm, goal).low > 0]

    def _found_gap(self, first: int, second: int, goal: int, refined: bool) -> Gap:
        values = self.values[[first, second], goal]
        tied = abs(values[0] - values[1]) <= 1e-12 * np.abs(values).max()
        value, places = 0.0 if tied else values[0] - values[1], self._places[[first, second]]
        gap = self._designs[self.groups[first]].gap(places[0], places[1], goal, value, refined)
        if goal == MEAN or self.measure._traits().scales:
            reach = self.bounds[1] - self.bounds[0]
            gap = gap._replace(low=max(gap.low, -reach), high=min(gap.high, reach))
        return gap.settled(*self._may_win[[first, second], goal])

    def _estimated(self, arm: int) -> tuple[np.ndarray, bool, bool]:
        design, place = self._designs[self.groups[arm]], self._places[arm]
        given = *design.laws[place][:2], design.imagined[place], design.row_weight(place)
        return *plausible.estimated(self.measure, *given), design.missed_worst[place]

    def _designed(self, observations: Observations, imagined: np.ndarray) -> list[Rows]:
        """A design for each group. This also finds the groups."""
        labels, arms, rewards, blocks, clusters = observations
        if clusters is not None and _nested(clusters, arms) and len(labels) > 1:
            if blocks is None or blocks.max() == 0 or not _nested(clusters, blocks):
                rewards = rewards if blocks is None else _levelled(observations)
                return [WholeClusters(self.measure, arms, clusters, rewards, imagined, self.bounds)]
            clusters, self.units = None, self.counts["blocks"].to_numpy()  # Blocks hold them whole.
        elif clusters is not None:
            blocks = (
                clusters if blocks is None else recoded(blocks * (clusters.max() + 1) + clusters)
            )
        if blocks is not None:
            layout = Layout.of(arms, blocks)
            self.groups, self.caveats = layout.groups, words.no_shared_block(labels, layout)
            self.caveats += words.few_shared_blocks(layout, self.counts.columns[-1])
        designs: list[Rows] = []
        for group, rows in zip(*map(rows_by_code, (self.groups, self.groups[arms])), strict=True):
            own, y, ends = recoded(arms[rows]), rewards[rows], imagined[group]
            if blocks is None or np.ptp(blocks[rows]) == 0:
                laws = [
                    Law(np.sort(y[each]), np.ones(len(each)), None) for each in rows_by_code(own)
                ]
                designs.append(Rows(self.measure, laws, ends))
            else:
                units = recoded((blocks if clusters is None else clusters)[rows])
                given = own, recoded(blocks[rows]), units, y, ends, self.bounds
                designs.append(Blocks(self.measure, *given))
        return designs


def signed_columns(
    suffix: str, values: np.ndarray, ends: np.ndarray, sign: int = 1
) -> dict[str, np.ndarray]:
    """The mean and the risk with the ends of their intervals, in the user's units."""
    parts = zip(("", "_low", "_high"), (values, *ends[::sign]), strict=True)
    signed = {end: sign * part + 0.0 for end, part in parts}  # Adding 0 turns −0 into 0.
    return {
        f"{name}{suffix}{end}": part[:, index]
        for index, name in enumerate(("mean", "risk"))
        for end, part in signed.items()
    }


def _nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    return bool(pd.Series(outer).groupby(inner).nunique().max() == 1)


def _levelled(observations: Observations) -> np.ndarray:
    """The rewards, with each cluster shifted to where it would be had it met every block."""
    _, arms, rewards, blocks, clusters = observations
    assert blocks is not None
    assert clusters is not None
    if Layout.of(arms, blocks).groups.max():
        raise ValueError("some arms share no block with the others, so they cannot be compared")
    effects = Additive.of(arms, blocks, rewards).fitted.mean(axis=0)
    met = np.bincount(clusters, effects[blocks]) / np.bincount(clusters)
    return rewards - (met - effects.mean())[clusters]
