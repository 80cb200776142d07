"""Run an experiment from the literature, and set our result beside its references."""

import argparse
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from jaxbandit import experiments
from jaxbandit._cli.common import add_run_options, new_figure
from jaxbandit._core import checks
from jaxbandit._reports.plots import plot_regret

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The kinds of known result, each with its marker and its explanation.
_KINDS = {
    "published": ("*", "read from the authors' figure or stored output"),
    "reference": ("o", "an independent implementation of the setting, not published"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="leave it out to list them")
    add_run_options(parser, horizon=None, runs=None, out=None)


def run(args: argparse.Namespace) -> None:
    if args.name is None:
        print("Run one with `jaxbandit reproduce NAME`:\n")
        for name, title in experiments.LITERATURE.items():
            print(f"  {name:16}{title}")
        print("\nSaux and Maillard's experiments have a command of their own: `jaxbandit paper`.")
        return
    checks.one_of("NAME", args.name, experiments.LITERATURE)
    out, title = args.out or Path(f"{args.name}.png"), experiments.LITERATURE[args.name]
    figure = new_figure(out, 6, 4.2)
    table, results, notes = experiments.reproduce(
        args.name, horizon=args.horizon, runs=args.runs, seed=args.seed
    )
    first = next(iter(results.values()))
    horizon, runs = int(first["t"][-1]), first.sizes["run"]
    what = "Risk of the total reward" if "reward" in first else "Mean regret"
    what = "The mean" if "outcome" in first else f"{what} after {horizon:,} rounds"
    print(f"{title}\n{what} ± its standard error, over {runs} runs\n")
    print(_formatted(table).to_string(), end="\n\n")
    kinds = [kind for kind in _KINDS if table[kind].notna().any()]
    for kind in kinds:
        print(f"{kind}: {_KINDS[kind][1]}.")
    print(textwrap.fill(notes, 90))

    figure.set_figwidth(2 + 4 * len(results))
    axes = figure.subplots(1, len(results), squeeze=False)[0]
    for ax, (problem, result) in zip(axes, results.items(), strict=True):
        if "reward" in result:
            _plot_totals(result, ax)
        elif "outcome" in result:
            _plot_means(table.loc[problem], result["outcome"].attrs["description"], ax)
        else:
            _mark_references(plot_regret(result, ax, centre="mean"), table.loc[problem], horizon)
        ax.set_title(problem)
    marks = "".join(f". {'★' if kind == 'published' else '◯'} {kind}" for kind in kinds)
    figure.suptitle(title)
    if "outcome" in first:
        figure.supxlabel(f"Mean of {runs} runs, with two standard errors{marks}", fontsize="small")
    elif "reward" not in first:
        caption = f"Mean of {runs} runs, with 25–75% and 5–95% bands{marks}"
        figure.supxlabel(caption, fontsize="small")
    figure.savefig(out)
    print(f"\nWrote {out}")


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    def cell(value: float, error: float = math.nan) -> str:
        largest = table["error"].max()
        digits = (
            0 if value >= 1000 else 4 if table["ours"].max() <= 1 else 2 if largest < 0.1 else 1
        )
        margin = "" if math.isnan(error) else f" ± {error:.{digits}f}"
        return "" if math.isnan(value) else f"{value:,.{digits}f}{margin}"

    columns = {
        "ours": list(map(cell, table["ours"], table["error"])),
        "reference": list(map(cell, table["reference"], table["reference_error"])),
        "published": list(map(cell, table["published"])),
    }
    return pd.DataFrame({name: each for name, each in columns.items() if any(each)}, table.index)


def _mark_references(ax: "Axes", rows: pd.DataFrame, horizon: int) -> None:
    """Mark each known result at the horizon, in its policy's colour, or by name if we lack it."""
    colours = {line.get_label(): line.get_color() for line in ax.get_lines()}
    for policy, row in rows.iterrows():
        for kind, (marker, _) in _KINDS.items():
            colour = colours.get(policy, "black")
            face = colour if kind == "published" else "none"
            ax.plot(horizon, row[kind], marker, color=colour, mfc=face, ms=12, clip_on=False)
        if policy not in colours:
            place = horizon, row["published"]
            ax.annotate(policy, place, (-9, 0), textcoords="offset points", ha="right", va="center")


def _plot_totals(results: xr.Dataset, ax: "Axes") -> None:
    for policy, totals in results["reward"].sum("t").to_pandas().iterrows():
        ax.ecdf(totals, label=policy)
    ax.set(xlabel="Total reward", ylabel="Share of runs that earn at most this")
    ax.legend()


def _plot_means(rows: pd.DataFrame, what: str, ax: "Axes") -> None:
    ax.errorbar(rows.index, rows["ours"], 2 * rows["error"], fmt="s", ms=4, capsize=4)
    for kind, (marker, _) in _KINDS.items():
        ax.plot(rows.index, rows[kind], marker, color="black", mfc="none", ms=14)
    ax.set(ylabel=what, xlim=(-0.5, len(rows) - 0.5))
