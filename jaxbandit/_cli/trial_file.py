"""Reading a user's table of observations. What is ambiguous is refused, with the flag to set."""

import argparse
import csv
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

_MAX_ROWS = 50_000
_MISSING_LABELS = ("", "NA", "N/A", "#N/A", "*")
_MISSING_NUMBERS = (*_MISSING_LABELS, "NAN", "NULL", ".")
_LAYOUT_HINT = "Name the separator with --sep, or pass over title lines with --skip-rows."


class Observations(NamedTuple):
    frame: pd.DataFrame  # With the columns "arm", "reward" and perhaps "context".
    dropped: list[int]  # Rows that lack one of them, counted as a spreadsheet does.


def add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a CSV or TSV file, with one observation a row")
    parser.add_argument("--arm", required=True, metavar="COLUMN", help="the treatment")
    parser.add_argument("--reward", required=True, metavar="COLUMN", help="higher is better")
    parser.add_argument(
        "--context",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="classes that are known before choosing",
    )
    parser.add_argument(
        "--sep", help=r"the separator, such as ';' or '\t' (default: as the header)"
    )
    parser.add_argument("--decimal", choices=".,", default=".", metavar="MARK", help="'.' or ','")
    parser.add_argument(
        "--skip-rows", type=int, default=0, metavar="N", help="lines above the header"
    )
    parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 (default: UTF-8)")


def read_observations(args: argparse.Namespace) -> Observations:
    cells = _read_cells(args)
    cells = cells[(cells != "").any(axis=1)]
    if len(cells) < 2:
        raise ValueError(f"{args.file} has no rows below its header")
    header, body = cells.iloc[0], cells.iloc[1:]
    named = [
        ("--reward", args.reward),
        ("--arm", args.arm),
        *(("--context", c) for c in args.context),
    ]
    found = [_find(header, name, flag) for flag, name in named]
    if len(set(found)) < len(found):
        raise ValueError("--arm, --reward and --context must name different columns")
    rewards = _rewards(body[found[0]], args.reward, args.decimal)
    arms, *contexts = (_labels(body[column], header[column], args.decimal) for column in found[1:])
    complete = pd.concat([rewards, arms, *contexts], axis=1).notna().all(axis=1)
    if not complete.any():
        raise ValueError(f"no row has all of {[name for _, name in named]}")
    frame = pd.DataFrame({"arm": arms, "reward": rewards})[complete]
    if contexts:
        parts = pd.concat(contexts, axis=1)[complete]
        joined = parts.sort_values(list(parts)).astype(str).agg(" / ".join, axis=1)
        frame["context"] = joined.astype(pd.CategoricalDtype(joined.unique()))
    return Observations(frame, body.index[~complete].tolist())


def _read_cells(args: argparse.Namespace) -> pd.DataFrame:
    """Every cell as text, indexed by row number. A row longer than the header is an error."""
    try:
        lines = args.file.read_text(args.encoding).split("\n")
        header = next(
            (i for i, line in enumerate(lines) if i >= args.skip_rows and line.strip()), len(lines)
        )
        cells = pd.read_csv(
            io.StringIO("\n".join(lines[header:])),
            sep="\t" if args.sep == r"\t" else args.sep,
            engine="python",
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            nrows=_MAX_ROWS + 2,
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{args.file} is not {args.encoding.removesuffix('-sig')} text. Save it as CSV in "
            "UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from error
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(f"cannot read {args.file} as a table: {error}. {_LAYOUT_HINT}") from error
    if len(cells) > 1 + _MAX_ROWS:
        raise ValueError(
            f"{args.file} has over {_MAX_ROWS:,} rows, which is the limit. Sample them"
        )
    cells.index += header + 1
    return cells.fillna("").apply(lambda column: column.str.strip())


def _find(header: pd.Series, name: str, flag: str) -> int:
    """The column of that name, or failing that, of that name but for case and spaces."""

    def loosely(text: str) -> str:
        return "".join(text.casefold().replace("_", " ").split())

    matches = header.index[header == name]
    if len(matches) == 0:
        matches = header.index[header.map(loosely) == loosely(name)]
    if len(matches) > 1:
        raise ValueError(f"{flag}: {len(matches)} columns are called {name!r}; rename all but one")
    if len(matches) == 0:
        raise ValueError(
            f"{flag}: there is no column {name!r} among {header.tolist()}. "
            f"If those are not the columns: {_LAYOUT_HINT}"
        )
    return matches[0]


def _as_numbers(text: pd.Series, decimal: str) -> pd.Series:
    # Swapping the marks makes the other one unreadable, where it might be a thousands separator.
    marks = str.maketrans(",.−", ".,-") if decimal == "," else str.maketrans("−", "-")
    return pd.to_numeric(text.str.translate(marks), errors="coerce")


def _labels(text: pd.Series, name: str, decimal: str) -> pd.Series:
    """Labels as written, in numeric order if they are all numbers."""
    text = text.mask(text.str.upper().isin(_MISSING_LABELS))
    labels = pd.Series(text.dropna().unique(), dtype=str)
    numbers = _as_numbers(labels, decimal)
    numeric = numbers.notna().all()
    meanings = numbers if numeric else labels.str.casefold()
    twins = labels[meanings.duplicated(keep=False)]
    if len(twins):
        raise ValueError(
            f"in column {name!r}, {twins.tolist()[:10]} look like spellings of one thing. "
            "Write each one way, or rename those that differ"
        )
    return text.astype(pd.CategoricalDtype(labels[meanings.sort_values().index]))


def _rewards(text: pd.Series, name: str, decimal: str) -> pd.Series:
    numbers = _as_numbers(text, decimal).astype(float)
    unreadable = text[~np.isfinite(numbers) & ~text.str.upper().isin(_MISSING_NUMBERS)]
    if len(unreadable):
        value, other = unreadable.iloc[0], "," if decimal == "." else "."
        hint = "Write a plain number, or NA if it is missing."
        if other in value:
            hint = f"If {other!r} is the decimal mark, pass --decimal {other!r}; else remove it."
        raise ValueError(
            f"row {unreadable.index[0]} of column {name!r} holds {value!r}, which is not a "
            f"finite number. {hint}"
        )
    return numbers
