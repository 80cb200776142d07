"""A user's file, and finding the named columns in its header."""

from pathlib import Path
from typing import NamedTuple

from jaxbandit._tables.values import spelling, tidy

# The name under which the first column is returned. It is always read, since a row of totals is
# often labelled there. No real column has this name.
FIRST = "\0"
# How many lines are searched for the header. Each is parsed with every separator, so a wrong column
# name would be slow to report without a limit. --skip-rows reaches further.
LINES_SEARCHED = 200


class Source(NamedTuple):
    """A file, and how to open it. The fields after `path` are the command's flags."""

    path: Path
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
    sheet: str | None = None


def matches(header: list[str], name: str) -> list[int]:
    """The columns of that name, or failing that, of that name but for case and spaces."""
    exact, loose = [i for i, cell in enumerate(header) if tidy(cell) == name], spelling(name)
    return exact or [i for i, cell in enumerate(header) if spelling(cell) == loose]


def places_in(header: list[str], names: list[str]) -> dict[str, int]:
    """The position of each named column, and of `FIRST`. Empty if the header lacks a name."""
    found = {name: matches(header, name) for name in names}
    if not all(found.values()):
        return {}
    for name, places in found.items():
        if len(places) > 1:
            raise ValueError(f"{len(places)} columns are called {name!r}; rename all but one")
    first = min(place for place, cell in enumerate(header) if tidy(cell))
    return {name: places[0] for name, places in found.items()} | {FIRST: first}


def no_header(source: Source, tried: list[list[str]], names: list[str]) -> ValueError:
    """The error for a file in which no row has all the names. It shows the likeliest header."""
    if not any(map(any, tried)):
        return ValueError(f"cannot read {source.path} as a table: it is empty")

    def likeness(row: list[str]) -> tuple[int, int]:
        return sum(bool(matches(row, name)) for name in names), sum(map(bool, row))

    header = max(tried, key=likeness)
    absent = next(name for name in names if not matches(header, name))
    longer = [tidy(cell) for cell in header if spelling(cell).startswith(spelling(absent))]
    advice = (
        f'Did you mean "{longer[0]}"? Give the whole name, in quotes'
        if len(longer) == 1
        else "The table needs a row for each observation. If those are not its columns, name the "
        "separator with --sep, or pass over lines with --skip-rows"
    )
    columns = [tidy(cell) for cell in header[:40]]
    return ValueError(f"there is no column {absent!r} among {columns}. {advice}")
