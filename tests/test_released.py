"""The two promises: what release 8cd5db6 played is played still, and what it stored opens."""

import shutil

import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
import released
from helpers import CountingExecutor, quick_only
from released import FOLDER, HORIZON, POLICIES, PROBLEMS, TAUGHT

FOLLOWING = np.load(FOLDER / "following.npz")
# The promise lets these draw differently. Their laws are tested with the policies.
REDRAWN = "thompson", "beta_thompson"
IMPROVED = "auto", "auto_mean"  # And these play by a better rule. Their states are tested with it.
UNCHANGED = [name for name in POLICIES if name not in REDRAWN + IMPROVED]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("name", UNCHANGED)
@pytest.mark.full_size
def test_a_seed_gives_the_same_play_in_float64(name, problem):
    expected = np.load(FOLDER / "actions.npz")[f"{name}/{problem}"]
    np.testing.assert_array_equal(released.play(name, problem), expected)


@pytest.mark.parametrize("name", quick_only(POLICIES, *UNCHANGED, *REDRAWN, "auto"))
def test_a_state_of_format_1_opens_and_is_saved_again_whole(name, tmp_path):
    policy, spec = POLICIES[name], released.spec(name)
    state = jb.load_state(FOLDER / "states" / f"{name}.eqx", policy, spec)
    jb.save_state(tmp_path / "state.npz", policy, state)
    again = jb.load_state(tmp_path / "state.npz", policy, spec)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), again, state)


@pytest.mark.parametrize("name", quick_only(UNCHANGED, "exact", "thompson_mean", "exp3"))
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
