"""`estimators.Gradient`, and `SquareCB` on it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
from helpers import keys, needs_data
from jaxbandit.estimators import Gradient
from jaxbandit.losses import Entropic, Expectile, Mean

SPEC = jb.Spec(arms=2, dim=2, horizon=50, dtype=np.float32)


class Line(eqx.Module):
    weights: jax.Array
    gain: float = 2.0  # No array, so it is not trained.

    def __call__(self, x):
        return self.gain * self.weights @ x


@jax.jit
def taught(estimator, state, *samples):
    return jax.lax.scan(lambda s, each: (estimator.update(s, *each), None), state, samples)[0]


def test_without_replay_it_is_plain_gradient_descent():
    rng = np.random.default_rng(0)
    x, y, arms, weights = rng.normal(size=(30, 2)), *rng.normal(size=(2, 30)), rng.random(30)
    arms, expected = (arms > 0).astype(int), np.zeros((2, 2))
    for row, reward, arm, weight in zip(x, y, arms, weights, strict=True):
        residual = reward - 2 * expected[arm] @ row
        expected[arm] += 0.05 * weight * 2 * (0.2 if residual > 0 else 0.8) * residual * 2 * row
    model, options = Line(jnp.zeros((2, 2))), {"per_arm": True, "replay": 0}
    estimator = Gradient(Expectile(0.2), model, optax.sgd(0.05), **options)
    state = taught(estimator, estimator.start(SPEC), x, y, arms, weights)
    np.testing.assert_allclose(state.model.weights, expected, rtol=1e-4)
    np.testing.assert_allclose(estimator.predict(state, x[:2]), (2 * expected * x[:2]).sum(1), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [Mean(), Expectile(0.1), Entropic(-1)], ids=repr)
def test_with_replay_it_finds_the_risk_of_all_its_samples(loss):
    y = np.sort(np.random.default_rng(0).normal(size=3000))[::-1]
    y[1000:] = np.random.default_rng(1).permutation(y[1000:])  # The last alone would mislead.
    estimator = Gradient(loss, Line(jnp.zeros(1)), optax.sgd(0.01), replay=255)
    state = taught(estimator, estimator.start(jb.Spec(1, 1, 3000)), np.ones((3000, 1)), y)
    assert estimator.predict(state, [[1.0]])[0] == pytest.approx(float(jb.risk(loss, y)), abs=0.07)


@pytest.mark.slow
def test_a_bad_sample_is_refused_or_left_out():
    estimator = Gradient(Mean(), Line(jnp.zeros(2)), optax.adam(0.1))
    state = estimator.update(estimator.start(SPEC), [1, 2], 3)
    with pytest.raises(ValueError, match="reward must be finite"):
        estimator.update(state, [1, 2], np.nan)
    after = taught(estimator, state, np.ones((1, 2)), np.array([np.nan]))
    assert estimator.faults(after)["rejected_feedback"]
    assert eqx.tree_equal(after._replace(rejected=state.rejected), state)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Line(jnp.zeros((2, 2)))}, r"per_arm is False, and it returned shape \(2,\)"),
        ({"model": Line(jnp.zeros(2)), "per_arm": True}, "one for each of the 2 arms"),
        ({"model": Line(jnp.zeros(3))}, r"given one action's features, of shape \(2,\)"),
        ({"model": eqx.nn.Identity()}, "no floating array"),
        ({"model": jnp.zeros(2)}, "model must be an Equinox module"),
        ({"model": Line(jnp.zeros(2)), "optimizer": optax.adam}, r"such as optax.adam\(1e-3\)"),
        ({"model": Line(jnp.zeros(2)), "reg": 3}, "reg belongs to the linear fit"),
        ({"optimizer": optax.adam(1)}, "an optimizer needs a model"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.SquareCB(Mean(), **settings).start(SPEC)


def network(key):
    return eqx.nn.MLP(2, 2, width_size=16, depth=1, key=key)


def exclusive_or():
    x = np.random.default_rng(0).normal(size=(500, 2))
    return jb.envs.Supervised.from_labels(x, x.prod(axis=1) > 0)


NEURAL = jb.SquareCB(Mean(), model=network, optimizer=optax.adam(0.01), per_arm=True)


@pytest.mark.slow
@jax.enable_x64(True)
def test_a_network_learns_what_no_line_can_and_plays_alike_however_it_is_run():
    policies = {"line": jb.SquareCB(Mean(), per_arm=True), "network": NEURAL}
    results = jb.simulate(policies, exclusive_or(), 1000, 4, record="action")
    line, neural = results.regret[..., -1].mean("run")
    assert neural < 150 < 350 < line
    together = jax.vmap(lambda key: jb.rollout(NEURAL, exclusive_or(), key, 1000))(keys(4))
    np.testing.assert_array_equal(together.action, results.action[1])
    first = jax.vmap(lambda key: NEURAL.start(SPEC, key))(keys(2)).model.layers[0].weight
    assert not np.allclose(*first)


@pytest.mark.slow
def test_a_saved_network_goes_on_as_it_would_have(tmp_path):
    state = jb.rollout(NEURAL, exclusive_or(), jax.random.key(0), 50).state
    jb.save_state(tmp_path / "state", NEURAL, state)
    loaded = jb.load_state(tmp_path / "state", NEURAL, SPEC)
    lesson = np.ones((2, 2)), jb.Choice(1, 0.0, True), 1.0
    assert eqx.tree_equal(*(eqx.filter_jit(NEURAL.learn)(s, *lesson) for s in (loaded, state)))


@pytest.mark.slow
def test_divergence_is_reported():
    policy = jb.SquareCB(Mean(), model=Line(jnp.ones(2)), optimizer=optax.sgd(1e3))
    with pytest.warns(RuntimeWarning, match="Lower the learning rate"):
        jb.simulate(policy, jb.envs.Gaussian([0, 1]), 50, 2)


class Pricing(eqx.Module):
    net: eqx.nn.MLP

    def __init__(self, key):
        self.net = eqx.nn.MLP(18, 2, width_size=32, depth=2, key=key)

    def __call__(self, x):
        house, price = x[:-1], x[-1]
        worth, doubt = self.net(house)
        return price * jax.nn.sigmoid((0.4 + worth / 10 - price) / (0.05 * jnp.exp(doubt / 4)))


@pytest.mark.full_size
@needs_data
def test_risk_averse_pricing_matches_the_published_result(fewer):
    losses = {"mean": Mean(), "averse": Expectile(0.2)}
    options = {"model": Pricing, "optimizer": optax.adam(2e-3), "gamma": 5000}
    policies = {name: jb.SquareCB(loss, **options) for name, loss in losses.items()}
    results = jb.simulate(
        policies, jb.envs.king_county(), 20148, max(10 // fewer, 2), seed=2027, record="reward"
    )
    averse = jb.reward_summary(results, Expectile(0.2)).loc["averse"]
    print(averse)
    if fewer > 1:  # Two runs give no useful interval.
        assert averse["risk"] >= 0.18
        assert averse["mean_diff"] < 0 < averse["risk_diff"]
    else:
        assert averse["risk"] >= 0.1825
        assert averse["mean_diff_high"] < 0 < averse["risk_diff_low"]
