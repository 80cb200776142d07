"""The multi-armed policies against NumPy versions, and against known pitfalls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import jaxbandit as jb
from helpers import drawn_arms, keys, one_hot_tape, quick_only, random_tape

pytestmark = pytest.mark.usefixtures("x64")
KINDS = [jb.ExploreThenCommit, jb.UCB, jb.Exp3, jb.TsallisINF, jb.BetaThompson]
EVERY_KIND = pytest.mark.parametrize("kind", KINDS)
RANDOMISED = pytest.mark.parametrize("kind", [jb.Exp3, jb.TsallisINF])
HORIZON, ARMS = 400, 4
REWARDS = np.random.default_rng(0).beta([2, 3, 2, 1], [2, 2, 3, 2], (HORIZON, ARMS))
MASK = random_tape(0, HORIZON, ARMS)[2]


def tsallis(losses, t):
    gaps = losses - losses.min()
    z = optimize.brentq(lambda z: np.sum(t / (gaps + z) ** 2) - 1, 0.5, 2 * np.sqrt(t * len(gaps)))
    return t / (gaps + z) ** 2


def exp3(losses, t):
    return special.softmax(-np.sqrt(2 * np.log(ARMS) / (HORIZON * ARMS)) * losses)


probabilities = jax.jit(lambda policy, state, mask: policy.probabilities(state, None, mask))


def with_totals(policy, totals, learnt):
    state = policy.start(jb.Spec(len(totals), 1, HORIZON))
    pulls = state.pulls._replace(learnt=jnp.asarray(learnt, jnp.int32))
    return state._replace(
        totals=state.totals._replace(value=jnp.asarray(totals, float)), pulls=pulls
    )


@pytest.mark.parametrize("factor", [2, 0.3])
def test_ucb_equals_a_numpy_version(factor):
    totals, pulls, expected = np.zeros(ARMS), np.zeros(ARMS), []
    for rewards, mask in zip(REWARDS, MASK, strict=True):
        index = [
            s / n + factor * np.sqrt(np.log(HORIZON) / n) if n else np.inf
            for s, n in zip(totals, pulls, strict=True)
        ]
        expected.append(np.where(mask, index, -np.inf).argmax())
        totals[expected[-1]] += rewards[expected[-1]]
        pulls[expected[-1]] += 1
    policy = jb.UCB() if factor == 2 else jb.UCB(exploration=factor)
    run = jb.rollout(policy, one_hot_tape(REWARDS, MASK), keys(1)[0], HORIZON)
    np.testing.assert_array_equal(run.action, expected)


@pytest.mark.parametrize(("pulls", "n"), [(None, 40), (3, 3)])  # 100^(2/3) ln(400)^(1/3) = 39.1
def test_explore_then_commit_equals_a_numpy_version(pulls, n):
    explored = np.arange(n * ARMS) % ARMS
    best = np.bincount(explored, REWARDS[np.arange(n * ARMS), explored]).argmax()
    rewards = REWARDS.copy()
    rewards[n * ARMS :, best] = 0  # Once committed, it must not look back.
    run = jb.rollout(jb.ExploreThenCommit(pulls=pulls), one_hot_tape(rewards), keys(1)[0], HORIZON)
    np.testing.assert_array_equal(run.action, [*explored, *[best] * (HORIZON - n * ARMS)])


def test_explore_then_commit_tosses_only_once_between_equal_arms():
    results = jb.simulate(
        jb.ExploreThenCommit(pulls=2), jb.envs.Bernoulli([1, 1]), 20, 50, record="action"
    )
    late = results.action.values[0, :, 4:]
    assert (late == late[:, :1]).all()


@pytest.mark.parametrize(("kind", "formula"), [(jb.Exp3, exp3), (jb.TsallisINF, tsallis)])
def test_probabilities_equal_a_numpy_version_in_every_round(kind, formula):
    policy = kind()
    record = (
        "log_prob",
        {"next": lambda state, _: policy.probabilities(state, None, np.ones(ARMS, bool))},
    )
    run = jb.rollout(policy, one_hot_tape(REWARDS, MASK), keys(1)[0], HORIZON, record=record)
    losses, log_probs, following = np.zeros(ARMS), [], []
    for t, (arm, rewards, mask) in enumerate(
        zip(run.action.tolist(), REWARDS, MASK, strict=True), 1
    ):
        odds = np.zeros(ARMS)
        odds[mask] = formula(losses[mask], t)
        losses[arm] += (1 - rewards[arm]) / odds[arm]
        losses[~mask] += 1 - rewards[arm]
        log_probs.append(np.log(odds[arm]))
        following.append(formula(losses, t + 1))
    np.testing.assert_allclose(run.records["log_prob"], log_probs, atol=1e-8)
    np.testing.assert_allclose(run.records["next"], following, rtol=1e-8)


@pytest.mark.parametrize("double", [False, True])
@given(seed=st.integers(0, 10**6), arms=st.sampled_from([2, 1000]), largest=st.integers(-2, 8))
def test_tsallis_matches_a_bracketed_root_for_any_gaps(double, seed, arms, largest):
    rng = np.random.default_rng(seed)
    losses, t = (
        np.float32(10.0 ** rng.uniform(-2, largest, arms)).astype(float),
        10 ** rng.integers(7),
    )
    with jax.enable_x64(double):
        state = with_totals(jb.TsallisINF(), losses, np.eye(arms)[0] * (t - 1))
        ours = jax.jit(jb.TsallisINF.probabilities)(
            jb.TsallisINF(), state, None, np.ones(arms, bool)
        )
    np.testing.assert_allclose(ours, tsallis(losses, t), rtol=1e-9 if double else 2e-5)


@pytest.mark.parametrize(
    "policy", [jb.Exp3(learning_rate=1), jb.TsallisINF()], ids=["exp3", "tsallis"]
)
@pytest.mark.parametrize("losses", [[5.0], [1e4, -1e4, 0], [1e30, 1e30, 0]])
def test_probabilities_are_valid_in_extremes(policy, losses):
    with jax.enable_x64(False):
        state = with_totals(policy, losses, np.zeros(len(losses)))
        for mask in (np.ones(len(losses), bool), np.arange(len(losses)) == 0):
            odds = np.array(probabilities(policy, state, mask))
            assert odds.sum() == pytest.approx(1)
            assert odds.min() >= 0
            assert not odds[~mask].any()


def frequencies(policy, state, mask):
    arms = drawn_arms(policy, state, np.eye(len(mask)), mask)
    return np.bincount(arms, minlength=len(mask)) / len(arms)


@RANDOMISED
def test_arms_are_drawn_with_their_probabilities(kind):
    state, mask = with_totals(kind(), [9, 0, 30, 2], [20] * 4), np.array([1, 0, 1, 1], bool)
    odds = probabilities(kind(), state, mask)
    np.testing.assert_allclose(frequencies(kind(), state, mask), odds, atol=0.012)


@EVERY_KIND
def test_identical_arms_are_chosen_alike(kind):
    state = with_totals(kind(), [30.0] * 4, [60] * 4)
    state = state._replace(pulls=state.pulls._replace(chosen=state.pulls.learnt))
    mask = np.array([1, 1, 0, 1], bool)
    np.testing.assert_allclose(frequencies(kind(), state, mask), mask / 3, atol=0.015)


@EVERY_KIND
def test_learns_alike_alone_in_a_batch_and_in_other_units(kind, fewer):
    rewards = (np.random.default_rng(1).random((3000, 3)) < [0.1, 0.9, 0.2]) * 1.0
    mask = random_tape(1, 3000, 3)[2]
    env = one_hot_tape(rewards, mask, values=np.tile([0.1, 0.9, 0.2], (3000, 1)))
    results = jb.simulate({"ours": kind(), "uniform": jb.Uniform()}, env, 3000, 4, record="action")
    ours, uniform = results.regret[..., -1].mean("run")
    assert ours < uniform / 3
    assert mask[np.arange(3000), results.action].all()
    rescaled = one_hot_tape(8 * rewards - 3, mask)
    other = jb.simulate(kind(reward_range=(-3, 5)), rescaled, 3000, 4, record="action")
    np.testing.assert_array_equal(other.action[0], results.action[0])
    if kind in (jb.ExploreThenCommit, jb.TsallisINF) or fewer == 1:
        batch = jax.vmap(lambda key: jb.rollout(kind(), env, key, 3000))(keys(4))
        np.testing.assert_array_equal(batch.action, results.action[0])


@pytest.mark.parametrize("kind", quick_only(KINDS, jb.Exp3))
def test_a_reward_out_of_range_is_reported_and_one_arm_is_enough(kind):
    with pytest.warns(RuntimeWarning, match="outside the policy's range.*reward_range") as caught:
        results = jb.simulate(
            kind(), jb.envs.Gaussian([0.5], 3), 50, 2, record=("action", "log_prob")
        )
    assert len(str(caught[0].message).splitlines()) == 2  # The heading, and no other fault.
    assert not results.action.any()
    assert kind is jb.BetaThompson or (results.log_prob == 0).all()


def test_the_fixed_radius_of_linucb_is_the_lectures():
    policy = jb.LinUCB(
        reg=2, sigma=0.3, theta_bound=4, fixed_radius=True, action_bound=5, per_arm=True
    )
    state = policy.start(jb.Spec(2, 3, 100))
    state = policy.learn(state, np.ones((2, 3)), jb.Choice(0, 0.0, True), 1.0)
    expected = 0.3 * np.sqrt(2 * np.log(20) + 6 * np.log(1 + 100 * 25 / (6 * 2))) + np.sqrt(2) * 4
    assert policy.radius(state) == pytest.approx(expected)
