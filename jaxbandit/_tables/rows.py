"""Reading the rows below a header, and refusing those whose cells may be out of place."""

import csv
import re
from collections.abc import Iterator

import pandas as pd

# The longest table that is read. Its cells are held as Python strings, which take much memory.
MOST_ROWS = 1_000_000
# How many full rows are kept to learn what each column holds: numbers, text or blanks.
_ROWS_SAMPLED = 1000
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")
Rows = Iterator[list[str]]


def body(rows: Rows, first: int, places: dict[str, int], sep: str | None) -> pd.DataFrame:
    """The columns at `places`. `rows` starts with the header, which is row number `first`."""
    header, number = next(rows), first
    numbers, columns = list[int](), {place: list[str]() for place in places.values()}
    sample: dict[int, list[str]] = {}
    # For rows of the wrong width: each pattern of `_kinds`, with the first row that has it.
    ragged: dict[tuple[str, ...], int] = {}
    try:
        for number, row in enumerate(rows, first + 1):
            whole = "".join(row)
            if not whole.strip() or row == header:
                continue
            if sep is not None and ("\n" in whole or "\r" in whole):
                _refuse_swallowed_rows(row, len(header), sep, number)
            if len(row) == len(header):
                if len(sample) < _ROWS_SAMPLED:
                    sample[number] = row
            elif whole.lstrip().startswith("#") and sep is not None:
                continue
            else:
                if sep is not None and len(row) > 1:
                    ragged.setdefault(_kinds(row), number)
                row += [""] * (len(header) - len(row))
            if len(numbers) == MOST_ROWS:
                raise ValueError(f"the table has over {MOST_ROWS:,} rows, the limit. Sample them")
            numbers.append(number)
            for place, column in columns.items():
                column.append(row[place])
    except csv.Error as error:
        raise _stray_quote(number + 1) from error
    _refuse_shifted_rows(ragged, sample, len(header), max(columns), sep)
    if not numbers:
        raise ValueError("the table has no rows below its header")
    return pd.DataFrame({name: columns[at] for name, at in places.items()}, numbers, dtype=object)


def _refuse_swallowed_rows(row: list[str], width: int, sep: str, number: int) -> None:
    """Refuse a cell of several lines that each look like a row, as a stray quote makes."""
    if all(line.count(sep) == width - 1 for line in sep.join(row).splitlines() if line):
        raise _stray_quote(number)


def _stray_quote(number: int) -> ValueError:
    return ValueError(
        f'row {number} has a " that does not enclose its cell, such as a ditto mark. It would hide '
        "the rows below. Remove it, or write the value out"
    )


def _kinds(row: list[str]) -> tuple[str, ...]:
    """What each cell holds: "number", "text", or "" if it is blank."""
    cells = map(str.strip, row)
    return tuple(cell and ("number" if _NUMBER.fullmatch(cell) else "text") for cell in cells)


def _refuse_shifted_rows(
    ragged: dict[tuple[str, ...], int],
    sample: dict[int, list[str]],
    width: int,
    last_used: int,
    sep: str | None,
) -> None:
    """Refuse a row of the wrong width, unless the difference is harmless.

    It is harmless if the row only lacks unused notes at its end, or has spare empty cells there,
    and its other cells are of the kinds that their columns hold in the `sample` of full rows.
    """
    usual = [set(column) for column in zip(*map(_kinds, sample.values()), strict=True)]
    for kinds, number in ragged.items():
        full = min(sample, default=number)
        if len(kinds) > width:
            harmless = not any(kinds[width:])
        else:
            lacks_numbers = any("number" in each for each in usual[len(kinds) :])
            harmless = len(kinds) > last_used and bool(kinds[-1]) and not lacks_numbers
        if harmless and all(kind in each for kind, each in zip(kinds, usual, strict=False)):
            continue
        if len(kinds) < width:
            remedy = (
                f"Check that no decimal comma has lengthened a row, such as row {full}. "
                f"Then write an empty cell for each missing value, with a further {sep!r}"
            )
        else:
            remedy = f"Put quotes around a value that holds {sep!r}, or give each column a heading"
        raise ValueError(
            f"row {number} has {len(kinds)} cells, but the header has {width}, so its values may "
            f"be in the wrong columns. {remedy}"
        )
