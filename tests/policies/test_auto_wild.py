"""`AutoBandit` after a wild feature value, and on a thin margin, each beside a clean twin."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit.losses import Expectile, Logistic, Mean
from jaxbandit.risks import CVaR

pytestmark = pytest.mark.slow


class Wild(jb.EnvWrapper):
    """In round `at`, the first column shows `size`. Unless it is a `slip`, the reward follows."""

    at: float
    size: float
    slip: float

    def observe(self, state, key, t):
        round = self.inner.observe(state, key, t)
        x = round.features.at[:, 0].set(jnp.where(t == self.at, self.size, round.features[:, 0]))
        values = jnp.where(self.slip > 0, round.values, jnp.sum(x * state.theta, -1))
        return round._replace(features=x, values=values)


def customers(key):
    return jnp.tile(jnp.append(30 * jax.random.uniform(key, (1,)), 1.0), (2, 1))


def offers(key):
    return 30 * jax.random.uniform(key, (6, 3))


FAILS_AT_FIRST = pytest.mark.filterwarnings("ignore:Some runs")
WILD = [(0, 3e4), (0, 1e9), (1, 3e4), (2, -1e6), (10, 100.0), (10, 3e4), (500, 3e4)]


@pytest.mark.full_size
@pytest.mark.parametrize(
    ("measure", "per_arm"),
    [
        (Mean(), True),
        pytest.param(Mean(), False, marks=pytest.mark.validate),
        pytest.param(Expectile(0.2), True, marks=pytest.mark.validate),
        # Among the first three rows a wild one cannot be told, and a quantile's fit says it failed.
        pytest.param(CVaR(0.25), True, marks=[pytest.mark.validate, FAILS_AT_FIRST]),
    ],
    ids=repr,
)
def test_one_wild_value_in_any_round(measure, per_arm):
    theta, rows = ([[0.2, 0], [-0.2, 6]], customers) if per_arm else ([0.2, -0.1, 0.1], offers)
    env = jb.envs.Linear(theta, rows, jb.envs.GaussianNoise(measure, 1.0))

    def regrets(at, size, slip):
        policy = jb.AutoBandit(measure, per_arm=per_arm)
        return jb.simulate(policy, Wild(env, float(at), size, slip), 1000, 100).regret.values[0]

    clean, ratios = regrets(-1, 0.0, 0.0), []
    for at, size in WILD:
        for slip in (0.0, 1.0):
            wild = regrets(at, size, slip)
            # In the wild round itself, the regret can be so large as to swallow all later ones.
            ratios.append(np.mean(wild[:, -1] - wild[:, at]) / np.mean(clean[:, -1] - clean[:, at]))
    print(np.round(ratios, 2))
    assert max(ratios) <= 1.5


@pytest.mark.parametrize("before", [0, 100])
def test_a_wild_context_whose_reward_never_comes(before):
    rng, agent = np.random.default_rng(0), jb.Agent(jb.AutoBandit(Mean(), per_arm=True), ["a", "b"])
    for index, t in enumerate(rng.uniform(0, 30, 200)):
        if index == before:
            agent.choose(context={"t": 999999})
        choice = agent.choose(context={"t": t}).iloc[0]
        agent.learn(choice.id, (0.2 * t if choice.arm == "a" else 6 - 0.2 * t) + rng.normal())
    estimates = agent.predict(pd.DataFrame({"t": [5, 25]}))
    assert estimates.idxmax(axis=1).tolist() == ["b", "a"]
    np.testing.assert_allclose(estimates.max(axis=1), 5, atol=0.5)


@jax.jit
def taught(policy, state, rows, rewards):
    def learn(state, lesson):
        return policy.learn(state, lesson[0][None], jb.Choice(0, 0.0, True), lesson[1]), None

    return jax.lax.scan(learn, state, (rows, rewards))[0]


def test_a_far_value_is_believed_once_four_rows_lie_as_far():
    policy, x = jb.AutoBandit(Mean()), np.random.default_rng(0).random(200)
    for far, expected in [(3, 0), (4, 50)]:
        x[50 : 50 + far] = 1000
        state = taught(policy, policy.start(jb.Spec(1, 1, 200)), x[:, None], 50.0 * (x > 1))
        assert policy.estimates(state, [[1000.0]])[0] == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    "loss", [Mean(), pytest.param(Logistic(), marks=pytest.mark.validate)], ids=repr
)
def test_a_thin_margin_is_learnt(loss):
    rng, policy = np.random.default_rng(0), jb.AutoBandit(loss)
    cost, margin = rng.uniform(0, 1000, 2000), rng.uniform(-1, 1, 2000)
    chance = 1 / (1 + np.exp(-2 * margin))
    rewards = 1.0 * (rng.random(2000) < chance)
    for share in (3e-3, 1e-3, 1e-4):
        rows = np.c_[cost, cost + 500 * share * margin]
        state = taught(policy, policy.start(jb.Spec(1, 2, 2000)), rows, rewards)
        assert np.mean(np.abs(policy.estimates(state, rows) - chance)) < 0.05  # Blind, it is 0.22.


def test_sixteen_quiet_samples_mostly_show_a_thin_margin():
    rng, policy = np.random.default_rng(0), jb.AutoBandit(Mean())
    cost, margin = rng.uniform(50, 150, (50, 200)), rng.normal(0, 1, (50, 200))
    rows = np.stack([cost, cost + 0.3 * margin], axis=-1)

    def fitted(given):
        state = taught(policy, policy.start(jb.Spec(1, 2, 200)), *(each[:16] for each in given))
        return policy.estimates(state, given[0])

    found = jax.lax.map(fitted, (rows, margin + rng.normal(0, 0.1, margin.shape)))
    assert np.median(np.mean(np.abs(found - margin), axis=1)) < 0.2  # Blind, it is 0.8.
