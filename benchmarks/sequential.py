"""How often the intervals that hold at all times ever miss, and how soon they decide."""

from typing import Any

import numpy as np
from scipy import stats

import jaxbandit as jb
from benchmarks.intervals import TRIALS, truth
from jaxbandit._agent.evidence import Evidence

MEASURES = {
    "Mean": jb.losses.Mean(),
    "0.1-expectile": jb.losses.Expectile(0.1),
    "0.1-quantile": jb.risks.Quantile(0.1),
    "CVaR 0.25": jb.risks.CVaR(0.25),
}
LAWS = {  # The last three played no part in the design.
    "Beta(2, 5)": stats.beta(2, 5).ppf,
    "Beta(0.4, 0.7)": stats.beta(0.4, 0.7).ppf,
    "A rare 0": lambda u: np.where(u < 0.03, 0, 0.7 + 0.3 * u),
    "Fifths": lambda u: stats.binom(5, 0.55).ppf(u) / 5,
}


def missed(measure: Any, law: Any, trials: int = TRIALS) -> tuple[float, float]:
    """The share of streams of 1,000 that ever miss the risk, and their mean width at the end."""
    rng, value, found = np.random.default_rng(0), truth(measure, law), []
    for _ in range(trials):
        low, high = jb.confidence_sequence(measure, law(rng.random(1000)), (0, 1)).iloc[-1]
        found.append([not low - 1e-9 <= value <= high + 1e-9, high - low])
    return np.mean(found, axis=0)[0], np.nanmean(found, axis=0)[1]


def sequences() -> None:
    print(f"\n### {TRIALS:,} streams of 1,000: the share that ever miss, and the last width\n")
    print("| Measure |", " | ".join(LAWS), "|\n|---|--:|--:|--:|--:|")
    for name, measure in MEASURES.items():
        cells = ("{:.1%}, {:.3f}".format(*missed(measure, law)) for law in LAWS.values())
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def experiment(rates: np.ndarray, size: int, floor: float, late: int, rng: Any) -> Evidence:
    """The log of Thompson sampling on two coins, whose `rates` have a row for each batch.

    It is far quicker than an `Agent`. A floor of a half makes an even logger, and rewards come
    `late` batches after their choices.
    """
    arms, rewards, chances, usual = [], [], [], []
    for batch, rate in enumerate(rates):
        come = max(batch - late, 0)
        seen, paid = (np.ravel(each[:come]) for each in (arms, rewards))
        wins, losses = (np.bincount(seen.astype(int), each, 2) for each in (paid, 1 - paid))
        share = (
            np.mean(rng.beta(1 + wins, 1 + losses, (size, 256, 2)).argmax(axis=2), axis=1)
            if floor < 0.5
            else np.zeros(size)
        )
        chances.append(floor + (1 - 2 * floor) * share)
        arms.append(1 * (rng.random(size) < chances[-1]))
        rewards.append(1.0 * (rng.random(size) < rate[arms[-1]]))
        usual += [paid[-500:].mean() if come else np.nan] * size
    played, both = np.ravel(arms), np.c_[1 - np.ravel(chances), np.ravel(chances)]
    ids = np.arange(len(played))
    columns = played, np.ravel(rewards), both[ids, played], both, np.ones_like(both, bool)
    return Evidence(ids, *columns, np.array(usual), has_contexts=False)


def stops(
    rates: np.ndarray, size: int, floor: float, late: int = 0, trials: int = TRIALS
) -> np.ndarray:
    """After how many choices each experiment first names a winner, if asked after each batch."""
    rng, found = np.random.default_rng(0), []
    for _ in range(trials):
        log = experiment(rates, size, floor, late, rng)
        low, high = log.of_pair(1, 0, (0, 1), np.log(2 / 0.05))[:, ::size]
        named = np.flatnonzero((low > 0) | (high < 0))
        found.append(size * named[0] if len(named) else np.inf)
    return np.array(found)


def agent_names_a_winner(rates: np.ndarray, size: int, seed: int) -> bool:
    """The same experiment from end to end, with an `Agent` that is asked after each batch."""
    agent = jb.Agent(jb.BetaThompson(), [0, 1], seed=seed, horizon=len(rates) * size)
    rng = np.random.default_rng(seed)
    for rate in rates:
        chosen = agent.choose(size)
        agent.learn(chosen.id, rng.random(size) < rate[chosen.arm])
        if agent.verdict().attrs["winner"] is not None:
            return True
    return False


STEADY, RISING = np.full((20, 2), 0.4), np.tile(np.linspace(0.25, 0.65, 20)[:, None], 2)
EQUAL = {
    "Equal arms": (STEADY, 25, 0.0),
    "Both rise from 25% to 65%": (RISING, 25, 0.0),
    "The same, with a floor of 0.1": (RISING, 25, 0.1),
    "The same, with rewards three batches late": (RISING, 25, 0.1, 3),
}


def agent_verdicts() -> None:
    print(f"\n### `Agent.verdict` after every batch, in {TRIALS:,} experiments\n")
    for name, rates in {"steady": STEADY, "rising": RISING}.items():
        named = [agent_names_a_winner(rates, 25, seed) for seed in range(TRIALS)]
        print(f"An `Agent`, on {name} rates: a winner in {np.mean(named):.1%}", flush=True)
    for name, case in EQUAL.items():
        print(f"{name}: a winner in {np.isfinite(stops(*case)).mean():.1%}", flush=True)
    found = stops(np.tile([0.1, 0.12], (60, 1)), 200, 0.5)
    print(f"10% and 12% under an even logger: the median stop is at {np.median(found):,.0f}")
