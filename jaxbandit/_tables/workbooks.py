"""The cells of some named columns, from a workbook."""

import zipfile
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from jaxbandit._tables.account import Account
from jaxbandit._tables.markup import markup_of
from jaxbandit._tables.rows import Cells, body
from jaxbandit._tables.source import LINES_SEARCHED, Source, no_header, places_in
from jaxbandit._tables.values import TYPED

SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"


def read_workbook(source: Source, names: list[str], account: Account) -> Cells:
    try:
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            title, start, places = _table_in(book, source, names)
            values = book.get_sheet_by_name(title).to_python(skip_empty_area=False)
        hidden, instead = markup_of(source.path, title)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise ValueError(
            f"{source.path} is not an {source.path.suffix} workbook, or is damaged or locked by a "
            "password. Open it, and save it again"
        ) from error

    def as_text(number: int) -> list[str]:
        row = (
            [_as_text(each, source) for each in values[number - 1]] if number <= len(values) else []
        )
        for place, text in instead.get(number, {}).items():
            row += [""] * (place + 1 - len(row))
            row[place] = text
        return row

    rows = map(as_text, range(1, max([len(values), *instead]) + 1))
    cells = body(rows, start + 1, places, None, account)
    shown = "Kept, though hidden in the sheet: {}. To leave rows out, see --where."
    account.point_out(shown, hidden.intersection(cells.frame.index))
    return cells


def _table_in(book: Any, source: Source, names: list[str]) -> tuple[str, int, dict[str, int]]:
    """The one sheet that has the columns, the index of its header, and their places."""
    titles = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if source.sheet not in (None, *titles):
        raise ValueError(f"--sheet must be one of {titles}, got {source.sheet!r}")
    found, tried = [], []
    for title in titles if source.sheet is None else [source.sheet]:
        top = book.get_sheet_by_name(title).to_python(False, source.skip_rows + LINES_SEARCHED)
        for start in range(source.skip_rows, len(top)):
            tried.append([_as_text(value, source) for value in top[start]])
            if places := places_in(tried[-1], names):
                found.append((title, start, places))
                break
    if not found:
        raise no_header(source, tried, names)
    if len(found) > 1:
        raise ValueError(
            f"the sheets {[each[0] for each in found]} all have these columns. Pick one by "
            "--sheet, or to use them all, stack them in one sheet with a column for the year"
        )
    return found[0]


def _as_text(value: Any, source: Source) -> str:
    if type(value) not in (int, float):
        return str(value).removesuffix(" 00:00:00")
    digits = str(int(value)) if value % 1 == 0 else f"{value:.15g}"
    return TYPED + digits.replace(".", source.decimal or ".")
