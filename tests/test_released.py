"""The two promises: what a release played is played still, and what it stored opens."""

import shutil
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbandit as jb
import released
import released2
from catalogue import by_policy
from helpers import CountingExecutor, quick_only
from released import FOLDER, HORIZON, POLICIES, PROBLEMS, TAUGHT

FOLLOWING = np.load(FOLDER / "following.npz")
# The promise lets these draw differently. Their laws are tested with the policies.
REDRAWN = "thompson", "beta_thompson"
IMPROVED = "auto", "auto_mean"  # And these play by a better rule. Their states are tested with it.
UNCHANGED = [name for name in POLICIES if name not in REDRAWN + IMPROVED]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("name", UNCHANGED)
@pytest.mark.slow
def test_a_seed_gives_the_same_play_in_float64(name, problem):
    expected = np.load(FOLDER / "actions.npz")[f"{name}/{problem}"]
    np.testing.assert_array_equal(released.play(name, problem), expected)


@pytest.mark.parametrize("name", quick_only(POLICIES, "linucb", "exact", "ogd", "ucb", "uniform"))
def test_a_state_of_format_1_opens_and_is_saved_again_whole(name, tmp_path):
    policy, spec = POLICIES[name], released.spec(name)
    state = jb.load_state(FOLDER / "states" / f"{name}.eqx", policy, spec)
    jb.save_state(tmp_path / "state.npz", policy, state)
    again = jb.load_state(tmp_path / "state.npz", policy, spec)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), again, state)


@pytest.mark.parametrize("name", quick_only(UNCHANGED, "exact", "exp3"))
def test_a_state_of_format_1_goes_on_as_it_did(name):
    state = jb.load_state(FOLDER / "states" / f"{name}.eqx", POLICIES[name], released.spec(name))
    state, arms = released.drive(name, state, range(TAUGHT, HORIZON))
    np.testing.assert_array_equal(arms, FOLLOWING[f"{name}/arms"])
    assert not any(POLICIES[name].faults(state).values())
    if f"{name}/theta" in FOLLOWING:
        np.testing.assert_allclose(state.theta, FOLLOWING[f"{name}/theta"], atol=2e-5)


@pytest.mark.parametrize("name", REDRAWN)
@pytest.mark.slow
def test_a_state_of_format_1_keeps_what_thompson_sampling_had_learnt(name):
    state = jb.load_state(FOLDER / "states" / f"{name}.eqx", POLICIES[name], released.spec(name))
    features, rewards = released.tape(name)
    for t, arm in enumerate(FOLLOWING[f"{name}/arms"], TAUGHT):
        state = POLICIES[name].learn(state, features[t], jb.Choice(arm, 0.0, True), rewards[t, arm])
    assert state.pulls.learnt.sum() == HORIZON
    if f"{name}/theta" in FOLLOWING:
        np.testing.assert_allclose(state.theta, FOLLOWING[f"{name}/theta"], atol=2e-5)


@pytest.mark.slow
def test_a_half_finished_sweep_of_format_1_loads_and_resumes(tmp_path):
    out, whole = tmp_path / "sweep", jb.load(FOLDER / "half_sweep.nc")
    shutil.copytree(FOLDER / "half_sweep", out)
    half, kept = jb.load(out), {path: path.read_bytes() for path in out.glob("*.npz")}
    assert half.run.values.tolist() == [0, 1, 2, 3]
    xr.testing.assert_equal(half[list(whole)], whole.isel(run=slice(4)))

    with jax.default_device(jax.devices("cpu")[0]), CountingExecutor(1) as executor:
        resumed = released.half_sweep(out, executor=executor)
    assert executor.runs == 4 * 4
    xr.testing.assert_allclose(resumed, whole)
    assert kept == {path: path.read_bytes() for path in kept}
    xr.testing.assert_identical(jb.load(out), resumed)


# The promise lets Thompson sampling and AutoBandit play otherwise. When one does, name it here, and
# only its state's contents are checked.
CHANGED_SINCE_FORMAT_2 = [n for n in released2.POLICIES if n.startswith(("dirichlet", "beta"))]
CHANGED_SINCE_FORMAT_2 += ["auto_cvar_discount", "auto_poisson"]
PLAYS_2 = [case for case in released2.PLAYS if case[0] not in CHANGED_SINCE_FORMAT_2]
FOLLOWING_2 = np.load(released2.FOLDER / "following.npz")


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    folder = tmp_path_factory.mktemp("states")
    with zipfile.ZipFile(released2.FOLDER / "states.zip") as archive:
        archive.extractall(folder)
    return folder


def assert_is_saved_again_whole(path, learner, state, again):
    jb.save_state(again, learner, state)
    stored, saved = np.load(path), np.load(again)
    for name in set(stored) - {"header"}:
        np.testing.assert_array_equal(saved[name], stored[name], name, strict=True)


@pytest.mark.parametrize(("name", "env"), by_policy(PLAYS_2, ["kl_ucb"]))
def test_a_seed_gives_the_play_of_the_second_release_in_float64(name, env):
    (arms, regret), played = released2.play(name, env), np.load(released2.FOLDER / "play.npz")
    np.testing.assert_array_equal(arms, played[f"{name}/{env}/arms"])
    np.testing.assert_allclose(regret, played[f"{name}/{env}/regret"], rtol=1e-6)


@pytest.mark.parametrize("name", by_policy(released2.POLICIES, ["kl_ucb", "linucb", "exp3"]))
@jax.enable_x64(True)
def test_a_state_of_format_2_opens_whole_and_goes_on_as_it_did(name, states, tmp_path):
    policy, path = released2.POLICIES[name], states / f"{name}.npz"
    state = jb.load_state(path, policy, released2.spec(name))
    assert_is_saved_again_whole(path, policy, state, tmp_path / "again.npz")
    state, arms = released2.go_on(name, state)
    assert not any(policy.faults(state).values())
    if name not in CHANGED_SINCE_FORMAT_2:
        np.testing.assert_array_equal(arms, FOLLOWING_2[f"{name}/arms"])
    if f"{name}/theta" in FOLLOWING_2:
        np.testing.assert_allclose(state.theta, FOLLOWING_2[f"{name}/theta"], atol=1e-7)


@pytest.mark.parametrize("name", quick_only(released2.ESTIMATORS, "bare_ridge"))
def test_an_estimators_float32_state_of_format_2_goes_on_as_it_did(name, states, tmp_path):
    estimator, path = released2.ESTIMATORS[name], states / f"{name}.npz"
    state = jb.load_state(path, estimator, released2.spec(dtype=np.float32))
    assert_is_saved_again_whole(path, estimator, state, tmp_path / "again.npz")
    rounds = range(released2.TAUGHT, released2.TAUGHT + released2.FOLLOWING)
    state, predicted = released2.fitted(name, state, rounds)
    assert not any(estimator.faults(state).values())
    np.testing.assert_allclose(predicted, FOLLOWING_2[f"{name}/predicted"], atol=1e-4)


@pytest.mark.slow
def test_a_half_finished_sweep_with_a_users_function_resumes(tmp_path):
    out, whole = tmp_path / "sweep", jb.load(released2.FOLDER / "half_sweep.nc")
    shutil.copytree(released2.FOLDER / "half_sweep", out)
    half, kept = jb.load(out), {path: path.read_bytes() for path in out.glob("*.npz")}
    assert half.run.values.tolist() == [0, 1, 2, 3]
    xr.testing.assert_equal(half[list(whole)], whole.isel(run=slice(4)))

    with jax.default_device(jax.devices("cpu")[0]), CountingExecutor(1) as executor:
        resumed = released2.half_sweep(out, executor=executor)
    # The stored runs of the two jobs with the user's function may be played again as a check.
    assert executor.runs in (4 * 4, 4 * 4 + 2 * 4)
    xr.testing.assert_allclose(resumed, whole)
    assert kept == {path: path.read_bytes() for path in kept}
    xr.testing.assert_identical(jb.load(out), resumed)


@pytest.mark.parametrize("name", quick_only(released2.AGENTS, "plain"))
def test_an_agent_of_the_second_release_makes_its_next_choices(name, tmp_path):
    (policy, arms, _), path = released2.AGENTS[name], tmp_path / "log.db"
    released2.restored_log(name, path)
    with jb.Agent.open(path, policy if name == "subclass" else None) as agent:
        assert agent.arms == [*arms[1:], "new"]
        assert (len(agent.log), agent.log.reward.count()) == (24, 18)
        first = released2.season(name, agent, 3)
    # Giving the first arguments again also goes on from the log.
    with jb.Agent(policy, arms, path, seed=5, horizon=100) as agent:
        chosen = pd.concat([first, released2.season(name, agent, 4)])
    assert list(map(str, chosen.arm)) == FOLLOWING_2[f"agent_{name}/arms"].tolist()
    np.testing.assert_allclose(chosen.probability, FOLLOWING_2[f"agent_{name}/probabilities"], 1e-3)
