"""From the results so far, say how many plots of the next batch each arm should get."""

import argparse

import pandas as pd

from jaxbandit._cli import table_report as report
from jaxbandit._cli.table_options import add_table_options, judging_of, trial_of
from jaxbandit._core import checks
from jaxbandit._tables.values import spelling, tidy
from jaxbandit._trials.plan import GOALS, plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_options(parser)
    add = parser.add_argument
    add("--plots", type=int, required=True, metavar="N", help="in the batch, for each context")
    add("--new", nargs="+", action="extend", default=[], metavar="ARM", help="arms not yet tried")
    add("--goal", choices=GOALS, default="earn", help="'identify' aims at the quickest answer")
    add("--at-least", type=int, default=0, metavar="N", help="plots for every arm (default: 0)")
    add("--seed", type=int, default=0, help="any integer (default: 0)")


def run(args: argparse.Namespace) -> None:
    checks.integer("--plots", args.plots, minimum=1)
    checks.integer("--at-least", args.at_least, minimum=0)
    settings, stream = judging_of(args), report.text_stream(args)
    frame, notes = trial_of(args)
    tried, new = list(frame["arm"].cat.categories), list(map(tidy, args.new))
    known = {arm if args.exact_labels else spelling(arm): arm for arm in tried}
    for arm in new:
        if twin := known.get(arm if args.exact_labels else spelling(arm)):
            raise ValueError(f"--new {arm}: the table already has results for {twin}")

    def planned(part: pd.DataFrame) -> pd.DataFrame:
        present = set(part["arm"].unique())
        absent = [arm for arm in tried if arm not in present]
        aims = {"goal": args.goal, "at_least": args.at_least}
        return plan(part, plots=args.plots, new=absent + new, **aims, **settings)

    tables = report.for_each_context(frame, planned)
    with stream:
        report.print_heading(notes, args)
        rule = "its chance of being best" if args.goal == "earn" else "the doubt that it is best"
        floor = f", and at least {args.at_least}" if args.at_least else ""
        print(f"Each arm gets a share of the {args.plots} plots by {rule}{floor}.")
        report.print_tables(tables, args)
    report.export(tables, notes, args)
