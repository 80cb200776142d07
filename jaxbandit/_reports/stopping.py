"""How long the runs took to find the best arm, and how often they were wrong."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import betaincinv

from jaxbandit._core import checks
from jaxbandit._reports.selection import cut_short, ending_of, has_ending, runs_of
from jaxbandit._reports.summary import as_frame, mean_with_interval

_ROUNDING = 1e-5  # A gap may exceed epsilon by this share of it, and still count as within it.


def stopping_summary(
    results: xr.Dataset, *, epsilon: float = 0.0, confidence: float = 0.95
) -> pd.DataFrame:
    """Summarise the draws and the answers of the runs, with a row for each policy.

    Args:
        results: What `simulate` or `sweep` returns.
        epsilon: An answer is wrong if its simple regret is over this. That is judged by the values
            of one round: the last, as the environment gives them.
        confidence: The level of the intervals.

    Returns:
        The mean `rounds`, the share of answers that are `wrong`, and the mean `simple_regret`. Each
        has an interval, as from `wrong_low` to `wrong_high`, which is Clopper and Pearson's for the
        share and Student's for the means. `cut_short` counts the runs that met the horizon before
        they finished. If there are any, the mean of the rounds is not known: `rounds` and
        `rounds_high` are then NaN, and only `rounds_low` holds.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> results = jb.simulate(jb.TrackAndStop(0.01), env, horizon=1000, runs=20)
        >>> jb.stopping_summary(results)[["wrong", "wrong_high", "cut_short"]].round(2).values
        array([[0.  , 0.17, 0.  ]])
    """
    checks.non_negative("epsilon", epsilon)
    checks.open_unit_interval("confidence", confidence)
    runs = runs_of(results, "regret").sizes["run"]
    if not has_ending(results, "rounds"):
        raise ValueError("no policy in these results recommends an arm, or can finish")
    rounds = ending_of(results, "rounds").astype(float)
    gaps = rounds * np.nan
    if has_ending(results, "simple_regret"):
        gaps = ending_of(results, "simple_regret").astype(float)
    cut = cut_short(results).broadcast_like(rounds).sum("run")

    columns = mean_with_interval("rounds", rounds, confidence)
    columns |= {name: columns[name].where(cut == 0) for name in ("rounds", "rounds_high")}
    columns["rounds_low"] = columns["rounds_low"].clip(min=1)
    wrong = (gaps > epsilon * (1 + _ROUNDING)).sum("run").where(gaps.notnull().all("run"))
    columns["wrong"], tail = wrong / runs, (1 - confidence) / 2
    columns["wrong_low"] = betaincinv(wrong, runs - wrong + 1, tail).where(wrong != 0, 0)
    columns["wrong_high"] = betaincinv(wrong + 1, runs - wrong, 1 - tail).where(wrong != runs, 1)
    columns |= mean_with_interval("simple_regret", gaps, confidence) | {"cut_short": cut}
    return as_frame(columns, cut.dims)
