"""The experiments from the literature. `make validate` runs them at their full size."""

import numpy as np
import pytest
from matplotlib.image import imread

import jaxbandit as jb
from helpers import needs_data
from jaxbandit._cli import main


def table(name, runs=None):
    return jb.experiments.reproduce(name, runs=runs).table


def assert_within_three_joint_errors(rows, references, errors):
    assert (rows.reference == references).all()
    assert (abs(rows.ours - references) < 3 * np.hypot(rows.error, errors)).all(), rows


@pytest.mark.validate
def test_the_nine_cvar_cells():
    references = [637, 214, 37.3, 373, 169, 41.9, 190, 169, 38.5]
    assert_within_three_joint_errors(table("cvar"), references, [16, 7, 2, 3, 3, 1.3, 2, 2, 1.3])


def test_cvar_with_features(fewer):
    ours = table("cvar-features", 200 // fewer).ours["α = 0.1"]
    assert ours["AutoBandit(CVaR)"] <= 150
    assert ours["Uniform"] == pytest.approx(2088, rel=0.01 * fewer**0.5)


@needs_data
def test_cvar_on_broadbalk(fewer):
    ours = table("cvar-wheat", 100 // fewer).ours["α = 0.1"]
    assert max(ours["DirichletThompson"], ours["AutoBandit"]) <= ours["Uniform"] / 4


@pytest.mark.validate
def test_rare_clicks():
    assert table("kl-ucb").ours["ten arms", "KLUCB"] == pytest.approx(131.7, rel=0.03)


@pytest.mark.validate
def test_drift():
    rows = table("drift")
    assert_within_three_joint_errors(rows.xs("discount", level="policy"), [1035, 173], [6, 3])
    np.testing.assert_allclose(rows.ours.xs("LinUCB", level="policy"), [4180, 1440], rtol=0.03)
    assert rows.ours["θ* switches", "window"] == pytest.approx(745, rel=0.03)


@pytest.mark.validate
def test_logistic_rewards():
    ours = table("logistic").ours.unstack()
    np.testing.assert_allclose(ours["Thompson"], [23.8, 5.0], rtol=0.25)
    assert (ours["AutoBandit"] < [133, 37]).all()


def test_the_disc_costs_what_its_rim_does(fewer):
    found = table("ball", 200 // fewer)
    disc, rim = (rows.droplevel(0) for _, rows in found.groupby("problem", sort=False))
    assert (abs(disc.ours - rim.ours) < 3 * np.hypot(disc.error, rim.error)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runs"), [("cvar", 12), ("kl-ucb", 12), ("drift", 8), ("logistic", 8)]
)
def test_a_few_runs_come_near_the_references(name, runs):
    rows = jb.experiments.reproduce(name, runs=runs).table.dropna(subset=["ours", "reference"])
    errors = np.hypot(rows.error, rows.reference_error.fillna(0))
    assert len(rows) >= 2
    assert (abs(rows.ours - rows.reference) < 4 * errors).all(), rows
    assert (rows.ours / rows.reference).between(0.4, 2.5).all(), rows  # However wide the errors.


def test_with_no_name_the_command_lists_them(capsys):
    main(["reproduce"])
    listed = capsys.readouterr().out
    assert all(f"  {name} " in listed for name in jb.experiments.LITERATURE)
    with pytest.raises(SystemExit):
        main(["reproduce", "klucb"])
    assert "kl-ucb" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_says_what_is_published_and_only_at_the_published_horizon(tmp_path, capsys):
    out = ["--runs", "2", "--out", str(tmp_path / "clicks.png")]
    main(["reproduce", "kl-ucb", *out])
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("131.0 ± 1.2", "131.7", "published:", "not published"))
    assert imread(tmp_path / "clicks.png").shape[1] > 500
    main(["reproduce", "kl-ucb", "--horizon", "50", *out])
    assert "131.7" not in capsys.readouterr().out


@pytest.mark.validate
@pytest.mark.parametrize("name", ["learnt-coins", "learnt-risk", "soft-elim"])
def test_the_learnt_policies(name):
    rows = table(name)
    known = rows.reference.fillna(rows.published).dropna()
    errors = np.hypot(rows.error, rows.reference_error.fillna(0.03))[known.index]
    assert (abs(rows.ours[known.index] - known) < 3 * errors).all(), rows
