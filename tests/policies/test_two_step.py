"""AutoBandit on the measures that have no loss."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from helpers import one_hot_tape
from jaxbandit.risks import CVaR, MeanVariance, Quantile
from reference import cvar

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]
ROUNDS = 6000


@jax.jit
def estimates_after(policy, rows, rewards, asked):
    def learn(state, pair):
        return policy.learn(state, pair[0][None], jb.Choice(0, 0.0, True), pair[1]), None

    state = policy.start(jb.Spec(1, rows.shape[1], ROUNDS))
    state = jax.lax.scan(learn, state, (rows, rewards))[0]
    return policy.estimates(state, asked), policy.faults(state)


@pytest.mark.parametrize(
    ("measure", "of_noise"),
    [
        (CVaR(0.1), stats.gumbel_l.expect(ub=stats.gumbel_l.ppf(0.1), conditional=True)),
        (CVaR(1), stats.gumbel_l.mean()),
        (Quantile(0.2), stats.gumbel_l.ppf(0.2)),
    ],
    ids=["cvar", "mean", "quantile"],
)
def test_the_estimates_near_the_true_risk_under_skewed_noise_of_varying_size(measure, of_noise):
    rng, asked = np.random.default_rng(0), np.array([[0.1, 0.2], [0.9, 0.5], [0.3, 0.9]])
    rows, noise = rng.random((ROUNDS, 2)), stats.gumbel_l.rvs(size=ROUNDS, random_state=rng)

    def paid(x, noise):
        return 50 + 3 * x[:, 1] + (0.1 + 0.4 * x[:, 0]) * noise

    estimates, faults = estimates_after(jb.AutoBandit(measure), rows, paid(rows, noise), asked)
    assert not any(faults.values())
    np.testing.assert_allclose(estimates, paid(asked, of_noise), atol=0.1)


@pytest.mark.parametrize(
    ("measure", "of_sample"),
    [
        (CVaR(0.1), lambda y: cvar(y, 0.1)),
        (Quantile(0.2), lambda y: np.quantile(y, 0.2, method="inverted_cdf")),
        (MeanVariance(0.3), lambda y: y.mean() - 0.3 * y.var()),
    ],
    ids=["cvar", "quantile", "mean_variance"],
)
def test_on_plain_arms_they_near_each_arms_own_risk_even_on_atoms(measure, of_sample):
    rng = np.random.default_rng(1)
    arms = rng.integers(2, size=ROUNDS)
    rewards = np.where(
        arms, rng.choice([0.0, 2, 5], ROUNDS, p=[0.05, 0.45, 0.5]), rng.random(ROUNDS)
    )
    estimates, faults = estimates_after(jb.AutoBandit(measure), np.eye(2)[arms], rewards, np.eye(2))
    assert not any(faults.values())
    np.testing.assert_allclose(
        estimates, [of_sample(rewards[arms == k]) for k in (0, 1)], atol=0.05
    )


def test_the_units_of_reward_do_not_matter():
    rewards = np.random.default_rng(2).normal([1, 1.5, 0.5], [0.3, 1, 0.1], (300, 3))

    def actions(rewards):
        policy = jb.AutoBandit(CVaR(0.2))
        return jb.simulate(policy, one_hot_tape(rewards), 300, 4, record="action").action

    np.testing.assert_array_equal(actions(rewards), actions(1000 * rewards - 7e4))


def test_it_learns_a_model_for_each_arm_from_late_rewards():
    def same_row(key):
        return jax.numpy.tile(jax.random.uniform(key, (1, 2)), (3, 1))

    risk, theta = CVaR(0.2), [[1, -1], [-1, 1], [-0.5, -0.5]]
    env = jb.envs.Linear(theta, same_row, jb.envs.GaussianNoise(risk, [0.1, 0.2, 1.0]))
    policies = {"ours": jb.AutoBandit(risk, per_arm=True), "uniform": jb.Uniform()}
    results = jb.simulate(policies, env, 2000, 10, feedback_every=20)
    ours, uniform = results.regret[..., -1].mean("run")
    assert ours < uniform / 5


def test_in_float32_the_fit_converges_when_most_rewards_lie_on_it():
    env = jb.envs.Discrete([0, 0.8, 1], [[0, 1, 0], [0.15, 0, 0.85]], CVaR(0.2))
    with jax.enable_x64(False):
        assert not jb.simulate(jb.AutoBandit(env.risk), env, 3000, 20).faults.any()
