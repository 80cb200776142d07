"""The cells of some named columns, as text, from a delimited file or a workbook."""

import contextlib
import csv
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxbandit._tables.rows import Rows, body
from jaxbandit._tables.values import spelling

# The name under which the first column is returned. It is always read, since a row of totals is
# often labelled there. No real column has this name.
FIRST = "\0"
_SEPARATORS = ",", ";", "\t", "|", " "
# How many lines are searched for the header. Each is parsed with every separator, so a wrong column
# name would be slow to report without a limit. --skip-rows reaches further.
_LINES_SEARCHED = 200


class Source(NamedTuple):
    """A file, and how to open it. The fields after `path` are the command's flags."""

    path: Path
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
    sheet: str | None = None


Cells = tuple[pd.DataFrame, str | None]
"""The cells, indexed by their row's number in a spreadsheet, and the separator, if there is one."""


def read_cells(source: Source, names: list[str]) -> Cells:
    """Read the named columns. The header is the first row that has all the names."""
    suffix = source.path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(source, names)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{suffix} files are not read. Save {source.path} as .xlsx or as CSV")
    if source.sheet is not None:
        raise ValueError(f"--sheet is for .xlsx workbooks, and {source.path} is none")
    try:
        with source.path.open(encoding=source.encoding, newline="") as file:
            return _from_text(file, source, names)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{source.path} is not {source.encoding.removesuffix('-sig')} text. Save it as CSV in "
            "UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from error


def _from_text(file: Iterator[str], source: Source, names: list[str]) -> Cells:
    top = list(itertools.islice(file, source.skip_rows + _LINES_SEARCHED))
    given = "\t" if source.sep == r"\t" else source.sep
    if given is not None and len(given) > 1:  # A regular expression, as in pandas.
        lines = (re.sub(given, "\t", line.strip()) for line in itertools.chain(top, file))
        return _from_text(lines, source._replace(sep="\t"), names)
    tried, found = [], []
    for start, sep in itertools.product(range(source.skip_rows, len(top)), given or _SEPARATORS):
        with contextlib.suppress(csv.Error):
            tried.append(header := next(_parsed(top[start : start + 5], sep)))
            if all(_matches(header, name) for name in names):
                below = _split_singly(top[start + 1 : start + 6], sep)
                # A title may name the columns too, but the lines below it are of another width.
                fits = sum(len(row) == len(header) for row in below) > len(below) / 2
                numbered = sep in " \t" and _has_row_numbers(header, below)
                found.append((sep == " ", not fits, start, sep, numbered, header))
    if not found:
        raise _no_header(source, tried, names)
    # Prefer any separator to a space, then a header as wide as its rows, then the earliest.
    *_, sep, numbered, header = min(found)
    # If the header is repeated further down, start from its first appearance.
    start = min(each[2] for each in found if each[-1] == header)
    rows = _parsed(itertools.chain(top[start:], file), sep)
    header = [""] * numbered + next(rows)
    return body(itertools.chain([header], rows), start + 1, _places(header, names), sep), sep


def _split_singly(lines: list[str], sep: str) -> list[list[str]]:
    """Split each line on its own, so that a stray quote is left for `body` to report."""
    lines = [line.strip(" \r\n") for line in lines if line.strip()]
    return [next(csv.reader([line], delimiter=sep, skipinitialspace=True)) for line in lines]


def _has_row_numbers(header: list[str], below: list[list[str]]) -> bool:
    """Whether each row starts with its number, which has no heading, as R writes it."""
    starts = [(len(row), row[0]) for row in below]
    return len(starts) > 2 and starts == [(len(header) + 1, str(i + 1)) for i in range(len(starts))]


def _parsed(lines: Iterable[str], sep: str) -> Rows:
    lines = map(str.strip, lines) if sep == " " else lines
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)


def _from_workbook(source: Source, names: list[str]) -> Cells:
    import openpyxl

    def rows_of(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the table.
        for row in sheet.iter_rows(values_only=True):
            yield [_as_text(value, source.decimal or ".") for value in row]

    try:
        book = openpyxl.load_workbook(source.path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{source.path} is not an .xlsx workbook, or is damaged") from error
    with contextlib.closing(book):
        sheets = [each for each in book.worksheets if source.sheet in (None, each.title)]
        if not sheets:
            raise ValueError(f"--sheet must be one of {book.sheetnames}, got {source.sheet!r}")
        found, tried = {}, []
        for sheet in sheets:
            top = list(itertools.islice(rows_of(sheet), source.skip_rows + _LINES_SEARCHED))
            tried += top[source.skip_rows :]
            for start in range(source.skip_rows, len(top)):
                if places := _places(top[start], names):
                    found[sheet.title] = start, places
                    break
        if not found:
            raise _no_header(source, tried, names)
        if len(found) > 1:
            raise ValueError(
                f"the sheets {list(found)} all have these columns. Pick one by --sheet, or to use "
                "them all, stack them in one sheet with a column for the year or site"
            )
        ((title, (start, places)),) = found.items()
        rows = itertools.islice(rows_of(book[title]), start, None)
        return body(rows, start + 1, places, None), None


def _as_text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return f"{value:.15g}".replace(".", decimal)
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _matches(header: list[str], name: str) -> list[int]:
    """The columns of that name, or failing that, of that name but for case and spaces."""
    exact, loose = [i for i, cell in enumerate(header) if cell.strip() == name], spelling(name)
    return exact or [i for i, cell in enumerate(header) if spelling(cell) == loose]


def _places(header: list[str], names: list[str]) -> dict[str, int]:
    """The position of each named column, and of `FIRST`. Empty if the header lacks a name."""
    found = {name: _matches(header, name) for name in names}
    if not all(found.values()):
        return {}
    for name, places in found.items():
        if len(places) > 1:
            raise ValueError(f"{len(places)} columns are called {name!r}; rename all but one")
    first = min(place for place, cell in enumerate(header) if cell.strip())
    return {name: places[0] for name, places in found.items()} | {FIRST: first}


def _no_header(source: Source, tried: list[list[str]], names: list[str]) -> ValueError:
    """The error for a file in which no row has all the names. It shows the likeliest header."""
    if not any(map(any, tried)):
        return ValueError(f"cannot read {source.path} as a table: it is empty")

    def likeness(row: list[str]) -> tuple[int, int]:
        return sum(bool(_matches(row, name)) for name in names), sum(map(bool, row))

    header = max(tried, key=likeness)
    absent = next(name for name in names if not _matches(header, name))
    longer = [cell.strip() for cell in header if spelling(cell).startswith(spelling(absent))]
    advice = (
        f'Did you mean "{longer[0]}"? Give the whole name, in quotes'
        if len(longer) == 1
        else "The table needs a row for each observation. If those are not its columns, name the "
        "separator with --sep, or pass over lines with --skip-rows"
    )
    columns = [cell.strip() for cell in header[:40]]
    return ValueError(f"there is no column {absent!r} among {columns}. {advice}")
