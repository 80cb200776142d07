"""The figure of `jaxbandit trial`."""

import argparse
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxbandit._cli.table_options import measure_of
from jaxbandit._cli.table_report import Tables, goals_of
from jaxbandit._reports.plots import plot_regret
from jaxbandit._trials import words
from jaxbandit._trials.rehearse import Rehearsal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The most cells that are drawn, so that their labels stay legible. The best in each context come
# first.
_MOST_CELLS = 30
# The most observations that are drawn for a cell, chosen at random.
_MOST_DOTS = 300


def draw(
    figure: "Figure",
    frame: pd.DataFrame,
    tables: Tables,
    rehearsal: Rehearsal | None,
    args: argparse.Namespace,
) -> None:
    axes = figure.subplots(1, 1 if rehearsal is None else 2, squeeze=False)[0]
    _draw_arms(axes[0], frame, pd.concat(tables), args)
    if rehearsal is not None:
        title = f"Regret by the {words.name_of(measure_of(args))}: median, 50% and 90% bands"
        plot_regret(rehearsal.results, axes[1]).set_title(title)
    figure.suptitle(args.file.name, parse_math=False)


def _draw_arms(
    ax: "Axes", frame: pd.DataFrame, cells: pd.DataFrame, args: argparse.Namespace
) -> None:
    """The observations of each arm in each context, beside its mean and its risk."""
    ranks = cells["risk"].groupby(level=0).rank(method="first", ascending=args.minimise)
    shown = cells[ranks.rank(method="first") <= _MOST_CELLS]
    frame = frame.assign(context=frame.get("context", ""))
    groups = frame.groupby(["context", "arm"], observed=True)
    rng, places = np.random.default_rng(0), np.arange(len(shown))
    for place, cell in enumerate(shown.index):
        dots = rng.permutation(groups["reward"].get_group(cell))[:_MOST_DOTS]
        x, label = place + rng.uniform(-0.35, -0.05, len(dots)), None if place else "observations"
        ax.plot(x, dots, ".", color="grey", alpha=0.4, markersize=3, label=label)
    # Each goal's offset and marker. The learners' curves have other colours and shapes.
    looks = {"mean": (0.08, "Dk"), "risk": (0.22, "vC3")}
    for label, name in goals_of(args).items():
        shift, look = looks[name]
        (points,) = ax.plot(places + shift, shown[name], look, markersize=4, label=label)
        ax.vlines(places + shift, shown[f"{name}_low"], shown[f"{name}_high"], points.get_color())
    names = [f"{context}: {arm}" if context else arm for context, arm in shown.index]
    names = [name if len(name) <= 30 else f"{name[:14]}…{name[-15:]}" for name in names]
    ax.set_xticks(places, names, parse_math=False, rotation=90 if sum(map(len, names)) > 50 else 0)
    ax.set_xlabel(" / ".join(args.arm), parse_math=False)
    ax.set_ylabel(args.reward, parse_math=False)
    which = "Arms" if len(shown) == len(cells) else f"The best {len(shown)} of {len(cells):,}"
    ax.set_title(f"{which}, with 95% intervals", loc="left")
    ax.legend(fontsize="small", ncols=3, loc="lower right", bbox_to_anchor=(1, 1.06), frameon=False)
