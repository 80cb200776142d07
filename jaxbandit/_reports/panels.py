"""Several problems in one figure, drawn at the size at which it will be printed."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandit._core import checks
from jaxbandit._reports import plots
from jaxbandit._reports.selection import Several, problems_of
from jaxbandit._reports.style import line_style, verbatim_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

_TEXT, _TICKS = 8, 7  # Font sizes in points: of titles and labels, and of ticks and the legend.
_NARROWEST_PANEL = 1.05  # In inches, with its tick labels. By default, three fit a paper's column.
_LETTERS_AN_INCH = 15  # About how many letters of a title fit in an inch, which decides its breaks.
# What red, green and blue add to a colour's brightness in greyscale, and the most that a line may
# have. A lighter line would vanish among the bands in print.
_GREY_WEIGHTS, _LIGHTEST_GREY = (0.3, 0.59, 0.11), 0.42


def plot_panels(
    results: Several,
    by: str | None = None,
    *,
    width: float = 6.75,
    columns: int | None = None,
    show: str = "curves",
    centre: str | None = None,
    band: str | None = "quartiles",
    confidence: float = 0.95,
    log: str | None = None,
    variable: str = "regret",
) -> "Figure":
    """Draw a figure for a paper: a panel for each problem, under one shared legend.

    The figure has its printed size, with text of 7 and 8 points, so include it without scaling.
    Each panel has its own axes. A policy has the same colour, dashes and marker in all of them.

    Args:
        results: A sweep, or a dict from the names of problems to their results.
        by: The dimension of a sweep that tells the problems apart. It is not needed if there is
            only one.
        width: In inches. A column of a two-column paper is about 3.3, and its page about 6.75.
        columns: The number of panels in a row. By default, up to four, as the width allows.
        show: "curves" as in `plot_regret`, or "final" as in `plot_final_regret`.
        centre: The line is the "median" or the "mean" over runs. By default it is the median,
            unless the band is an interval.
        band: "quartiles" (25% to 75% of runs), "quantiles" (5% to 95% too), "interval" (a
            Student interval on the mean) or None.
        confidence: The level of the interval.
        log: Which axes are logarithmic: "x", "y", "xy" or None.
        variable: What to plot in place of the regret, such as "rounds" or a record of your own.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> import jaxbandit as jb
        >>> envs = {"easy": jb.envs.Bernoulli([0.2, 0.8]), "hard": jb.envs.Bernoulli([0.5, 0.6])}
        >>> results = jb.sweep(lambda env: (jb.UCB(), env), {"env": envs}, horizon=100, runs=8)
        >>> figure = jb.plot_panels(results, width=3.3, band="interval")
        >>> [ax.get_title() for ax in figure.axes]
        ['easy', 'hard']
        >>> figure.savefig("regret.pdf")
    """
    import matplotlib.pyplot as plt

    checks.number("width", width, "at least 1.5 inches", lambda v: v >= 1.5)
    checks.one_of("show", show, ("curves", "final"))
    centre = plots.checked_centre(centre, band, confidence)
    select = plots.curves_of if show == "curves" else plots.finals_of
    regrets = {title: select(each, variable) for title, each in problems_of(results, by).items()}
    rows, columns = _arrangement(len(regrets), width, columns)

    figure = plt.figure(figsize=(width, 1), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.02, h_pad=0.03)  # type: ignore[union-attr, call-arg]
    styles: dict[Any, dict[str, Any]] = {}
    handles: dict[Any, Any] = {}
    for place, (title, regret) in enumerate(regrets.items()):
        ax = figure.add_subplot(rows, columns, place + 1)
        plots.set_scales(ax, log)
        names = regret["policy"].values.tolist()
        own = [styles.setdefault(name, _print_style(len(styles))) for name in names]
        if show == "curves":
            lines = plots.draw_curves(ax, regret, own, centre, band, confidence)
        else:
            lines = plots.draw_distributions(ax, regret, own)
        handles |= dict(zip(names, lines, strict=True))
        _style_for_print(ax, title, width / columns)
        if place % columns:
            ax.set_ylabel("")
        if place + columns < len(regrets):
            ax.set_xlabel("")

    legend = _legend_that_fits(figure, list(handles.values()))
    title_lines = max(ax.get_title().count("\n") + 1 for ax in figure.axes)
    panel = min(0.45 * width / columns + 0.85, 2.2) + 0.13 * title_lines
    figure.set_figheight(rows * panel + 0.2 + legend.get_window_extent().height / figure.dpi)
    return figure


def _arrangement(count: int, width: float, columns: int | None) -> tuple[int, int]:
    """The numbers of rows and columns of panels."""
    if columns is None:
        rows = math.ceil(count / min(4, int(width / _NARROWEST_PANEL)))
        return rows, math.ceil(count / rows)
    checks.integer("columns", columns, minimum=1)
    return math.ceil(count / columns), min(count, columns)


def _print_style(index: int) -> dict[str, Any]:
    """`line_style`, but thinner, and dark enough to show in greyscale."""
    from matplotlib.colors import to_rgb

    colour = np.array(to_rgb(f"C{index}"))
    colour *= _LIGHTEST_GREY / max(colour @ _GREY_WEIGHTS, _LIGHTEST_GREY)
    thin = {"linewidth": 1, "markersize": 3.2, "markeredgewidth": 0.7}
    return line_style(index) | thin | {"color": tuple(colour)}


def _style_for_print(ax: "Axes", title: str, width: float) -> None:
    letters = max(8, int(_LETTERS_AN_INCH * (width - 0.2)))
    # A passing tab lets a name such as linear_expectile break after an underscore.
    lines = textwrap.wrap(
        title.replace("_", "_\t"), letters, expand_tabs=False, replace_whitespace=False
    )
    ax.set_title("\n".join(lines).replace("\t", ""), fontsize=_TEXT, pad=3, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=_TICKS, length=2, pad=1.5)
    for axis in ax.xaxis, ax.yaxis:
        axis.label.set_fontsize(_TEXT)
        axis.labelpad = 2
        _number_ticks(axis)


def _number_ticks(axis: "Axis") -> None:
    """Write ticks briefly, as in 20k, and give a short logarithmic axis enough of them."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    axis.set_major_formatter(_short_number)
    if axis.get_scale() == "log":
        axis.set_minor_formatter(NullFormatter())
        low, high = axis.get_view_interval()
        if high < 10 * low:
            axis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
        elif high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 3), numticks=9))


def _short_number(value: float, _: float) -> str:
    for unit, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def _legend_that_fits(figure: "Figure", handles: list[Any]) -> "Legend":
    """A legend above the panels, in as few rows as the figure's width allows."""
    options = {"fontsize": _TICKS, "handlelength": 2.6, "columnspacing": 1, "borderpad": 0.1}
    for rows in range(1, len(handles) + 1):
        ncols = math.ceil(len(handles) / rows)
        legend = verbatim_legend(
            figure, handles, loc="outside upper center", ncols=ncols, handletextpad=0.4, **options
        )
        if ncols == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    return legend
