"""The regret at one round, as a table."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from jaxbandit._core import checks
from jaxbandit._reports.selection import regret_at


def summary(
    results: xr.Dataset,
    *,
    t: int | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Summarise the final regret over runs, as a table with a row for each policy.

    Args:
        results: What `simulate`, `sweep` or `held_out` returns. A sweep has a row for each policy
            at each point.
        t: The round. By default, the last.
        baseline: The policy to compare with. By default, the first.
        confidence: The level of the intervals.

    Returns:
        The quartiles (`q25`, `median`, `q75`), and the `mean` with its Student interval
        (`mean_low`, `mean_high`). Given several policies, `diff` is the mean difference from the
        baseline in the same run, with its interval (`diff_low`, `diff_high`). A policy is better
        than the baseline if that whole interval is below 0.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> list(jb.summary(results))
        ['q25', 'median', 'q75', 'mean', 'mean_low', 'mean_high']
    """
    checks.open_unit_interval("confidence", confidence)
    regret = regret_at(results, t)
    levels = {"q25": 0.25, "median": 0.5, "q75": 0.75}
    columns = {name: regret.reduce(np.quantile, "run", q=q) for name, q in levels.items()}
    columns |= mean_with_interval("mean", regret, confidence)
    columns |= paired_difference("diff", regret, baseline, confidence)
    return as_frame(columns, columns["mean"].dims)


def paired_difference(
    name: str, values: xr.DataArray, baseline: str | None, confidence: float
) -> dict[str, xr.DataArray]:
    """The mean difference from the baseline in the same run. A lone policy has no such columns."""
    policies = values["policy"].values.tolist()
    if baseline is not None and baseline not in policies:
        raise ValueError(f"baseline must be one of {policies}, got {baseline!r}")
    if len(policies) == 1:
        return {}
    reference = values.sel(policy=policies[0] if baseline is None else baseline, drop=True)
    return mean_with_interval(name, values - reference, confidence)


def as_frame(columns: Mapping[str, xr.DataArray], dims: Sequence[Hashable]) -> pd.DataFrame:
    """A frame with a row for each combination of `dims`.

    A dataset's `to_dataframe` would not do, since a column may have the name of a dimension.
    """
    return pd.DataFrame({name: each.transpose(*dims).to_series() for name, each in columns.items()})


def mean_with_interval(
    name: str, values: xr.DataArray, confidence: float
) -> dict[str, xr.DataArray]:
    """The mean over runs and its Student interval, as `name`, `name_low` and `name_high`."""
    runs = values.sizes["run"]
    mean, margin = values.mean("run", skipna=False), np.nan
    if runs > 1:
        margin = stdtrit(runs - 1, (1 + confidence) / 2) * values.std("run", ddof=1) / runs**0.5
    return {name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
