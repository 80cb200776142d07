import dataclasses
import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tqdm

import jaxbandit as jb
from catalogue import LINEAR_POLICIES
from helpers import EXPECTILE, count_compilations, keys, run_python

ENV = jb.envs.linear_expectile()
LINUCB = LINEAR_POLICIES["linucb"]


def test_results_are_labelled():
    record = ("action", "reward", {"theta": lambda _, env_state: env_state.theta})
    results = jb.simulate({"a": LINUCB, "b": jb.Uniform()}, ENV, 30, 4, seed=7, record=record)
    assert results.regret.dims == results.action.dims == ("policy", "run", "t")
    assert results.theta.shape == (2, 4, 30, 3)
    assert results.regret.dtype == np.float32
    assert results.t.values.tolist() == list(range(1, 31))
    assert (results.seed, results.jaxbandit_version) == (7, jb.__version__)
    assert json.loads(results.policies)["a"]["sigma"] == 0.3
    assert not results.faults.any()


@pytest.mark.parametrize(
    ("every", "kept"),
    [
        (7, [7, 14, 21, 28, 30]),
        pytest.param(15, [15, 30], marks=pytest.mark.slow),
        pytest.param(99, [30], marks=pytest.mark.slow),
    ],
)
def test_every_keeps_each_nth_round_and_the_last(every, kept):
    full, thinned = (jb.simulate(LINUCB, ENV, 30, 3, every=n, record="action") for n in (1, every))
    assert thinned.t.values.tolist() == kept
    assert thinned.equals(full.sel(t=kept))


def test_policies_meet_the_same_actions_and_noise():
    record = ("action", "reward", "features")
    results = jb.simulate({"a": LINUCB, "b": jb.Uniform()}, ENV, 30, 4, record=record)
    same = np.equal(*results.action.values)
    assert 0.2 < same.mean() < 0.8
    for name in ("reward", "features"):
        np.testing.assert_allclose(*results[name].values[:, same], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("double", [False, True])
def test_any_integer_is_a_seed_of_its_own_in_the_bits_that_jax_reads(double):
    seeds = [0, 1, -1, 2**32 if double else 2**31, 2**63 + 5, 10**30, np.int64(3)]
    with jax.enable_x64(double):
        runs = [jb.simulate(jb.Uniform(), ENV, 30, 1, s).regret.values.tobytes() for s in seeds]
    assert len(set(runs)) == len(seeds)


@pytest.mark.slow
def test_a_longer_horizon_and_x64_meet_the_same_draws():
    short = jb.simulate(jb.Uniform(), ENV, 30, 4, record="reward")
    with jax.enable_x64(True):
        long = jb.simulate(jb.Uniform(), ENV, 300, 4, record="reward")
    assert long.reward.dtype == np.float64
    np.testing.assert_allclose(long.reward[..., :30], short.reward, atol=1e-4)


def test_an_executor_gives_the_same_results():
    with ThreadPoolExecutor(3) as executor:
        assert jb.simulate(LINUCB, ENV, 30, 9, executor=executor).identical(
            jb.simulate(LINUCB, ENV, 30, 9)
        )


def test_new_values_seeds_and_run_counts_do_not_recompile():
    def run(p, sigma, reg, seed, runs):
        policy = jb.LinUCBOGD(jb.losses.Expectile(p), sigma=sigma, reg=reg)
        return jb.simulate(policy, jb.envs.gaussian_expectile(p), 41, runs, seed).regret.mean()

    with count_compilations() as compiled:
        assert run(0.1, 0.1, 0.5, 0, 5) != run(0.3, 2, np.float32(3), 1, 7)
    assert len(compiled) == 1


@pytest.mark.slow
def test_rollout_is_traced_once_and_maps_over_settings():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def final_regret(policy):
        return jb.rollout(policy, ENV, jax.random.key(0), 53).regret[-1]

    sigmas = [0.0, 1, 30.0]
    one_by_one = [final_regret(jb.LinUCB(sigma=sigma)) for sigma in sigmas]
    mapped = jax.vmap(lambda s: jb.rollout(jb.LinUCB(sigma=s), ENV, jax.random.key(0), 53))
    np.testing.assert_allclose(mapped(jnp.array(sigmas)).regret[:, -1], one_by_one, rtol=1e-5)


def test_regret_keeps_its_digits_over_a_million_float32_rounds():
    env = jb.envs.gaussian_expectile(theta=(0.1, 0))
    results = jb.simulate(jb.LinUCB(warmup=10**6), env, 10**6, 1, every=10**6)
    assert results.regret.item() == pytest.approx(50_000, rel=1e-6)


class Counter(jb.Policy):
    """Counts its calls, and plays the number of rewards that it has seen."""

    def start(self, spec):
        return {"committed": 0, "learnt": 0, "total": 0.0}

    def choose(self, state, key, features, mask):
        return jb.Choice(state["learnt"] % len(mask), jnp.nan, True)

    def commit(self, state, features, choice):
        return state | {"committed": state["committed"] + 1}

    def learn(self, state, features, choice, reward):
        return state | {"learnt": state["learnt"] + 1, "total": state["total"] + reward}


def test_feedback_comes_in_batches_and_none_is_lost():
    env = jb.envs.Scripted(np.ones((8, 9, 1)), np.arange(72).reshape(8, 9))
    run = jb.rollout(Counter(), env, keys(1)[0], 8, feedback_every=3)
    assert run.action.tolist() == [0, 0, 0, 3, 3, 3, 6, 6]
    assert run.state == {"committed": 8, "learnt": 8, "total": run.reward.sum()}
    results = jb.simulate(Counter(), env, 8, 1, feedback_every=3, record="action")
    assert results.action.values.ravel().tolist() == run.action.tolist()


def test_a_warm_up_spreads_over_a_batch():
    run = jb.rollout(
        jb.LinUCB(warmup=2), jb.envs.gaussian_expectile(), keys(1)[0], 4, feedback_every=4
    )
    assert run.action.tolist() == [0, 1, 0, 1]


class Broken(jb.IndexPolicy):
    def start(self, spec):
        return ()

    def scores(self, state, features):
        return jnp.full(len(features), jnp.nan)

    def learn(self, state, features, choice, reward):
        return state


def test_scores_that_are_not_finite_warn_once_and_do_not_settle_on_arm_0():
    with pytest.warns(RuntimeWarning, match="bad: in 120 rounds, a score was not finite") as caught:
        results = jb.simulate({"good": LINUCB, "bad": Broken()}, ENV, 30, 4, record="action")
    assert len(caught) == 1
    assert results.faults.values.tolist() == [[0] * 4, [30] * 4]
    assert 0.3 < results.action.sel(policy="bad").mean() < 0.7


@pytest.mark.slow
def test_a_fit_that_overflows_is_reported():
    policy = jb.ConvexLinUCB(jb.losses.Entropic(1), kappa=1)
    with pytest.warns(RuntimeWarning, match="did not converge. Rescale"):
        jb.simulate(policy, jb.envs.gaussian_expectile(theta=(1e4, 1e4)), 5, 1)


class Holidays(jb.Env):
    """Closed every third round. It also draws in ways that the fastest compilation cannot."""

    def start(self, key):
        return jnp.sort(jax.random.uniform(key, (2,)))

    def observe(self, state, key, t):
        return jb.Round.of(jnp.eye(2), state, jnp.full(2, t % 3 > 0))

    def respond(self, state, key, round, arm):
        return state, jax.random.poisson(key, round.values[arm])


@pytest.mark.slow
def test_a_users_environment_runs_and_its_empty_masks_are_reported():
    with pytest.warns(RuntimeWarning, match="in 8 rounds, no arm was available"):
        results = jb.simulate(LINUCB, Holidays(), 12, 2, record="reward")
    run = jb.rollout(LINUCB, Holidays(), keys(2)[1], 12)
    np.testing.assert_array_equal(results.reward[0, 1], run.reward)
    np.testing.assert_allclose(results.regret[0, 1], run.regret)


class Keyed(Holidays):
    salt: object

    def observe(self, state, key, t):
        return jb.Round.of(jnp.eye(2), jax.random.uniform(self.salt, (2,)))

    def start(self, key):
        return key

    def respond(self, state, key, round, arm):
        return state, round.values[arm]


def test_a_users_fields_may_be_keys_but_other_objects_must_be_static():
    env, values = Keyed(keys(1)[0]), jax.random.uniform(keys(1)[0], (2,))
    results = jb.simulate(jb.LinUCB(warmup=1), env, 2, 1)
    assert results.regret[0, 0, -1] == pytest.approx(float(np.ptp(values)))
    with pytest.raises(TypeError, match=r"env\.salt holds 'pepper'.*static=True"):
        jb.simulate(LINUCB, Keyed("pepper"), 2, 1)


def test_the_progress_bar_counts_runs_and_is_off_without_a_terminal(capsys, monkeypatch):
    jb.simulate(LINUCB, ENV, 30, 9)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("tqdm.tqdm", functools.partial(tqdm.tqdm, mininterval=0, miniters=1))
    jb.simulate(LINUCB, ENV, 30, 9, progress=True)
    assert re.findall(r"(\d+)/9", capsys.readouterr().err)[-1] == "9"


def test_jobs_that_cannot_fit_are_refused_before_they_start():
    with pytest.raises(MemoryError, match=r"results need .* every="):
        jb.simulate(LINUCB, ENV, 10**7, 10**6)
    wide = jb.envs.random_linear(EXPECTILE, dim=500)
    with pytest.raises(MemoryError, match="LinUCBOGD"):
        jb.simulate(LINEAR_POLICIES["exact"], wide, 10**9, 1, every=10**8)


@pytest.mark.slow
def test_importing_has_no_side_effects():
    code = """
import os, sys, jax
from jax._src import xla_bridge
before = dict(os.environ), dict(jax.config.values)
import jaxbandit
assert before[0] == dict(os.environ) and before[1].items() <= jax.config.values.items()
print(xla_bridge.backends_are_initialized(), "matplotlib" in sys.modules)
"""
    assert run_python(code).split() == ["False", "False"]


def test_policies_are_immutable_but_easy_to_vary():
    with pytest.raises(dataclasses.FrozenInstanceError):
        LINUCB.sigma = 2
    assert dataclasses.replace(LINEAR_POLICIES["exact"], bonus="global").bonus == "global"
