import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from helpers import keys


def uniform_run(env, horizon=30_000, **options):
    return jax.device_get(jb.rollout(jb.Uniform(), env, keys(1)[0], horizon, **options))


def test_bernoulli_arms_pay_their_means():
    means = np.array([0, 0.3, 1])
    run = uniform_run(jb.envs.Bernoulli(means))
    assert set(run.reward) == {0, 1}
    np.testing.assert_allclose(
        np.bincount(run.action, run.reward) / np.bincount(run.action), means, 0.05
    )
    np.testing.assert_allclose(run.regret, np.cumsum(1 - means[run.action]), rtol=1e-6)


def test_gaussian_arms_have_their_laws():
    run = uniform_run(jb.envs.Gaussian([1, -2], scale=[0.5, 3]))
    for arm, law in enumerate([stats.norm(1, 0.5), stats.norm(-2, 3)]):
        assert stats.kstest(run.reward[run.action == arm], law.cdf).pvalue > 1e-3


def test_means_are_drawn_once_a_run_and_linear_policies_need_no_features():
    env = jb.envs.Bernoulli(lambda key: jax.random.uniform(key, (3,)))
    policies = {"linear": jb.LinUCB(sigma=0.2), "uniform": jb.Uniform()}
    results = jb.simulate(policies, env, 1000, 40, record={"means": lambda _, state: state.theta})
    means = results.means.values
    assert (means == means[:1, :, :1]).all()
    assert len(np.unique(means)) == 120
    linear, uniform = results.regret[..., -1].mean("run")
    assert linear < uniform / 5
    assert "best mean" in results.regret.description


def test_a_prior_that_gives_no_probability_is_reported():
    with pytest.warns(RuntimeWarning, match="not finite"):
        jb.simulate(jb.Uniform(), jb.envs.Bernoulli(lambda key: jnp.array([1.5, 2])), 5, 1)


def test_adversarial_regret_is_against_the_best_fixed_arm_so_far():
    table = np.random.default_rng(0).random((500, 3))
    run = uniform_run(jb.envs.Adversarial(table), 400)
    earned = table[np.arange(400), run.action]
    np.testing.assert_allclose(
        run.regret, table[:400].cumsum(0).max(1) - earned.cumsum(), atol=1e-4
    )


def test_constrained_means_switch_in_growing_phases_and_keep_their_gaps():
    gaps = np.array([0.25, 0, 0.5])
    env = jb.envs.StochasticallyConstrained(gaps, growth=2)
    values = jax.jit(jax.vmap(lambda t: env.observe(None, None, t).values))(np.arange(31))
    best = np.repeat([1, 0.5, 1, 0.5, 1], [1, 2, 4, 8, 16])
    np.testing.assert_allclose(values, best[:, None] - gaps)
    run = uniform_run(env, 2**15 - 1)
    assert run.regret[-1] == pytest.approx(gaps[run.action].sum())
    assert run.reward[-(2**14) :].mean() == pytest.approx(0.75, abs=0.015)


@pytest.mark.parametrize("budget", [0, 7, 100])
def test_corruption_spends_its_budget_and_no_more(budget):
    # The honest rewards are certain, so every change shows.
    run = uniform_run(jb.envs.Corrupted([1, 0], budget), 200)
    changes = np.abs(run.reward - (run.action == 0))
    np.testing.assert_allclose(changes, np.clip(budget / 2 - np.arange(200), 0, 1))
    assert run.env_state.spent == budget
    assert run.regret[-1] == run.action.sum()
    altered = uniform_run(jb.envs.Corrupted([1, 0], budget, judged_on="rewards"), 200)
    assert altered.regret[-1] == 200 - budget / 2 - altered.reward.sum()


def test_a_users_adversary_is_held_to_the_range():
    env = jb.envs.Corrupted([0, 0], 100, lambda rewards, means, t: rewards + 5 * (t % 2))
    assert uniform_run(env, 4).reward.tolist() == [0, 1, 0, 1]
