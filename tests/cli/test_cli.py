"""`jaxbandit trial` and `plan`. `test_tables.py` has the reading of files."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from helpers import run_python
from jaxbandit._cli import main
from jaxbandit._trials.rehearse import rounds_to_learn

COLUMNS = ["--arm", "rate", "--reward", "grain yield"]
SAFE_AND_RISKY = [("=safe", 4), ("=safe", 5), (r"$\risky$", 0), (r"$\risky$", 16)] * 50


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, rows, *flags):
        table = pd.DataFrame(rows).rename(columns={0: "rate", 1: "grain yield", 2: "soil"})
        table.to_csv("$trial$.csv", index=False)
        main([command, "$trial$.csv", *COLUMNS, *flags])
        return capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "offset"), [pytest.param(1, 0, marks=pytest.mark.validate), (1000, 5000)]
)
def test_trial_tells_the_safe_arm_from_the_best_mean_in_any_units(run, tmp_path, unit, offset):
    rows = [(arm, y * unit + offset) for arm, y in SAFE_AND_RISKY]
    printed = run("trial", rows, "--horizon=600", "--runs=20", "--out=a.svg", "--json=a.json")
    assert "low results count 9 times" in printed
    assert f"{3.5 * unit:.4g} lower on average, and {2.5 * unit:.4g} higher" in printed
    assert re.search(r"risk-aware learner needs about \d+ rounds", printed)
    assert r"$\risky$" in (tmp_path / "a.svg").read_text()
    learners = pd.DataFrame(json.loads((tmp_path / "a.json").read_text())["learners"])
    mean, risk = (learners[f"{goal}_regret"] / unit for goal in ("mean", "risk"))
    # Every round is wrong by one goal or the other.
    np.testing.assert_allclose(mean / 3.5 + risk / 2.5, 1)
    assert max(mean[0] / 3.5, risk[1] / 2.5) < 0.2


@pytest.mark.slow
def test_trial_judges_each_context_apart_and_counts_in_seasons(run):
    rows = [("a", 1, "clay"), ("b", 0, "clay"), ("a", 0, "sand"), ("b", 1, "sand")] * 20
    rows += [("c", 0, "sand"), ("a", 1, "NA")]
    flags = "--context", "Soil", "--feedback-every", "10", "--risk", "mean", "--horizon=300"
    printed = run("trial", rows, *flags, "--runs=10")
    clay, sand = printed.split("Soil: sand")
    assert "missing value: row 83" in clay
    assert "a has the best mean" in clay
    assert "n is too small for the mean of c" in sand
    assert re.search(r"needs about \d+ seasons of 10", sand)
    assert "risk-aware" not in printed
    assert printed.count("95% interval") == 2


@pytest.mark.slow
def test_a_rehearsal_scores_by_context_and_allows_for_blocks():
    rows = [("a", 1, 0), ("b", 0, 0)] * 3 + [("a", 0, 1), ("b", 4, 1)]
    frame, sizes = pd.DataFrame(rows, columns=["arm", "y", "z"]), {"horizon": 200, "runs": 4}
    given = {"arm": "arm", "reward": "y", "risk": jb.losses.Mean(), **sizes}
    table, results = jb.rehearse(frame, context="z", **given)
    assert table.mean_regret["uniform play"] == 0.75 * 0.5 + 0.25 * 2
    assert table.mean_regret["mean learner"] == pytest.approx(results.regret[..., -1].mean() / 200)
    # b has the better raw mean only because it missed the bad year.
    frame = pd.DataFrame([("a", 0, 0), ("a", 10, 1), ("b", 9, 1)], columns=list(frame))
    assert jb.rehearse(frame, block="z", **given).table.mean_regret[
        "uniform play"
    ] == pytest.approx(0.5)


def test_learning_ends_when_the_last_bad_window_does():
    # A quarter of uniform play's regret is 50 in a window: six mistakes.
    assert rounds_to_learn(8.0 * (np.arange(300) < 100), uniform=4) == 144
    assert np.isnan(rounds_to_learn(np.full(300, 8.0), uniform=4))


def test_the_tables_alone_as_csv_and_json_keep_labels_as_text(run, tmp_path):
    rows = [*SAFE_AND_RISKY, ("-5", 1), ("@home", 2), ("-a", 2)]
    table = pd.read_csv(io.StringIO(run("trial", rows, "--tables-only", "--csv", "--json=a.json")))
    assert table["arm"].tolist() == [r"$\risky$", "-5", "'-a", "'=safe", "'@home"]
    assert table.loc[3, ["n", "mean", "risk"]].tolist() == pytest.approx([100, 4.5, 4.1])
    content = json.loads((tmp_path / "a.json").read_text())
    assert content["arms"][3]["arm"] == "=safe"
    assert content["arms"][3]["risk_low"] == pytest.approx(table["risk_low"][3])
    assert "too small" in content["verdict"]
    assert not list(tmp_path.glob("*.png"))


def test_blocks_minimising_and_a_baseline_reach_the_comparison(run):
    rows = [
        (arm, 100 * year + gap, year) for year in range(9) for arm, gap in (("a", 0), ("b", -1))
    ]
    flags = "--tables-only", "--risk=mean", "--minimise", "--baseline=a"
    assert "cannot tell" in run("trial", rows, *flags)
    printed = run("trial", rows, *flags, "--block=soil")
    assert "b has the best mean" in printed
    assert re.search(r"^b .* -1\.0+ +-1\.0+ to -0\.[23]\d+$", printed, re.M)


def test_plan_shares_the_plots_in_each_context(run):
    rows = [(arm, y, "clay") for arm, y in SAFE_AND_RISKY] + [("=safe", 1, "sand")] * 9
    printed = run("plan", rows, "--plots=24", "--new", "fresh", "--context=soil", "--json")
    plots = {(row["context"], row["arm"]): row["plots"] for row in json.loads(printed)["arms"]}
    clay = {("clay", "=safe"): 16, ("clay", r"$\risky$"): 0, ("clay", "fresh"): 8}
    assert plots == clay | {("sand", arm): 8 for _, arm in clay}


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([(i, 1) for i in range(1001)], ["trial"], "the limit is 1,000 arms"),
        ([(i % 2, 1, f"s{i}") for i in range(1001)], ["trial", "--context=soil"], "2,000 cells"),
        ([(0, 1)], ["trial"], "2 arms or more"),
        (SAFE_AND_RISKY, ["trial", "--risk=sharpe:0.1"], "--risk must be"),
        (SAFE_AND_RISKY, ["trial", "--risk=cvar"], "--risk must be"),
        (SAFE_AND_RISKY, ["trial", "--risk=cvar:1.5"], "alpha must be"),
        (SAFE_AND_RISKY, ["trial", "--out=figure.docx"], "image type"),
        (SAFE_AND_RISKY, ["trial", "--reward=straw"], "takes one value"),
        (SAFE_AND_RISKY, ["trial", "--csv=$trial$.csv"], "would overwrite your table"),
        (SAFE_AND_RISKY, ["trial", "--csv", "--json"], "the same place"),
        (SAFE_AND_RISKY, ["plan", "--plots=0"], "--plots must be at least 1"),
        (SAFE_AND_RISKY, ["plan", "--plots=4", "--new==Safe"], "already has results for =safe"),
    ],
)
def test_mistakes_end_in_a_message(run, capsys, rows, flags, message):
    with pytest.raises(SystemExit, match="2"):
        run(flags[0], rows, *flags[1:])
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_command_finds_its_programs_in_the_users_cache_the_second_time(tmp_path):
    code = """
import sys, jax
from jaxbandit._cli import main
events = set()
jax.monitoring.register_event_listener(lambda event, **_: events.add(event))
main(sys.argv[1:])
print("/jax/compilation_cache/cache_misses" in events)
"""
    (tmp_path / "trial.csv").write_text("rate,grain yield\n0,1\n0,3\n48,1\n48,2\n")
    args = (
        "trial",
        tmp_path / "trial.csv",
        *COLUMNS,
        "--risk=mean",
        "--runs",
        2,
        "--out",
        tmp_path / "a.png",
    )
    env = {
        "JAX_COMPILATION_CACHE_DIR": None,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": None,
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": "",
    }
    first, second = (run_python(code, *args, "--horizon", 20, **env) for _ in range(2))
    assert first.endswith("True\n")
    assert second == first.removesuffix("True\n") + "False\n"
    assert list(tmp_path.glob("**/jaxbandit/compiled/*"))


@pytest.mark.slow
def test_redirected_csv_is_utf_8_whatever_the_code_page(tmp_path):
    (tmp_path / "t.csv").write_text("arm,y\n" + "Łódź,1\nb,2\n" * 3, encoding="utf-8")
    code = "import sys; from jaxbandit._cli import main; main(sys.argv[1:])"
    flags = "--arm=arm", "--reward=y", "--risk=mean", "--tables-only", "--csv"
    assert "Łódź" in run_python(code, "trial", tmp_path / "t.csv", *flags, PYTHONIOENCODING="ascii")
