"""Runs played side by side equal runs played in turn. With an accelerator, it plays them."""

import contextlib

import jax
import numpy as np
import pytest

import jaxbandit as jb
from catalogue import ENVS, HORIZON, POLICIES, by_policy, simulate
from helpers import keys
from internals import in_lockstep, job_of

ON_CPU = jax.default_backend() == "cpu"
RUNS = 4 if ON_CPU else 32

# On a tape, the runs of a policy differ only by its draws and its ties. So those that branch on
# their rewards, and draw nothing, meet an environment that draws.
CASES = [
    ("linucb", "linear"),
    ("exact", "table"),
    ("exact_per_arm", "linear"),
    ("lazy", "linear"),
    ("ogd", "ball"),
    ("auto", "table"),
    ("beta_prior", "tape"),
    ("cvar_ucb", "discrete"),
    ("dirichlet", "gaussian"),
    ("dirichlet_support", "tape"),
    ("kl_ucb", "replay"),
    ("ucb_discount", "tape"),
    ("ucb_window", "drifting"),
    ("linucb_discount", "ellipsoid"),
    ("linucb_window", "supervised"),
    ("convex_discount", "tape"),
    ("thompson_logistic", "tape"),
    ("auto_cvar_discount", "tape"),
    ("neural", "linear"),
    ("track_and_stop", "bernoulli"),
    ("top_two", "bernoulli"),
    ("halving", "gaussian"),
]
MORE_CASES = [
    *((name, "linear") for name in ("exact", "ogd", "auto", "thompson", "squarecb_lazy")),
    *((name, "discrete") for name in ("u_ucb", "dirichlet", "dirichlet_upper", "auto_poisson")),
    ("convex_discount", "discrete"),
    ("beta_thompson", "bernoulli"),
    ("soft_elim", "tape"),
]


def parameters(cases, more):
    return [
        *by_policy(cases, ["linucb"]),
        *(pytest.param(*c, marks=pytest.mark.validate) for c in more),
    ]


def in_turn(name, env, runs=RUNS):
    with jax.default_device(jax.devices("cpu")[0]) if not ON_CPU else contextlib.nullcontext():
        return simulate(POLICIES[name], ENVS[env], runs).isel(policy=0)


def side_by_side(policy, env, runs):
    """Their actions and their regret."""
    if not ON_CPU:
        results = jb.simulate(policy, env, HORIZON, runs.stop, record="action", feedback_every=2)
        return results.action.values[0, runs.start :], results.regret.values[0, runs.start :]
    played = in_lockstep(job_of(policy, env, HORIZON, feedback_every=2), runs)
    assert not any(map(np.any, played.faults.values()))
    return played.records["action"], played.records["regret"]


@pytest.mark.parametrize(("name", "env"), parameters(CASES, MORE_CASES))
@jax.enable_x64(True)
def test_in_float64_lockstep_makes_every_choice_that_a_run_makes_alone(name, env):
    expected = in_turn(name, env, RUNS + 1)
    np.testing.assert_array_equal(in_turn(name, env, 1).action, expected.action[:1])
    actions, regret = side_by_side(POLICIES[name], ENVS[env], range(1, RUNS + 1))
    np.testing.assert_array_equal(actions, expected.action[1:])
    # On a set of actions there is only arm 0, and the regret shows what was played.
    np.testing.assert_allclose(regret, expected.regret[1:], rtol=1e-6, atol=1e-9)


BATCHED = [
    ("linucb", "linear"),
    ("lazy", "linear"),
    ("cvar_ucb", "discrete"),
    ("auto_poisson", "tape"),
]


@pytest.mark.parametrize(
    ("name", "env"),
    [
        *by_policy(BATCHED),
        *(
            pytest.param(*c, marks=pytest.mark.validate)
            for c in CASES + MORE_CASES
            if c not in BATCHED
        ),
    ],
)
@pytest.mark.skipif(not ON_CPU, reason="an accelerator's own batches are tested above")
@jax.enable_x64(True)
def test_so_does_a_batch_of_rollouts(name, env):
    def play(key):
        return jb.rollout(POLICIES[name], ENVS[env], key, HORIZON, feedback_every=2).action

    np.testing.assert_array_equal(jax.vmap(play)(keys(RUNS)), in_turn(name, env).action)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exact", pytest.param("ogd", marks=pytest.mark.validate)])
def test_float32_makes_them_in_most_runs(name):
    policy, env = POLICIES[name], jb.envs.linear_expectile(0.2)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jb.simulate(policy, env, HORIZON, 32, record="action", feedback_every=2)
    actions, _ = side_by_side(policy, env, range(32))
    assert np.all(actions == expected.action.values[0], axis=1).mean() >= 0.8
