"""Lines that differ in greyscale too, and legends that stay clear of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

# Five dash patterns and seven markers. Since 5 and 7 share no factor, 35 policies each get a pair
# of their own.
_DASHES = "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (2, 2.5))
_MARKERS = "os^Dv*X"
_MARKER_SPACING = 0.22  # The distance between markers, as a share of the axes' diagonal.


def line_style(index: int) -> dict[str, Any]:
    """The dashes and markers of the line with this index.

    The markers of each line start at another offset, by steps of the golden ratio, so that curves
    that coincide can still be told apart.
    """
    return {
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markevery": (_MARKER_SPACING * ((0.3 + 0.382 * index) % 1), _MARKER_SPACING),
        "markersize": 4.5,
        "markerfacecolor": "white",
    }


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def verbatim_legend(owner: "Axes | Figure", handles: Sequence[Any], **options: Any) -> "Legend":
    """A legend that shows labels as typed: `$` starts no formula, and `_` hides no label."""
    legend = owner.legend(handles, [" "] * len(handles), frameon=False, **options)
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)
    return legend


def plain_legend(ax: "Axes", artists: list[Any], **options: Any) -> "Legend":
    """A verbatim legend of whatever the axes already list, followed by `artists`."""
    handles = [old for old in ax.get_legend_handles_labels()[0] if old not in artists] + artists
    return verbatim_legend(ax, handles, **options)


def legend_above_curves(ax: "Axes", lines: list[Any]) -> None:
    """Put the legend in the upper left, and extend the y axis until the curves pass under it."""
    legend = plain_legend(ax, lines, loc="upper left", handlelength=3)
    ax.autoscale_view()
    to_axes = ax.transAxes.inverted()
    box = legend.get_window_extent().transformed(to_axes)
    if box.y0 < 0.4:  # So tall a legend would squash the curves, so it goes beside the axes.
        legend.set_bbox_to_anchor((1, 1))
        return
    highest = 0.0
    for line in ax.lines:
        x, y = (line.get_transform() + to_axes).transform(line.get_xydata()).T
        under = np.append(y[x <= box.x1], np.interp(box.x1, x, y) if len(x) else [])
        highest = max(highest, np.nanmax(under, initial=0))
    if highest > box.y0 - 0.03:
        top = (ax.transAxes - ax.transData).transform((0.5, highest / (box.y0 - 0.03)))
        ax.update_datalim([top], updatex=False)
        ax.autoscale_view()
