"""Reading a sweep: its best point, a heat map, and a panel of curves for each point."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._core import checks
from jaxbandit._reports.plots import axes_or_new, plot_regret
from jaxbandit._reports.summary import as_frame, mean_with_interval, regret_at, runs_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_ANNOTATED_CELLS = 150


def best_point(
    results: xr.Dataset, over: str | list[str] | None = None, *, confidence: float = 0.95
) -> pd.DataFrame:
    """For each policy, the grid point with the least mean final regret, judged on other runs.

    The winner of many noisy comparisons looks better than it is. So the point is chosen on the
    first half of the runs, and its `mean`, `mean_low` and `mean_high` come from the second.
    If a key of the grid has one of those names, its column starts with `best_`.

    Args:
        over: The dimensions to choose along. By default all of the grid's; any others get a row
            for each of their values.
        confidence: The level of the interval.
    """
    checks.open_unit_interval("confidence", confidence)
    regret = regret_at(results)
    grid = [str(dim) for dim in regret.dims if dim not in ("policy", "run")]
    dims = grid if over is None else [over] if isinstance(over, str) else list(over)
    if not dims or not set(dims) <= set(grid):
        raise ValueError(f"over must name dimensions of a sweep's grid, {grid}, got {dims}")
    half = regret.sizes["run"] // 2
    if half == 0:
        raise ValueError("best_point needs at least 2 runs: some to choose on, some to judge on")
    chosen: Any = regret.isel(run=slice(half)).mean("run", skipna=False).argmin(dims)
    held_out = regret.isel(run=slice(half, None)).isel(chosen)
    columns = mean_with_interval("mean", held_out, confidence)
    order = [dim for dim in regret.dims if dim not in (*dims, "run")]
    point = {f"best_{dim}" if dim in columns else dim: held_out[dim] for dim in dims}
    return as_frame(point | columns, order)


def plot_heatmap(results: xr.Dataset, x: str, y: str, ax: "Axes | None" = None) -> "Axes":
    """Plot the mean final regret over two dimensions, of which one may be "policy"."""
    regret = _keeping(regret_at(results).mean("run", skipna=False), x, y).transpose(y, x)
    ax = axes_or_new(ax)
    image = ax.imshow(regret.values, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="mean final regret")
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        labels = list(map(_label, regret[dim].values))
        ticks = range(0, len(labels), 1 + len(labels) // 13)
        axis.set_ticks(ticks, [labels[tick] for tick in ticks], parse_math=False)
        axis.set_label_text(dim, parse_math=False)
    if regret.size <= _MAX_ANNOTATED_CELLS:
        bright = np.interp(0.6, (0, 1), image.get_clim())
        for (row, column), value in np.ndenumerate(regret.values):
            colour = "black" if value > bright else "white"
            text = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.3g}"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="x-small")
    return ax


def plot_facets(results: xr.Dataset, col: str, row: str | None = None) -> "Figure":
    """`plot_regret` in a panel for each value of one or two of the grid's dimensions."""
    import matplotlib.pyplot as plt

    dims = [col] if row is None else [row, col]
    regret = _keeping(runs_of(results, "regret"), *dims, also=("policy", "run", "t"))
    rows, columns = 1 if row is None else regret.sizes[row], regret.sizes[col]
    figure = plt.figure(figsize=(1 + 3 * columns, 0.5 + 2.5 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for (i, j), ax in np.ndenumerate(axes):
        panel = regret.isel(dict(zip(reversed(dims), (j, i), strict=False)))
        plot_regret(panel.to_dataset(), ax).label_outer()
        title = ", ".join(f"{dim} = {_label(panel[dim].item())}" for dim in dims)
        ax.set_title(title, fontsize="medium", parse_math=False)
        if (i, j) != (0, 0):
            ax.get_legend().remove()
    return figure


def _keeping(regret: xr.DataArray, *dims: str, also: tuple[str, ...] = ()) -> xr.DataArray:
    """Drop the other dimensions, each of which must have one value."""
    if not set(dims) <= set(regret.dims) or len(set(dims)) < len(dims):
        raise ValueError(f"choose distinct dimensions among {regret.dims}, got {dims}")
    others = [dim for dim in regret.dims if dim not in (*dims, *also)]
    if several := [dim for dim in others if regret.sizes[dim] > 1]:
        raise ValueError(f"first choose one value of {several}, with results.sel")
    return regret.squeeze(others)


def _label(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
