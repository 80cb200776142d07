"""AutoBandit warns of no sound run in float32."""

import pytest

import jaxbandit as jb
from jaxbandit import envs
from jaxbandit.losses import Entropic, Expectile, Mean
from jaxbandit.risks import CVaR, Quantile

SURE_OR_NOT = envs.Discrete([0, 0.4, 1], [[0, 1, 0], [0.3, 0, 0.7]])
CASES = {  # The measure, its problem, the horizon and the runs.
    "atoms": (CVaR(0.25), lambda _: SURE_OR_NOT, 2000, 1000),
    "kink": (Expectile(0.02), envs.random_discrete, 200, 2000),
    "atoms, quantile": (Quantile(0.25), lambda _: SURE_OR_NOT, 2000, 1000),
    "thin tail": (CVaR(0.02), envs.random_discrete, 500, 1000),
    "three values": (CVaR(0.25), lambda m: envs.random_discrete(m, outcomes=[0, 1, 5]), 2000, 1000),
    "d = 20": (Expectile(0.1), lambda m: envs.random_linear(m, dim=20), 200, 1000),
    "d = 25": (Quantile(0.1), lambda m: envs.random_linear(m, dim=25), 200, 1000),
    "d = 30": (CVaR(0.25), lambda m: envs.random_linear(m, dim=30), 200, 1000),
    "d = 50": (Mean(), lambda m: envs.random_linear(m, dim=50), 200, 1000),
}


@pytest.mark.full_size
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in ("atoms", "kink") else pytest.mark.validate) for n in CASES],
)
@pytest.mark.filterwarnings("ignore:Some runs")
def test_no_false_alarm(name):
    measure, problem, horizon, runs = CASES[name]
    faults = jb.simulate(
        jb.AutoBandit(measure), problem(measure), horizon, runs, every=horizon
    ).faults
    assert int((faults > 0).sum()) == 0


@pytest.mark.validate
@pytest.mark.filterwarnings("ignore:Some runs")
def test_an_entropic_fit_that_an_early_step_threw_far_comes_back():
    env = envs.random_linear(Entropic(-1), dim=25)
    results = jb.simulate(jb.AutoBandit(Entropic(-1)), env, 200, 1000, every=200)
    assert results.faults.max() < 10  # A run that stays broken has a fault in every later round.
