import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
import released
from helpers import keys, needs_data, one_hot_tape, random_tape
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

LOSS = Expectile(0.1)


def mean_regret(policy, env, runs=100, horizon=1500, **options):
    return jb.simulate(policy, env, horizon, runs, every=horizon, **options).regret.mean().item()


def noisy_arms(loss, arms):
    scales = np.random.default_rng(0).permutation(np.geomspace(0.2, 2, arms))
    return jb.envs.Linear(
        np.linspace(0, 1, arms), np.eye(arms), jb.envs.GaussianNoise(loss, scales)
    )


@pytest.mark.parametrize(
    ("loss", "make_env"),
    [
        (Expectile(0.02), lambda loss: jb.envs.gaussian_expectile(loss.p)),
        (Expectile(0.9), lambda loss: jb.envs.gaussian_expectile(loss.p, theta=(0, 1))),
        (Entropic(-0.5), lambda loss: noisy_arms(loss, 12)),
        (
            Expectile(0.3),
            lambda loss: jb.envs.random_linear(loss, dim=15, arms=30, noise_scale=0.3),
        ),
        (from_function(lambda y, xi: jnp.log(jnp.cosh(y - xi))), lambda loss: noisy_arms(loss, 2)),
    ],
    ids=["small p", "large p", "negative gamma, 12 arms", "15 dimensions", "own loss"],
)
def test_it_holds_up_on_other_problems(loss, make_env, fewer):
    env = make_env(loss)
    auto, uniform = (
        mean_regret(p, env, 30 // fewer, 3000) for p in (jb.AutoBandit(loss), jb.Uniform())
    )
    print(auto, uniform)
    assert auto < uniform / 4


class Rescaled(jb.Env):
    """Other units of reward and of features, with regret still in the original ones."""

    inner: jb.Env
    unit: float
    offset: float

    def start(self, key):
        return self.inner.start(key)

    def observe(self, state, key, t):
        round = self.inner.observe(state, key, t)
        return round._replace(features=round.features / self.unit, context=round)

    def respond(self, state, key, round, arm):
        state, reward = self.inner.respond(state, key, round.context, arm)
        return state, self.unit * reward + self.offset


@pytest.mark.parametrize(
    ("env", "loss_in"),
    [
        (jb.envs.bernoulli_entropic(), lambda unit: Entropic(1 / unit)),
        pytest.param(jb.envs.linear_expectile(), lambda unit: LOSS, marks=pytest.mark.validate),
    ],
    ids=["entropic", "expectile"],
)
def test_units_do_not_matter_in_float32(env, loss_in, fewer):
    plain, scaled = (
        mean_regret(jb.AutoBandit(loss_in(unit)), Rescaled(env, unit, offset), 200 // fewer)
        for unit, offset in ((1.0, 0.0), (1000.0, 5000.0))
    )
    print(plain, scaled)
    assert scaled == pytest.approx(plain, rel=0.1)


@pytest.mark.slow
def test_a_batch_is_spread_over_the_plausible_arms():
    env = jb.envs.Gaussian([0, 0, 0, -20], scale=1)
    results = jb.simulate(jb.AutoBandit(LOSS), env, 200, 50, record="action", feedback_every=100)
    first, second = (
        np.eye(4)[results.action.values[0]].reshape(50, 2, 100, 4).mean(axis=2).swapaxes(0, 1)
    )
    assert first.min() > 0.08
    assert second[:, 3].mean() < 0.1
    assert np.median(second[:, :3].max(axis=1)) < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.0, 1e6])
def test_constant_rewards_and_masks_are_no_trouble(level):
    mask = random_tape(0, 200, 3)[2]
    env = one_hot_tape(level + np.tile([0.0, 0.0, 1.0], (200, 1)), mask)
    results = jb.simulate(jb.AutoBandit(LOSS), env, 200, 10, record="action")
    assert mask[np.arange(200), results.action].all()
    assert results.regret.max() < 20


def taught_state():
    policy, (features, rewards, _) = jb.AutoBandit(LOSS), random_tape(0, horizon=10)

    def learn(state, inputs):
        return policy.learn(state, inputs[0], jb.Choice(0, 0.0, True), inputs[1]), None

    return jax.lax.scan(learn, policy.start(jb.Spec(4, 3, 20)), (features, rewards[:, 0]))[0]


@pytest.mark.slow
def test_a_state_stored_in_format_1_makes_the_choices_of_a_fresh_one():
    policy, stored = jb.AutoBandit(LOSS), released.FOLDER / "auto_bandit.eqx"
    restored = jb.load_state(stored, policy, jb.Spec(4, 3, 20))

    @jax.jit
    def arms(state):
        offers, mask = random_tape(1, horizon=100)[0], np.ones(4, bool)
        return jax.vmap(lambda key, x: policy.choose(state, key, x, mask).arm)(keys(100), offers)

    np.testing.assert_array_equal(arms(restored), arms(taught_state()))
    assert len(np.unique(arms(restored))) > 1


def test_a_subclass_keeps_its_positional_fields():
    class Bolder(jb.AutoBandit):
        boldness: float

    assert (Bolder(LOSS, 2.0).boldness, Bolder(LOSS, 2.0).per_arm) == (2.0, False)


class Wrapped(jb.Policy):
    inner: jb.Policy

    def start(self, spec):
        return {"inner": self.inner.start(spec)}

    choose = learn = None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["auto", "auto_mean"])
def test_a_state_of_format_1_keeps_every_sample(name):
    policy, path = released.POLICIES[name], released.FOLDER / "states" / f"{name}.eqx"
    state = jb.load_state(path, policy, released.spec(name))
    assert state.learnt == released.TAUGHT
    rows = np.eye(3) / 2
    effects = policy.estimates(state, rows) - policy.estimates(state, 0 * rows)
    np.testing.assert_allclose(effects, rows @ [0.5, -0.2, 0.3], atol=0.1)
    assert not any(policy.faults(released.drive(name, state, range(280, 300))[0]).values())
    assert eqx.tree_equal(jb.load_state(path, Wrapped(policy), released.spec(name))["inner"], state)
    with pytest.raises(ValueError, match="horizon give"):
        jb.load_state(path, policy, jb.Spec(4, 3, 900))
    with pytest.raises(ValueError, match="per_arm was False"):
        jb.load_state(path, jb.AutoBandit(policy.loss, per_arm=True), released.spec(name))


@needs_data
def test_mushroom(fewer):
    regret = mean_regret(jb.AutoBandit(Mean(), per_arm=True), jb.envs.mushroom(), 40 // fewer, 2000)
    print(regret)
    assert regret <= 1500
