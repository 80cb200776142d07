"""A losing score never changes the winner, and what is masked never matters."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbandit as jb
from helpers import in_pairs, keys, one_hot_tape, quick_only, random_tape
from released import POLICIES

SEEDS = st.integers(0, 10**6)


class Fixed(jb.IndexPolicy):
    values: jax.Array

    def start(self, spec):
        return ()

    def scores(self, state, features):
        return self.values

    def learn(self, state, features, choice, reward):
        return state


@jax.jit
def choices(policy, mask):
    return jax.vmap(lambda key: policy.choose((), key, np.eye(len(mask)), mask))(keys(200))


def played(scores, wrap=lambda policy: policy):
    made = choices(wrap(Fixed(np.array(scores, float))), np.ones(len(scores), bool))
    assert made.ok.all()
    return set(made.arm.tolist())


def test_an_eliminated_arm_does_not_turn_the_others_into_a_coin_flip():
    assert played([-1e6, 0.2, 0.9]) == {2}


@given(seed=SEEDS, loser=st.floats(max_value=-2, width=32))
def test_a_losing_score_never_changes_the_winner(seed, loser):
    rng = np.random.default_rng(seed)
    best = rng.uniform(-1, 1) * 10.0 ** rng.integers(-6, 1)
    assert played([loser, best - 1e-4 * abs(best), best]) == {2}


@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: jb.Softmax(p, 1e-3)], ids=["max", "soft"])
def test_infinite_scores_are_preferences_and_only_nan_is_a_fault(wrap):
    assert played([np.inf, 1e30, np.inf], wrap) == {0, 2}
    assert played([-np.inf, -1e30, -np.inf], wrap) == {1}
    assert played([-np.inf] * 3, wrap) == {0, 1, 2}
    for scores in ([np.nan, 1, 2], [np.nan, np.inf, 0]):
        assert not choices(wrap(Fixed(np.array(scores))), np.ones(3, bool)).ok.any()
    env = jb.envs.Bernoulli([0.1, 0.2, 0.3])
    assert not jb.simulate(wrap(Fixed(np.array([-np.inf, 0, np.inf]))), env, 5, 2).faults.any()


def test_an_overflow_in_our_own_scores_is_still_a_fault():
    policy = jb.LinUCB()
    state, features = policy.start(jb.Spec(2, 1, 9)), np.array([[1e30], [1.0]])
    assert not jax.jit(policy.choose)(state, keys(1)[0], features, np.ones(2, bool)).ok


def test_a_masked_cell_does_not_move_the_fixed_comparator():
    _, rewards, mask = random_tape(0, horizon=200)
    mask[:, :2] = True
    env = one_hot_tape(np.where(mask, rewards, -1e6), mask)
    env = jb.envs.Scripted(env.features, env.rewards, mask=mask, comparator="fixed")
    run = jb.rollout(jb.Uniform(), env, keys(1)[0], 200)
    by_hand = rewards[:, :2].cumsum(axis=0).max(axis=1) - np.cumsum(run.reward)
    np.testing.assert_allclose(run.regret, by_hand, atol=1e-3)


@pytest.mark.parametrize("name", quick_only(POLICIES, validate=set(POLICIES) - {"exact", "exp3"}))
@settings(max_examples=8)
@given(seed=SEEDS, junk=st.sampled_from([np.nan, -1e6, 1e30, np.inf]))
def test_what_is_masked_never_matters_in_float32_or_to_a_fixed_comparator(name, seed, junk):
    features, rewards, mask = random_tape(seed, horizon=60)
    mask[:, 0], mask[0, 1] = True, False

    def simulate(filling):
        tape = np.where(mask[..., None], features, filling), np.where(mask, rewards / 2, filling)
        env = jb.envs.Scripted(*tape, mask=mask, comparator="fixed")
        return jb.simulate(POLICIES[name], env, 60, 3, seed, record="action", feedback_every=2)

    assert simulate(junk).equals(simulate(0.0))


@pytest.mark.slow
def test_a_masked_nan_does_not_reach_a_gradient():
    features, rewards, mask = random_tape(0, horizon=10)

    def slope(filling):
        env = jb.envs.Scripted(np.where(mask[..., None], features, filling), rewards, mask=mask)

        def regret(reg):
            return jb.expected_regret(jb.Softmax(jb.LinUCB(reg=reg), 1), env, keys(1)[0], 10, 4)

        return jax.grad(regret)(1.0)

    assert slope(np.nan) == slope(0.0) != 0


@pytest.mark.parametrize(
    ("kind", "feedback_every"), in_pairs([jb.Exp3, jb.TsallisINF], [1, 10], (jb.Exp3, 1))
)
def test_an_arm_gains_nothing_by_its_absence(kind, feedback_every):
    def share_of_late_arm(means):
        rewards = (np.random.default_rng(0).random((3000, 4)) < means) * 1.0
        mask = np.ones((3000, 4), bool)
        mask[:2000, 3] = False
        env = one_hot_tape(rewards, mask)
        results = jb.simulate(kind(), env, 3000, 20, record="action", feedback_every=feedback_every)
        return (results.action[..., 2000:] == 3).mean()

    assert share_of_late_arm([0.5, 0.7, 0.3, 0.1]) < 0.1
    assert share_of_late_arm([0.5, 0.7, 0.3, 0.95]) > 0.4


def test_an_integer_that_would_wrap_is_refused():
    with pytest.raises(ValueError, match="too large for int32"):
        jb.simulate(Fixed(np.array([1, 2**32])), jb.envs.Bernoulli([0.1, 0.2]), 3, 1)
