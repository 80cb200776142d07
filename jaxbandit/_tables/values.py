"""A column of text as numbers or as labels. Its index holds the rows' numbers."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

TYPED = "\ufdd0"  # No text has this character. It marks a cell that a workbook types as a number.
UNCOMPUTED = "#UNCOMPUTED!"
ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|Err:\d{3}")
_MISSING = {"", "NA", "N/A", "#N/A", "*"}  # The usual marks of a gap. --missing replaces them.
_NO_NUMBER = {"NAN", "NULL", "NONE", "<NA>", ".", "-", "–", "—"}  # Gaps, if among numbers.
_TRUTHS = {"TRUE": 1.0, "YES": 1.0, "FALSE": 0.0, "NO": 0.0}
_EXACT = 1e15  # Longer numbers, such as ids, lose digits as floats.
_DITTO = {'"', "''", "”", "″", "〃", "ditto"}
_AMOUNT = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?(?P<later_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)? ?(?P<unit>[%$€£¥]?)"
)
# For each decimal mark, the ways to group the digits before it.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}'’ ])\d{{3}}(\2\d{{3}})*"  # 1234567, or 1,234,567
        rf"|[1-9]\d?(,\d\d)+,\d{{3}})([{mark}]\d*)?"  # 12,34,567, as in India
    )
    for mark, other in (".,", ",.")
}


def tidy(text: str) -> str:
    """The text without invisible differences: in spacing, and in how accents are encoded."""
    text = text.replace("\u200b", "").replace(TYPED, "").replace("_x000D_", " ")  # Excel's CR.
    return " ".join(unicodedata.normalize("NFC", text).split())


def spelling(text: str) -> str:
    """A name without its case, accents, spaces and closing punctuation, for loose matching."""
    plain = re.sub(r"[\s_\u0300-\u036f\ufeff]", "", unicodedata.normalize("NFKD", tidy(text)))
    return re.sub("[‐-—−]", "-", plain).replace("’", "'").casefold().rstrip(".,;:")


def is_missing(label: str, missing: Collection[str] | None) -> bool:
    if missing is not None:
        return label == "" or label in missing
    return label.upper() in _MISSING and label != "Na"  # "Na" may be sodium.


def as_numbers(
    text: pd.Series, decimal: str | None, points_may_group: bool, missing: Collection[str] | None
) -> pd.Series:
    """The column as numbers, with NaN for gaps.

    Unless `decimal` is given, the decimal mark is the one under which every cell is a number. If
    both marks work and could give different values, the column is refused.
    """
    codes, cells = pd.factorize(text)
    typed, cells = np.array([cell.startswith(TYPED) for cell in cells], bool), [*map(tidy, cells)]
    _refuse_errors(text, codes, cells, missing)
    absent = np.array(
        [is_missing(c, missing) or is_missing(c, None) or c.upper() in _NO_NUMBER for c in cells],
        bool,
    )
    readings = {mark: numbers_of(cells, mark) for mark in decimal or ".,"}
    for reading in readings.values():
        reading[typed] = [float(cells[i].replace(",", ".") or "nan") for i in np.flatnonzero(typed)]
    failures = {mark: np.flatnonzero(~np.isfinite(x) & ~absent) for mark, x in readings.items()}
    mark = min(failures, key=lambda mark: len(failures[mark]))

    def cell(code: Any) -> str:
        return f"{_first_place(text, codes == code)} holds {cells[code]!r}"

    if len(failures[mark]):
        other, code = ".,".replace(mark, ""), failures[mark][0]
        hint = "Write a plain number, or NA if it is missing"
        if np.isfinite(number_of(cells[code], other)):
            hint = (
                f"The decimal mark is {mark!r} here. If it is {other!r}, pass --decimal {other!r}"
            )
        raise ValueError(f"{cell(code)}, which is not a finite number. {hint}")
    if decimal is None and not len(failures[","]) and not len(failures["."]):
        differ = np.flatnonzero((readings["."] != readings[","]) & ~absent)
        # "1,234" is always in doubt. "1.234" is taken for a decimal, unless the file has
        # semicolons or decimal commas, or it would be tiny beside hundreds, such as 985.
        hundreds = any(re.fullmatch(r"-?[1-9]\d\d", cell) for cell in cells)
        points_may_group |= hundreds and bool(np.all(np.abs(readings["."][differ]) < 50))
        if doubtful := [code for code in differ if points_may_group or "," in cells[code]]:
            raise ValueError(
                f"{cell(doubtful[0])}, which may be {readings['.'][doubtful[0]]:g} or "
                f"{readings[','][doubtful[0]]:g}. Name the decimal mark: pass --decimal ',' or '.'"
            )
    units = [re.sub("[^%$€£¥]", "", each) for each in cells]
    shown = np.flatnonzero(~absent & (readings[mark] != 0))
    if odd := [code for code in shown if units[code] != units[shown[0]]]:
        raise ValueError(f"{cell(odd[0])}, but {cell(shown[0])}. Write all in the same unit")
    return pd.Series(np.where(absent, np.nan, readings[mark])[codes], text.index)


def numbers_of(cells: Iterable[str], mark: str) -> np.ndarray:
    return np.array([number_of(cell, mark) for cell in cells], float)


def number_of(cell: str, mark: str = ".") -> float:
    """The number that a cell holds under this decimal mark, or NaN if it holds none."""
    cell = cell.replace("−", "-").replace("–", "-")
    if cell.startswith("(") and cell.endswith(")"):  # Accountants write a loss in brackets.
        cell = "-" + cell[1:-1]
    parts = _AMOUNT.fullmatch(cell)
    if not parts or not _DIGITS[mark].fullmatch(parts["digits"]):
        return _TRUTHS.get(cell.upper(), np.nan)
    whole, _, fraction = parts["digits"].partition(mark)
    if not (fraction.isdigit() or not fraction) or (parts["sign"] and parts["later_sign"]):
        return np.nan
    size = float(f"{re.sub('[^0-9]', '', whole)}.{fraction or 0}{parts['exponent'] or ''}")
    size /= 100 if parts["unit"] == "%" else 1
    return -size if "-" in (parts["sign"], parts["later_sign"]) else size


def as_labels(text: pd.Series, missing: Collection[str] | None, exact: bool) -> pd.Series:
    """The column as categories, spelt as written, in numeric order if they are all numbers."""
    codes, cells = pd.factorize(text)
    _refuse_errors(text, codes, list(map(tidy, cells)), missing)
    cells = np.array([None if is_missing(cell, missing) else cell for cell in map(tidy, cells)])
    labels = pd.Series(cells, dtype=object).dropna().drop_duplicates()
    if len(dittos := labels[labels.str.lower().isin(_DITTO)]):
        place = _first_place(text, codes == dittos.index[0])
        raise ValueError(f"{place} holds a ditto mark. Write the value out")
    numbers, spellings = numbers_in(labels), labels.map(spelling)
    meanings = numbers.astype(object).where(numbers.abs() < _EXACT, spellings)
    if len(twins := labels[meanings.duplicated(keep=False)]) and not exact:
        raise ValueError(
            f"in column {text.name!r}, {twins.tolist()[:10]} look like spellings of one thing. "
            "Write each one way, or pass --exact-labels if they do differ"
        )
    order = (numbers if numbers.notna().all() else spellings).sort_values(kind="stable").index
    return pd.Series(cells[codes], text.index, pd.CategoricalDtype(labels[order]))


def numbers_in(labels: pd.Series) -> pd.Series:
    """The labels as numbers, under the decimal mark that reads most of them. Others are NaN."""
    readings = [pd.Series(numbers_of(labels, mark), labels.index) for mark in ".,"]
    return max(readings, key=pd.Series.count)


def _refuse_errors(text: pd.Series, codes: np.ndarray, cells: list[str], missing: Any) -> None:
    for code, cell in enumerate(cells):
        if cell == UNCOMPUTED:
            raise ValueError(
                f"{_first_place(text, codes == code)} holds a formula that was never computed. "
                "Open the workbook in a spreadsheet, let it calculate, and save it"
            )
        if ERROR.fullmatch(cell) and not is_missing(cell, missing):
            raise ValueError(
                f"{_first_place(text, codes == code)} holds the error {cell}. Mend its formula, or "
                "name it with --missing"
            )


def same_number(cell: str, value: str) -> bool:
    """Whether two spellings are of one number, such as 2003 and 2003,0."""
    number = number_of(value)
    return abs(number) < _EXACT and number in (number_of(cell, "."), number_of(cell, ","))


def _first_place(text: pd.Series, rows: np.ndarray) -> str:
    return f"row {text.index[np.argmax(rows)]} of column {text.name!r}"
