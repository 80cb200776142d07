"""The bootstrap-t for arms of one shape and unequal spreads (Davison and Hinkley, 1997, §3.3).

A sample that has missed its bad tail looks both better and surer than it is. Between arms of one
law that cancels, but an arm that is wider than its rival wins too often by it. A permutation test
cannot see that, since it mixes the arms. Here each keeps its spread, and both show the tail.
"""

import numpy as np

from jaxbandit._trials.pairs import TIE, Cells, Law, Pair
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

# The wider arm must pass this as well as the permutation test. It was chosen on the Gaussian,
# lognormal and Gumbel laws: 2.5% costs too much power, and 5% lets over a tenth of such arms win.
# `python -m benchmarks power unequal_spreads` measures both.
_TAIL = 0.03


def wider_side(pair: Pair) -> int:
    """1 if the first arm is the wider, −1 if the second is, and 0 if neither."""
    first, second = map(_spread, pair[:2])
    return 0 if abs(first - second) <= TIE * first else 1 if first > second else -1


def least_lead(pair: Pair, measure: Loss | Risk, pairs: int, limits: np.ndarray) -> float:
    """A lower end for the first arm's lead. No arm is dealt a reward beyond its two `limits`.

    A windfall widens an arm, but says nothing of its bad tail. So it may do without its windfalls.
    """
    rewards = pair.first.rewards
    lower, upper = np.quantile(rewards, [0.25, 0.75])
    fence = upper + 3 * (upper - lower)  # Tukey's, for what is far out.
    lead = _least_lead(pair, measure, pairs, limits)
    if not upper < fence < rewards[-1]:
        return lead
    modest = pair._replace(first=pair.first._replace(rewards=np.minimum(rewards, fence)))
    return max(lead, _least_lead(modest, measure, pairs, limits))


def _least_lead(pair: Pair, measure: Loss | Risk, pairs: int, limits: np.ndarray) -> float:
    observed = pair.observed(measure)
    centres, spreads = observed.risks, np.array([[_spread(law)] for law in pair[:2]])
    first, second = (  # Rounded, so that the same residuals tie in any units.
        law._replace(rewards=np.round((law.rewards - centre) / spread, 9))
        for law, centre, spread in zip(pair[:2], centres, spreads, strict=True)
    )
    cells = Cells.of(Pair(first, second, pair.paired), merge=True)
    rewards = np.clip(centres + spreads * cells.rewards, limits[:, :1], limits[:, 1:])
    estimates = cells.estimates(measure, *_resampled(cells, cells.draws(pairs)), rewards)
    ratios = estimates.ratios(truth=np.subtract(*estimates.risks[:, 0]))[1:]
    return (centres[0] - centres[1] - np.quantile(ratios, 1 - _TAIL) * observed.errors).item()


def _spread(law: Law) -> float:
    return float(np.sqrt(np.cov(law.rewards, aweights=law.weights, ddof=0)))


def _resampled(cells: Cells, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's copies of each cell. The first deal gives it all of them, which is its truth."""
    rng, shares = np.random.default_rng(0), cells.copies / cells.copies.sum()

    def dealt(law: Law) -> np.ndarray:
        return np.vstack([cells.copies, rng.multinomial(law.size, shares, draws - 1)])

    first = dealt(cells.pair.first)
    return first, cells.partners(first) if cells.pair.paired else dealt(cells.pair.second)
