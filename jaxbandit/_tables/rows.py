"""Sorting a file's rows into those that are kept, listed, or refused as out of place."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from jaxbandit._tables.account import Account

# The longest table that is read. Its cells are held as Python strings, which take much memory.
MOST_ROWS = 1_000_000
# How many full rows are kept to learn what each column holds: numbers, text or blanks.
_ROWS_SAMPLED = 1000
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"\s*[-+−]?(\d[\d. ]*,(\d\d?|\d{4,})|0,\d+)\s*")
Rows = Iterator[list[str]]


class Cells(NamedTuple):
    frame: pd.DataFrame  # Text, indexed by the number that each row has in a spreadsheet.
    points_may_group: bool  # Whether the file suggests that "1.234" is over a thousand.
    header: list[str]


def body(
    rows: Rows, first: int, places: dict[str, int], sep: str | None, account: Account
) -> Cells:
    """The columns at `places`, below the header, which is row number `first`."""
    kept, columns = list[int](), {place: list[str]() for place in places.values()}
    sample: dict[int, list[str]] = {}
    # Rows that can be judged only once it is known what the columns hold.
    hashed: dict[int, list[str]] = {}
    folded: dict[int, list[str]] = {}
    ragged: dict[tuple[str, ...], int] = {}  # Each pattern of `_kinds`, with its first row.
    number, header, commas = 0, [""], sep == ";"

    def keep(number: int, row: list[str]) -> None:
        if len(row) == len(header):
            if len(sample) < _ROWS_SAMPLED:
                sample[number] = row
        elif sep is not None and len(row) > 1:
            ragged.setdefault(_kinds(row), number)
        kept.append(number)
        for place, column in columns.items():
            column.append(row[place] if place < len(row) else "")
        if len(kept) + len(hashed) > MOST_ROWS:
            raise ValueError(f"the table has over {MOST_ROWS:,} rows, the limit. Sample them")

    try:
        for number, row in enumerate(rows, 1):
            whole = "".join(row)
            if number >= first and sep is not None and ("\n" in whole or "\r" in whole):
                folded[number] = row
            if number == first:
                header = row
            elif not whole.strip():
                continue
            elif number < first:
                if row[0].strip(f"{sep} \r\n") or sep is None:
                    account.point_out("Passed over above the header: {}.", [number])
            elif row == header:
                account.point_out("Passed over as the header again: {}.", [number])
            else:
                account.enter(number)
                commas = commas or ("," in whole and any(map(_DECIMAL_COMMA.fullmatch, row)))
                if sep is not None and row[0].startswith("#"):
                    hashed[number] = row
                    continue
                keep(number, row)
    except csv.Error as error:
        raise _stray_quote(number + 1) from error

    labelled = _labelled_by_hash(hashed, sample, max(places.values()))
    account.leave_out("Left out as comments: {}.", hashed.keys() - labelled)
    if len(labelled) < len(kept):
        account.point_out("Kept, though they start with #: {}.", labelled)
    for number in labelled:
        keep(number, hashed.pop(number))
    usual = [set(column) for column in zip(*map(_kinds, sample.values()), strict=True)]
    _refuse_swallowed_rows(folded, usual, len(header), places, sep or "")
    account.point_out("A quoted cell runs over several lines in {}.", folded.keys() - {first})
    _refuse_shifted_rows(ragged, usual, min(sample, default=first), len(header), places, sep)
    if not kept:
        raise ValueError("the table has no rows below its header")
    frame = pd.DataFrame({name: columns[at] for name, at in places.items()}, kept, dtype=object)
    return Cells(frame.sort_index(), commas, header)


def _labelled_by_hash(
    hashed: dict[int, list[str]], sample: dict[int, list[str]], last_used: int
) -> list[int]:
    """The rows whose # is part of a label, as in #ff0000, and does not comment them out."""
    if not sample:
        return [
            number for number, row in hashed.items() if len(row) > last_used and _is_label(row[0])
        ]
    starts = [row[0].strip() for row in sample.values()]
    numeric, known = set(_kinds(starts)) <= {"number", ""}, set(starts)
    return [
        number
        for number, row in hashed.items()
        if len(row) > last_used and not numeric and not re.match(r"#[#\s]|#$", row[0])
        if row[0][1:].strip() not in known
    ]


def _is_label(cell: str) -> bool:
    """Where every row starts with #, "# 1" is a plot's number, and "# a" still a comment."""
    return not re.match(r"#[#\s]|#$", cell) or cell[1:].strip().isdigit()


def _refuse_swallowed_rows(
    folded: dict[int, list[str]],
    usual: list[set[str]],
    width: int,
    places: dict[str, int],
    sep: str,
) -> None:
    """Refuse a quoted cell with a later line that could be a row, as a stray quote makes."""
    numeric = [at for at in places.values() if at < len(usual) and "number" in usual[at]]
    for number, row in folded.items():
        first, *later = (_kinds(line.split(sep)) for line in sep.join(row).splitlines() if line)
        if (later and all(len(kinds) == width for kinds in (first, *later))) or any(
            numeric and all(at < len(kinds) and kinds[at] == "number" for at in numeric)
            for kinds in later
            if len(kinds) > max(places.values()) and len(first) > max(numeric, default=0)
        ):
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
    usual: list[set[str]],
    full: int,
    width: int,
    places: dict[str, int],
    sep: str | None,
) -> None:
    """Refuse a row of the wrong width, unless the difference is harmless.

    It is harmless if the row only lacks unused notes at its end, or has spare empty cells there,
    and its other cells are of the kinds that their columns usually hold. Row `full` has them all.
    """
    last_used = max(places.values())
    for kinds, number in ragged.items():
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
