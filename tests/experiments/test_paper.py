"""The published experiments, at their full size."""

import dataclasses
import functools
import re

import numpy as np
import pytest
from matplotlib.image import imread

import jaxbandit as jb
from jaxbandit._cli import main

pytestmark = pytest.mark.full_size
LAZY_MEDIANS = {"gaussian_expectile": 83, "bernoulli_entropic": 89, "linear_expectile": 200}


@functools.cache
def summary(name):
    experiment = jb.experiments.paper(name)
    tuned = experiment.policies["ConvexLinUCB"]
    more = {"lazy": dataclasses.replace(tuned, refit_growth=1.1), "auto": jb.AutoBandit(tuned.loss)}
    return jb.summary(jb.simulate(experiment.policies | more, experiment.env, 1500, 500))


@pytest.mark.parametrize("name", jb.experiments.PAPER)
def test_the_published_quartiles_are_reproduced(name):
    experiment = jb.experiments.paper(name)
    ours = summary(name)[["q25", "median", "q75"]]
    for policy in ("LinUCB", "ConvexLinUCB"):
        errors = np.abs(ours.loc[policy].to_numpy() / experiment.published[policy] - 1)
        assert (errors <= [0.25, 0.15, 0.25]).all(), ours
    _, median, upper = experiment.published["LinUCBOGD"]
    assert ours["median"]["LinUCBOGD"] <= 1.15 * median
    assert ours["q75"]["LinUCBOGD"] <= upper / 2
    assert ours["median"]["lazy"] == pytest.approx(LAZY_MEDIANS[name], rel=0.15)


def test_one_default_beats_the_hand_tuned_policy_on_the_same_runs():
    means = [summary(name)["mean"] for name in jb.experiments.PAPER]
    ratios = [mean["auto"] / mean["ConvexLinUCB"] for mean in means]
    assert max(ratios) <= 1.1, ratios
    assert np.prod(ratios) ** (1 / 3) <= 0.5, ratios


def test_paper_prints_both_sets_of_quartiles_and_draws(tmp_path, capsys):
    main(["paper", "--runs", "10", "--out", str(tmp_path / "paper.png")])
    printed = capsys.readouterr().out
    assert len(re.findall(r"\d+ / +\d+ / +\d+", printed)) == 18
    assert "165 /  204 /  237" in printed
    assert imread(tmp_path / "paper.png").shape[1] > 1000
