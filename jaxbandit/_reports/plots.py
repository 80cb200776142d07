"""Regret curves. Matplotlib is imported only when something is drawn."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxbandit._core import checks
from jaxbandit._reports.summary import runs_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BANDS = (0.05, 0.95, 0.1), (0.25, 0.75, 0.25)  # Lower and upper quantile, and opacity.
_MAX_POINTS = 2000


def plot_regret(
    results: xr.Dataset,
    ax: "Axes | None" = None,
    *,
    bounds: Mapping[str, Callable[[np.ndarray], Any]] | None = None,
    centre: str = "median",
) -> "Axes":
    """Plot each policy's median regret, inside its 25–75% and 5–95% bands over runs.

    Args:
        ax: Where to draw. By default, a new figure.
        bounds: Functions of the round to overlay, by name, such as those of `theory`.
        centre: "median", or "mean", which is what a bound on the expected regret is about.
    """
    checks.one_of("centre", centre, ("median", "mean"))
    regret = runs_of(results, "regret")
    if set(regret.dims) != {"policy", "run", "t"}:
        raise ValueError(
            f"plot_regret needs the dimensions policy, run and t, got {regret.dims}; "
            "choose a point of any other with results.sel"
        )
    regret = regret.isel(t=_thinned(regret.sizes["t"]))
    ax, t = axes_or_new(ax), regret["t"].values
    lines = []
    for policy in regret["policy"].values:
        curves = regret.sel(policy=policy).transpose("run", "t").values
        (line,) = ax.plot(t, getattr(np, centre)(curves, axis=0), label=str(policy))
        for *levels, opacity in _BANDS:
            low, high = np.quantile(curves, levels, axis=0)
            ax.fill_between(t, low, high, color=line.get_color(), alpha=opacity, linewidth=0)
        lines.append(line)
    for name, bound in (bounds or {}).items():
        lines += ax.plot(t, np.broadcast_to(bound(t), t.shape), "--", linewidth=1, label=name)
    ax.set(xlabel="round", ylabel="cumulative regret")
    ax.margins(x=0)
    plain_legend(ax, lines)
    return ax


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def plain_legend(ax: "Axes", artists: list[Any]) -> None:
    """Add to the legend, keeping labels as they are: `$` is no formula, and `_` hides nothing."""
    handles = [old for old in ax.get_legend_handles_labels()[0] if old not in artists] + artists
    legend = ax.legend(handles, [" "] * len(handles), frameon=False)
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)


def _thinned(count: int) -> np.ndarray:
    """Enough rounds for a smooth curve on a linear or a logarithmic axis."""
    points = np.linspace(1, count, _MAX_POINTS), np.geomspace(1, count, _MAX_POINTS // 10)
    return np.unique(np.concatenate(points).round().astype(int)) - 1
