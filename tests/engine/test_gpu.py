"""The accelerator against the CPU. Without one, the CPU's lockstep stands in for it."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from catalogue import LINEAR_POLICIES
from helpers import EXPECTILE
from jaxbandit._engine.lockstep import compile_in_lockstep
from jaxbandit._study.jobs import JobMaker
from jaxbandit._study.timeline import Timeline
from released2 import ADDED as POLICIES
from released2 import QUARTERS, table

pytestmark = pytest.mark.slow
HORIZON, RUNS = 400, 32
PUBLISHED, ARMS = jb.envs.linear_expectile(0.2), jb.envs.Bernoulli(np.linspace(0.2, 0.8, 10))
NOISE = jb.envs.GaussianNoise(EXPECTILE)
CASES = {name: (policy, PUBLISHED) for name, policy in LINEAR_POLICIES.items()} | {
    "exact_per_arm": (jb.ConvexLinUCB(EXPECTILE, sigma=0.05, per_arm=True), PUBLISHED),
    "exact_on_a_table": (jb.ConvexLinUCB(EXPECTILE, sigma=0.1, theta_prior=1), table()),
    "auto_on_a_table": (jb.AutoBandit(EXPECTILE), table()),
    "beta_thompson": (jb.BetaThompson(), ARMS),
    "on_a_ball": (jb.LinUCB(), jb.envs.Linear([0.6, 0.8], jb.actions.Ball(2), NOISE)),
    "dirichlet_on_new_rewards": (POLICIES["dirichlet"], jb.envs.gaussian_expectile()),
}
DISCRETE = jb.envs.random_discrete(jb.risks.CVaR(0.5), outcomes=QUARTERS)
CASES |= {name: (policy, DISCRETE) for name, policy in POLICIES.items()}


def share_of_equal_runs(policy, env):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jb.simulate(policy, env, HORIZON, RUNS, record="action").action.values[0]
    if jax.default_backend() == "cpu":
        job = JobMaker(Timeline.of(1, HORIZON), 0, "action", 1).jobs({"": policy}, env)[""]
        played = compile_in_lockstep(job, RUNS).play(job, range(RUNS), lambda: False)
        assert not any(map(np.any, played.faults.values()))
        actions = played.records["action"]
    else:
        actions = jb.simulate(policy, env, HORIZON, RUNS, record="action").action.values[0]
    return np.all(actions == expected, axis=1).mean()


@pytest.mark.parametrize("name", CASES)
def test_float64_makes_every_choice_that_the_cpu_does(name, x64):
    assert share_of_equal_runs(*CASES[name]) == 1


@pytest.mark.parametrize("name", ["exact", "ogd"])
def test_float32_does_in_most_runs(name):
    with jax.enable_x64(False):
        assert share_of_equal_runs(*CASES[name]) >= 0.8
