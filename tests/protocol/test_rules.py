"""The three rules, on our estimators and on a user's."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxbandit as jb
from catalogue import ENVS, POLICIES, simulate
from jaxbandit.estimators import OGD, Exact, Gradient, Lazy, Ridge
from jaxbandit.losses import Mean
from released import LOSS

KEY, ROWS, EVERY_ARM, SPEC = jax.random.key(0), np.eye(3), np.ones(3, bool), jb.Spec(3, 3, 10)


def papers_radius(estimate):
    return 0.3 * jnp.sqrt(estimate.metric.information_gain() - 2 * jnp.log(0.05)) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("linucb", jb.Optimism(Ridge(), papers_radius)),
        ("thompson_mean", jb.Sampling(Ridge(per_arm=True))),
        ("squarecb_lazy", jb.InverseGap(Lazy(LOSS), warmup=1)),
    ],
)
def test_a_released_class_is_its_rule_on_its_estimator(name, rule):
    played = (simulate(policy, ENVS["varied_tape"]).action for policy in (rule, POLICIES[name]))
    np.testing.assert_array_equal(*played)


class Means(eqx.Module):
    """A user's estimator, which shares nothing with ours."""

    def start(self, spec):
        return {"totals": jnp.zeros(spec.arms), "counts": jnp.ones(spec.arms)}

    def update(self, state, x, y):
        return {"totals": state["totals"] + x * y, "counts": state["counts"] + x}

    def predict(self, state, features):
        return features @ (state["totals"] / state["counts"])

    def widths(self, state, features):
        return features @ state["counts"] ** -0.5

    def sample(self, state, key, scale):
        noise = jax.random.normal(key, state["counts"].shape) / jnp.sqrt(state["counts"])
        return state["totals"] / state["counts"] + scale * noise

    def faults(self, state):
        return {"too many": state["counts"].sum() > 4}


class Gradual(jb.estimators.Estimator):
    """A user's subclass, which keeps H as ours do."""

    def update(self, state, x, y, arm=None, weight=1.0):
        state = super().update(state, x, y, arm, weight)
        return state._replace(theta=state.theta + state.metric.solve(x) * (y - state.theta @ x))


def taught(policy):
    """Arm 0 pays 3 twice, so on one-hot rows a ridge of 1 gives θ = (2, 0, 0) and H = (3, 1, 1)."""
    state = policy.start(SPEC)
    for _ in range(2):
        state = policy.learn(state, ROWS, jb.Choice(0, 0.0, True), 3.0)
    return state


@pytest.mark.parametrize("estimator", [Ridge(), Means(), Gradual(Mean())], ids=type)
def test_each_rule_is_its_formula(estimator):
    optimist = jb.Optimism(estimator, radius=2)
    state = taught(optimist)
    np.testing.assert_allclose(optimist.estimates(state, ROWS), [2, 0, 0], atol=1e-6)
    np.testing.assert_allclose(optimist.scores(state, ROWS), [2 + 2 / 3**0.5, 2, 2], rtol=1e-6)
    assert optimist.faults(state).get("too many", False) == isinstance(estimator, Means)

    other = 1 / (3 + 5 * 3**0.5 * 2)
    odds = jb.InverseGap(estimator, gamma=5).probabilities(state, ROWS, EVERY_ARM)
    np.testing.assert_allclose(odds, [1 - 2 * other, other, other], rtol=1e-5)

    sampler, first_two = jb.Sampling(estimator, sigma=3**0.5), np.arange(3) < 2
    choose = jax.jit(jax.vmap(lambda key: sampler.choose(state, key, ROWS, first_two).arm))
    # The difference of the two draws is N(2, 1 + 3), which is negative with probability Φ(−1).
    assert choose(jax.random.split(KEY, 10_000)).mean() == pytest.approx(0.1587, abs=0.015)


@pytest.mark.slow
def test_a_users_estimator_is_saved_and_serves_an_agent(tmp_path):
    policy = jb.Optimism(Means())
    jb.save_state(tmp_path / "state", policy, state := taught(policy))
    assert eqx.tree_equal(jb.load_state(tmp_path / "state", policy, SPEC), state)
    with jb.Agent(jb.Sampling(Ridge(discount=0.5)), ["a", "b"], tmp_path / "log") as agent:
        results = pd.DataFrame({"arm": "a", "y": [4.0, 3.0], "x": 0.0})
        agent.learn_from(results, arm="arm", reward="y", context="x")
    with jb.Agent.open(tmp_path / "log") as agent:  # (4/2 + 3) / (1/2 + 1 + the ridge).
        np.testing.assert_allclose(agent.estimates({"x": 0.0})["fitted"], [2, 0])


@pytest.mark.slow
def test_sampling_with_a_discount_follows_a_drift_and_optimism_learns_on_ogd():
    def regret(policy, env):
        return float(simulate(policy, ENVS[env]).regret[..., -1].mean())

    forgetful, stubborn = (jb.Sampling(Ridge(discount=g), sigma=0.3) for g in (0.97, 1))
    assert regret(forgetful, "drifting") < regret(stubborn, "drifting") / 2
    assert regret(jb.Optimism(OGD(LOSS)), "linear") < regret(jb.Uniform(), "linear") / 4


def test_what_a_rule_cannot_use_is_refused_by_name():
    network = Gradient(Mean(), eqx.nn.Linear(3, "scalar", key=KEY), optax.sgd(0.1))
    jb.InverseGap(network)
    for build, error, message in [
        (lambda: jb.Optimism(network), TypeError, "Gradient has no widths"),
        (lambda: jb.Sampling(network), TypeError, "Gradient has no sample"),
        (lambda: jb.Optimism(Ridge), TypeError, "such as estimators.Ridge()"),
        (lambda: jb.Optimism(Mean()), TypeError, "Mean has no start"),
        (lambda: jb.Optimism(Ridge(), -1), ValueError, "radius must be"),
        (lambda: jb.Sampling(Exact(LOSS), np.nan), ValueError, "sigma must be"),
        (lambda: jb.InverseGap(Ridge(), gamma=-1), ValueError, "gamma must be"),
        (lambda: jb.estimators.Estimator(Mean()), TypeError, "needs an `update`"),
        (lambda: jb.simulate(jb.Optimism(Means()), ENVS["ball"], 2, 1), TypeError, "infinite set"),
    ]:
        with pytest.raises(error, match=message):
            build()
    with pytest.raises(ValueError, match=r"radius must return shape \(\)"):
        jb.simulate(jb.Optimism(Ridge(), lambda estimate: estimate.theta), ENVS["tape"], 2, 1)


BLIND = {"linear": True, "supervised": True, "table": True, "varied_tape": True}
SEEING = dict.fromkeys(("tape", "drifting", "adversarial", "replay"), False)


@pytest.mark.parametrize(("env", "blind"), (BLIND | SEEING).items())
def test_a_policy_that_ignores_the_deciding_features_is_warned_of(env, blind):
    class Stop(Exception):
        pass

    def build(last):  # Every point is checked before any is played.
        if last:
            raise Stop
        plain = {"ucb": jb.UCB(), "u_ucb": POLICIES["u_ucb"]}
        return plain | {"uniform": jb.Uniform()}, ENVS[env]

    with warnings.catch_warnings(record=True) as caught, pytest.raises(Stop):  # noqa: PT012
        warnings.simplefilter("always")
        jb.sweep(build, {"last": [False, True]}, 2, 1)
    messages = [str(each.message).split(", but")[0] for each in caught]
    assert messages == ["ucb, u_ucb: this policy ignores features"] * blind
