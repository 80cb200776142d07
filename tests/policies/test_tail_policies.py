"""The policies that keep each arm's whole law, against NumPy versions."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from helpers import drawn_arms, one_hot_tape, quick_only, random_tape
from jaxbandit.risks import CVaR, MeanVariance
from reference import cvar

pytestmark = pytest.mark.usefixtures("x64")
HORIZON, ARMS, LOW, HIGH = 700, 4, -1.0, 3.0
SHARES = np.random.default_rng(0).beta([2, 9, 2, 1], [2, 5, 3, 2], (HORIZON, ARMS))
SHARES[:, 2:] = SHARES[:, 2:].round(1)  # Two arms repeat their rewards, and two never do.
REWARDS, MASK = LOW + (HIGH - LOW) * SHARES, random_tape(0, HORIZON, ARMS)[2]


def u_ucb(paid, alpha, t):
    return cvar(paid, alpha) + (HIGH - LOW) / alpha * np.sqrt(np.log(t) / len(paid))


def cvar_ucb(paid, alpha, t):
    n = len(paid)
    below = np.maximum(0, np.arange(1, n + 1) / n - np.sqrt(np.log(2 * HORIZON**2) / (2 * n)))
    return cvar(np.append(np.sort(paid), HIGH), alpha, np.diff(below, prepend=0, append=1))


@pytest.mark.parametrize("alpha", [0.15, 1.0])
@pytest.mark.parametrize(("kind", "index"), [(jb.UUCB, u_ucb), (jb.CVaRUCB, cvar_ucb)])
def test_the_optimists_choose_as_numpy_does(kind, index, alpha):
    policy, env = kind(alpha, reward_range=(LOW, HIGH)), one_hot_tape(REWARDS, MASK)
    results = jb.simulate(policy, env, HORIZON, 1, record="action")
    paid, ties = [[] for _ in range(ARMS)], 0
    for t, arm in enumerate(results.action.values[0, 0]):
        scores = [index(each, alpha, t + 1) if each else np.inf for each in paid]
        scores = np.where(MASK[t], scores, -np.inf)
        best = np.flatnonzero(scores >= scores.max() - 1e-12)
        assert arm in best
        ties += len(best) > 1
        paid[arm].append(REWARDS[t, arm])
    assert ties < 100  # CVaR-UCB's scores all start at the top of the range.


def mean_variance(values, weights):
    return weights @ values - 0.5 * (weights @ values**2 - (weights @ values) ** 2)


def entropic(values, weights):
    return -np.log(weights @ np.exp(-values))


def lowest_quarter(values, weights):
    shortfalls = np.maximum(values[:, None] - values, 0)
    return np.max(values - weights @ shortfalls.T / 0.25, axis=-1)


SUPPORT = np.array([2.0, 0.0, 0.5, 1.0])
# Arm 0 outgrows a tile of the buffer and two sizes of window. Arm 1 repeats its rewards.
CONTINUOUS = np.linspace(0.3, 1.5, 70), [0.9] * 7 + [0.15, 1.2, 1.2, 0.4], [0.2, 0.7, 1.9, 0.6]
ON_SUPPORT = [0.5] * 6 + [1], [0, 1, 1, 2, 2, 2, 2, 2], []
DRAWS = {
    "upper": (CVaR(0.25), {"upper": 2}, CONTINUOUS, lowest_quarter),
    "support": (CVaR(0.25), {"support": SUPPORT}, ON_SUPPORT, lowest_quarter),
    "no_bound": (CVaR(0.25), {}, CONTINUOUS, lowest_quarter),
    "mean_variance": (MeanVariance(0.5), {"upper": 2}, CONTINUOUS, mean_variance),
    "loss": (jb.losses.Entropic(-1), {}, CONTINUOUS, entropic),
}


@jax.jit
def taught(policy, arms, rewards):
    def learn(state, pair):
        choice = jb.Choice(pair[0], 0.0, True)
        return policy.learn(policy.commit(state, None, choice), None, choice, pair[1]), None

    return jax.lax.scan(learn, policy.start(jb.Spec(3, 3, 100)), (arms, rewards))[0]


@pytest.mark.parametrize("name", quick_only(DRAWS, "support"))
def test_dirichlet_thompson_plays_an_arm_as_often_as_numpy_does(name):
    risk, known, paid, measure = DRAWS[name]
    rng, draws = np.random.default_rng(0), 20_000

    def drawn_risks(rewards):
        if "support" in known:
            counts = (np.array(rewards)[:, None] == SUPPORT).sum(axis=0)
            return measure(SUPPORT, rng.dirichlet(1 + counts, draws))
        n, leaders = len(rewards), measure(paid[0], np.full(70, 1 / 70))
        bonus = np.sqrt(np.log(n)) * np.maximum(leaders - np.array(rewards), 0).mean()
        values = np.append(rewards, known.get("upper", leaders + bonus))
        return measure(values, rng.dirichlet(np.ones(n + 1), draws))

    expected = np.bincount(np.argmax([drawn_risks(each) for each in paid], axis=0))
    assert expected.min() > draws / 50  # Or this would test little.
    order = rng.permutation(sum(map(len, paid)))
    policy, arms = jb.DirichletThompson(risk, **known), np.repeat(range(3), list(map(len, paid)))
    state = taught(policy, arms[order], np.concatenate(paid)[order])
    ours = np.bincount(drawn_arms(policy, state, None, np.ones(3, bool), draws), minlength=3)
    assert stats.chi2_contingency([ours, expected]).pvalue > 1e-3, (ours, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("known", "message"), [({"upper": 1}, "upper=1"), ({"support": [0, 1]}, "support=")]
)
def test_a_reward_that_was_ruled_out_is_refused_or_reported(known, message):
    policy = jb.DirichletThompson(CVaR(0.5), **known)
    with pytest.raises(ValueError, match=message):
        policy.learn(policy.start(jb.Spec(2, 2, 9)), None, jb.Choice(0, 0.0, True), 1.5)
    with pytest.warns(RuntimeWarning, match=message[:-1]):
        results = jb.simulate(policy, jb.envs.Discrete([0, 1.5], [[0.5, 0.5]] * 2), 30, 2)
    assert results.faults.all()


@pytest.mark.slow
def test_more_distinct_rewards_than_the_horizon_allows_are_reported():
    def is_full(rewards):
        policy = jb.UUCB(0.5)
        return policy.faults(taught(policy, np.arange(200) % 3, rewards))["history_full"]

    assert is_full(np.linspace(0, 1, 200))
    assert not is_full(np.linspace(0, 1, 200).round(1))
