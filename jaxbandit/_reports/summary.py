"""The regret at one round, as a table."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from jaxbandit._core import checks


def summary(
    results: xr.Dataset,
    *,
    t: int | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Summarise the regret over runs, with a row for each policy.

    The columns are the quartiles (`q25`, `median`, `q75`); the `mean`, with its Student interval
    (`mean_low`, `mean_high`); and, given several policies, the mean difference from the baseline
    in the same run (`diff`, `diff_low`, `diff_high`).

    Args:
        t: The round. By default, the last.
        baseline: The policy to compare with. By default, the first.
        confidence: The level of the intervals.
    """
    checks.open_unit_interval("confidence", confidence)
    regret = regret_at(results, t)
    reference = baseline_of(regret, baseline)

    quartiles = np.quantile(regret.values, [0.25, 0.5, 0.75], axis=regret.get_axis_num("run"))
    cell = regret.isel(run=0, drop=True)
    columns = {
        n: cell.copy(data=q) for n, q in zip(("q25", "median", "q75"), quartiles, strict=True)
    }
    columns |= mean_with_interval("mean", regret, confidence)
    if reference is not None:
        difference = regret - regret.sel(policy=reference, drop=True)
        columns |= mean_with_interval("diff", difference, confidence)
    return as_frame(columns, cell.dims)


def baseline_of(values: xr.DataArray, baseline: str | None) -> str | None:
    """The policy to compare with, or None if there is only one."""
    policies = values["policy"].values.tolist()
    if baseline is not None and baseline not in policies:
        raise ValueError(f"baseline must be one of {policies}, got {baseline!r}")
    return None if len(policies) == 1 else policies[0] if baseline is None else baseline


def as_frame(columns: Mapping[str, xr.DataArray], dims: Sequence[Hashable]) -> pd.DataFrame:
    """A row for each cell. Unlike in a dataset, a column may have the name of a dimension."""
    return pd.DataFrame({name: each.transpose(*dims).to_series() for name, each in columns.items()})


def runs_of(results: xr.Dataset, name: str) -> xr.DataArray:
    """The regret or a record, with its policy dimension even after `results.sel(policy=name)`."""
    if not isinstance(results, xr.Dataset) or name not in results or "run" not in results.dims:
        raise TypeError(
            f"results must be a dataset from `simulate`, with a {name} for each run. "
            "To keep a single run, select it as run=[0]"
        )
    values = results[name]
    if "finished" in results.data_vars and "t" not in results["finished"].dims:
        # Of a half-finished sweep, the runs that every cell has, so that they stay paired.
        finished = results["finished"]
        everywhere = finished.all([dim for dim in finished.dims if dim != "run"]).values
        if not everywhere.any():
            raise ValueError("no run is finished at every point; choose some with results.sel")
        values = values.isel(run=everywhere)
    return values if "policy" in values.dims else values.expand_dims("policy")


def regret_at(results: xr.Dataset, t: int | None = None) -> xr.DataArray:
    regret = runs_of(results, "regret")
    if "t" not in regret.dims:
        regret = regret.expand_dims("t")
    kept = regret["t"].values
    if t is not None and t not in kept:
        raise ValueError(
            f"round {t} was not kept; the nearest is {kept[np.abs(kept - t).argmin()]}"
        )
    return regret.sel(t=kept[-1] if t is None else t, drop=True).astype(float)


def mean_with_interval(
    name: str, values: xr.DataArray, confidence: float
) -> dict[str, xr.DataArray]:
    runs = values.sizes["run"]
    mean, margin = values.mean("run", skipna=False), np.nan
    if runs > 1:
        margin = stdtrit(runs - 1, (1 + confidence) / 2) * values.std("run", ddof=1) / runs**0.5
    return {name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
