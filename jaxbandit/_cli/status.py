"""Give the verdict of an agent's log, which holds however often you ask."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxbandit._agent.journal import Journal
from jaxbandit._agent.ledger import Ledger
from jaxbandit._agent.recipe import built
from jaxbandit._agent.verdict import Verdict
from jaxbandit._cli import table_report as report
from jaxbandit._cli.common import new_figure
from jaxbandit._cli.table_options import RISK_FORMS, add_bounds, measure_of
from jaxbandit._trials import words
from jaxbandit.losses import Mean, without_link

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 10  # As many arms as there are colours. The best come first.
_MOST_POINTS = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="the log of an Agent")
    add("--risk", help=f"{RISK_FORMS} (default: the policy's, or the mean)")
    add_bounds(parser)
    add(
        "--baseline",
        metavar="ARM",
        help="the arm from which differences are taken (default: the first)",
    )
    add(
        "--delta",
        type=float,
        default=0.05,
        help="the most chance of a false winner (default: 0.05)",
    )
    add("--tables-only", action="store_true", help="no figure")
    add("--out", type=Path, default="status.png", help="the figure's file (default: status.png)")


def run(args: argparse.Namespace) -> None:
    figure = None if args.tables_only else new_figure(args.out, 11, 4.2)
    if not args.file.expanduser().is_file():
        raise FileNotFoundError(f"there is no log {args.file}")
    journal, ledger = Journal(args.file.expanduser()), Ledger()
    if (settings := journal.settings()) is None:
        raise ValueError(f"{args.file} is empty")
    ledger.enter(journal.events_after(0))
    journal.close()
    if args.risk is None:
        stored = settings["recipe"] and built(settings["recipe"]).declaration().measure
        args.risk = without_link(stored or Mean())
    names = {words.label_of(arm): arm for arm in ledger.arms}
    if args.baseline not in (None, *names):
        raise ValueError(f"--baseline must be one of {words.listed(names)}, got {args.baseline!r}")
    try:
        verdict = Verdict(ledger, measure_of(args), args.bounds, args.delta)
    except ValueError as error:
        raise ValueError(
            str(error).replace("bounds=(least, greatest)", "--bounds LOW HIGH")
        ) from None

    baseline = names.get(args.baseline)
    table, shown = verdict.table(baseline), args.baseline or next(iter(names))
    print(f"The intervals hold at all times at once. The baseline is {shown}.")
    labels = {"arm": ["arm"], "context": [], "baseline": shown}
    report.print_tables(
        {"": table.set_axis(list(names))}, argparse.Namespace(**vars(args) | labels), "interval"
    )
    if figure is not None and len(verdict.log.ids):
        _draw(figure, table, verdict.over_time(baseline), words.name_of(verdict.measure), shown)
        figure.suptitle(args.file.name, parse_math=False)
        figure.savefig(args.out)
        print(f"\nWrote {args.out}")


def _draw(
    figure: "Figure", table: pd.DataFrame, history: pd.DataFrame, name: str, baseline: str
) -> None:
    count, axes = len(history) // len(table), figure.subplots(1, 2, sharex=True)
    steps = np.unique(np.linspace(0, count - 1, _MOST_POINTS).astype(int))
    arms = np.argsort(-table["risk"].to_numpy(), kind="stable")[:_MOST_DRAWN]
    titles = {"risk": f"Each arm's {name}", "risk_diff": f"Its difference from {baseline}"}
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        ends = history[[f"{column}_low", f"{column}_high"]].to_numpy().reshape(len(table), count, 2)
        ends = np.where(np.isfinite(ends), ends, np.nan)[np.sort(arms)][:, steps]
        for colour, own in enumerate(ends):
            ax.fill_between(steps + 1, own[:, 0], own[:, 1], color=f"C{colour}", alpha=0.15, lw=0)
            ax.plot(steps + 1, own, color=f"C{colour}", lw=1)
        # The first intervals are so wide that they would flatten the rest.
        later = ends[:, len(steps) // 10 :]
        if np.isfinite(later).any() and (span := np.nanmax(later) - np.nanmin(later)):
            ax.set_ylim(np.nanmin(later) - span / 5, np.nanmax(later) + span / 5)
        ax.set_title(title, loc="left", parse_math=False)
        ax.set_xlabel("Choices")
    labels = [words.label_of(table.index[arm]) for arm in np.sort(arms)]
    for text in figure.legend(axes[0].lines[::2], labels, loc="outside right center").get_texts():
        text.set_parse_math(False)
