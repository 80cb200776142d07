"""Which arms were in which blocks, and the additive model of arms and blocks."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from jaxbandit._trials.observations import recoded, rows_by_code
from jaxbandit._trials.plausible import draws_for

# The most arms × blocks. The fit holds several dense tables of that size, of 16 MB each.
_MOST_CELLS = 2_000_000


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


class Additive(NamedTuple):
    """The least-squares fit of each cell's mean by an arm's effect plus a block's."""

    counts: np.ndarray  # (arms, blocks): the number of rows in each cell.
    means: np.ndarray  # Each cell's mean reward, or its fitted value if it has no rows.
    fitted: np.ndarray
    inverse: np.ndarray  # The covariance of the arms' effects, for a noise of variance 1.

    @classmethod
    def of(cls, arms: np.ndarray, blocks: np.ndarray, rewards: np.ndarray) -> "Additive":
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

    def contrast(self, first: int, second: int) -> np.ndarray:
        """The weight of each cell's mean in the difference of two arms' effects."""
        seen, pull = self.counts > 0, self.inverse[first] - self.inverse[second]
        return seen * (pull[:, None] - pull @ seen / seen.sum(axis=0))

    def own_share(self) -> float:
        """The share of an arm's standard deviation over blocks that other arms do not have too."""
        if 1 in self.means.shape:
            return 1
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
        draws = draws_for(arms)
        if seen.all():
            return np.zeros((arms, draws))
        (noise, freedom), centring = self.noise(), np.eye(arms) - 1 / arms
        variances, axes = np.linalg.eigh(
            self.inverse - centring * (seen.sum(axis=1) / blocks**2) @ centring
        )
        errors = axes * np.sqrt(np.maximum(variances, 0)) @ rng.standard_normal((arms, draws))
        return errors * np.sqrt(noise * freedom / rng.chisquare(freedom, draws))


def adjusted_for_blocks(arms: np.ndarray, blocks: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Shift each arm's rewards to its mean over all its group's blocks, the missed ones too."""
    rewards = rewards.copy()
    for rows in rows_by_code(Layout.of(arms, blocks).groups[arms]):
        own, places = recoded(arms[rows]), recoded(blocks[rows])
        means = Additive.of(own, places, rewards[rows]).means.mean(axis=1)
        rewards[rows] += (means - np.bincount(own, rewards[rows]) / np.bincount(own))[own]
    return rewards
