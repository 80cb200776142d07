"""Choosing each policy's best point of a grid on some runs, and judging it on the others."""

import json
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._core import checks
from jaxbandit._reports.selection import finished_part, grid_of, regret_at, varies_horizon
from jaxbandit._reports.summary import as_frame, mean_with_interval

_MOST_EDGES_LISTED = 8  # The most lines in the warning about the edge. It counts any others.


def best_point(
    results: xr.Dataset,
    over: str | list[str] | None = None,
    *,
    confidence: float = 0.95,
    variable: str = "regret",
    maximise: bool = False,
) -> pd.DataFrame:
    """Find each policy's best point of a grid: the one with the least mean final regret.

    The winner of many noisy comparisons looks better than it is. So the point is chosen on the
    first half of the runs, and judged on the second. A best point on the grid's edge gives a
    warning, since a better one may lie beyond it.

    Args:
        results: What `sweep` returns.
        over: The dimensions to choose along. By default all of the grid's, but for a list of
            horizons. Any others get a row for each of their values. Leave out those that change
            the environment, or the easiest problem is chosen.
        confidence: The level of the interval.
        variable: What to go by in place of the regret, such as "rounds" or a record of your own.
        maximise: Whether a higher value of the variable is the better.

    Returns:
        A row for each policy, with the chosen values, and the `mean` regret with its interval
        `mean_low` to `mean_high`. If a key of the grid has one of those three names, its column
        starts with `best_`.

    Examples:
        One pull of each arm too often picks the wrong one, and 200 are a waste.

        >>> import jaxbandit as jb
        >>> def build(pulls):
        ...     return jb.ExploreThenCommit(pulls=pulls), jb.envs.Bernoulli([0.3, 0.6])
        >>> results = jb.sweep(build, {"pulls": [1, 20, 200]}, horizon=500, runs=400)
        >>> jb.best_point(results)["pulls"].tolist()
        [20]
    """
    checks.open_unit_interval("confidence", confidence)
    regret, chosen = _choose(results, over, variable, maximise)
    if over is None and (problems := [dim for dim in _env_keys(results) if dim in chosen]):
        warnings.warn(
            f"The environment changes with {problems}, so the best point is each policy's easiest "
            "problem. Name the settings to tune with over=.",
            stacklevel=2,
        )
    judged = regret.isel(chosen)
    columns = mean_with_interval("mean", judged, confidence)
    order = [dim for dim in regret.dims if dim not in (*chosen, "run")]
    point = {f"best_{dim}" if dim in columns else dim: judged[dim] for dim in chosen}
    return as_frame(point | columns, order)


def held_out(
    results: xr.Dataset, over: str | list[str], *, variable: str = "regret", maximise: bool = False
) -> xr.Dataset:
    """Tune each policy on half of a sweep's runs, and return the other half at its best point.

    These runs had no part in the choice, so they give a fair figure or table of tuned policies.
    The choice and the warning about the grid's edge are those of `best_point`.

    Args:
        results: What `sweep` returns.
        over: The dimensions to tune. A policy is tuned afresh at each value of any other, such as
            the environment.
        variable: What to go by in place of the regret, such as "rounds" or a record of your own.
        maximise: Whether a higher value of the variable is the better.

    Returns:
        Results without the dimensions `over`, for `summary`, `regret_table` and the plots. Each
        of those dimensions remains as a coordinate, which holds the chosen values.

    Examples:
        >>> import jaxbandit as jb
        >>> def build(pulls):
        ...     return jb.ExploreThenCommit(pulls=pulls), jb.envs.Bernoulli([0.3, 0.6])
        >>> results = jb.sweep(build, {"pulls": [1, 20, 200]}, horizon=500, runs=400)
        >>> tuned = jb.held_out(results, over="pulls")
        >>> dict(tuned.regret.sizes), tuned.pulls.item()
        ({'policy': 1, 'run': 200, 't': 500}, 20)
    """
    if over is None:
        raise TypeError("over must name the dimensions to tune, such as 'sigma'")
    regret, chosen = _choose(results, over, variable, maximise)
    if "policy" not in results.dims:
        chosen = {dim: index.squeeze("policy") for dim, index in chosen.items()}
    order = [dim for dim in results["regret"].dims if dim not in chosen]
    tuned = finished_part(results).isel(chosen).sel(run=regret["run"]).transpose(*order, ...)
    return tuned.assign_attrs(runs=tuned.sizes["run"])


def _choose(
    results: xr.Dataset, over: Any, variable: str, maximise: bool
) -> tuple[xr.DataArray, dict[str, xr.DataArray]]:
    """Return the final regret of the second half of the runs, and the best point of the first.

    The point is an index along each dimension of `over`.
    """
    regret = regret_at(results, None, variable)
    regret = regret.assign_coords(run=regret["run"])
    # The horizon is not tuned, since the shortest would always win.
    grid = [dim for dim in grid_of(regret) if dim != "horizon" or not varies_horizon(results)]
    dims = grid if over is None else [over] if isinstance(over, str) else list(over)
    if not dims or not set(dims) <= set(grid):
        raise ValueError(f"over must name dimensions of a sweep's grid, {grid}, got {dims}")
    half = regret.sizes["run"] // 2
    if half == 0:
        raise ValueError("tuning needs at least 2 runs: some to choose on, some to judge on")
    means = regret.isel(run=slice(half)).mean("run", skipna=False) * (-1 if maximise else 1)
    if edges := [edge for dim in dims for edge in _edges(means.min(set(dims) - {dim}), dim)]:
        more = len(edges) - _MOST_EDGES_LISTED
        warnings.warn(
            "The best point lies on the grid's edge, so a better one may lie beyond it. Extend the "
            "grid, unless the setting can go no further:\n  "
            + "\n  ".join(edges[:_MOST_EDGES_LISTED] + ([f"and {more} more"] if more > 0 else [])),
            stacklevel=3,
        )
    chosen: Any = means.fillna(np.inf).argmin(dims)
    return regret.isel(run=slice(half, None)), chosen


def _env_keys(results: xr.Dataset) -> list[str]:
    """The keys of a sweep's grid on which its environment depends."""
    if "axes" not in results.attrs:
        return []
    axes, games = (json.loads(results.attrs[name]) for name in ("axes", "games"))
    # A long axis is stored as its shape and a checksum, and not as a list of values.
    sizes = [len(axis) if isinstance(axis, list) else axis["shape"][0] for axis in axes.values()]
    envs = np.reshape([hash(json.dumps(game["env"])) for game in games], sizes)
    return [key for i, key in enumerate(axes) if np.diff(envs, axis=i).any()]


def _edges(means: xr.DataArray, dim: str) -> list[str]:
    """Describe each case in which the lowest or the highest value of `dim` beats all others.

    A tie does not count, so a policy that ignores the setting is not reported.
    """
    if means[dim].dtype.kind not in "fiu" or means.sizes[dim] < 2:
        return []
    means, found = means.sortby(dim), []
    for end, side in (0, "lowest"), (-1, "highest"):
        wins = means.isel({dim: end}) < means.drop_isel({dim: end}).min(dim)
        wins = wins.transpose("policy", ...)
        for place in wins.to_series().loc[lambda won: won].index:
            policy, *rest = place if isinstance(place, tuple) else (place,)
            where = "".join(f", {k} = {v}" for k, v in zip(wins.dims[1:], rest, strict=True))
            found.append(f"{policy}{where}: {dim} = {means[dim].values[end]}, the {side}")
    return found
