"""The O(d) algebra of one-hot features, against NumPy and against full matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandit as jb
from helpers import EXPECTILE, in_pairs, keys, one_hot_tape
from internals import job_of
from jaxbandit._numerics.arrow import ArrowMetric, times
from jaxbandit._numerics.columns import OneHotColumns
from jaxbandit.losses import Entropic, Mean, from_function
from released2 import table

pytestmark = pytest.mark.usefixtures("x64")


def arrow_shaped(policy, env):
    state = job_of(policy, env, 10).shapes(lockstep=False)[0].policy
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, ArrowMetric))
    return any(isinstance(node, ArrowMetric) for node in nodes)


@jax.jit
def measured(x, weights, v, ridge):
    def add(carry, i):
        metric, columns = carry
        metric, solved = metric.plus(x[i], weights[i])
        return (metric, columns.with_column(i, x[i])), solved

    empty = ArrowMetric.empty(5, ridge, x.dtype), OneHotColumns.zeros(5, len(x), x.dtype)
    (grown, columns), solved = jax.lax.scan(add, empty, jnp.arange(len(x)))
    gram = columns.gram(weights)
    results = [
        (m.solve(v), m.widths(v[None])[0], m.information_gain(), m.root.value, m.colour(v))
        for m in (grown, ArrowMetric.of(gram, ridge))
    ]
    return results, solved[-1], times(gram, v), columns.squared_widths(grown), columns.dense()


@given(seed=st.integers(0, 10**6), ridge=st.sampled_from([0.01, 3.0]))
def test_an_arrow_is_the_full_matrix(seed, ridge):
    rng = np.random.default_rng(seed)
    x = np.eye(5)[rng.integers(5, size=12)] * rng.normal(size=(12, 1))
    x[:, -1] = rng.normal(size=12)
    weights, v = rng.random(12), rng.normal(size=5)
    gram = x.T * weights @ x
    inverse = np.linalg.inv(gram + ridge * np.eye(5))
    root = np.linalg.inv(np.linalg.cholesky(gram + ridge * np.eye(5)))
    gain = -np.linalg.slogdet(inverse * ridge)[1]
    metric = inverse @ v, np.sqrt(v @ inverse @ v), gain, root, v @ root
    expected = [metric] * 2, inverse @ x[-1], gram @ v, np.sum(x @ inverse * x, axis=1), x.T
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-12),
        measured(x, weights, v, ridge),
        expected,
    )


def test_the_accelerators_sum_by_cell(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    columns = OneHotColumns(jnp.array([0, 1, 0]), jnp.array([1.0, 2, 3]), jnp.ones(3), 3)
    assert columns.sum(jnp.array([1.0, 10, 100])).tolist() == [301, 20, 111]


POLICIES = {
    "auto": jb.AutoBandit(EXPECTILE),
    "exact": jb.ConvexLinUCB(EXPECTILE, sigma=0.1, theta_prior=1),
    "linucb": jb.LinUCB(theta_prior=2),
    "per_arm": jb.ConvexLinUCB(EXPECTILE, sigma=0.1, per_arm=True, theta_prior=1),
    "projected": jb.ConvexLinUCB(EXPECTILE, sigma=0.1, projection=jb.projections.Ball(4)),
    "entropic": jb.ConvexLinUCB(Entropic(-0.5), kappa=1),
    "own_loss": jb.SquareCB(from_function(lambda y, xi: jnp.cosh(y - xi)), theta_prior=2),
    "lazy": jb.ConvexLinUCB(EXPECTILE, sigma=0.1, refit_growth=1.1, bonus="global", theta_prior=2),
    "ogd": jb.LinUCBOGD(EXPECTILE, sigma=0.1, theta_bound=9),
    "thompson": jb.Thompson(EXPECTILE, theta_prior=1),
    "softmax": jb.Softmax(jb.ConvexLinUCB(Mean(), kappa=2), 0.1),
    "discount": jb.LinUCB(theta_prior=2, discount=0.99),
    "window": jb.LinUCB(theta_prior=2, window=50),
    "two_step": jb.AutoBandit(jb.risks.CVaR(0.3), discount=0.995),
}
ENVS = {"table": table(), "arms": jb.envs.Bernoulli(np.linspace(0.3, 0.6, 9))}


@pytest.mark.parametrize(("name", "env"), in_pairs(POLICIES, ENVS, ("linucb", "table")))
def test_the_shortcut_changes_no_choice(name, env):
    policy, env = POLICIES[name], ENVS[env]
    assert arrow_shaped(policy, env)
    simulated = jb.simulate(policy, env, 400, 3, record="action").action.values[0]
    in_full = [jb.rollout(policy, env, key, 400).action for key in keys(3)]
    np.testing.assert_array_equal(simulated, in_full)


@pytest.mark.slow
@pytest.mark.parametrize("measure", [jb.losses.Logistic(), jb.risks.Quantile(0.3)])
def test_auto_bandit_does_not_depend_on_it_while_rewards_are_equal_or_along_a_link(measure):
    policy, env = jb.AutoBandit(measure), ENVS["arms"]
    simulated = jb.simulate(policy, env, 60, 20, record="action").action.values[0]
    np.testing.assert_array_equal(
        simulated, [jb.rollout(policy, env, k, 60).action for k in keys(20)]
    )


def test_it_is_taken_only_where_it_is_known_to_hold():
    class WithIntercept(jb.LinUCB):
        def learn(self, state, features, choice, reward):
            return super().learn(state, features.at[:, 0].set(1), choice, reward)

    class Blurred(jb.envs.Gaussian):
        def observe(self, state, key, t):
            return jb.Round.of(jnp.eye(9) + 0.1, state.theta)

    noise, almost = jb.envs.GaussianNoise(Mean()), np.eye(9) + np.eye(9, k=8)
    assert arrow_shaped(jb.LinUCB(), jb.envs.Linear(np.ones(9), 2 * np.eye(9), noise))
    assert arrow_shaped(jb.LinUCB(), one_hot_tape(np.zeros((10, 9))))
    assert not arrow_shaped(jb.LinUCB(), jb.envs.Linear(np.ones(9), almost, noise))
    assert not arrow_shaped(jb.LinUCB(), jb.envs.Scripted([almost] * 10, np.zeros((10, 9))))
    assert not arrow_shaped(jb.LinUCB(), Blurred(np.zeros(9)))
    assert not arrow_shaped(WithIntercept(), table())
    assert not arrow_shaped(jb.Softmax(WithIntercept(), 1), table())


@pytest.mark.slow
def test_the_diagnostics_read_an_arrow_as_a_full_matrix():
    class Full(jb.LinUCB):
        pass

    short, full = (jb.theory.diagnose(kind(), ENVS["arms"], 40, 2) for kind in (jb.LinUCB, Full))
    np.testing.assert_allclose(short.distance, full.distance)
