"""How many plots of the next batch each arm should get."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._frames.columns import caveats_of_header
from jaxbandit._trials import words
from jaxbandit._trials.comparison import RISK, Comparison
from jaxbandit._trials.observations import Observations
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

GOALS = "earn", "identify"


def plan(
    frame: pd.DataFrame,
    *,
    arm: Any,
    reward: Hashable,
    risk: Loss | Risk,
    plots: int,
    new: Sequence[Any] = (),
    block: Any = None,
    minimise: bool = False,
    seed: int = 0,
    cluster: Any = None,
    bounds: tuple[float | None, float | None] = (None, None),
    goal: str = "earn",
    at_least: int = 0,
) -> pd.DataFrame:
    """Share out the next batch of a trial, by each arm's probability of having the best risk.

    By default that is Thompson sampling, with the probabilities of `compare`, which aims to earn
    well while it learns. Shares are rounded up or down at random. If the leader
    has under 3 rows or blocks, or missed all the worst blocks, half of the batch is shared evenly,
    so that luck cannot take it all.

    Args:
        frame: The results so far, one observation a row. A row that lacks a value in a column in
            use is left out, with a warning.
        arm: The column of treatments, or a list of columns whose combinations are the arms.
        reward: The column of results.
        risk: The risk measure: one from `risks`, such as `risks.CVaR(0.25)`, or a loss, such as
            `losses.Expectile(0.1)` or `losses.Mean()`.
        plots: The size of the batch: how many plots, patients or visitors there are to share out.
        new: The names of arms that have not been tried. Of K arms in all, each gets the share 1/K,
            as any arm would before the trial, and at least one plot if there are enough.
        block: A column, or a list of them, of what rows share, such as the year and the site. Arms
            are then compared within blocks, and whole blocks are resampled.
        minimise: If true, lower results are better, and the risk looks at the high ones.
        seed: The seed of the rounding.
        cluster: What makes rows depend on each other, as in `compare`.
        bounds: The least and the greatest reward that can be, as in `compare`.
        goal: "earn", or "identify" for the quickest answer. An arm whose probability of being the
            best is p then gets a share in proportion to p(1 − p), which is exploration sampling.
        at_least: The fewest plots that each arm gets. The rest are shared out.

    Returns:
        A frame with a row for each arm, with its `plots`, and its `n`, `mean`, `risk` and `p_best`
        so far. `table.attrs["verdict"]` is the verdict of `compare` on the arms that were tried.

    Examples:
        Seed b is clearly better than a, and the untried seed c gets a third of the plots.

        >>> import jaxbandit as jb
        >>> import pandas as pd
        >>> crop = pd.DataFrame({"seed": ["a", "b"] * 20, "tonnes": [4, 8, 5, 9] * 10})
        >>> given = {"arm": "seed", "reward": "tonnes", "risk": jb.losses.Mean()}
        >>> jb.plan(crop, **given, plots=9, new=["c"]).plots.to_dict()
        {'a': 0, 'b': 6, 'c': 3}
    """
    checks.integer("plots", plots, minimum=1)
    checks.integer("seed", seed)
    checks.integer("at_least", at_least, minimum=0)
    checks.one_of("goal", goal, GOALS)
    comparison = Comparison(
        Observations.of(frame, arm, reward, block, cluster), risk, minimise, bounds
    )
    comparison.caveats += caveats_of_header(frame)
    table, groups = comparison.table(differences=False), comparison.groups
    labels = _with_new(table.index, [new] if isinstance(new, str) else list(new))
    # Groups that share no block cannot be compared, so each gets a share in proportion to its size.
    chances = comparison.chances(RISK) * np.bincount(groups)[groups]
    shares = np.append(chances, np.ones(len(labels) - len(table))) / len(labels)
    # One lucky result, or one slip of the pen, must not take the whole batch.
    leader = chances.argmax()
    unsure = comparison.units[leader] < words.LEAST_TO_WIN or comparison.missed_worst[leader]
    aimed = shares if goal == "earn" else _exploring(shares, comparison)
    if (spare := plots - at_least * len(labels)) < 0:
        raise ValueError(
            f"{plots} plots cannot give at least {at_least} to each of {len(labels)} arms"
        )
    quotas = spare * ((aimed + 1 / len(labels)) / 2 if unsure else aimed)
    tried = len(labels) if at_least else len(table)
    counts = at_least + _rounded_at_random(quotas, tried, np.random.default_rng(seed % 2**64))

    result = table[["n", "mean", "risk"]].reset_index(drop=True).reindex(range(len(labels)))
    result = result.assign(n=result["n"].fillna(0).astype(int), p_best=shares).set_axis(labels)
    result.insert(0, "plots", counts)
    result.attrs = table.attrs
    return result


def _exploring(chances: np.ndarray, comparison: Comparison) -> np.ndarray:
    """The shares of exploration sampling (Kasy and Sautmann, 2021)."""
    if len(chances) > 1 and chances.max() == 1:
        # In the limit, the leader and the rival that is hardest to tell from it get half each.
        leader = int(chances.argmax())
        gaps = [comparison.gap(leader, arm, RISK) for arm in range(len(chances))]
        ratios = [gap.value / (gap.high - gap.low) if gap.value else np.inf for gap in gaps]
        return np.bincount([leader, int(np.argmin(ratios))], minlength=len(chances)) / 2
    doubts = chances * (1 - chances)
    return doubts / doubts.sum() if doubts.any() else chances


def _with_new(labels: pd.Index, new: list[Any]) -> pd.Index:
    arms = list(labels)
    for arm in new:
        if (len(arm) if isinstance(arm, tuple) else 1) != labels.nlevels:
            raise ValueError(f"a new arm needs a value for each of {labels.names}, got {arm!r}")
        if arm in arms:
            cause = "has results already" if arm in list(labels) else "is named twice"
            raise ValueError(f"the new arm {words.label_of(arm)} {cause}")
        arms.append(arm)
    return pd.Index(arms).set_names(labels.names)


def _rounded_at_random(quotas: np.ndarray, tried: int, rng: np.random.Generator) -> np.ndarray:
    """Round each quota up or down, so that the total stays and each is right on average.

    Always rounding up the largest remainders would never give a plot to any of many unlikely arms.
    The arms after the first `tried` are new, and get a plot each if there are enough.
    """
    plots, fresh = round(quotas.sum()), len(quotas) - tried
    if fresh and quotas[-1] < 1:
        each = min(1, plots / fresh)
        quotas = quotas[:tried] * (plots - each * fresh) / quotas[:tried].sum()
        quotas = np.append(quotas, np.full(fresh, each))
    ends = np.floor(np.round(np.cumsum(quotas), 9) + rng.random()).astype(int)
    return np.diff(ends, prepend=0)
