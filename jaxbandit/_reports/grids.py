"""The whole of a sweep's grid: as a heat map, or as a panel of curves for each point."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxbandit._reports.plots import plot_regret
from jaxbandit._reports.selection import (
    finished_part,
    keeping,
    labels_of,
    named,
    regret_at,
    runs_of,
    varies_horizon,
)
from jaxbandit._reports.style import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A heat map with more cells than this has no room to print their values.
_MAX_ANNOTATED_CELLS = 150


def plot_heatmap(
    results: xr.Dataset, x: str, y: str, ax: "Axes | None" = None, *, variable: str = "regret"
) -> "Axes":
    """Plot the mean final regret of a sweep over two of its dimensions, as a heat map.

    Args:
        results: What `sweep` returns. Select one value of any other dimension with `sel`.
        x: The dimension across. It may be "policy".
        y: The dimension upwards. It may be "policy".
        ax: Where to draw. By default, a new figure.
        variable: What to plot in place of the regret, such as "rounds" or a record of your own.

    Returns:
        The axes.

    Examples:
        >>> import jaxbandit as jb
        >>> def build(gap):
        ...     return jb.UCB(), jb.envs.Bernoulli([0.5, 0.5 - gap])
        >>> results = jb.sweep(build, {"gap": [0.1, 0.2, 0.4]}, horizon=100, runs=8)
        >>> jb.plot_heatmap(results, x="gap", y="policy").get_xlabel()
        'gap'
    """
    regret = keeping(regret_at(results, None, variable).mean("run", skipna=False), x, y).transpose(
        y, x
    )
    ax = axes_or_new(ax)
    image = ax.imshow(regret.values, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"mean {named(variable, 'final')}")
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        labels = labels_of(regret[dim].values)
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


def plot_facets(
    results: xr.Dataset,
    col: str,
    row: str | None = None,
    *,
    centre: str | None = None,
    band: str | None = "quantiles",
    variable: str = "regret",
) -> "Figure":
    """Plot the regret curves at every point of a grid, on common axes, to see what a setting does.

    For problems of different scales, or for a paper, use `plot_panels`.

    Args:
        results: What `sweep` returns. Select one value of any other dimension with `sel`.
        col: The dimension that has a column of panels for each value.
        row: The dimension that has a row of panels for each value, if any.
        centre: The line is the "median" or the "mean" over runs. By default it is the median,
            unless the band is an interval.
        band: "quantiles" (25% to 75% and 5% to 95% of runs), "quartiles", "interval" (a 95%
            interval on the mean) or None.
        variable: What to plot in place of the regret, such as a record of your own.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> import jaxbandit as jb
        >>> def build(gap):
        ...     return jb.UCB(), jb.envs.Bernoulli([0.5, 0.5 - gap])
        >>> results = jb.sweep(build, {"gap": [0.1, 0.2, 0.4]}, horizon=100, runs=8)
        >>> [ax.get_title() for ax in jb.plot_facets(results, col="gap").axes]
        ['gap = 0.1', 'gap = 0.2', 'gap = 0.4']
    """
    import matplotlib.pyplot as plt

    dims = [col] if row is None else [row, col]
    regret = runs_of(results, variable)
    keeping(regret, *dims, also=("policy", "run", "t", *["horizon"] * varies_horizon(results)))
    results = finished_part(results)
    rows, columns = 1 if row is None else regret.sizes[row], regret.sizes[col]
    figure = plt.figure(figsize=(1 + 3 * columns, 0.5 + 2.5 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    # The first panel comes last, so that its legend is placed on the axes' final limits.
    for (i, j), ax in reversed(list(np.ndenumerate(axes))):
        place = dict(zip(reversed(dims), (j, i), strict=False))
        plot_regret(
            results.isel(place), ax, centre=centre, band=band, variable=variable
        ).label_outer()
        title = ", ".join(f"{dim} = {labels_of(results[dim].values)[place[dim]]}" for dim in dims)
        ax.set_title(title, fontsize="medium", parse_math=False)
        if (i, j) != (0, 0):
            ax.get_legend().remove()
    return figure
