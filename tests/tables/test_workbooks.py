"""Workbooks as other programs write them."""

import re
import zipfile

import pandas as pd
import pytest
import xlsxwriter
import xlwt

from jaxbandit._tables.source import Source
from jaxbandit._tables.trial import TrialOptions, read_trial

ROWS = [["a", 5.123], ["b", 4.871], ["a", 6.0]]


def read(path):
    frame, notes = read_trial(Source(path), TrialOptions(["arm"], "y"))
    return frame.to_numpy().tolist(), notes


def written(path, rows=ROWS, then=lambda sheet: None):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["arm", "y"], *rows]):
            sheet.write_row(number, 0, row)
        then(sheet)
    return path


def edited(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: change(name, archive.read(name).decode()) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trial.xlsx"


def test_xls_and_ods_are_read(tmp_path):
    sheet = (book := xlwt.Workbook()).add_sheet("trial")
    for number, row in enumerate([["arm", "y"], *ROWS]):
        for place, value in enumerate(row):
            sheet.write(number + 1, place + 2, value)
    book.save(tmp_path / "a.xls")
    pd.DataFrame(ROWS, columns=["arm", "y"]).to_excel(
        ods := tmp_path / "a.ods", engine="odf", index=False
    )
    assert read(tmp_path / "a.xls") == read(ods) == (ROWS, [])
    edited(
        ods,
        lambda _, x: x.replace(
            "<table:table-row>", '<table:table-row table:visibility="filter">', 2
        ),
    )
    assert read(ods)[1][0].startswith("Kept, though hidden in the sheet: row 2.")
    failed = '<table:table-cell table:formula="of:=1/0" office:value-type="float" office:value="0">'
    cell = '<table:table-cell office:value-type="float" office:value="6.0">.*?</table:table-cell>'
    edited(
        ods, lambda _, x: re.sub(cell, failed + "<text:p>#DIV/0!</text:p></table:table-cell>", x)
    )
    with pytest.raises(ValueError, match="row 4 of column 'y' holds the error"):
        read(ods)


def test_a_typed_number_is_never_read_again_as_text(path):
    assert read(written(path, [*ROWS, ["b", "5,9"]])) == ([*ROWS, ["b", 5.9]], [])


def test_a_formula_counts_only_if_it_has_a_result(path):
    with pytest.raises(ValueError, match=r"row 5 of column 'y' holds a formula that was never"):
        read(written(path, [*ROWS, ["b", "=B2+1"]]))

    def computed(sheet):
        for row, value in (2, 0), (3, 7):
            sheet.write_formula(row, 1, f"={value}", value=value)

    assert read(written(path, then=computed)) == ([ROWS[0], ["b", 0], ["a", 7]], [])
    pd.DataFrame([*ROWS, ["=A2", "=B2"]], columns=["arm", "y"]).to_excel(
        path, engine="openpyxl", index=False
    )
    assert read(path) == (ROWS, ["Left out for a missing value: row 5."])


def test_errors_hidden_rows_and_escaped_line_ends(path):
    with pytest.raises(ValueError, match="row 3 of column 'arm' holds the error #REF!"):
        read(written(path, then=lambda sheet: sheet.write_formula(2, 0, "=#REF!", value="#REF!")))
    assert read(written(path, [*ROWS[:2], ["a\r\n", 6]])) == (ROWS, [])
    rows, (note,) = read(written(path, then=lambda s: s.set_row(2, options={"hidden": True})))
    assert rows == ROWS
    assert note.startswith("Kept, though hidden in the sheet: row 3.")


def strict(_, text):
    old, new = (
        "schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006",
        r"purl.oclc.org/ooxml/\1",
    )
    return re.sub(old, new, text)


@pytest.mark.parametrize("change", [strict, lambda _, x: re.sub("<fill>.*?</fill>", "<fill/>", x)])
def test_strict_xml_and_an_empty_fill_are_read(path, change):
    assert read(edited(written(path), change)) == (ROWS, [])


def test_no_cut_of_a_sheet_or_of_its_file_gives_fewer_rows(path):
    for share in range(1, 20):
        whole = written(path).read_bytes()
        edited(path, lambda name, x, n=share: x[: len(x) * n // 20] if "sheet1" in name else x)
        with pytest.raises(ValueError, match=r"damaged|empty|no column"):
            read(path)
        path.write_bytes(whole[: len(whole) * share // 20])
        with pytest.raises(ValueError, match="damaged"):
            read(path)
