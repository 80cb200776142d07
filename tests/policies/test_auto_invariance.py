"""What must not matter to `AutoBandit`, each beside a clean twin."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxbandit as jb
from helpers import keys, one_hot_tape
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

pytestmark = pytest.mark.slow
AUTO, THETA = jb.AutoBandit(Mean()), np.array([1, -0.5, 0.5, 0.2])


class Altered(jb.Env):
    """Columns in other units, and a change to one round's features and another's reward."""

    inner: jb.Env
    scales: np.ndarray = 1.0
    offsets: np.ndarray = 0.0
    first_features: np.ndarray = 0.0
    wild_reward: float = 0.0  # Paid by the best arm, the first time from round `wild_from`.
    wild_from: int = 0

    def start(self, key):
        return self.inner.start(key), self.wild_reward != 0

    def observe(self, state, key, t):
        round = self.inner.observe(state[0], key, t)
        features = round.features * self.scales + self.offsets + (t == 0) * self.first_features
        return round._replace(features=features, context=(round, t))

    def respond(self, state, key, round, arm):
        round, t = round.context
        inner, reward = self.inner.respond(state[0], key, round, arm)
        wild = state[1] & (t >= self.wild_from) & (arm == jnp.argmax(round.values))
        return (inner, state[1] & ~wild), jnp.where(wild, self.wild_reward, reward)


def linear(theta=THETA):
    noise = jb.envs.GaussianNoise(Mean(), 0.1)
    return jb.envs.Linear(theta, uniform_actions, noise)


def uniform_actions(key):
    return jax.random.uniform(key, (3, 4))


def regret(env, policy=AUTO, horizon=2000, runs=100, **options):
    return jb.simulate(policy, env, horizon, runs, every=horizon, **options).regret.mean().item()


def in_units(scales=(1, 1, 1, 1), offsets=(0, 0, 0, 0)):
    return Altered(linear(), np.array(scales, float), np.array(offsets, float), np.zeros((3, 4)))


def test_a_column_in_other_units_or_a_year(fewer):
    clean = regret(in_units(), runs=100 // fewer)
    scaled = [regret(in_units(scales=(scale, 1, 1, 1)), runs=100 // fewer) for scale in (100, 1000)]
    year = regret(in_units(offsets=(2020, 0, 0, 0)), runs=100 // fewer)
    print(clean, scaled, year)
    assert clean < 8
    assert max(*scaled, year) <= 1.25 * clean


@jax.jit
def played(env):
    run = jax.vmap(lambda key: jb.rollout(AUTO, env, key, 300))(keys(8))
    return run.action, run.regret[:, -1].mean(), sum(run.faults.values()).sum()


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_random_scales_and_offsets_in_float32(seed):
    rng = np.random.default_rng(seed)
    scales = rng.choice([-1, 1], 4) * 10 ** rng.uniform(-6, 9, 4)
    offsets = scales * rng.choice([-1, 0, 1], 4) * 10 ** rng.uniform(0, 3.5, 4)
    (clean_arms, clean, _), (arms, altered, faults) = map(
        played, (in_units(), in_units(scales, offsets))
    )
    assert faults == 0
    assert altered <= 1.25 * clean
    assert np.mean(arms == clean_arms) > 0.98


def test_a_wild_feature_in_the_first_round(fewer):
    def with_first(value, arms):
        first = np.zeros((3, 4))
        first[arms, 3] = value
        env = Altered(linear([1, -0.5, 0.5, 0]), np.ones(4), np.zeros(4), first)
        return regret(env, runs=100 // fewer)

    clean, wild = with_first(0, 0), [with_first(9999, arms) for arms in (0, slice(3))]
    print(clean, wild)
    assert max(wild) <= 1.25 * clean


@pytest.mark.parametrize(
    "kind",
    [
        jb.envs.Bernoulli,
        pytest.param(lambda means: jb.envs.Gaussian(means, 0.3), marks=pytest.mark.validate),
    ],
)
def test_one_wild_reward(kind, fewer):
    clean, *wild = (
        regret(Altered(kind([0.2, 0.8, 0.5]), wild_reward=reward, wild_from=t), runs=400 // fewer)
        for reward, t in ((0.0, 0), (30.0, 0), (30.0, 10), (30.0, 100), (3e4, 100))
    )
    print(clean, wild)
    assert max(wild) <= 2 * clean


def test_a_steep_entropic_loss(fewer):
    env = jb.envs.Gaussian([1, 0], scale=0.3)
    mild, steep = (regret(env, jb.AutoBandit(Entropic(g)), 20_000, 40 // fewer) for g in (1, 10))
    print(mild, steep)
    assert steep <= 2 * mild < 50


@pytest.mark.parametrize(
    ("loss", "ruin"),
    [
        (Mean(), 1000),
        pytest.param(Expectile(0.1), 1000, marks=pytest.mark.validate),
        (Entropic(-1), 1000),
    ],
    ids=repr,
)
def test_a_ruinous_arm_does_not_change_how_the_others_are_played(loss, ruin, fewer):
    runs = 400 // fewer

    def plays(mean, scale):
        env = jb.envs.Gaussian([0.2, 0.8, 0.5, mean], [0.3, 0.3, 0.3, scale])
        arms = jb.simulate(jb.AutoBandit(loss), env, 2000, runs, record="action").action.values
        return np.bincount(arms.ravel()) / runs

    mild, ruinous = plays(-2, 0.3), plays(-ruin, ruin / 10)
    print(mild, ruinous)
    assert ruinous[:3] @ [0.6, 0, 0.3] <= 2 * mild[:3] @ [0.6, 0, 0.3]
    assert ruinous[3] < 5


def test_masked_features_change_nothing():
    rng = np.random.default_rng(0)
    features, mask = rng.random((200, 4, 4)), rng.random((200, 4)) < 0.6
    mask[:, 2] = True
    rewards = features @ THETA + rng.normal(size=(200, 4)) / 10
    tapes = [
        jb.envs.Scripted(np.where(mask[..., None], features, fill), rewards, mask=mask)
        for fill in (0, 1e30, np.nan)
    ]
    first, *others = (jb.simulate(AUTO, tape, 200, 4, record="action").action for tape in tapes)
    assert all(first.equals(other) for other in others)


@jax.jit
def taught(policy, state, rows, arms, rewards):
    def learn(state, lesson):
        return policy.learn(state, lesson[0], jb.Choice(lesson[1], 0.0, True), lesson[2]), None

    return jax.lax.scan(learn, state, (rows, arms, rewards))[0]


def test_estimates_are_in_the_users_units_whichever_sample_came_first():
    rng, policy = np.random.default_rng(0), jb.AutoBandit(Expectile(0.2), per_arm=True)
    years, arms = rng.choice([2000.0, 2020.0], 900), rng.integers(2, size=900)
    rewards = 5000 + 300 * arms + (years - 2000) * (10 - 30 * arms) + rng.gamma(2, 20, 900)
    rows = np.tile(years[:, None, None], (1, 2, 1))
    for order in (np.arange(900), np.roll(np.arange(900), -rewards.argmax())):
        state = taught(
            policy, policy.start(jb.Spec(2, 1, 900)), rows[order], arms[order], rewards[order]
        )
        for year in (2000, 2020):
            truth = [
                stats.expectile(rewards[(years == year) & (arms == arm)], 0.2) for arm in (0, 1)
            ]
            np.testing.assert_allclose(policy.estimates(state, [[year]] * 2), truth, atol=0.3)


def test_a_column_that_creeps_up_from_nothing(fewer):
    rng = np.random.default_rng(0)
    features = rng.random((1000, 3, 4))
    tapes = [
        features,
        features * np.where(np.arange(1000) < 5, 1e-30, 1)[:, None, None] ** [1, 0, 0, 0],
    ]
    noise = rng.normal(size=(1000, 3)) / 10
    clean, creeping = (
        regret(jb.envs.Scripted(x, x @ THETA + noise, x @ THETA), horizon=1000, runs=100 // fewer)
        for x in tapes
    )
    print(clean, creeping)
    assert creeping < clean + 3


def test_a_fit_that_extrapolates_far_does_not_overflow():
    rows, policy = np.array([0, 1e-4, 1, 0.5, 0.7]).reshape(5, 1, 1), jb.AutoBandit(Entropic(-1))
    rewards = np.array([0.0, 1, 0, 1, 0])
    state = taught(policy, policy.start(jb.Spec(1, 1, 9)), rows, np.zeros(5, int), rewards)
    assert not any(policy.faults(state).values())
    assert 0 < policy.estimates(state, [[0.5]])[0] < 1


def test_an_effect_in_the_difference_of_two_columns_is_found(fewer):
    rng = np.random.default_rng(0)
    cost, margin = rng.uniform(50, 150, 2000), rng.normal(0, 0.3, 2000)
    pays = np.outer(margin / 0.3 + rng.normal(0, 0.1, 2000), [1, 0])
    apart, together = (
        regret(
            jb.envs.Supervised(np.c_[cost, other], pays),
            jb.AutoBandit(Mean(), per_arm=True),
            runs=20 // fewer,
        )
        for other in (margin, cost + margin)
    )
    print(apart, together)
    assert together < apart + 50 < 800 / 10  # Uniform play has 800.


def test_a_new_arm_gets_some_of_a_batch_and_not_all():
    mask = np.ones((1000, 4), bool)
    mask[:500, 3] = False
    rewards = [0.2, 0.8, 0.5, 0.3] + np.random.default_rng(0).normal(size=(1000, 4)) * 0.3
    results = jb.simulate(
        AUTO, one_hot_tape(rewards, mask), 750, 40, record="action", feedback_every=250
    )
    given = (results.action.values[0, :, 500:] == 3).sum(axis=1)
    print(given)
    assert 1 <= given.min() <= given.max() <= 125


@pytest.mark.parametrize("per_arm", [False, pytest.param(True, marks=pytest.mark.validate)])
def test_a_first_batch_is_shared_evenly(per_arm):
    env, policy = jb.envs.Gaussian(np.zeros(6)), jb.AutoBandit(Mean(), per_arm=per_arm)
    arms = jb.simulate(policy, env, 24, 200, record="action", feedback_every=24).action.values[0]
    assert (np.eye(6)[arms].sum(axis=1) == 4).all()


def test_a_model_for_each_arm_does_as_well_as_features_in_blocks(fewer):
    rng = np.random.default_rng(0)
    rows, thetas = rng.random((2000, 4)), rng.normal(size=(3, 4))
    values, noise = rows @ thetas.T, rng.normal(size=(2000, 3)) / 10
    same = np.tile(rows[:, None], (1, 3, 1))
    blocks = (np.eye(3)[:, :, None] * same[:, :, None]).reshape(2000, 3, 12)
    own = regret(
        jb.envs.Scripted(same, values + noise, values),
        jb.AutoBandit(Mean(), per_arm=True),
        runs=100 // fewer,
    )
    twin = regret(jb.envs.Scripted(blocks, values + noise, values), runs=100 // fewer)
    print(own, twin)
    assert own <= 1.25 * twin


def test_live_use_is_told_of_per_arm_and_a_bad_reward_changes_nothing():
    rows, arms, rewards = np.ones((9, 2, 1)), np.zeros(9, int), np.arange(9.0)
    state = taught(AUTO, AUTO.start(jb.Spec(2, 1, 20)), rows, arms, rewards)
    assert [name for name, flag in AUTO.faults(state).items() if flag] == ["same_rows"]
    rows[0], rewards[0] = 1e9, np.nan
    state = taught(AUTO, AUTO.start(jb.Spec(2, 1, 20)), rows, arms, rewards)
    assert AUTO.faults(state)["rejected_feedback"]
    assert AUTO.estimates(state, [[1.0]])[0] == pytest.approx(4.5)


def test_a_loss_whose_estimate_is_not_in_units_of_reward(fewer):
    rates = np.array([10.0, 20.0, 40.0])
    counts = np.random.default_rng(0).poisson(rates, (2000, 3))
    poisson = jb.AutoBandit(from_function(lambda y, xi: jnp.exp(xi) - y * xi))
    found = regret(
        one_hot_tape(counts, values=np.tile(rates, (2000, 1))), poisson, runs=100 // fewer
    )
    print(found)
    assert found < 2000 * (40 - rates.mean()) / 20
