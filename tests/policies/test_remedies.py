"""Each warning or error is met, and then its remedy is followed."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxbandit as jb
from helpers import in_pairs, quick_only
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

KEY = jax.random.key(0)
LINEAR = {
    "thompson": jb.Thompson(Mean()),
    "squarecb": jb.SquareCB(Mean()),
    "linucb": jb.LinUCB(),
    "warmed up": jb.LinUCB(warmup=1, per_arm=True),
    "exact": jb.ConvexLinUCB(Expectile(0.4), sigma=0.3),
    "lazy": jb.ConvexLinUCB(Expectile(0.4), sigma=0.3, refit_growth=1.1),
    "ogd": jb.LinUCBOGD(Mean(), sigma=0.5),
}


def share_of_best_arm(results):
    return (results.action[..., 500:] == 1).mean()


@pytest.mark.parametrize("name", quick_only(LINEAR, "thompson"))
def test_a_prior_of_zero_that_locks_in_is_reported_and_theta_prior_mends_it(name):
    env, policy = jb.envs.Gaussian([100, 101, 99, 98], scale=1), LINEAR[name]
    with pytest.warns(RuntimeWarning, match="locked in.*theta_prior=100"):
        locked = jb.simulate(policy, env, 1000, 40, record="action")
    wrong = (locked.action[0, :, 500:] == 1).mean("t") < 0.1
    assert locked.faults[0][wrong].all()
    mended = jb.simulate(
        dataclasses.replace(policy, theta_prior=100), env, 1000, 40, record="action"
    )
    assert share_of_best_arm(mended) > 0.8


def scaled_crop():
    env = jb.envs.synthetic_crop(Mean())
    return dataclasses.replace(env, rewards=env.rewards / np.abs(env.rewards).max())


ORDINARY = {
    "arms": lambda: jb.envs.Gaussian([0.5, 0.9, 0.1, -3]),
    "features": lambda: jb.envs.random_linear(Mean(), dim=8, arms=4),
    "table": scaled_crop,
}


@pytest.mark.parametrize(("name", "problem"), in_pairs(LINEAR, ORDINARY))
def test_ordinary_problems_raise_no_alarm(name, problem):
    assert not jb.simulate(LINEAR[name], ORDINARY[problem](), 500, 40, every=500).faults.any()


@pytest.mark.slow
def test_a_lock_in_is_seen_through_contexts_an_intercept_and_softmax():
    actions = np.hstack([np.ones((3, 1)), np.eye(3)])
    noise = jb.envs.GaussianNoise(Mean())
    contexts = jb.envs.Linear(
        [[50, 1], [52, 0]], lambda key: jnp.ones((2, 2)).at[:, 1].set(jax.random.normal(key)), noise
    )
    for policy, env in (
        (jb.Thompson(Mean()), jb.envs.Linear([100, 0, 1, -1], actions, noise)),
        (jb.LinUCB(per_arm=True), contexts),
        (jb.Softmax(jb.LinUCB(), 0.1), jb.envs.Gaussian([20, 21])),
    ):
        with pytest.warns(RuntimeWarning, match="locked in"):
            jb.simulate(policy, env, 300, 10)


def test_the_gradient_error_of_a_random_policy_names_what_works():
    def build(gamma):
        return jb.SquareCB(Mean(), gamma=gamma), jb.envs.Gaussian([0, 1])

    with pytest.raises(ValueError, match="Compare its settings with sweep") as error:
        jax.eval_shape(jax.grad(lambda gamma: jb.expected_regret(*build(gamma), KEY, 5, 2)), 1.0)
    assert "Softmax" not in str(error.value)
    with pytest.warns(UserWarning, match="edge"):
        assert jb.best_point(jb.sweep(build, {"gamma": [0.01, 3]}, 100, 20)).gamma.item() == 3


@pytest.mark.slow
def test_the_ellipse_of_the_papers_entropic_policy_is_drawn():
    experiment = jb.experiments.paper("bernoulli_entropic")
    policy, ax = experiment.policies["LinUCBOGD"], Figure().subplots()
    jb.theory.plot_confidence_sets(policy, experiment.env, 50, ax=ax)
    assert [line.get_label() for line in ax.lines] == ["local", "estimate", "θ*"]


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda loss: jb.ConvexLinUCB(loss, kappa=1), jb.AutoBandit])
def test_a_pinball_loss_is_told_to_round_its_kink(make):
    def rounded(y, xi, p=0.2, width=0.3):
        r = y - xi
        return p * r + width * jax.nn.softplus(-r / width)

    pinball = from_function(lambda y, xi: jnp.maximum(0.2 * (y - xi), -0.8 * (y - xi)))
    env = jb.envs.Gaussian([0.3, 1.0], scale=0.3)
    with pytest.warns(RuntimeWarning, match=r"no curvature.*softplus\(-r / width\)") as caught:
        jb.simulate(make(pinball), env, 20, 2)
    assert "escale" not in str(caught[0].message)
    mended = jb.simulate(make(from_function(rounded)), env, 1000, 10, record="action")
    assert share_of_best_arm(mended) > 0.9


@pytest.mark.slow
def test_a_fit_that_overflows_is_mended_by_rescaling():
    def simulate(unit):
        env = jb.envs.Gaussian([300 * unit, 310 * unit], scale=10 * unit)
        return jb.simulate(jb.ConvexLinUCB(Entropic(1), kappa=1), env, 50, 2)

    with pytest.warns(RuntimeWarning, match="did not converge. Rescale"):
        simulate(1)
    assert not simulate(1 / 300).faults.any()


def test_a_reward_out_of_range_is_mended_by_the_range():
    env = jb.envs.Gaussian([4, 5], scale=0.1)
    with pytest.warns(RuntimeWarning, match=r"reward_range=\(low, high\)"):
        jb.simulate(jb.UCB(), env, 20, 2)
    assert not jb.simulate(jb.UCB(reward_range=(3, 6)), env, 20, 2).faults.any()


def test_a_newcomers_mistakes_are_told_what_to_do():
    class Sized(jb.IndexPolicy):
        bins: int = 3

        def start(self, spec):
            return jnp.zeros((spec.arms, self.bins))

        def scores(self, state, features):
            return state[:, 0]

        def learn(self, state, features, choice, reward):
            state.at[choice.arm, 0].add(reward)

    class Static(Sized):
        bins: int = eqx.field(static=True, default=3)

    env = jb.envs.Bernoulli([0.2, 0.8])
    with pytest.raises(TypeError, match=r"eqx\.field\(static=True\)"):
        jb.simulate(Sized(), env, 5, 1)
    with pytest.raises(TypeError, match="must return the new state"):
        jb.simulate(Static(), env, 5, 1)
    with pytest.raises(TypeError, match="use sweep"):
        jb.simulate(jb.UCB(), env, [5, 10], 1)
    with pytest.raises(TypeError, match="in that order"):
        jb.sweep(lambda: (env, jb.UCB()), {}, 5, 1)
