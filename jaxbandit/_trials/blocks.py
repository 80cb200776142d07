"""Comparing arms within years or sites, which are then the units that are resampled."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from jaxbandit._trials import plausible
from jaxbandit._trials.observations import recoded, rows_by_code
from jaxbandit._trials.plausible import DRAWS, Plausible
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

# The most arms × blocks. The fit holds several dense tables of that size, of 16 MB each.
_MOST_CELLS = 2_000_000
# The most units that get a bootstrap weight of their own. Further blocks are dealt into these at
# random, since the cost grows with their number. With far fewer, Student's correction would widen
# the intervals.
_MOST_UNITS = 100
# How many made-up rewards stand for a block that an arm was not in. They are the means of equal
# slices of the arm's residuals. A single one would have no spread, and so hide the risk.
_STAND_INS = 8


class Layout(NamedTuple):
    """Which arms were in which blocks."""

    present: np.ndarray  # (arms, blocks)
    meet: np.ndarray  # (arms, arms): whether two arms share a block.
    # The number of each arm's group. Two arms are in one group if a chain of shared blocks joins
    # them, and only then can they be compared.
    groups: np.ndarray

    @classmethod
    def of(cls, arms: np.ndarray, blocks: np.ndarray) -> "Layout":
        shape = int(arms.max()) + 1, int(blocks.max()) + 1
        if shape[0] * shape[1] > _MOST_CELLS:
            raise ValueError(
                f"{shape[0]:,} arms × {shape[1]:,} blocks is over the limit of {_MOST_CELLS:,}. "
                "A block should be something that many rows share, such as a year or a site"
            )
        present = np.zeros(shape, np.float32)
        present[arms, blocks] = 1
        meet = present @ present.T > 0
        return cls(present > 0, meet, connected_components(meet)[1])


class _Additive(NamedTuple):
    """The least-squares fit of each cell's mean by an arm's effect plus a block's."""

    counts: np.ndarray  # (arms, blocks): the number of rows in each cell.
    means: np.ndarray  # Each cell's mean reward, or its fitted value if it has no rows.
    fitted: np.ndarray
    inverse: np.ndarray  # The covariance of the arms' effects, for a noise of variance 1.

    @classmethod
    def of(cls, arms: np.ndarray, blocks: np.ndarray, rewards: np.ndarray) -> "_Additive":
        shape = arms.max() + 1, blocks.max() + 1
        counts, totals = (
            np.bincount(arms * shape[1] + blocks, each, shape[0] * shape[1]).reshape(shape)
            for each in (None, rewards)
        )
        seen, means = counts > 0, totals / np.maximum(counts, 1)
        shares = seen / seen.sum(axis=0)
        # Only differences between arms are known. Adding a constant makes the matrix invertible.
        information = np.diag(seen.sum(axis=1)) - shares @ seen.T
        inverse = np.linalg.inv(information + 1 / shape[0]) - 1 / shape[0]
        effects = inverse @ np.sum(seen * (means - np.sum(shares * means, axis=0)), axis=1)
        fitted = effects[:, None] + np.sum(shares * (means - effects[:, None]), axis=0)
        return cls(counts, np.where(seen, means, fitted), fitted, inverse)

    def noise(self) -> tuple[float, int]:
        """The variance of a cell around the fit, and its degrees of freedom."""
        freedom = int(np.count_nonzero(self.counts)) - sum(self.counts.shape) + 1
        if freedom == 0:
            return float(np.var(self.means)), 1
        return np.sum((self.means - self.fitted) ** 2) / freedom, freedom

    def own_share(self) -> float:
        """The share of an arm's standard deviation over blocks that other arms do not have too."""
        whole = np.mean(np.var(self.means, axis=1, ddof=1))
        return min(np.sqrt(self.noise()[0] / whole), 1) if whole > 0 else 1

    def missed_the_worst(self) -> np.ndarray:
        """Whether each arm was in none of the worst quarter of the blocks.

        Such an arm's bad years are all filled in, by a fit in which a bad year costs every arm the
        same. Its risk then rests on that assumption, and not on its results.
        """
        effects = self.fitted.mean(axis=0)
        return self.counts[:, effects <= np.quantile(effects, 0.25)].sum(axis=1) == 0

    def errors_of_filling(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of the error in each arm's mean that comes from filling in its empty cells.

        The bootstrap treats those cells as if they had been seen, so this error is added to it.
        """
        seen, (arms, blocks) = self.counts > 0, self.counts.shape
        if seen.all():
            return np.zeros((arms, DRAWS))
        (noise, freedom), centring = self.noise(), np.eye(arms) - 1 / arms
        variances, axes = np.linalg.eigh(
            self.inverse - centring * (seen.sum(axis=1) / blocks**2) @ centring
        )
        errors = axes * np.sqrt(np.maximum(variances, 0)) @ rng.standard_normal((arms, DRAWS))
        return errors * np.sqrt(noise * freedom / rng.chisquare(freedom, DRAWS))


def bootstrap_blocks(
    measure: Loss | Risk,
    arms: np.ndarray,
    blocks: np.ndarray,
    rewards: np.ndarray,
    imagined: list[np.ndarray],
    rng: np.random.Generator,
) -> tuple[list[Plausible], np.ndarray, np.ndarray]:
    """Bootstrap whole blocks, for a group of arms that has at least two.

    Arms and blocks are numbered from 0. `imagined` has each arm's low and high imagined reward.
    Return each arm's plausible values, joint draws of shape (arms, DRAWS, 2) by which to compare
    the arms, and whether each arm missed the worst blocks.
    """
    model = _Additive.of(arms, blocks, rewards)
    count = model.counts.shape[1]
    units = min(count, _MOST_UNITS)
    # The imagined block comes last, and has a unit to itself.
    unit_of_block = np.append(rng.permutation(count) % units, units)
    draws = rng.standard_exponential((DRAWS, units + 1))
    errors, results, plain = model.errors_of_filling(rng), [], []

    def resampled(values: np.ndarray, weights: np.ndarray, places: np.ndarray) -> np.ndarray:
        order = np.argsort(values, kind="stable")
        bins, centres = plausible.binned(values[order], weights[order])
        cells = unit_of_block[places[order]] * len(centres) + bins
        masses = np.bincount(cells, weights[order], (units + 1) * len(centres))
        return plausible.mean_and_risk(measure, centres, draws @ masses.reshape(units + 1, -1))

    for arm, rows in enumerate(rows_by_code(arms)):
        law = _completed(model, arm, blocks[rows], rewards[rows])
        shifts = _shifts(model, arm, rewards[rows], imagined[arm])
        extremes = model.means[arm].argmin(), model.means[arm].argmax()
        low, high = (
            resampled(*_with_imagined_block(law, block, shift, count)) + errors[arm, :, None]
            for block, shift in zip(extremes, shifts, strict=True)
        )
        plain.append(resampled(*law) + errors[arm, :, None])
        one_row = count / len(rows)
        value, fragile = plausible.estimated(measure, *law[:2], imagined[arm], one_row)
        results.append(Plausible(value, low, high, fragile))

    # The draws that compare arms start from the plain ones, which lack the imagined block, and get
    # Student's correction for the number of blocks. A bad year is bad for all arms, so only each
    # arm's own share of the imagined block is added.
    stretch = np.sqrt((units + 1) / rng.chisquare(units - 1, (DRAWS, 1)))
    own_share, joint = model.own_share(), []
    for (value, low, high, _), each in zip(results, plain, strict=True):
        own = own_share * rng.choice([-0.25, 0.25], (DRAWS, 1)) * (high - low)
        joint.append(value + stretch * (each - value) + own)
    return results, np.stack(joint), model.missed_the_worst()


_Law = tuple[np.ndarray, np.ndarray, np.ndarray]  # Rewards, their weights, and their blocks.


def _completed(model: _Additive, arm: int, blocks: np.ndarray, rewards: np.ndarray) -> _Law:
    """An arm's sorted rewards over all blocks, weighted so that each block counts as 1.

    A block that the arm was not in is filled with the fitted value plus the arm's own residuals.
    """
    weights, residuals = 1 / model.counts[arm, blocks], rewards - model.fitted[arm, blocks]
    order = np.argsort(residuals)
    mass, total = (np.append(0, np.cumsum(each[order])) for each in (weights, weights * residuals))
    edges = np.linspace(0, mass[-1], _STAND_INS + 1)
    scatter = np.diff(np.interp(edges, mass, total)) / edges[1]
    absent = np.flatnonzero(model.counts[arm] == 0)
    values = np.append(rewards, model.fitted[arm, absent, None] + scatter)
    weights = np.append(weights, np.full(len(absent) * _STAND_INS, 1 / _STAND_INS))
    order = np.argsort(values)
    return values[order], weights[order], np.append(blocks, np.repeat(absent, _STAND_INS))[order]


def _shifts(model: _Additive, arm: int, rewards: np.ndarray, imagined: np.ndarray) -> np.ndarray:
    """How far to shift an arm's worst block down, and its best up, to make the imagined ones."""
    rows = len(rewards) / np.count_nonzero(model.counts[arm])
    by_one_row = np.abs(imagined - [rewards.min(), rewards.max()]) / rows
    return np.maximum(plausible.distances_beyond(model.means[arm]), by_one_row) * [-1, 1]


def _with_imagined_block(law: _Law, block: int, shift: float, place: int) -> _Law:
    """Add a copy of `block`, with its rewards shifted, as the block numbered `place`."""
    (values, weights, blocks), copied = law, law[2] == block
    places = np.append(blocks, np.full(copied.sum(), place))
    return np.append(values, values[copied] + shift), np.append(weights, weights[copied]), places


def adjusted_for_blocks(arms: np.ndarray, blocks: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Shift each arm's rewards to its mean over all its group's blocks, the missed ones too."""
    rewards = rewards.copy()
    for rows in rows_by_code(Layout.of(arms, blocks).groups[arms]):
        own, places = recoded(arms[rows]), recoded(blocks[rows])
        means = _Additive.of(own, places, rewards[rows]).means.mean(axis=1)
        rewards[rows] += (means - np.bincount(own, rewards[rows]) / np.bincount(own))[own]
    return rewards
