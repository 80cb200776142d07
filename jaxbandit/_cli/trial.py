"""Compare the arms of your own trial, and rehearse learning by the mean and by the risk."""

import argparse
import math

import pandas as pd

from jaxbandit._cli import table_report as report
from jaxbandit._cli.common import add_run_options, new_figure
from jaxbandit._cli.table_options import (
    add_table_options,
    cells_of,
    judging_of,
    settings_of,
    trial_of,
)
from jaxbandit._cli.trial_figure import draw
from jaxbandit._core import checks
from jaxbandit._tables.values import spelling
from jaxbandit._trials import words
from jaxbandit._trials.compare import compare
from jaxbandit._trials.rehearse import Rehearsal, rehearse

_RUNS = 100
# A rehearsal's work grows as arms × cells. Beyond this much it gets fewer runs in proportion, so
# that its time stays about the same.
_WORK_AT_FULL_RUNS = 5000
# With more cells than this, even a few runs are slow, so a rehearsal needs --runs.
_MOST_REHEARSED = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_options(parser)
    add = parser.add_argument
    add("--baseline", metavar="ARM", help="also print each arm's difference from this one")
    add("--tables-only", action="store_true", help="no rehearsal of the learners, and no figure")
    season = "choices made before any of their rewards is seen, as in one season (default: 1)"
    add("--feedback-every", "--plots", type=int, default=1, metavar="N", help=season)
    add_run_options(parser, horizon=5000, runs=None, out="trial.png", unset="100, or fewer")


def run(args: argparse.Namespace) -> None:
    settings, stream = judging_of(args), report.text_stream(args)
    figure = None if args.tables_only else new_figure(args.out, 12, 4.8)
    for flag in ("horizon", "feedback_every", *(["runs"] if args.runs is not None else [])):
        checks.integer("--" + flag.replace("_", "-"), getattr(args, flag), minimum=1)
    frame, notes = trial_of(args)
    arms = list(frame["arm"].cat.categories)
    if len(arms) < 2:
        raise ValueError(
            f"a trial needs 2 arms or more, but has only {arms[0]!r}. {' '.join(notes)}"
        )
    alike = [arm for arm in arms if spelling(arm) == spelling(args.baseline or "")]
    args.baseline = alike[0] if args.baseline and len(alike) == 1 else args.baseline
    if args.baseline not in (None, *arms):
        raise ValueError(f"--baseline must be one of {words.listed(arms)}, got {args.baseline!r}")

    def compared(part: pd.DataFrame) -> pd.DataFrame:
        baseline = arms[0] if args.baseline is None else args.baseline
        if (part["arm"] == baseline).any():
            return compare(part, baseline=args.baseline, **settings)
        table = compare(part, **settings)  # This context lacks the baseline, so has no differences.
        return table.assign(**dict.fromkeys(table.filter(like="_diff"), math.nan))

    tables, more = report.for_each_context(frame, compared), {}
    with stream:
        report.print_heading(notes, args)
        report.print_tables(tables, args)
        if figure is not None:
            if rehearsal := _rehearsed(frame, args):
                more["learners"] = rehearsal.table
            draw(figure, frame, tables, rehearsal, args)
            figure.savefig(args.out)
            print(f"\nWrote {args.out}")
    report.export(tables, notes, args, **more)


def _rehearsed(frame: pd.DataFrame, args: argparse.Namespace) -> Rehearsal | None:
    cells, settings = cells_of(frame), settings_of(args)
    if args.runs is None and cells > _MOST_REHEARSED:
        print(f"\nWith {cells:,} cells a rehearsal is slow. To have one, set --runs, say to 4.")
        return None
    runs = args.runs or round(_RUNS * min(1, _WORK_AT_FULL_RUNS / cells / frame["arm"].nunique()))
    print(
        f"\nA rehearsal takes these rows for the whole truth, and lets each learner choose "
        f"{args.horizon:,} times.\nOver {runs} runs, its average choice falls short of the best by "
        f"this much {args.reward}:\n",
        flush=True,
    )
    sizes = {"horizon": args.horizon, "runs": runs, "feedback_every": args.feedback_every}
    rehearsal = rehearse(frame, context="context" if args.context else None, **sizes, **settings)
    table, goals, columns = rehearsal.table, report.goals_of(args), {}
    for name, goal in goals.items():
        values, errors = table[f"{goal}_regret"], table[f"{goal}_error"].replace(0, math.nan)
        pairs = zip(*(report.rounded(x, values.max() / 3) for x in (values, errors)), strict=True)
        columns[f"by the {name}"] = [" ± ".join(filter(None, pair)) for pair in pairs]
    print(pd.DataFrame(columns, table.index.rename(None)).to_string(), end="\n\n")
    # There is a learner for each goal, and then uniform play.
    for goal, (learner, row) in zip(goals, table.iterrows(), strict=False):
        print(
            f"The {learner} needs {_duration(row['rounds'], args)} to keep its shortfall by the "
            f"{goal} under a quarter of uniform play's."
            + (f" {row['unsettled']:.0%} of its runs do not get there." if row["unsettled"] else "")
        )
    return rehearsal


def _duration(rounds: float, args: argparse.Namespace) -> str:
    """A number of rounds in words, counted in seasons if rewards come in batches."""
    size, over = args.feedback_every, math.isnan(rounds)
    count = args.horizon // size if over else math.ceil(rounds / size)
    unit = "rounds" if size == 1 else f"season{'s' * (count != 1)} of {size}"
    return f"{'over' if over else 'about'} {count:,} {unit}"
