"""Plausible values of arms that were tried in blocks, by resampling whole blocks or clusters."""

import numpy as np

from jaxbandit._core.bounds import Bounds
from jaxbandit._trials import plausible
from jaxbandit._trials.blocks import Additive
from jaxbandit._trials.pairs import Law
from jaxbandit._trials.plausible import Plausible
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

# The most units that get a bootstrap weight of their own. Further ones are dealt into these at
# random, since the cost grows with their number. With far fewer, Student's correction would widen
# the intervals.
_MOST_UNITS = 100
# How many made-up rewards stand for a block that an arm was not in. They are the means of equal
# slices of the arm's residuals. A single one would have no spread, and so hide the risk.
_STAND_INS = 8


def completed(
    model: Additive, arm: int, blocks: np.ndarray, rewards: np.ndarray, clusters: np.ndarray
) -> Law:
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
    places = np.append(blocks, np.repeat(absent, _STAND_INS))
    return Law(values[order], weights[order], clusters[places[order]])


def bootstrap_blocks(
    measure: Loss | Risk,
    model: Additive,
    laws: list[Law],
    own_rewards: list[np.ndarray],
    clusters: np.ndarray,
    imagined: np.ndarray,
    errors: np.ndarray,
    bounds: Bounds,
) -> tuple[list[Plausible], np.ndarray]:
    """Each arm's plausible values, and joint draws of shape (arms, draws, 2) that compare them.

    `laws` are `completed`, and `clusters` has that of each block. `imagined` has each arm's low and
    high imagined reward, and `errors` the draws of its error of filling.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(clusters)
    units, count = min(len(sizes), _MOST_UNITS), errors.shape[1]
    # The imagined cluster comes last, and has a unit to itself.
    unit_of = np.append(rng.permutation(len(sizes)) % units, units)
    draws = rng.standard_exponential((count, units + 1))

    def resampled(law: Law) -> np.ndarray:
        order = np.argsort(law.rewards)
        bins, centres = plausible.binned(law.rewards[order], law.weights[order])
        cells = unit_of[law.units][order] * len(centres) + bins
        masses = np.bincount(cells, law.weights[order], (units + 1) * len(centres))
        return plausible.mean_and_risk(measure, centres, draws @ masses.reshape(units + 1, -1))

    # The draws that compare arms start from the plain ones, which lack the imagined cluster, and
    # get Student's correction for the number of units. A bad year is bad for all arms, so only each
    # arm's own share of the imagined cluster is added.
    stretch = np.sqrt((units + 1) / rng.chisquare(max(units - 1, 1), (count, 1)))
    own_share, results, joint = model.own_share(), [], []
    for arm, law in enumerate(laws):
        means, error = np.bincount(clusters, model.means[arm]) / sizes, errors[arm, :, None]
        tried = len(np.unique(clusters[model.counts[arm] > 0]))
        shifts = _shifts(means, own_rewards[arm], tried, imagined[arm])
        low, high = (
            resampled(_with_imagined(law, int(extreme), shift, bounds)) + error
            for extreme, shift in zip((means.argmin(), means.argmax()), shifts, strict=True)
        )
        value = plausible.mean_and_risk(measure, law.rewards, law.weights[None])
        own = own_share * rng.choice([-0.25, 0.25], (count, 1)) * (high - low)
        results.append(Plausible(low, high))
        joint.append(value + stretch * (resampled(law) + error - value) + own)
    return results, np.stack(joint)


def _shifts(means: np.ndarray, rewards: np.ndarray, tried: int, imagined: np.ndarray) -> np.ndarray:
    """How far to shift an arm's worst cluster down, and its best up, to make the imagined ones."""
    by_one_row = np.abs(imagined - [rewards.min(), rewards.max()]) * tried / len(rewards)
    return np.maximum(plausible.distances_beyond(means), by_one_row) * [-1, 1]


def _with_imagined(law: Law, cluster: int, shift: float, bounds: Bounds) -> Law:
    """Add a copy of `cluster` as a new one, shifted as far as the bounds allow."""
    assert law.units is not None
    copied = law.units == cluster
    return Law(
        np.append(law.rewards, np.clip(law.rewards[copied] + shift, *bounds)),
        np.append(law.weights, law.weights[copied]),
        np.append(law.units, np.full(copied.sum(), law.size)),
    )
