import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxbandit as jb
from helpers import keys
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

pytestmark = pytest.mark.usefixtures("x64")
TRUTH = {"theta": lambda _, env_state: env_state.theta}


def uniform_play(env, horizon=200_000, runs=1):
    record = ("action", "reward", "features", TRUTH)
    return jb.simulate(jb.Uniform(), env, horizon, runs, record=record).isel(policy=0)


def rewards_by_arm(run):
    return [run.reward.values[run.action.values == arm] for arm in (0, 1)]


def test_gaussian_expectile_has_the_published_laws():
    for rewards, value, scale in zip(
        rewards_by_arm(uniform_play(jb.envs.gaussian_expectile())), (1, 0), (0.5, 3), strict=True
    ):
        assert (
            stats.kstest(rewards, stats.norm(value + 0.8615921124 * scale, scale).cdf).pvalue > 1e-3
        )


@pytest.mark.parametrize("p", [1e-4, 0.1, 0.5, 0.99])
def test_gaussian_noise_is_shifted_by_its_expectile(p):
    e = float(jb.envs.GaussianNoise(Expectile(p)).start(2))
    above, below = (
        stats.norm.pdf(e) - e * stats.norm.sf(e),
        stats.norm.pdf(e) + e * stats.norm.cdf(e),
    )
    assert p * above == pytest.approx((1 - p) * below, rel=1e-10)


def test_bernoulli_entropic_has_the_published_laws():
    run = uniform_play(jb.envs.bernoulli_entropic())
    first, second = (np.unique(r.round(9), return_counts=True) for r in rewards_by_arm(run))
    np.testing.assert_array_equal([first[0], second[0]], [[-1, 1], [-2, 2]])
    shares = [counts[1] / counts.sum() for _, counts in (first, second)]
    np.testing.assert_allclose(shares, [0.5, 0.25], atol=0.006)
    np.testing.assert_allclose(run.theta[0, 0], [0.4338, 0.6672], atol=5e-5)


def test_linear_expectile_has_the_laws_of_a_numpy_version():
    run, rng, p = (
        uniform_play(jb.envs.linear_expectile()).isel(run=0),
        np.random.default_rng(0),
        0.1,
    )
    theta = np.array([0.9, 0, 0.1]) / np.hypot(0.9, 0.1)
    for arm, scale in enumerate((0.5, 1.5)):
        played = run.isel(t=run.action.values == arm)
        actions = np.eye(3)[arm] + 0.1 * rng.normal(size=(50_000, 3))
        actions /= np.linalg.norm(actions, axis=1, keepdims=True)
        above = rng.random(50_000) < np.sqrt(1 - p) / (np.sqrt(p) + np.sqrt(1 - p))
        noise = scale * np.abs(rng.normal(size=50_000)) / np.where(above, p**0.5, -((1 - p) ** 0.5))
        ours = played.reward.values - played.features.values @ theta
        assert stats.ks_2samp(ours, noise).pvalue > 1e-3
        assert stats.ks_2samp(played.features.values @ theta, actions @ theta).pvalue > 1e-3


@pytest.mark.parametrize(
    ("loss", "measure"),
    [
        (Mean(), np.mean),
        (Expectile(0.1), lambda z: stats.expectile(z, 0.1)),
        (Entropic(-1), lambda z: -special.logsumexp(-z, b=1 / len(z))),
        pytest.param(
            from_function(lambda y, xi: jnp.where(y < xi, 0.7, 0.3) * (y - xi) ** 2),
            lambda z: stats.expectile(z, 0.3),
            marks=pytest.mark.full_size,
        ),
    ],
)
@pytest.mark.slow
def test_random_linear_adapts_its_noise_to_the_loss_and_the_action(loss, measure):
    env = jb.envs.random_linear(
        loss, dim=3, arms=4, noise_scale=lambda x: jnp.where(x[0] > 0, 1, 0.2)
    )
    run = uniform_play(env, 20_000).isel(run=0)
    features = run.features.values
    noise, loud = run.reward.values - features @ run.theta.values[0], features[:, 0] > 0
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1)
    np.testing.assert_allclose([noise[loud].std(), noise[~loud].std()], [1, 0.2], rtol=0.03)
    np.testing.assert_allclose([measure(noise[loud]), measure(noise[~loud])], 0, atol=0.05)


def test_theta_is_drawn_once_a_run_on_the_sphere():
    theta = uniform_play(jb.envs.random_linear(Mean(), dim=3), 2, 1000).theta.values
    np.testing.assert_array_equal(theta[:, 0], theta[:, 1])
    # By Archimedes, a coordinate of a uniform point on the sphere is uniform.
    assert stats.kstest(theta[:, 0, 2], stats.uniform(-1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("options", "regret"),
    [
        ({}, [1, 5, 5, 7]),
        ({"comparator": "fixed"}, [1, 4, 4, 6]),
        ({"mask": [[1, 0], [1, 1], [1, 1], [1, 1]]}, [0, 4, 4, 6]),
        ({"values": [[0, 3]] * 4}, [3, 3, 6, 6]),
    ],
)
def test_scripted_regret_equals_a_sum_by_hand(options, regret):
    # The warm-up plays arms 0, 1, 0, 1.
    rewards = [[1, 2], [4, 0], [3, 3], [0, -2]]
    env = jb.envs.Scripted(np.ones((4, 2, 1)), rewards, **options)
    run = jb.rollout(jb.LinUCB(warmup=2), env, keys(1)[0], 4)
    assert run.reward.tolist() == [1, 0, 3, -2]
    np.testing.assert_allclose(run.regret, regret)


FIELD = pd.DataFrame(
    {
        "soil": ["clay"] * 6 + ["sand"] * 3,
        "seed": ["b", "a", "a", "b", "c", "a", "a", "b", "b"],
        "yield": [5.0, 0.0, 10.0, 7.0, 3.0, 2.0, 8.0, 1.0, 2.0],
    }
)


def test_table_resamples_each_arm_and_takes_its_risk_as_the_truth():
    env = jb.envs.Table.from_frame(FIELD, arm="seed", reward="yield", loss=Expectile(0.1))
    groups = [group.to_numpy() for _, group in FIELD.groupby("seed")["yield"]]
    truth = np.array([stats.expectile(group, 0.1) for group in groups])
    assert env.arms == ("a", "b", "c")
    np.testing.assert_allclose(env.values, [truth])
    run = jax.device_get(jb.rollout(jb.Uniform(), env, keys(1)[0], 30_000))
    assert run.regret[-1] == pytest.approx(np.sum(truth.max() - truth[run.action]))
    for arm, group in enumerate(groups):
        values, counts = np.unique(run.reward[run.action == arm], return_counts=True)
        np.testing.assert_array_equal(values, np.sort(group))
        np.testing.assert_allclose(counts / counts.sum(), 1 / len(group), atol=0.02)


@pytest.mark.parametrize("hidden", [False, True])
def test_table_draws_contexts_as_the_frame_has_them(hidden):
    env = jb.envs.Table.from_frame(
        FIELD, arm="seed", reward="yield", loss=Mean(), context="soil", hide_context=hidden
    )
    rounds = jax.device_get(
        jax.jit(jax.vmap(lambda key: jax.tree.map(jnp.asarray, env).observe(None, key, 0)))(
            keys(9000)
        )
    )
    sand = np.array(rounds.best == 8)
    assert env.contexts == ("clay", "sand")
    assert sand.mean() == pytest.approx(1 / 3, abs=0.02)
    np.testing.assert_allclose(rounds.values[~sand][0], [4, 6, 3])
    assert rounds.mask[sand][0].tolist() == [True, True, False]
    np.testing.assert_array_equal(rounds.features[sand][0], np.eye(3) if hidden else np.eye(6)[3:])
