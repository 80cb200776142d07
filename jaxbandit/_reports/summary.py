"""The regret at one round, as a table."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri, stdtrit

from jaxbandit._core import checks
from jaxbandit._numerics.resampling import standard_error, tail_share, with_replicates
from jaxbandit._reports.selection import regret_at
from jaxbandit.losses import Loss, check_measure, without_link
from jaxbandit.risks import Risk

_LEAST_IN_TAIL = 10  # With fewer runs in the tail, a bootstrap is far too sure.


def summary(
    results: xr.Dataset,
    *,
    t: int | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
    risk: Loss | Risk | None = None,
    variable: str = "regret",
) -> pd.DataFrame:
    """Summarise the final regret over runs, as a table with a row for each policy.

    Args:
        results: What `simulate`, `sweep` or `held_out` returns. A sweep has a row for each policy
            at each point.
        t: The round. By default, the last.
        baseline: The policy to compare with. By default, the first.
        confidence: The level of the intervals.
        risk: A measure of the regret to report too. It is −risk(−regret), as in `objective`, so
            `risks.CVaR(0.1)` gives the mean of the worst tenth of the runs.
        variable: What to report in place of the regret, such as "rounds" or a record of your own.

    Returns:
        The quartiles (`q25`, `median`, `q75`), and the `mean` with its Student interval
        (`mean_low`, `mean_high`). Given several policies, `diff` is the mean difference from the
        baseline in the same run, with its interval (`diff_low`, `diff_high`). A policy is better
        than the baseline if that whole interval is below 0. With `risk`, the same follow as `risk`
        and `risk_diff`. Their intervals come from a bootstrap of the runs, and are NaN if the
        measure's tail holds fewer than ten runs.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> list(jb.summary(results))
        ['q25', 'median', 'q75', 'mean', 'mean_low', 'mean_high']
    """
    checks.open_unit_interval("confidence", confidence)
    regret = regret_at(results, t, variable)
    levels = {"q25": 0.25, "median": 0.5, "q75": 0.75}
    columns = {name: regret.reduce(np.quantile, "run", q=q) for name, q in levels.items()}
    columns |= mean_with_interval("mean", regret, confidence)
    columns |= paired_difference("diff", regret, baseline, confidence)
    if risk is not None:
        replicates = risk_replicates(risk, regret)
        columns |= bootstrap_interval("risk", replicates, confidence)
        columns |= paired_difference(
            "risk_diff", replicates, baseline, confidence, bootstrap_interval
        )
    return as_frame(columns, columns["mean"].dims)


def paired_difference(
    name: str, values: xr.DataArray, baseline: str | None, confidence: float, interval: Any = None
) -> dict[str, xr.DataArray]:
    """The difference from the baseline in the same run. A lone policy has no such columns."""
    policies = values["policy"].values.tolist()
    if baseline is not None and baseline not in policies:
        raise ValueError(f"baseline must be one of {policies}, got {baseline!r}")
    if len(policies) == 1:
        return {}
    reference = values.sel(policy=policies[0] if baseline is None else baseline, drop=True)
    return (interval or mean_with_interval)(name, values - reference, confidence)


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


def risk_replicates(risk: Loss | Risk, regret: xr.DataArray) -> xr.DataArray:
    """−risk(−regret) and its bootstrap replicates, along "run" in place of the runs."""
    check_measure("risk", risk)
    found = -xr.apply_ufunc(
        partial(with_replicates, without_link(risk)),
        -regret,
        input_core_dims=[["run"]],
        output_core_dims=[["replicate"]],
        vectorize=True,
    ).rename(replicate="run")
    if tail_share(risk) * regret.sizes["run"] < _LEAST_IN_TAIL * (1 - 1e-6):
        found[{"run": slice(1, None)}] = np.nan
    return found


def bootstrap_interval(
    name: str, values: xr.DataArray, confidence: float
) -> dict[str, xr.DataArray]:
    """Like `mean_with_interval`, for what `risk_replicates` gives."""
    value = values.isel(run=0)
    error = xr.apply_ufunc(standard_error, values, input_core_dims=[["run"]])
    margin = ndtri((1 + confidence) / 2) * error
    return {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}
