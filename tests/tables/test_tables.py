"""Tables as people save and type them."""

import collections
import re

import numpy as np
import openpyxl
import pytest

from jaxbandit._tables import rows
from jaxbandit._tables.source import Source
from jaxbandit._tables.trial import TrialOptions, read_trial

CLEAN = "rate,grain yield\n0,1.5\n48,0.25\n0,2.5\n144,9\n"
ROWS = [["0", 1.5], ["48", 0.25], ["0", 2.5], ["144", 9.0]]
NOTED = "rate,grain yield,notes\n0,1.5,wet\n48,0.25,\n0,2.5,late\n144,9,\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, name="trial.csv", **options):
    if content is not None:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    of_file = {key: options.pop(key) for key in list(options) if key in Source._fields}
    columns = TrialOptions(**{"arm": ["rate"], "reward": "grain yield"} | options)
    return read_trial(Source(tmp_path / name, **of_file), columns)


def column(*cells):
    return "rate\tgrain yield\n" + "".join(f"a\t{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "\t"), {"sep": r"\t"}),
        (CLEAN.replace(",", " :: "), {"sep": r"\s*::\s*"}),
        (CLEAN.replace("grain yield", '"grain yield"').replace(",", "   "), {}),
        (EUROPEAN, {}),
        (EUROPEAN, {"decimal": ","}),
        ("sep=;\n" + EUROPEAN, {}),
        (CLEAN.replace("rate,grain yield", " Rate , GRAIN_Yield"), {}),
        (CLEAN.replace("\n48", "\n\n,\n48") + "\n\n", {}),
        (CLEAN.replace("\n48", "\nrate,grain yield\n# Second field\n48"), {}),
        ('\nWheat, 2024, by rate\n# From "the field book\n\n' + CLEAN, {}),
        ("rate,grain yield\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace("\n", ",\n").replace("yield,", "yield"), {}),
        (NOTED.replace(",", "\t").replace("notes", "notes, if any"), {}),
        (NOTED.replace(",\n", "\n"), {}),
        (NOTED.replace("wet", '"wet, windy\nand ""cold"""'), {}),
        (NOTED.replace("wet", '5" of rain').replace("late", '2" of hail'), {}),
    ],
)
def test_usual_files_give_the_clean_rows(tmp_path, content, options):
    frame, notes = read(tmp_path, content, **options)
    assert frame.to_numpy().tolist() == ROWS
    assert frame["arm"].cat.categories.tolist() == ["0", "48", "144"]
    assert all(note.startswith(("Passed over", "Left out as comm", "A quoted")) for note in notes)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["TRUE", "false", "Yes"], [1, 0, 1]),
        (["1,234.5", "12", "−3"], [1234.5, 12, -3]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1\u00a0234,5", "1,234"], [1234.5, 1.234]),
        (["101.125", "120"], [101.125, 120]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["$1,200.50", "($3.00)", "-$4"], [1200.5, -3, -4]),
        (["12.5%", "0"], [0.125, 0]),
        (["1e3", ".5", "+2.", "1.5E-02"], [1000, 0.5, 2, 0.015]),
    ],
)
def test_numbers_as_they_are_written(tmp_path, cells, values):
    assert read(tmp_path, column(*cells)).frame["reward"].tolist() == values


@pytest.mark.parametrize(
    "content",
    [
        "Trial of yield by rate\nrate,yield\n0,1\n48,2\n96,3\n",
        "rate, yield, 2024\nrate;yield\n0;1\n48;2\n96;3\n",
        "Trial of yield by rate\nrate yield\n0 1\n48 2\n96 3\n",
        "rate,yield\n# a\n# b\n# c\n0,1\nrate,yield\n48,2\n96,3\n",
        '"rate" "yield"\n"1" 0 1\n"2" 48 2\n"3" 96 3\n',
    ],
)
def test_the_header_is_told_from_a_title_with_the_same_words(tmp_path, content):
    frame, notes = read(tmp_path, content, reward="yield")
    assert frame.to_numpy().tolist() == [["0", 1], ["48", 2], ["96", 3]]
    assert all(note.startswith(("Passed over", "Left out as comments")) for note in notes)


def test_what_is_left_out_is_listed_by_row(tmp_path):
    frame, notes = read(tmp_path, CLEAN + "0,NA\n\n48,*\n,t/ha\nNone,4\nTotal,13\nSee our book\n")
    assert frame.to_numpy().tolist() == [*ROWS, ["None", 4.0]]
    assert notes == [
        "Left out as totals: row 11.",
        "Left out for a missing value: rows 6, 8, 9, 12.",
    ]


@pytest.mark.parametrize(
    ("body", "dropped"),
    [
        ("1,a,1 1,b,2 2,a,3 2,b,6 Total,a,4 Total,b,8", "6, 7"),
        ("1,a,1 1,b,2 1,Total,3 2,a,3 2,b,6 2,Total,9 ,Grand_total,12", "4, 7, 8"),
        ("1,a,1 2,a,3 ,a_Average,2 1,b,2 2,b,6 ,b_Average,4", "4, 7"),
    ],
)
def test_subtotals_are_known_by_their_sums(tmp_path, body, dropped):
    content = "year,rate,grain yield\n" + body.replace(" ", "\n").replace("_", " ")
    frame, notes = read(tmp_path, content)
    assert sorted(frame["reward"]) == [1, 2, 3, 6]
    assert notes == [f"Left out as totals: rows {dropped}."]
    frame, notes = read(tmp_path, content.replace(",6", ",7"))
    assert len(frame) > 4
    assert notes[0].startswith("Kept, though labelled like totals")


def test_merged_cells_are_filled_down_only_on_request(tmp_path):
    content, where = "year,rate,grain yield\n1,a,1\n,b,2\n2,a,3\n,b,4\n", ["year>1"]
    with pytest.raises(ValueError, match="--fill-down"):
        read(tmp_path, content, where=where)
    assert read(tmp_path, content, where=where, fill_down=True).frame["reward"].tolist() == [3, 4]
    frame, notes = read(tmp_path, content, where=["year!="])
    assert frame["reward"].tolist() == [1, 3]
    assert notes[-1] == "Left out for a missing value: rows 3, 5."


def test_labels_that_only_look_missing_or_different(tmp_path):
    def arms(*labels, **options):
        content = "rate,grain yield\n" + "".join(f"{label},1\n" for label in labels)
        return sorted(read(tmp_path, content, **options).frame["arm"].unique())

    assert arms("N", "P", "Na", "NA", "n/a") == ["N", "Na", "P"]
    assert arms("NA", "EU", "?", missing=["?"]) == ["EU", "NA"]
    assert arms("caf\u00e9 a", "cafe\u0301\u00a0 a ") == ["café a"]
    assert arms("Aa", "aa", exact_labels=True) == ["Aa", "aa"]
    assert arms("1-11", "11-1", "A+", "A-") == ["1-11", "11-1", "A+", "A-"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("rate", "dose"), {}, "no column 'rate' among ['dose', 'grain yield']"),
        (CLEAN.replace(",", ";"), {"decimal": ","}, "row 2 of column 'grain yield' holds '1.5'"),
        (column("1.5", "2.5", "3,5"), {}, "row 4 of column 'grain yield' holds '3,5'"),
        (column("1,234", "12"), {}, "may be 1234 or 1.234"),
        (column("1.234", "12").replace("\t", ";"), {}, "may be 1.234 or 1234"),
        (column("12%", "13"), {}, "the same unit"),
        (CLEAN.replace(".", ","), {}, "row 2 has 3 cells, but the header has 2"),
        (NOTED.replace("0.25", "0,25"), {}, "row 3 has 4 cells"),
        ("rate,grain yield,straw\n0,1,5\n48,6\n", {}, "row 3 has 2 cells"),
        ("rate,grain yield,straw,notes\n0,1,5,\n48,6,wet\n", {}, "row 3 has 3 cells"),
        (NOTED.replace("0.25,", '0.25,"').replace("late", '"'), {}, 'row 3 has a "'),
        (NOTED.replace("0.25,", '0.25,"').replace("9,", '9,"'), {}, 'row 3 has a "'),
        (NOTED.replace("late", '"'), {}, 'row 4 has a "'),
        (CLEAN + "〃,3\n", {}, "row 6 of column 'rate' holds a ditto mark"),
        (CLEAN + "0,lodged\n", {}, "row 6 of column 'grain yield' holds 'lodged'"),
        (CLEAN + "0,inf\n", {}, "not a finite number"),
        (CLEAN + "48.0,1\n", {}, "['48', '48.0'] look like spellings"),
        (CLEAN + "48.0,1\nnone,1\n", {}, "['48', '48.0'] look like spellings"),
        (CLEAN + "Control,1\nControl.,1\n", {}, "['Control', 'Control.'] look like spellings"),
        ((CLEAN + "é,1\n").encode("cp1252"), {}, "--encoding cp1252"),
        ("rate,rate,grain yield\n1,2,3\n", {}, "2 columns are called 'rate'"),
        (CLEAN, {"block": ["Rate"]}, "different columns"),
        (CLEAN, {"where": ["rate=96"]}, "never holds '96'"),
        (CLEAN, {"where": ["rate>200"]}, "no row is left"),
        (CLEAN, {"name": "trial.xlsx"}, "not an .xlsx workbook"),
        (CLEAN, {"name": "trial.xls"}, "not an .xls workbook"),
        (CLEAN, {"name": "trial.numbers"}, "as .xlsx or as CSV"),
        (CLEAN + "0,#DIV/0!\n", {}, "the error #DIV/0!"),
        ("n,rate,grain yield\n1,a,1\n2,#REF!,2\n", {}, "row 3 of column 'rate' holds the error"),
        (column("985", "1.040"), {}, "may be 1.04 or 1040"),
        ("rate\tgrain yield\twet\na\t9\t14,2\nb\t1.040\t15\n", {}, "may be 1.04 or 1040"),
        (NOTED.replace("wet", '"lodged, wet').replace("late", 'height 30"'), {}, 'row 2 has a "'),
        ("rate,grain yield\n", {}, "no rows"),
        ("", {}, "it is empty"),
    ],
)
def test_other_files_are_refused_with_the_reason(tmp_path, content, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, content, **options)


def test_too_many_rows_are_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MOST_ROWS", 5000)
    with pytest.raises(ValueError, match="over 5,000 rows"):
        read(tmp_path, CLEAN.encode() + b"0,1\n" * 20_000 + b"\xff")


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title, factor in ("2024", 1), ("2025", 2):
        sheet = book.create_sheet(title)
        for row in [["Wheat"], [], [None, "rate", "grain yield"]]:
            sheet.append(row)
        for rate, grain in ROWS:
            sheet.append([None, int(rate), factor * grain])
        book.save(tmp_path / f"{title}.xlsx")
    assert read(tmp_path, None, "2024.xlsx").frame.to_numpy().tolist() == ROWS
    assert read(tmp_path, None, "2025.xlsx", sheet="2025").frame["reward"].sum() == 26.5
    with pytest.raises(ValueError, match=r"\['2024', '2025'\] all have these columns"):
        read(tmp_path, None, "2025.xlsx")


def test_columns_combine_rows_are_chosen_and_amounts_are_cut(tmp_path):
    lines = [f"{i % 2 * 48},{'ab'[i // 2 % 2]},{2000 + i},{i}.5,{i}\n" for i in range(14)]
    content = "rate,seed,year,rain,grain yield\n" + "".join(lines)
    frame, notes = read(
        tmp_path, content, arm=["seed", "rate"], context=["rain"], where=["year >= 2002"]
    )
    assert frame["arm"].cat.categories.tolist() == ["a / 0", "a / 48", "b / 0", "b / 48"]
    sums = frame.groupby("context", observed=True)["reward"].sum().to_dict()
    assert sums == {"2.5 to 5.5": 14, "6.5 to 9.5": 30, "10.5 to 13.5": 46}
    assert notes == [
        "12 of 14 rows meet --where.",
        "rain is cut into 3 classes of about equal size.",
    ]
    assert read(tmp_path, content, context=["year"]).frame["context"].nunique() == 14
    chosen = read(tmp_path, content, where=["seed!=A", "year=2002|2003.0|2004"]).frame
    assert chosen["reward"].tolist() == [2, 3]


def test_likely_slips_are_kept_and_pointed_out(tmp_path):
    body = [f"{arm},{8 + i / 10}" for i in range(6) for arm in ("Extase", "Gleam")]
    lines = ["rate,grain yield", *body, "Extasse,8", "Gleam,-999", "Skyfall,4"]
    frame, (wild, misspelt) = read(tmp_path, "\n".join(lines[:-1]))
    assert len(frame) == 14
    assert "row 15. Is -999 a slip" in wild
    assert "'Extasse', in row 14. Should it be 'Extase'?" in misspelt
    mended = read(tmp_path, "\n".join(lines), missing=["-999"], exact_labels=True)
    assert mended.notes[0] == "Left out for a missing value: row 15."
    assert not any("Extasse" in note for note in mended.notes)
    assert read(tmp_path, column(*[0] * 20, 1)).notes == []  # A rare click is no slip.


def test_a_column_named_without_its_unit_is_suggested(tmp_path):
    with pytest.raises(ValueError, match=r'Did you mean "Yield \(t/ha\)"'):
        read(tmp_path, CLEAN.replace("grain yield", "Yield (t/ha)"), reward="yield")


def test_every_line_is_used_or_listed(tmp_path):
    content = "Wheat\n\n" + CLEAN + "#48,7\nrate,grain yield\n# the end\n"
    frame, notes = read(tmp_path, content)
    assert frame.to_numpy().tolist() == ROWS
    assert notes == [
        "Passed over above the header: row 1.",
        "Passed over as the header again: row 9.",
        "Left out as comments: rows 8, 10.",
    ]
    frame, notes = read(tmp_path, "rate,grain yield,notes\nred,1,\n#ff0000,2\nred,3,wet\n#red,4,\n")
    assert frame.to_numpy().tolist() == [["red", 1], ["#ff0000", 2], ["red", 3]]
    assert notes == ["Left out as comments: row 5.", "Kept, though they start with #: row 3."]


def test_plots_may_be_numbered_with_a_hash(tmp_path):
    frame, notes = read(tmp_path, "plot,rate,grain yield\n# 1,a,1\n# 2,b,2\n")
    assert (len(frame), notes) == (2, [])


def test_a_label_that_is_filled_down_past_a_gap_is_pointed_out(tmp_path):
    _, notes = read(tmp_path, "rate,grain yield\na,1\n,2\n\n,3\n", fill_down=True)
    assert notes == ["'rate' was filled down past a blank row or a total: row 5."]


def test_where_takes_a_label_as_it_is_written(tmp_path):
    ids = 10**17 + 1, 10**17 + 2
    content = f"rate,version,grain yield\n{ids[0]},1.1,1\n{ids[1]},1.10,2\n"
    frame, notes = read(tmp_path, content, where=["version=1.10"])
    assert frame["reward"].tolist() == [2]
    assert "differs from ['1.1']" in notes[0]
    assert read(tmp_path, content, where=[f"rate={ids[0]}"]).frame["reward"].tolist() == [1]
    assert read(tmp_path, content).frame["arm"].nunique() == 2


NOTES = "", "wet", '"lodged, wet', 'height 30"', '"', '"a, b"', '5" of rain', '"two\nlines"', "# x"


@pytest.mark.parametrize("sep", ",;\t")
def test_a_messy_table_never_gives_a_wrong_count_or_mean_in_silence(tmp_path, sep):
    rng, outcomes = np.random.default_rng(0), collections.Counter()
    for _ in range(300):
        lines, truth = [sep.join(["rate", "grain yield", "notes"])], []
        for _ in range(rng.integers(3, 12)):
            value, arm = rng.integers(1, 200) * rng.choice([1, 10]) / 10, rng.choice(["a", "#b"])
            number = f"{value:g}".replace(".", "," if rng.random() < 0.03 else ".")
            cells = [arm, number, rng.choice(NOTES) if rng.random() < 0.25 else ""]
            slip = rng.choice(["none", "short", "long", "comment"], p=[0.85, 0.05, 0.05, 0.05])
            slip = "none" if "," in number else slip  # Both at once would make a valid row.
            cells = cells[:2] if slip == "short" else [*cells, ""] if slip == "long" else cells
            lines.append("# " * (slip == "comment") + sep.join(cells))
            truth += [] if slip == "comment" else [value]
        try:
            frame, notes = read(tmp_path, "\n".join(lines))
        except ValueError:
            outcomes["refused"] += 1
            continue
        right = frame["reward"].tolist() == truth
        outcomes["right" if right else "listed"] += 1
        assert right or any(note.startswith(("Left out", "A quoted")) for note in notes), lines
    assert outcomes["right"] > 100
    assert outcomes["listed"] < 10
