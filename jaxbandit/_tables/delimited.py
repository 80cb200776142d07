"""The cells of some named columns, from a text file with a separator."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxbandit._tables.account import Account
from jaxbandit._tables.rows import Cells, Rows, body
from jaxbandit._tables.source import LINES_SEARCHED, Source, matches, no_header, places_in

_SEPARATORS = ",", ";", "\t", "|", " "


def read_delimited(source: Source, names: list[str], account: Account) -> Cells:
    """The header is the first row that has all the names."""
    if source.sheet is not None:
        raise ValueError(f"--sheet is for workbooks, and {source.path} is none")
    try:
        with source.path.open(encoding=source.encoding, newline="") as file:
            return _from_text(file, source, names, account)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{source.path} is not {source.encoding.removesuffix('-sig')} text. Save it as CSV in "
            "UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from error


def _from_text(file: Iterator[str], source: Source, names: list[str], account: Account) -> Cells:
    top = list(itertools.islice(file, source.skip_rows + LINES_SEARCHED))
    given = "\t" if source.sep == r"\t" else source.sep
    if given is not None and len(given) > 1:  # A regular expression, as in pandas.
        lines = (re.sub(given, "\t", line.strip()) for line in itertools.chain(top, file))
        return _from_text(lines, source._replace(sep="\t"), names, account)
    tried, found = [], []
    for start, sep in itertools.product(range(source.skip_rows, len(top)), given or _SEPARATORS):
        with contextlib.suppress(csv.Error):
            tried.append(header := next(_parsed(top[start : start + 5], sep)))
            if all(matches(header, name) for name in names):
                below = _split_singly(top[start + 1 : start + 6], sep)
                # A title may name the columns too, but the lines below it are of another width.
                fits = sum(len(row) == len(header) for row in below) > len(below) / 2
                numbered = sep in " \t" and _has_row_numbers(header, below)
                found.append((sep == " ", not fits, start, sep, numbered, header))
    if not found:
        raise no_header(source, tried, names)
    # Prefer any separator to a space, then a header as wide as its rows, then the earliest.
    *_, sep, numbered, header = min(found)
    # If the header is repeated further down, start from its first appearance.
    start = min(each[2] for each in found if each[-1] == header)
    above = ([line] for line in top[:start])
    rows = _parsed(itertools.chain(top[start:], file), sep)
    header = [""] * numbered + next(rows)
    places = places_in(header, names)
    return body(itertools.chain(above, [header], rows), start + 1, places, sep, account)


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
