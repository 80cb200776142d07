"""The three ways in which arms can have been tried: on rows, in blocks, and on whole clusters.

Each design serves a group of arms that can be compared, numbered from 0. Higher is better, and a
last axis of 2 is the mean, then the risk.
"""

from functools import cached_property, partial

import numpy as np
from scipy import special, stats

from jaxbandit._core.bounds import Bounds
from jaxbandit._trials import plausible
from jaxbandit._trials.block_bootstrap import bootstrap_blocks, completed
from jaxbandit._trials.blocks import Additive
from jaxbandit._trials.gaps import TAIL, Gap
from jaxbandit._trials.observations import recoded, rows_by_code
from jaxbandit._trials.pairs import Law, Pair
from jaxbandit._trials.permutation import permuted, relabellings
from jaxbandit._trials.plausible import DRAWS, Plausible, bootstrap_rows
from jaxbandit._trials.spreads import least_lead, wider_side
from jaxbandit.losses import Loss, Mean, is_mean
from jaxbandit.risks import Quantile, Risk

# With fewer relabellings than these, a permutation test is too coarse for its level. Six blocks
# have 64, and five rows an arm have 252.
_FEW_IN_BLOCKS, _FEW_OF_ROWS = 64, 200
# Student's law serves from this many units an arm. Skew cancels between arms of about one size, so
# for them it serves much sooner.
_MANY, _MANY_IF_EVEN, _EVEN = 5000, 300, 1.25
# With more arms than this, whose pairs hold more rows than this in all, permutations take minutes.
_MOST_ARMS_IN_TESTS, _MOST_ROWS_IN_TESTS = 20, 200_000
_MOST_RESAMPLED = 200  # Beyond so many values, the bootstrap-t narrows an interval by little.
# Two arms whose cells scatter more than the others' do get their own error. This is the chance that
# it happens to any arm of a table for no reason.
_UNEQUAL = 0.01


class Rows:
    """Independent rows."""

    def __init__(self, measure: Loss | Risk, laws: list[Law], imagined: np.ndarray) -> None:
        self.measure, self.laws, self.imagined = measure, laws, imagined
        self.missed_worst = np.zeros(len(laws), bool)

    @cached_property
    def draws(self) -> tuple[list[Plausible], np.ndarray]:
        """Each arm's plausible values, and joint draws of shape (arms, draws, 2)."""
        rng, count = np.random.default_rng(0), plausible.draws_for(len(self.laws))
        laws = zip(self.laws, self.imagined, strict=True)
        each = [
            bootstrap_rows(self.measure, *law[:2], ends, rng, count=count) for law, ends in laws
        ]
        return each, np.stack([np.where(rng.random((count, 1)) < 0.5, *both) for both in each])

    def unit_means(self, arm: int) -> tuple[np.ndarray, float]:
        """Independent values with the arm's mean, and a variance of that mean which they miss."""
        return self.laws[arm].rewards, 0.0

    def row_weight(self, arm: int) -> float:
        return float(self.laws[arm].weights.mean())

    def gap(self, first: int, second: int, goal: int, value: float, refined: bool) -> Gap:
        """With `refined`, the ends are right far from 0 too. Their signs stay the same."""
        pair, measure = self._pair(first, second, goal), self.measure if goal else Mean()
        small, large = sorted([pair.first.size, pair.second.size])
        arms, rows = len(self.laws), len(pair.first.rewards) + len(pair.second.rewards)
        too_slow = arms > _MOST_ARMS_IN_TESTS and arms * rows > _MOST_ROWS_IN_TESTS
        mostly_equal = any(_mostly_equal(law.rewards) for law in pair[:2])
        reach = np.ptp(self.imagined[[first, second]]) + abs(value)
        resampled = partial(self._resampled, first, second, goal, value)

        def is_flat(gap: Gap) -> bool:
            return gap.high - gap.low < 1e-6 * reach

        if too_slow or relabellings(pair) < (_FEW_IN_BLOCKS if pair.paired else _FEW_OF_ROWS):
            if not is_mean(measure) or small < 2:
                return resampled()
            gap = tested = pair.welch(measure, value)
        elif small >= (_MANY_IF_EVEN if large <= _EVEN * small else _MANY):
            gap = tested = pair.welch(measure, value)
            if not is_mean(measure):  # Its standard error sees only the smooth part of a risk.
                gap = gap.no_surer_than(resampled())
        else:
            gap = tested = permuted(pair, measure, value, arms)
            if refined and measure._traits().residual_only:
                gap = gap.moved_to(permuted(pair, measure, value, arms, shift=value))
            if refined and (is_flat(gap) or not is_mean(measure)):  # A tail may not have shown.
                gap = gap.moved_to(gap.no_surer_than(resampled()))
            wider = 0 if mostly_equal else wider_side(pair)
            # If the wider arm is also the smaller, the test is too bold on both sides.
            both = wider * (pair.second.size - pair.first.size) > 0
            if (both or wider > 0) and (refined or gap.low > 0):
                gap = self._wary(first, second, goal, gap)
            if (both or wider < 0) and (refined or gap.high < 0):
                gap = self._wary(second, first, goal, gap.flipped()).flipped()
        if measure._traits().scales:
            gap = gap._replace(low=max(gap.low, -reach), high=min(gap.high, reach))
        # Where most rewards are equal, as for revenue, the rare ones may not have shown yet.
        if is_flat(tested) or (mostly_equal and not pair.paired) or _may_jump(measure, pair):
            gap = gap.no_surer_than(resampled())
        if is_mean(measure) and all(_is_coin(law, self.imagined[first]) for law in pair[:2]):
            return gap._replace(chance=_chance_of_better_coin(*pair[:2], self.imagined[first, 1]))
        return gap

    def _wary(self, first: int, second: int, goal: int, gap: Gap) -> Gap:
        """With a lower end that allows for unequal spreads, but for no worse than is imagined."""
        pair, measure = self._pair(first, second, goal), self.measure if goal else Mean()
        low = least_lead(pair, measure, len(self.laws), self.imagined[[first, second]])
        if low < gap.low:
            worst = self.draws[0][first].low - self.draws[0][second].high
            low = max(low, np.quantile(worst[:, goal], TAIL))
        return gap._replace(low=min(gap.low, low))

    def _pair(self, first: int, second: int, goal: int) -> Pair:
        return Pair(self.laws[first], self.laws[second], paired=False)

    def _resampled(self, first: int, second: int, goal: int, value: float) -> Gap:
        draws = self.draws[1][first, :, goal] - self.draws[1][second, :, goal]
        return Gap.of_draws(value, draws, draws)


class Blocks(Rows):
    """Arms that meet in blocks. Each block lies in one cluster, which is the unit of evidence."""

    def __init__(
        self,
        measure: Loss | Risk,
        arms: np.ndarray,
        blocks: np.ndarray,
        clusters: np.ndarray,
        rewards: np.ndarray,
        imagined: np.ndarray,
        bounds: Bounds,
    ) -> None:
        self.model, self.bounds = Additive.of(arms, blocks, rewards), bounds
        self.clusters = np.zeros(blocks.max() + 1, int)  # That of each block.
        self.clusters[blocks] = clusters
        self.own_rewards = [rewards[rows] for rows in rows_by_code(arms)]
        laws = [
            completed(self.model, arm, blocks[rows], rewards[rows], self.clusters)
            for arm, rows in enumerate(rows_by_code(arms))
        ]
        super().__init__(measure, laws, imagined)
        self.missed_worst = self.model.missed_the_worst() & (not is_mean(measure))

    @cached_property
    def draws(self) -> tuple[list[Plausible], np.ndarray]:
        given = self.laws, self.own_rewards, self.clusters, self.imagined, self._filling
        return bootstrap_blocks(self.measure, self.model, *given, self.bounds)

    @cached_property
    def _filling(self) -> np.ndarray:
        return self.model.errors_of_filling(np.random.default_rng(1))

    @cached_property
    def _noise(self) -> tuple[float, int]:
        return self.model.noise()

    def unit_means(self, arm: int) -> tuple[np.ndarray, float]:
        cells = self.model.means[arm]
        totals = np.bincount(self.clusters, cells - cells.mean())
        filling = np.quantile(np.abs(self._filling[arm]), 1 - 2 * TAIL) / stats.norm.isf(TAIL)
        return cells.mean() + totals * len(totals) / len(cells), filling**2

    def row_weight(self, arm: int) -> float:
        return len(self.clusters) / len(self.own_rewards[arm])

    def gap(self, first: int, second: int, goal: int, value: float, refined: bool) -> Gap:
        shared = self.model.counts[[first, second]].all(axis=0)
        if goal and not is_mean(self.measure):
            if not shared.all():
                return self._resampled(first, second, goal, value)
            return super().gap(first, second, goal, value, refined)
        gap = self._additive(first, second, value)
        differences = (self.model.means[first] - self.model.means[second])[shared]
        reach = np.ptp(self.imagined[[first, second]])
        zeros = np.abs(differences) <= 1e-12 * reach
        stepped = np.all(zeros | np.isclose(np.abs(differences), reach))  # As for yes or no.
        if not shared.any():
            return gap
        if zeros.mean() < 0.5 and not stepped:
            if gap.high - gap.low > 1e-9 * reach:
                return gap
            reach = abs(value)  # They differ by the same in every block.
        units = recoded(self.clusters[shared])
        sizes = np.bincount(units)
        seen = np.bincount(units, differences) / sizes, sizes / sizes.mean()

        def imagining(difference: float) -> Gap:
            rng = np.random.default_rng(0)
            lows, highs = bootstrap_rows(Mean(), *seen, difference * np.r_[-1, 1], rng)
            return gap.no_surer_than(Gap.of_draws(value, lows[:, 0], highs[:, 0]))

        # Blocks in which the arms agree say little of their spread. The test imagines one in which
        # they differ as much as they ever did, which for yes or no gives the sign test.
        widest = imagining(reach)
        tested = widest if zeros.all() else imagining(np.abs(differences).max())
        return tested._replace(
            low=tested.low if tested.low > 0 else widest.low,
            high=tested.high if tested.high < 0 else widest.high,
        )

    def _additive(self, first: int, second: int, value: float) -> Gap:
        """By the additive model's pooled error, unless clusters or the pair call for another."""
        contrast, (noise, freedom) = self.model.contrast(first, second), self._noise
        residuals = self.model.means - self.model.fitted
        scores, information = (
            np.bincount(self.clusters, np.sum(contrast * each, axis=0))
            for each in (residuals, contrast)
        )
        # The cluster-robust variance, corrected for leverage as by Bell and McCaffrey (2002). On
        # complete blocks it is that of the paired t test.
        leverages, pooled = information / information.sum(), noise * information.sum()
        own = np.sum(scores**2 / np.maximum(1 - leverages, 1e-9))
        own_freedom = max(1 / np.sum(leverages**2) - 1, 1)
        clustered = len(scores) < len(self.clusters)
        by_chance = stats.chi2.isf(_UNEQUAL / len(self.laws), own_freedom) / own_freedom
        if clustered or own > pooled * by_chance:
            return Gap.student(value, np.sqrt(own), own_freedom)
        return Gap.student(value, np.sqrt(pooled), freedom)

    def _pair(self, first: int, second: int, goal: int) -> Pair:
        return Pair(self.laws[first], self.laws[second], paired=True)


class WholeClusters(Rows):
    """Each cluster was given one arm. Every cluster counts equally, however many rows it has."""

    def __init__(
        self,
        measure: Loss | Risk,
        arms: np.ndarray,
        clusters: np.ndarray,
        rewards: np.ndarray,
        imagined: np.ndarray,
        bounds: Bounds,
    ) -> None:
        self.alone = []
        for arm, rows in enumerate(rows_by_code(arms)):
            own = recoded(clusters[rows])
            given = rewards[rows], imagined[[arm]], bounds
            self.alone.append(Blocks(measure, 0 * own, own, own, *given))
        super().__init__(measure, [each.laws[0] for each in self.alone], imagined)

    @cached_property
    def draws(self) -> tuple[list[Plausible], np.ndarray]:
        rng = np.random.default_rng(0)  # Shuffling makes the arms' draws independent.
        each, joint = zip(*(arm.draws for arm in self.alone), strict=True)
        return [own[0] for own in each], np.stack([rng.permutation(own[0]) for own in joint])

    def unit_means(self, arm: int) -> tuple[np.ndarray, float]:
        return self.alone[arm].unit_means(0)

    def _pair(self, first: int, second: int, goal: int) -> Pair:
        if goal and not is_mean(self.measure):
            return super()._pair(first, second, goal)
        means = (np.sort(self.unit_means(arm)[0]) for arm in (first, second))
        return Pair._make([*(Law(each, np.ones_like(each), None) for each in means), False])


def mean_interval(values: np.ndarray, further_variance: float) -> np.ndarray:
    """The 95% bootstrap-t interval for a mean (Efron, 1982), but no narrower than Student's.

    An end is infinite where the values are too few, or too often equal, to say.
    """
    n = len(values)
    if not plausible.FEW <= n <= _MOST_RESAMPLED or _mostly_equal(values):
        return np.array([-np.inf, np.inf])
    mean, error = values.mean(), values.std(ddof=1) / np.sqrt(n)
    resamples = np.sort(values)[np.random.default_rng(0).integers(n, size=(DRAWS, n))]
    errors = np.maximum(resamples.std(axis=1, ddof=1) / np.sqrt(n), 1e-9 * error)
    ratios = np.quantile((resamples.mean(axis=1) - mean) / errors, [1 - TAIL, TAIL])
    reaches = np.maximum(np.abs(ratios), stats.t.isf(TAIL, n - 1)) * error
    return mean + np.hypot(reaches, stats.norm.isf(TAIL) * np.sqrt(further_variance)) * [-1, 1]


def _mostly_equal(values: np.ndarray) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    return bool(counts.max() >= max(len(values) / 2, min(len(values), 3)))


def _may_jump(measure: Loss | Risk, pair: Pair) -> bool:
    """A quantile of tied rewards has no standard error, and a user's own measure may hide one."""
    unknown = not any(measure._traits())
    tied = any(np.any(np.diff(law.rewards) == 0) for law in pair[:2])
    return tied and (unknown or isinstance(measure, Quantile))


def _is_coin(law: Law, imagined: np.ndarray) -> bool:
    return (
        law.units is None and bool(np.isin(law.rewards, imagined).all()) and np.ptp(imagined) == 1
    )


def _chance_of_better_coin(first: Law, second: Law, head: float) -> float:
    """Under uniform priors. The integral goes over the quantiles of the better known coin."""
    if first.size < second.size:
        return 1 - _chance_of_better_coin(second, first, head)
    ours, its = (
        [1 + np.sum(law.rewards == head), 1 + np.sum(law.rewards != head)]
        for law in (first, second)
    )
    nodes, weights = special.roots_hermitenorm(24)
    values = special.betaincinv(*ours, special.ndtr(nodes))
    return float(weights @ special.betainc(*its, values) / weights.sum())
