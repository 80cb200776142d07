"""How often `compare` names a winner, falsely and rightly, beside the textbook tests."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import jaxbandit as jb
from benchmarks.intervals import FRESH_LAWS, LAWS, MEASURES, TRIALS, truth
from jaxbandit._trials.comparison import MEAN, RISK, Comparison
from jaxbandit._trials.observations import Observations, recoded

Law = Callable[[np.ndarray], np.ndarray]
ALL_LAWS = LAWS | FRESH_LAWS
GOALS = {"Mean": jb.losses.Mean(), **MEASURES}
POWER_TRIALS, SPREAD_TRIALS = 4000, 2000  # Some of these figures lie near their limits.


class Design(NamedTuple):
    sizes: tuple[int, ...]  # Each arm's rows, or its blocks or clusters.
    layout: str = ""

    def __str__(self) -> str:
        even = len(set(self.sizes)) == 1
        sizes = (
            f"{len(self.sizes)} × {self.sizes[0]}" if even else " and ".join(map(str, self.sizes))
        )
        return f"{sizes} {self.layout}".strip()

    def drawn(self, law: Law, rng: np.random.Generator) -> pd.DataFrame:
        arms = np.repeat(np.arange(len(self.sizes)), self.sizes)
        places = np.concatenate([np.arange(size) for size in self.sizes])
        frame = pd.DataFrame({"arm": arms, "y": law(rng.random(len(arms)))})
        if "blocks" in self.layout:
            frame = frame.assign(block=places, y=frame.y + 2 * rng.normal(size=len(arms))[places])
        if "missing" in self.layout:
            return frame[(rng.random(len(arms)) > 1 / 3) | (places == 0)]
        if self.layout == "years of 8 sites":
            years = rng.normal(size=len(arms))[places] + 0.5 * rng.normal(size=len(arms))
            frame = frame.assign(cluster=places, y=years).merge(
                pd.Series(range(8), name="block"), "cross"
            )
            return frame.assign(y=frame.y + frame.block / 4 + law(rng.random(len(frame))))
        if self.layout == "whole clusters":
            frame = frame.assign(cluster=frame.index).loc[
                frame.index.repeat(rng.integers(3, 12, len(arms)))
            ]
            return frame.assign(y=frame.y + law(rng.random(len(frame))))
        return frame


def comparison(frame: pd.DataFrame, measure: Any) -> Comparison:
    """That of `compare`, which works out only what it is asked for."""
    shared = (frame[name].to_numpy() if name in frame else None for name in ("block", "cluster"))
    blocks, clusters = (None if each is None else recoded(each) for each in shared)
    arms, rewards = frame.arm.to_numpy(), frame.y.to_numpy()
    observed = Observations(pd.RangeIndex(arms.max() + 1), arms, rewards, blocks, clusters)
    return Comparison(observed, measure, False, None)


def winners(frame: pd.DataFrame) -> list[int | None]:
    """By the textbook, and then by each of `GOALS`."""
    found = [comparison(frame, each) for each in MEASURES.values()]
    return [textbook(frame), found[0].winner(MEAN), *(each.winner(RISK) for each in found)]


def textbook(frame: pd.DataFrame) -> int | None:
    """By the means: Welch's test for two arms, and Tukey's for more or in complete blocks.

    It knows no clusters, so each site in each year is a block.
    """
    if {"block", "cluster"} <= set(frame):
        frame = frame.assign(block=8 * frame.cluster + frame.block)
    means, (count, rows) = frame.groupby("arm").y.mean(), (frame.arm.nunique(), len(frame))
    if count == 2 and "block" not in frame:
        p = stats.ttest_ind(*(y for _, y in frame.groupby("arm").y), equal_var=False).pvalue
        return int(means.idxmax()) if p < 0.05 else None
    residuals, freedom = frame.y - means[frame.arm].to_numpy(), rows - count
    if "block" in frame:
        residuals -= residuals.groupby(frame.block).transform("mean")
        freedom -= frame.block.nunique() - 1
    lead = -means.nlargest(2).diff().iloc[1] / np.sqrt(
        np.sum(residuals**2) / freedom * count / rows
    )
    return int(means.idxmax()) if lead > _tukey(count, freedom) else None


_tukey = functools.cache(lambda count, freedom: stats.studentized_range.isf(0.05, count, freedom))


def named(design: Design, law: Law, last: Any = None, trials: int = TRIALS) -> np.ndarray:
    """How often `winners` are named. With `last` to change the last arm, how often that is."""
    rng, found, best = np.random.default_rng(1), [], len(design.sizes) - 1
    for _ in range(trials):
        frame = design.drawn(law, rng)
        if last is not None:
            frame["y"] = frame.y.mask(frame.arm == best, last(frame.y))
        found.append(
            [each is not None if last is None else each == best for each in winners(frame)]
        )
    return np.mean(found, axis=0)


def with_spread(design: Design, law: Law, trials: int = SPREAD_TRIALS) -> np.ndarray:
    """How often `winners` are named between arms of equal risks, the last 3 times as wide."""
    rng, found = np.random.default_rng(1), []
    truths = [truth(measure, law) for measure in GOALS.values()]
    for _ in range(trials):
        frame = Design(design.sizes).drawn(law, rng)
        if design.layout:  # The blocks add nothing, or the risks would no longer be equal.
            frame["block"] = frame.groupby("arm").cumcount()
        frames = [frame.assign(y=frame.y + 2 * frame.arm * (frame.y - each)) for each in truths]
        ours = (each.winner(RISK) for each in map(comparison, frames, GOALS.values()))
        found.append([each is not None for each in (textbook(frames[0]), *ours)])
    return np.mean(found, axis=0)


EQUAL = [
    *(Design(sizes) for sizes in [(4, 4), (8, 8), (200, 200), (300, 30), (8,) * 5, (6,) * 50]),
    *(Design(sizes, "blocks") for sizes in [(4,) * 6, (16, 16)]),
    Design((12,) * 3, "blocks, a third missing"),
    Design((5, 5), "years of 8 sites"),
    Design((10, 6), "whole clusters"),
]
UNEQUAL = [Design((16, 16)), Design((16, 16), "blocks"), Design((30, 10)), Design((8, 8))]
# The design, the law, what makes the last arm better, and the power that a studentised permutation
# test had in an independent simulation.
BETTER: dict[str, tuple[Design, str, Any, tuple[float, ...]]] = {
    "1.5 higher": (Design((8, 8)), "Gaussian", lambda y: y + 1.5, (0.79, 0.51, 0.43)),
    "1 higher": (Design((16, 16)), "Gaussian", lambda y: y + 1, (0.80, 0.54, 0.43)),
    "twice as high": (Design((32, 32)), "Lognormal", lambda y: 2 * y, (0.59, 0.72, 0.41)),
    "twice as high ": (Design((100, 100)), "Lognormal", lambda y: 2 * y, (0.95, 0.99, 0.92)),
    "2.5 higher": (Design((4, 4)), "Gaussian", lambda y: y + 2.5, ()),
    "2 higher": (Design((5,) * 4), "Gaussian", lambda y: y + 2, ()),
    "1.5 higher ": (Design((8, 8), "blocks"), "Gaussian", lambda y: y + 1.5, ()),
    "3 higher": (Design((4,) * 6, "blocks"), "Gaussian", lambda y: y + 3, ()),
}


def laws_of(design: Design) -> list[str]:
    """The hardest law, the fresh ones, and with clusters the Gaussian too."""
    return ["Negated lognormal", *FRESH_LAWS, *["Gaussian"] * (design in EQUAL[-2:])]


def false_winners() -> None:
    print(f"\n### Equal arms, in {TRIALS:,} trials: a winner is named, under the worst law\n")
    print("| Arms | Textbook |", " | ".join(GOALS), "|\n|---|--:|--:|--:|--:|")
    for design in EQUAL:
        worst = np.max([named(design, ALL_LAWS[law]) for law in laws_of(design)], axis=0)
        shares = [f"{share:.1%}" for share in worst]
        shares[0] *= "missing" not in design.layout
        print(f"| {design} |", " | ".join(shares), "|", flush=True)


def power() -> None:
    print(f"\n### One better arm, in {POWER_TRIALS:,} trials: it is named\n")
    print("| Arms | Law | One arm is | Textbook |", " | ".join(GOALS), "|")
    print("|---|---|---|--:|--:|--:|--:|")
    for name, (design, law, last, _) in BETTER.items():
        shares = (f"{share:.0%}" for share in named(design, LAWS[law], last, POWER_TRIALS))
        print(f"| {design} | {law} | {name.strip()} |", " | ".join(shares), "|", flush=True)


def unequal_spreads() -> None:
    print(f"\n### Equal risks, spreads 1 and 3, in {SPREAD_TRIALS:,} trials: a winner is named\n")
    print("| Arms | Law | Textbook |", " | ".join(GOALS), "|\n|---|---|--:|--:|--:|--:|")
    cases = [(design, laws) for laws in (list(FRESH_LAWS), ["Laplace"]) for design in UNEQUAL]
    known = "Gaussian", "Gumbel, skewed down", "Negated lognormal"
    for design, laws in cases + [(UNEQUAL[0], [law]) for law in known]:
        worst = np.max([with_spread(design, ALL_LAWS[law]) for law in laws], axis=0)
        name, shares = "The worst fresh law" if laws[1:] else laws[0], map("{:.1%}".format, worst)
        print(f"| {design} | {name} |", " | ".join(shares), "|", flush=True)


def difference_held(law: Law, size: int, measure: Any, trials: int = TRIALS) -> float:
    """How often the interval holds the difference between a law and one and a half times it."""
    rng, value, count = np.random.default_rng(1), truth(measure, law) / 2, 0
    for _ in range(trials):
        frame = Design((size, size)).drawn(law, rng)
        frame["y"] *= 1 + frame.arm / 2
        gap = comparison(frame, measure).gap(1, 0, RISK, refined=True)
        count += gap.low <= value <= gap.high
    return count / trials


def differences() -> None:
    print(f"\n### The interval of a difference holds, in {TRIALS:,} trials\n")
    print("| Law | n |", " | ".join(GOALS), "|\n|---|--:|--:|--:|--:|")
    for name in ("Mostly-zero revenue", "Negated lognormal", "Gaussian", *FRESH_LAWS):
        law, size = ALL_LAWS[name], 100 if "revenue" in name else 12
        shares = (f"{difference_held(law, size, each):.1%}" for each in GOALS.values())
        print(f"| {name} | {size} |", " | ".join(shares), "|", flush=True)
