"""How many plots of the next batch each arm should get."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._core import checks
from jaxbandit._trials import words
from jaxbandit._trials.compare import Comparison
from jaxbandit._trials.observations import Observations
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk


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
) -> pd.DataFrame:
    """Share out the next batch of a trial, by each arm's probability of having the best risk.

    That is Thompson sampling, with the probabilities of `compare`. It aims to earn well while it
    learns, and not at the quickest proof. Shares are rounded up or down at random. If the leader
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
        seed: The seed of the resampling and of the rounding.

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
    comparison = Comparison.of(Observations.of(frame, arm, reward, block), risk, minimise, seed)
    table, groups = comparison.table(), comparison.groups
    labels = _with_new(table.index, [new] if isinstance(new, str) else list(new))
    # Groups that share no block cannot be compared, so each gets a share in proportion to its size.
    chances = comparison.chances()[:, 1] * np.bincount(groups)[groups]
    shares = np.append(chances, np.ones(len(labels) - len(table))) / len(labels)
    # One lucky result, or one slip of the pen, must not take the whole batch.
    leader = chances.argmax()
    unsure = words.units_of(table)[leader] < words.LEAST_TO_WIN or comparison.missed_worst[leader]
    quotas = plots * ((shares + 1 / len(labels)) / 2 if unsure else shares)
    counts = _rounded_at_random(quotas, len(table), np.random.default_rng(seed % 2**64))

    result = table[["n", "mean", "risk"]].reset_index(drop=True).reindex(range(len(labels)))
    result = result.assign(n=result["n"].fillna(0).astype(int), p_best=shares).set_axis(labels)
    result.insert(0, "plots", counts)
    result.attrs = table.attrs
    return result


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
