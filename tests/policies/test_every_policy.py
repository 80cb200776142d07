"""What must hold for any policy, on the catalogue's shapes."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxbandit as jb
import released
from catalogue import (
    ARMS,
    ENVS,
    HORIZON,
    POLICIES,
    RUNS,
    by_policy,
    choices,
    simulate,
    spec,
    start,
    tape,
    taught,
)
from helpers import keys, quick_only, run_python

pytestmark = pytest.mark.usefixtures("x64")
QUICK = "kl_ucb", "linucb", "exp3"
EVERY_POLICY = pytest.mark.parametrize("name", by_policy(POLICIES, QUICK))
# The first release's settings are for rewards from −9 to 9. Their files test that they learn.
LATER = [name for name in POLICIES if name not in released.POLICIES]
SET_FOR_THE_TAPE = pytest.mark.parametrize("name", by_policy(LATER, ["kl_ucb"]))
ROWS, EVERY_ARM = np.eye(ARMS), np.ones(ARMS, bool)


def only_available_arms(env, actions):
    return (env.mask[np.arange(HORIZON), actions] | (actions == -1)).all()  # −1 once it is over.


@EVERY_POLICY
def test_what_is_masked_is_never_played_and_never_matters(name):
    clean = simulate(POLICIES[name], ENVS["varied_tape"], runs=1)
    assert only_available_arms(ENVS["varied_tape"], clean.action.values)
    for junk in (np.nan, -1e6, 1e300, np.inf):
        assert simulate(POLICIES[name], tape(varied=True, masked_cells=junk), runs=1).equals(clean)


@SET_FOR_THE_TAPE
def test_it_learns_alike_alone_and_in_a_sweep_that_is_resumed(name, tmp_path):
    results, uniform = (simulate(policy, ENVS["tape"]) for policy in (POLICIES[name], jb.Uniform()))
    if name != "neural":  # It is so narrow that a run can start with no live unit.
        assert results.regret[..., -1].mean() < uniform.regret[..., -1].mean() / 3
    assert only_available_arms(ENVS["tape"], results.action.values)

    def build(junk):
        return POLICIES[name], tape(masked_cells=junk)

    options = {"out": tmp_path, "record": "action", "feedback_every": 2}
    for runs in (RUNS - 1, RUNS):
        swept = jb.sweep(build, {"junk": [np.inf]}, HORIZON, runs, **options)
    np.testing.assert_array_equal(swept.action[0, 0], results.action[0])


def after(name, *lessons):
    state = start(name)
    for arm, reward in lessons:
        state = taught(POLICIES[name], state, ROWS, arm, reward)
    return state


@SET_FOR_THE_TAPE
def test_an_unplayed_arm_is_tried_and_ties_are_broken_evenly(name):
    policy = POLICIES[name]
    # An unplayed arm may be better than one that always pays well.
    assert choices(policy, after(name, *[(0, 0.75)] * 30), ROWS, EVERY_ARM).arm.any()
    state = after(name, *[(arm, reward) for reward in (0.25, 1, 0.5) for arm in range(ARMS)])
    arms = choices(policy, state, ROWS, EVERY_ARM).arm
    if not any(word in name for word in ("discount", "ogd", "neural", "own")):
        # Those tell the arms apart by the order of the rewards, or by a prior.
        np.testing.assert_allclose(np.bincount(arms) / len(arms), 1 / ARMS, atol=0.07)


@EVERY_POLICY
def test_a_choice_is_ok_unless_no_arm_is_available(name):
    assert choices(POLICIES[name], start(name), ROWS, EVERY_ARM).ok.all()
    assert not choices(POLICIES[name], start(name), ROWS, ~EVERY_ARM).ok.any()


# A refused reward still counts as a round here, which may bring a refit forward.
COUNTING_ROUNDS = {"subclass", "thompson_logistic", "ogd_poisson_prior"}
COUNTING_ROUNDS |= {name for name in POLICIES if name.startswith("auto")}


@pytest.mark.parametrize("name", by_policy([name for name in POLICIES if name != "uniform"], QUICK))
def test_bad_feedback_is_refused_or_flagged_at_once_and_teaches_nothing(name):
    policy = POLICIES[name]
    state = after(name, *[(arm, reward) for reward in (0.25, 1, 0.5) for arm in range(ARMS)])
    expected = choices(policy, state, ROWS, EVERY_ARM).arm
    assert not any(policy.faults(state).values())
    for arm, reward in ((3, 1.0), (-1, 1.0), (1, np.nan), (1, np.inf)):
        with pytest.raises(ValueError, match=r"the arm must be|the reward must be finite"):
            policy.learn(state, ROWS, jb.Choice(arm, -1.0, True), reward)
        spoilt = taught(policy, state, ROWS, arm, reward, committed=False)
        assert policy.faults(spoilt)["rejected_feedback"]
        if name not in COUNTING_ROUNDS:
            np.testing.assert_array_equal(choices(policy, spoilt, ROWS, EVERY_ARM).arm, expected)
    if name in ("auto", "auto_mean", "ogd_poisson_prior"):  # After one lesson no refit is due.
        state = taught(policy, start(name), ROWS, 0, 0.5, committed=False)
        spoilt = taught(policy, state, ROWS, 3, 8.0, committed=False)
        arms = (choices(policy, each, ROWS, EVERY_ARM).arm[:20] for each in (spoilt, state))
        np.testing.assert_array_equal(*arms)


# One policy for each `choose` that reads a mask.
READERS = "linucb", "thompson_mean", "tsallis", "auto_mean", "softmax", "subclass", "uniform"
READERS += "ucb", "explore_then_commit", "beta_thompson", "squarecb_lazy", "dirichlet_support"


@pytest.mark.parametrize(
    "name", quick_only(POLICIES, "linucb", validate=[n for n in POLICIES if n not in READERS])
)
def test_a_mask_of_numbers_means_what_a_boolean_one_does(name):
    policy, state, features = POLICIES[name], start(name), np.diag([1.0, np.nan, 1.0])
    choose = jax.jit(lambda mask: tuple(policy.choose(state, jax.random.key(0), features, mask)))
    for mask in ([1, 1, 0], [1, 0, 1]):
        expected = choose(np.array(mask, bool))
        for numbers in (np.array(mask), 2 * np.array(mask), np.array(mask, float)):
            np.testing.assert_array_equal(choose(numbers), expected)


@EVERY_POLICY
def test_a_saved_state_is_whole(name, tmp_path):
    policy, state = POLICIES[name], after(name, (0, 0.25), (1, 1), (1, 0.5), (2, 0))
    jb.save_state(tmp_path / "state", policy, state)
    assert eqx.tree_equal(jb.load_state(tmp_path / "state", policy, spec(name)), state)


@pytest.mark.slow
def test_another_process_goes_on_from_a_saved_state(tmp_path):
    expected = {}
    for name in ("dirichlet", "cvar_ucb", "linucb_window"):
        state = after(name, *[(t % 3, t % 4 / 4) for t in range(14)])
        jb.save_state(tmp_path / name, POLICIES[name], state)
        expected[name] = choices(POLICIES[name], state, ROWS, EVERY_ARM).arm.tolist()
    code = """
import sys
from test_every_policy import *
for name in sys.argv[2:]:
    state = jb.load_state(f"{sys.argv[1]}/{name}", POLICIES[name], spec(name))
    print(choices(POLICIES[name], state, ROWS, EVERY_ARM).arm.tolist())
"""
    printed = run_python(code, tmp_path, *expected, JAX_ENABLE_X64="1")
    assert printed.splitlines() == list(map(str, expected.values()))


@SET_FOR_THE_TAPE
def test_one_arm_is_played_for_sure_and_nothing_makes_a_nan_or_promotes_a_rank(name):
    policy, row = POLICIES[name], np.full((1, 3), 0.5)

    def step(state, inputs):
        choice = policy.choose(state, inputs[0], row, np.ones(1, bool))
        return policy.learn(policy.commit(state, row, choice), row, choice, inputs[1]), choice

    @jax.jit
    def play(*inputs):
        state, chosen = jax.lax.scan(step, policy.start(jb.Spec(1, 3, 20)), inputs)
        return jax.tree.leaves(state), chosen, policy.faults(state)

    with jax.numpy_rank_promotion("raise"):
        leaves, chosen, faults = jax.device_get(play(keys(20), np.arange(20) % 5 / 4))
    assert chosen.ok.all()
    assert not chosen.arm.any()
    assert not np.nan_to_num(chosen.log_prob).any()  # NaN stands for a probability not known.
    assert not any(faults.values())
    assert not any(np.isnan(leaf).any() for leaf in leaves)


@pytest.mark.parametrize("kind", quick_only([jb.UCB, jb.LinUCB, jb.BetaThompson], jb.UCB))
def test_a_subclass_keeps_its_own_meaning_of_a_name_that_we_took_later(kind):
    class Mine(kind):
        discount: float = 0.5
        window: int = 3
        prior: float = 7.0

    np.testing.assert_array_equal(*simulate({"ours": kind(), "mine": Mine()}, ENVS["tape"]).action)


@pytest.mark.parametrize("name", by_policy(["u_ucb", "cvar_ucb", "kl_ucb"], ["kl_ucb"]))
def test_a_reward_out_of_range_is_reported_and_the_range_sets_the_units(name):
    policy, env = POLICIES[name], ENVS["tape"]
    large = dataclasses.replace(env, rewards=1024 * env.rewards + 4096)
    with pytest.warns(RuntimeWarning, match="outside the policy's range"):
        simulate(policy, large)
    rescaled = simulate(dataclasses.replace(policy, reward_range=(4096, 5120)), large)
    assert rescaled.action.equals(simulate(policy, env).action)
