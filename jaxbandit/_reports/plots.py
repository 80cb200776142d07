"""The regret on one problem. Matplotlib is imported only when something is drawn."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxbandit._core import checks
from jaxbandit._reports.selection import keeping, named, regret_at, runs_of, varies_horizon
from jaxbandit._reports.style import axes_or_new, legend_above_curves, line_style
from jaxbandit._reports.summary import mean_with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_OUTER, _INNER = (0.05, 0.95, 0.1), (0.25, 0.75, 0.25)  # Lower and upper quantile, and opacity.
_QUANTILE_BANDS = {"quantiles": (_OUTER, _INNER), "quartiles": (_INNER,), None: ()}
# The most evenly spaced rounds on a curve. More would not show, and would swell a PDF.
_MAX_POINTS = 2000
Styles = list[dict[str, Any]]  # For each policy, the keywords of `ax.plot`.


def plot_regret(
    results: xr.Dataset,
    ax: "Axes | None" = None,
    *,
    bounds: Mapping[str, Callable[[np.ndarray], Any]] | None = None,
    centre: str | None = None,
    band: str | None = "quantiles",
    confidence: float = 0.95,
    log: str | None = None,
    variable: str = "regret",
) -> "Axes":
    """Plot each policy's cumulative regret against the round, inside a band.

    Lines differ in dashes and markers as well as in colour. Of a sweep over horizons, the plot is
    of the final regret against the horizon.

    Args:
        results: What `simulate` returns, or one point of a sweep.
        ax: Where to draw. By default, a new figure.
        bounds: Functions of the round to overlay, by name, such as those of `theory`.
        centre: The line is the "median" or the "mean" over runs. By default it is the median,
            unless the band is an interval. A bound on the expected regret is about the mean.
        band: "quantiles" shows how runs vary, from 25% to 75% and from 5% to 95%. "quartiles"
            shows the first of these alone. "interval" shows how well the mean is known, with a
            Student interval at each round. None shows no band.
        confidence: The level of the interval.
        log: Which axes are logarithmic: "x", "y", "xy" or None.
        variable: What to plot in place of the regret, such as a record of your own.

    Returns:
        The axes.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> ax = jb.plot_regret(results, band="interval")
        >>> ax.figure.savefig("regret.pdf")
    """
    centre = checked_centre(centre, band, confidence)
    regret = curves_of(results, variable)
    ax, t = axes_or_new(ax), regret[regret.dims[-1]].values
    set_scales(ax, log)
    lines = draw_curves(ax, regret, _next_styles(ax, regret), centre, band, confidence)
    for name, bound in (bounds or {}).items():
        lines += ax.plot(t, np.broadcast_to(bound(t), t.shape), "--", linewidth=1, label=name)
    legend_above_curves(ax, lines)
    return ax


def plot_final_regret(
    results: xr.Dataset,
    ax: "Axes | None" = None,
    *,
    t: int | None = None,
    log: str | None = None,
    variable: str = "regret",
) -> "Axes":
    """Plot how the final regret is distributed over runs, for each policy.

    A curve gives the share of runs whose regret is at most x, so further left is better. A long
    shelf near the top shows the few runs that settled on a wrong arm, which a median hides.

    Args:
        results: What `simulate` returns, or one point of a sweep.
        ax: Where to draw. By default, a new figure.
        t: The round. By default, the last.
        log: Which axes are logarithmic: "x", "y", "xy" or None.
        variable: What to plot in place of the regret, such as "rounds" or a record of your own.

    Returns:
        The axes.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> jb.plot_final_regret(results).get_ylabel()
        'share of runs'
    """
    regret = finals_of(results, variable, t)
    ax = axes_or_new(ax)
    set_scales(ax, log)
    lines = draw_distributions(ax, regret, _next_styles(ax, regret))
    if t is not None:
        ax.set_xlabel(f"{named(variable, '').strip()} after {t:,} rounds")
    legend_above_curves(ax, lines)
    return ax


def checked_centre(centre: str | None, band: str | None, confidence: float) -> str:
    """Check the three options of a curve, and return `centre` with its default filled in."""
    checks.open_unit_interval("confidence", confidence)
    if band is not None:
        checks.one_of("band", band, ("quantiles", "quartiles", "interval"))
    if centre is None:
        return "mean" if band == "interval" else "median"
    checks.one_of("centre", centre, ("median", "mean"))
    if (centre, band) == ("median", "interval"):
        raise ValueError('band="interval" is an interval on the mean, so centre must be "mean"')
    return centre


def set_scales(ax: "Axes", log: str | None) -> None:
    if log is not None:
        checks.one_of("log", log, ("x", "y", "xy"))
        ax.set(**{f"{axis}scale": "log" for axis in log})


def curves_of(results: xr.Dataset, variable: str) -> xr.DataArray:
    """The regret over policy, run, and either t or the horizon."""
    regret, x = runs_of(results, variable), "t"
    if varies_horizon(results) and results.sizes["horizon"] > 1:
        regret, x = regret_at(results, None, variable).sortby("horizon"), "horizon"
    if x not in regret.coords:
        raise ValueError(
            f'{variable} is one number for each run. Use plot_final_regret, or show="final"'
        )
    if x not in regret.dims:
        raise ValueError("a curve needs the dimension t: choose rounds with t=slice(first, last)")
    regret = keeping(regret, also=("policy", "run", x)).transpose("policy", "run", x)
    return regret.isel({x: _thinned(regret.sizes[x])})


def finals_of(results: xr.Dataset, variable: str, t: int | None = None) -> xr.DataArray:
    return keeping(regret_at(results, t, variable), also=("policy", "run")).transpose(
        "policy", "run"
    )


def draw_curves(
    ax: "Axes", regret: xr.DataArray, styles: Styles, centre: str, band: str | None, level: float
) -> list["Line2D"]:
    """Draw a line and its bands for each policy. `level` is the confidence of an interval."""
    dim, lines = regret.dims[-1], []
    x = regret[dim].values
    crowding = max(1, len(styles) / 2)  # Bands that overlap must stay lighter than the lines.
    for curves, style in zip(regret.astype(float), styles, strict=True):
        style = style | ({"markevery": None} if dim == "horizon" or len(x) == 1 else {})
        middle = getattr(np, centre)(curves.values, axis=0)
        lines += ax.plot(x, middle, label=str(curves["policy"].item()), **style)
        for low, high, opacity in _bands(curves, band, level):
            colour = lines[-1].get_color()
            ax.fill_between(x, low, high, color=colour, alpha=opacity / crowding, linewidth=0)
    if dim == "horizon":
        ax.set(xlabel="horizon", ylabel=named(regret.name, "final"))
    else:
        ax.set(xlabel="round", ylabel=named(regret.name, "cumulative"), xmargin=0)
    return lines


def draw_distributions(ax: "Axes", regret: xr.DataArray, styles: Styles) -> list["Line2D"]:
    """Draw each policy's empirical distribution function, as a staircase."""
    runs, lines = regret.sizes["run"], []
    shares = np.repeat(np.arange(runs + 1) / runs, 2)[1:-1]
    for finals, style in zip(regret, styles, strict=True):
        corners = np.repeat(np.sort(finals.values), 2)
        # Steep curves lie close together, so each gets one marker, at a height of its own.
        offset, spacing = style["markevery"]
        style = style | {"markevery": [int(len(corners) * (0.1 + 0.8 * offset / spacing))]}
        lines += ax.plot(corners, shares, label=str(finals["policy"].item()), **style)
    ax.set(xlabel=named(regret.name, "final"), ylabel="share of runs")
    if ax.get_yscale() == "linear":
        ax.set_yticks([0, 0.5, 1])
    return lines


def _next_styles(ax: "Axes", regret: xr.DataArray) -> Styles:
    """A style for each policy, unlike those of the lines that the axes already have."""
    return [line_style(len(ax.lines) + i) for i in range(regret.sizes["policy"])]


def _bands(curves: xr.DataArray, band: str | None, confidence: float) -> list[tuple[Any, ...]]:
    """The lower edge, upper edge and opacity of each band around one policy's curves."""
    if band == "interval":
        _, low, high = mean_with_interval("", curves, confidence).values()
        return [(low.values, high.values, 0.25)]
    return [
        (*np.quantile(curves.values, levels, axis=0), opacity)
        for *levels, opacity in _QUANTILE_BANDS[band]
    ]


def _thinned(count: int) -> np.ndarray:
    """The indices of enough rounds for a smooth curve on a linear or a logarithmic axis."""
    points = np.linspace(1, count, _MAX_POINTS), np.geomspace(1, count, _MAX_POINTS // 10)
    return np.unique(np.concatenate(points).round().astype(int)) - 1
