"""What `trial` and `plan` found, as text, CSV or JSON."""

import argparse
import contextlib
import io
import json
import math
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from jaxbandit._cli.table_options import measure_of
from jaxbandit._tables.values import number_of
from jaxbandit._trials import words

Tables = dict[str, pd.DataFrame]  # A table for each context. Without contexts, the key is "".


def text_stream(args: argparse.Namespace) -> Any:
    """Check --csv and --json, and return a context manager in which to print the usual text.

    If either of them takes standard output, the text goes to standard error.
    """
    if args.csv and args.csv == args.json:
        raise ValueError("--csv and --json cannot both go to the same place. Name a file for each")
    for form in ("csv", "json"):
        if (name := getattr(args, form)) in (None, "-"):
            continue
        if Path(name).exists() and args.file.exists() and Path(name).samefile(args.file):
            raise ValueError(f"--{form} would overwrite your table, {args.file}")
        if Path(name).suffix.lower() == ".xlsx":
            raise ValueError(f"--{form} writes text, not a workbook. End its name in .{form}")
        if not Path(name).parent.is_dir():
            raise ValueError(f"--{form} is in a folder that does not exist: {Path(name).parent}")
    return contextlib.redirect_stdout(sys.stderr if "-" in (args.csv, args.json) else sys.stdout)


def for_each_context(frame: pd.DataFrame, judge: Callable[[pd.DataFrame], pd.DataFrame]) -> Tables:
    parts = frame.groupby("context", observed=True) if "context" in frame else [("", frame)]
    # The verdict repeats every caveat, so the warnings would say it twice.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return {str(context): judge(part) for context, part in parts}


def goals_of(args: argparse.Namespace) -> dict[str, str]:
    """The columns "mean" and "risk" by their printed names. Under --risk mean, there is one."""
    name = words.name_of(measure_of(args))
    return {"mean": "mean"} if name == "mean" else {"mean": "mean", name: "risk"}


def print_heading(notes: list[str], args: argparse.Namespace) -> None:
    lines = [*notes, f"{'Lower' if args.minimise else 'Higher'} {args.reward} is better."]
    lines[-1] += f" {words.explained(measure_of(args), args.minimise)}".rstrip()
    if args.block:
        lines.append(
            f"Arms are compared within each {' / '.join(args.block)}. If an arm missed one, its "
            "result there is estimated."
        )
    if args.cluster:
        lines.append(f"Each {' / '.join(args.cluster)} counts as one piece of evidence.")
    print(*lines, sep="\n")


def print_tables(tables: Tables, args: argparse.Namespace, interval: str = "95% interval") -> None:
    goals = goals_of(args)
    for context, table in tables.items():
        columns = [
            table[name] for name in ("plots", "n", "pending", "blocks", "clusters") if name in table
        ]
        for heading, goal in goals.items():
            columns += _with_interval(table, goal, heading, interval)
        if "p_best" in table:
            columns.append(table["p_best"].map(_percentage).rename("chance best"))
        if vars(args).get("baseline") is not None:
            for heading, goal in goals.items():
                columns += _with_interval(
                    table, f"{goal}_diff", f"{heading} − baseline's", interval
                )
        shown = pd.concat(columns, axis=1).rename_axis(index=None, columns=" / ".join(args.arm))
        title = f"{' / '.join(args.context)}: {context}\n" if context else ""
        print(f"\n{title}{shown.to_string()}\n\n{table.attrs['verdict']}")


def export(tables: Tables, notes: list[str], args: argparse.Namespace, **more: Any) -> None:
    whole = pd.concat(tables, names=["context", "arm"]).reset_index()
    whole = whole if args.context else whole.drop(columns="context")
    if args.csv:
        labels = {name: whole[name].map(_as_text) for name in ("context", "arm") if name in whole}
        text = whole.assign(**labels).to_csv(index=False, lineterminator="\n")
        _write(text, args.csv, "utf-8-sig")
    if args.json:
        verdicts = {context: table.attrs["verdict"] for context, table in tables.items()}
        winners = {context: table.attrs["winner"] for context, table in tables.items()}
        content = {
            "risk": words.name_of(measure_of(args)),
            "notes": notes,
            "verdict": verdicts if args.context else verdicts[""],
            "winner": winners if args.context else winners[""],
            "arms": _records(whole),
            **{name: _records(table.reset_index()) for name, table in more.items()},
        }
        _write(json.dumps(content, indent=2) + "\n", args.json, "utf-8")


def rounded(values: Any, scale: float) -> list[str]:
    """The values as text, with as many decimals as would show three digits of `scale`."""
    decimals = max(0, 2 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 3
    return ["" if math.isnan(value) else f"{value:z,.{decimals}f}" for value in values]


def _with_interval(table: pd.DataFrame, name: str, heading: str, interval: str) -> list[pd.Series]:
    """A column as text, and its interval if it has one. The narrowest interval sets the digits."""
    if f"{name}_low" not in table:
        scale = (table[name].max() - table[name].min() or abs(table[name].max())) / 3
        return [pd.Series(rounded(table[name], scale), table.index, name=heading)]
    widths = table[f"{name}_high"] - table[f"{name}_low"]
    scale = max(widths[widths > 0].min(), 1e-6 * table[name].abs().max())
    value, low, high = (rounded(table[name + end], scale) for end in ("", "_low", "_high"))
    intervals = [start and f"{start} to {stop}" for start, stop in zip(low, high, strict=True)]
    columns = {heading: value, interval: intervals}
    return [pd.Series(cells, table.index, name=each) for each, cells in columns.items()]


def _percentage(chance: float) -> str:
    if math.isnan(chance):
        return ""
    return "<1%" if chance < 0.005 else ">99%" if chance > 0.995 else f"{chance:.0%}"


def _as_text(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run as a formula."""
    formula = label.startswith(("=", "+", "-", "@")) and math.isnan(number_of(label))
    return f"'{label}" if formula else label


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _write(text: str, name: str, encoding: str) -> None:
    if name == "-":
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")  # On Windows it would be a local code page.
        print(text, end="")
    else:
        Path(name).write_text(text, encoding)
