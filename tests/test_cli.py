import argparse
import re

import pytest
from matplotlib.image import imread

from jaxbandit._cli import main
from jaxbandit._cli.trial_file import add_file_options, read_observations

CLEAN = "rate,grain yield\n0,1.5\n48,0.25\n0,2.5\n144,9\n"
ROWS = [["0", 1.5], ["48", 0.25], ["0", 2.5], ["144", 9.0]]
COLUMNS = ["--arm", "rate", "--reward", "grain yield"]


def read(tmp_path, content, *flags):
    path = tmp_path / "trial.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    parser = argparse.ArgumentParser()
    add_file_options(parser)
    return read_observations(parser.parse_args([str(path), *COLUMNS, *flags]))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace(",", "\t"), []),
        (CLEAN.replace(",", ";").replace(".", ","), ["--decimal", ","]),
        (CLEAN.replace("rate,grain yield", " Rate , GRAIN_Yield"), []),
        (CLEAN.replace("\n48", "\n\n,\n48") + "\n\n", []),
        ("\n\n" + CLEAN, []),
        ("Wheat trial\n" + CLEAN, ["--skip-rows", "1"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_files_as_people_save_them_give_the_clean_rows(tmp_path, content, flags):
    frame, dropped = read(tmp_path, content, *flags)
    assert frame.to_numpy().tolist() == ROWS
    assert frame["arm"].cat.categories.tolist() == ["0", "48", "144"]
    assert dropped == []


def test_missing_cells_are_dropped_and_reported_by_row(tmp_path):
    frame, dropped = read(tmp_path, CLEAN + "0,NA\n\n48,*\n,3\nNone,4\n")
    assert frame.to_numpy().tolist() == [*ROWS, ["None", 4.0]]
    assert dropped == [6, 8, 9]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (CLEAN.replace("rate", "dose"), [], "no column 'rate' among ['dose', 'grain yield']"),
        (CLEAN.replace(",", ";").replace(".", ","), [], "pass --decimal ','"),
        (CLEAN.replace(",", ";"), ["--decimal", ","], "row 2 of column 'grain yield' holds '1.5'"),
        (CLEAN.replace(".", ","), [], "Expected 2 fields in line 2"),
        ("Wheat trial\n" + CLEAN, [], "--skip-rows"),
        (CLEAN + "0,lodged\n", [], "row 6 of column 'grain yield' holds 'lodged'"),
        (CLEAN + "0,inf\n", [], "not a finite number"),
        (CLEAN + "48.0,1\n", [], "['48', '48.0'] look like spellings"),
        ((CLEAN + "é,1\n").encode("cp1252"), [], "--encoding cp1252"),
        ("rate,rate,grain yield\n1,2,3\n", [], "2 columns are called 'rate'"),
        ("rate,grain yield\n", [], "no rows"),
        ("", [], "cannot read"),
    ],
)
def test_other_files_are_refused_with_the_reason(tmp_path, content, flags, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, content, *flags)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1000, 5000)])
def test_trial_tells_the_safe_arm_from_the_best_mean_in_any_units(tmp_path, capsys, unit, offset):
    rows = [("safe", 4), ("safe", 5), ("$risky$", 0), ("$risky$", 12)] * 3
    path, out = tmp_path / "trial.csv", tmp_path / "trial.png"
    path.write_text("rate,grain yield\n" + "".join(f"{a},{y * unit + offset}\n" for a, y in rows))
    main(["trial", str(path), *COLUMNS, "--horizon", "500", "--runs", "30", "--out", str(out)])
    printed = capsys.readouterr().out

    def numbers(label):
        return [float(n) for n in re.search(f"^{label} (.*)", printed, re.M)[1].split()]

    assert numbers("safe") == pytest.approx([6, 4.5 * unit + offset, 4.1 * unit + offset])
    assert "Best mean: $risky$. Best expectile:0.1: safe." in printed
    assert numbers("risk-aware learner")[1] < numbers("mean learner")[1] / 5
    assert imread(out).std() > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--risk", "cvar:0.1"], "--risk must be"),
        (["--risk", "expectile:2"], "p must be strictly between"),
        (["--out", "figure.docx"], "image type"),
        ([], "absent.csv"),
    ],
)
def test_mistakes_end_in_a_message(capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        main(["trial", "absent.csv", *COLUMNS, *flags])
    assert message in capsys.readouterr().err
