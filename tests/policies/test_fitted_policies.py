import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
import reference
from helpers import EXPECTILE, drawn_arms, random_tape

pytestmark = pytest.mark.usefixtures("x64")
FEATURES, REWARDS, _ = random_tape(0, horizon=15)
X, Y, LOSS = FEATURES[:, 0], REWARDS[:, 0], reference.Expectile(0.2)
THETA = reference.fit(LOSS, X, Y, 0.5)


@jax.jit
def taught(policy):
    def learn(state, inputs):
        return policy.learn(state, inputs[0], jb.Choice(0, 0.0, True), inputs[1]), None

    return jax.lax.scan(learn, policy.start(jb.Spec(4, 3, 15)), (FEATURES, Y))[0]


def test_thompson_plays_an_arm_as_often_as_its_gaussian_says():
    policy, mask = jb.Thompson(EXPECTILE, reg=0.5, sigma=4), np.array([0, 1, 0, 1], bool)
    state, gap = taught(policy), FEATURES[0, 1] - FEATURES[0, 3]
    hessian = (X.T * LOSS.curvature(Y - X @ THETA)) @ X + 0.5 * np.eye(3)
    odds = stats.norm.cdf(gap @ THETA / (4 * np.sqrt(gap @ np.linalg.solve(hessian, gap))))
    arms = drawn_arms(policy, state, FEATURES[0], mask, draws=40_000)
    np.testing.assert_allclose(np.bincount(arms) / 40_000, [0, odds, 0, 1 - odds], atol=0.008)


@pytest.mark.slow
def test_squarecb_weights_by_inverse_gap_and_stays_a_distribution():
    state, mask = taught(jb.SquareCB(EXPECTILE, reg=0.5)), np.array([1, 1, 0, 1], bool)
    probabilities = jax.jit(jb.SquareCB.probabilities)
    estimates = FEATURES[0, mask] @ THETA
    for gamma in (0, 3, 1e30):
        expected = 1 / (3 + gamma * 4 * (estimates.max() - estimates))
        expected[estimates.argmax()] += 1 - expected.sum()
        policy = jb.SquareCB(EXPECTILE, reg=0.5, gamma=gamma)
        np.testing.assert_allclose(
            probabilities(policy, state, FEATURES[0], mask), np.insert(expected, 2, 0)
        )
    np.testing.assert_allclose(probabilities(policy, state, np.ones((4, 3)), mask), mask / 3)
    assert probabilities(policy, state, FEATURES[0], np.arange(4) == 2).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("kind", [jb.Thompson, jb.SquareCB])
@pytest.mark.slow
def test_learns_an_easy_problem(kind):
    env = jb.envs.gaussian_expectile(0.2, scales=(0.2, 0.5))
    policy = kind(EXPECTILE, warmup=2, per_arm=True, refit_growth=1.1)
    assert jb.simulate(policy, env, 500, 20).regret[..., -1].mean() < 250 / 10
