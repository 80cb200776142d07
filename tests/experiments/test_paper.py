"""The published experiments, at their full size."""

import dataclasses
import re

import numpy as np
import pytest
from matplotlib.image import imread

import jaxbandit as jb
from jaxbandit._cli import main

pytestmark = pytest.mark.full_size
LAZY_MEDIANS = {"gaussian_expectile": 83, "bernoulli_entropic": 89, "linear_expectile": 200}


@pytest.mark.parametrize("name", jb.experiments.PAPER)
def test_the_published_quartiles_are_reproduced(name):
    experiment = jb.experiments.paper(name)
    lazy = dataclasses.replace(experiment.policies["ConvexLinUCB"], refit_growth=1.1)
    results = jb.simulate(experiment.policies | {"lazy": lazy}, experiment.env, 1500, 500)
    ours = jb.summary(results)[["q25", "median", "q75"]]
    for policy in ("LinUCB", "ConvexLinUCB"):
        errors = np.abs(ours.loc[policy].to_numpy() / experiment.published[policy] - 1)
        assert (errors <= [0.25, 0.15, 0.25]).all(), ours
    _, median, upper = experiment.published["LinUCBOGD"]
    assert ours["median"]["LinUCBOGD"] <= 1.15 * median
    assert ours["q75"]["LinUCBOGD"] <= upper / 2
    assert ours["median"]["lazy"] == pytest.approx(LAZY_MEDIANS[name], rel=0.15)


def test_paper_prints_both_sets_of_quartiles_and_draws(tmp_path, capsys):
    main(["paper", "--runs", "10", "--out", str(tmp_path / "paper.png")])
    printed = capsys.readouterr().out
    assert len(re.findall(r"\d+ / +\d+ / +\d+", printed)) == 18
    assert "165 /  204 /  237" in printed
    assert imread(tmp_path / "paper.png").shape[1] > 1000
