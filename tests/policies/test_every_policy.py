"""What must hold for any policy, on those for tails, clicks and drift.

`test_scores_and_masks.py` and `test_released.py` hold the others to the same.
"""

import dataclasses
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from helpers import EXPECTILE, keys, quick_only, random_tape, run_python
from jaxbandit.losses import Logistic, Poisson
from jaxbandit.risks import CVaR, MeanVariance, Quantile
from released import FOLDER

pytestmark = pytest.mark.usefixtures("x64")
QUARTERS = np.arange(5) / 4
POLICIES = {
    "u_ucb": jb.UUCB(0.8),
    "cvar_ucb": jb.CVaRUCB(0.8),
    "dirichlet": jb.DirichletThompson(Quantile(0.4)),
    "dirichlet_upper": jb.DirichletThompson(CVaR(0.5), upper=1),
    "dirichlet_support": jb.DirichletThompson(MeanVariance(0.5), support=QUARTERS),
    "kl_ucb": jb.KLUCB(),
    "beta_prior": jb.BetaThompson(prior=(0.5, 2)),
    "ucb_discount": jb.UCB(exploration=0.3, discount=0.995),
    "ucb_window": jb.UCB(exploration=0.3, window=200),
    "linucb_discount": jb.LinUCB(sigma=0.2, discount=0.995),
    "linucb_window": jb.LinUCB(sigma=0.2, window=200, per_arm=True),
    "convex_discount": jb.ConvexLinUCB(EXPECTILE, sigma=0.05, kappa=1, discount=0.995),
    "thompson_logistic": jb.Thompson(Logistic(), refit_growth=1.2),
    "auto_cvar_discount": jb.AutoBandit(CVaR(0.5), discount=0.995),
    "auto_poisson": jb.AutoBandit(Poisson()),
}
EVERY_POLICY = pytest.mark.parametrize("name", quick_only(POLICIES, "kl_ucb"))
HORIZON, MEANS, ROWS, EVERY_ARM = 900, np.array([0.1, 0.85, 0.2]), np.eye(3), np.ones(3, bool)
REWARDS = np.random.default_rng(0).binomial(4, MEANS, (HORIZON, 3)) / 4
MASK, SPEC = random_tape(0, HORIZON, 3)[2], jb.Spec(3, 3, 40, dtype=jnp.float64)


def tape(masked_cells=0.0):
    features = np.where(MASK[..., None], ROWS, masked_cells)
    rewards, values = (np.where(MASK, each, masked_cells) for each in (REWARDS, MEANS))
    return jb.envs.Scripted(features, rewards, values, MASK)


@EVERY_POLICY
def test_it_learns_alike_alone_in_a_batch_and_in_a_sweep_whatever_is_masked(name, tmp_path):
    policy, options = POLICIES[name], {"record": "action", "feedback_every": 2}
    results = jb.simulate(policy, tape(), HORIZON, 3, **options)
    uniform = jb.simulate(jb.Uniform(), tape(), HORIZON, 3)
    assert results.regret[..., -1].mean() < uniform.regret[..., -1].mean() / 3
    assert MASK[np.arange(HORIZON), results.action].all()

    def build(junk):
        return policy, tape(junk)

    for runs in (2, 3):  # The second call goes on from the folder.
        swept = jb.sweep(build, {"junk": [np.inf, -1e6]}, HORIZON, runs, 0, tmp_path, **options)
    np.testing.assert_array_equal(swept.action[0], [results.action[0]] * 2)
    batch = jax.vmap(lambda key: jb.rollout(policy, tape(), key, HORIZON, feedback_every=2))
    np.testing.assert_array_equal(batch(keys(3)).action, results.action[0])


@jax.jit
def taught(policy, state, arm, reward):
    choice = jb.Choice(arm, -1.0, True)
    return policy.learn(state, ROWS, choice, reward)


@jax.jit
def choices(policy, state, mask):
    return jax.lax.map(lambda key: policy.choose(state, key, ROWS, mask), keys(600))


def after(policy, *lessons):
    state = policy.start(SPEC)
    for arm, reward in lessons:
        state = policy.commit(state, ROWS, jb.Choice(jnp.int32(arm), -1.0, True))
        state = taught(policy, state, jnp.int32(arm), jnp.float64(reward))
    return state


@EVERY_POLICY
def test_unplayed_arms_ties_empty_masks_and_bad_feedback(name):
    policy = POLICIES[name]
    assert choices(policy, policy.start(SPEC), EVERY_ARM).ok.all()
    assert not choices(policy, policy.start(SPEC), ~EVERY_ARM).ok.any()
    # An unplayed arm may be better than one that always pays well.
    assert choices(policy, after(policy, *[(0, 0.75)] * 30), EVERY_ARM).arm.any()

    state = after(policy, *[(arm, reward) for reward in (0.25, 1, 0.5) for arm in range(3)])
    expected = choices(policy, state, EVERY_ARM).arm
    if "discount" not in name:  # There the order of the rewards tells the arms apart.
        np.testing.assert_allclose(np.bincount(expected) / 600, 1 / 3, atol=0.07)
    assert not any(policy.faults(state).values())
    for arm, reward in ((3, 1.0), (-1, 1.0), (1, np.nan), (1, np.inf)):
        with pytest.raises(ValueError, match=r"the arm must be|the reward must be finite"):
            policy.learn(state, ROWS, jb.Choice(arm, -1.0, True), reward)
        spoilt = taught(policy, state, jnp.int32(arm), jnp.float64(reward))
        assert policy.faults(spoilt)["rejected_feedback"]
        if "auto" not in name and "logistic" not in name:  # It may bring a refit forward.
            np.testing.assert_array_equal(choices(policy, spoilt, EVERY_ARM).arm, expected)


@EVERY_POLICY
def test_a_saved_state_is_whole_and_has_the_names_of_format_2(name, tmp_path):
    policy, path = POLICIES[name], tmp_path / "state"
    state = after(policy, (0, 0.25), (1, 1), (1, 0.5), (2, 0))
    jb.save_state(path, policy, state)
    assert eqx.tree_equal(jb.load_state(path, policy, SPEC), state)
    pinned = json.loads((FOLDER.parent / "format2" / "state_names.json").read_text())[name]
    assert set(pinned) <= set(np.load(path).files)


@pytest.mark.slow
def test_another_process_goes_on_from_a_saved_state(tmp_path):
    names = ["dirichlet", "cvar_ucb", "linucb_window"]
    states = {
        name: after(POLICIES[name], *[(t % 3, t % 4 / 4) for t in range(14)]) for name in names
    }
    for name, state in states.items():
        jb.save_state(tmp_path / name, POLICIES[name], state)
    code = """
import sys
from test_every_policy import *
for name in sys.argv[2:]:
    state = jb.load_state(f"{sys.argv[1]}/{name}", POLICIES[name], SPEC)
    print(choices(POLICIES[name], state, EVERY_ARM).arm.tolist())
"""
    printed = run_python(code, tmp_path, *names, JAX_ENABLE_X64="1")
    expected = [choices(POLICIES[name], states[name], EVERY_ARM).arm.tolist() for name in names]
    assert printed.splitlines() == list(map(str, expected))


@EVERY_POLICY
def test_one_arm_is_enough_and_nothing_makes_a_nan_or_promotes_a_rank(name):
    with jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
        results = jb.simulate(POLICIES[name], jb.envs.Bernoulli([0.5]), 20, 1)
    assert not results.regret.any()


@pytest.mark.parametrize("kind", [jb.UCB, jb.LinUCB, jb.BetaThompson])
def test_a_subclass_keeps_its_own_meaning_of_a_name_that_we_took_later(kind):
    class Mine(kind):
        discount: float = 0.5
        window: int = 3
        prior: float = 7.0

    results = jb.simulate({"ours": kind(), "mine": Mine()}, tape(), 60, 2, record="action")
    np.testing.assert_array_equal(*results.action)


@pytest.mark.parametrize("name", quick_only(["u_ucb", "cvar_ucb", "kl_ucb"], "kl_ucb"))
def test_a_reward_out_of_range_is_reported_and_the_range_sets_the_units(name):
    policy, large = POLICIES[name], dataclasses.replace(tape(), rewards=1024 * REWARDS + 4096)
    options = {"horizon": HORIZON, "runs": 3, "record": "action", "feedback_every": 2}
    with pytest.warns(RuntimeWarning, match="outside the policy's range"):
        jb.simulate(policy, large, **options)
    rescaled = jb.simulate(dataclasses.replace(policy, reward_range=(4096, 5120)), large, **options)
    assert rescaled.action.equals(jb.simulate(policy, tape(), **options).action)
