"""`simulate` is `rollout`, under whatever settings JAX has, and it can be stopped."""

import contextlib
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from helpers import in_pairs, quick_only, run_python
from released import POLICIES, PROBLEMS

ENV = jb.envs.Gaussian([0.0, 0.5])


def assert_is_rollout(policy=None, env=ENV, seed=0, **options):
    policy = policy or jb.Uniform()
    rewards = jb.simulate(policy, env, 12, 2, seed, record="reward", **options).reward[0, 1]
    key = jax.random.fold_in(jax.random.key(seed), 1)
    np.testing.assert_allclose(rewards, jb.rollout(policy, env, key, 12).reward, rtol=1e-5)


@pytest.mark.parametrize("double", quick_only([False, True], False))
@pytest.mark.parametrize("seed", [-1, 2**32 + 5])
def test_with_any_seed_that_jax_takes(seed, double):
    with jax.enable_x64(double):
        assert_is_rollout(seed=seed)


GENERATORS = {
    "not partitionable": lambda: jax.threefry_partitionable(False),
    "rbg": lambda: jax.default_prng_impl("rbg"),
}


@pytest.mark.parametrize("name", quick_only(GENERATORS))
def test_with_another_generator(name):
    with GENERATORS[name](), ThreadPoolExecutor(1) as executor:
        assert_is_rollout()
        assert_is_rollout(executor=executor)


class KeepsAKey(jb.Env):
    def start(self, key):
        return jax.random.key(7)

    def observe(self, state, key, t):
        return jb.Round.of(jnp.eye(2), jax.random.uniform(state, (2,)))

    def respond(self, state, key, round, arm):
        return key, round.values[arm]


def test_with_a_state_that_holds_the_users_own_key():
    assert_is_rollout(env=KeepsAKey())


def on_the_host(draw):
    shape = jax.ShapeDtypeStruct((), jnp.float32)
    return jax.pure_callback(lambda z: np.float32(np.sin(np.sum(z % 1000))), shape, draw)


CALLBACKS = {
    "bare": lambda key: on_the_host(jax.random.normal(key)),
    "key data": lambda key: on_the_host(jax.random.key_data(key)),
    # A call that takes only a key looks like a draw, but this one cannot be batched.
    "under jit": jax.jit(lambda key: on_the_host(jax.random.normal(key))),
}


@pytest.mark.parametrize("name", quick_only(CALLBACKS))
def test_with_a_callback_on_a_draw(name):
    def noise(key, action, arm):
        return CALLBACKS[name](key)

    assert_is_rollout(env=jb.envs.Linear([0, 1], np.eye(2), noise))


MODES = {
    "disable_jit": lambda: jax.disable_jit(),
    "debug_nans": lambda: jax.debug_nans(True),
    "rank_promotion": lambda: jax.numpy_rank_promotion("raise"),
}
DEBUGGED = ["thompson_mean", "auto", "ogd", "exact", "beta_thompson", "softmax", "tsallis", "ucb"]


@pytest.mark.parametrize(("name", "mode"), in_pairs(DEBUGGED, MODES))
def test_a_debugging_mode_changes_nothing(name, mode):
    def simulate():
        env, record = PROBLEMS["fresh"][0], ("action", "log_prob")
        return jb.simulate(POLICIES[name], env, 4, 1, record=record, feedback_every=2)

    with MODES[mode]():
        debugged = simulate()
    np.testing.assert_array_equal(debugged.action, simulate().action)


@pytest.mark.parametrize(
    "flag", quick_only(["jax_disable_jit", "jax_debug_nans"], "jax_debug_nans")
)
def test_a_debugging_flag_set_for_the_whole_process_changes_nothing(flag):
    def simulate():
        record = "action", "log_prob"  # Thompson's `log_prob` is NaN by design.
        return jb.simulate(jb.Thompson(jb.losses.Mean()), ENV, 4, 1, record=record)

    jax.config.update(flag, True)
    try:
        debugged = simulate()
    finally:
        jax.config.update(flag, False)
    np.testing.assert_array_equal(debugged.action, simulate().action)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [3, 30])
@pytest.mark.parametrize("name", ["exact", "exact_per_arm", "lazy", "auto", "linucb"])
def test_no_path_promotes_a_rank(name, dim):
    env = jb.envs.random_linear(jb.losses.Mean(), dim=dim)
    with jax.numpy_rank_promotion("raise"):
        run = jax.eval_shape(
            lambda key: jb.rollout(POLICIES[name], env, key, 900), jax.random.key(0)
        )
    assert run.regret.shape == (900,)


@pytest.mark.slow
def test_the_working_set_is_rebuilt_without_jit():
    exact, rng = jb.estimators.Exact(jb.losses.Expectile(0.1)), np.random.default_rng(0)
    state, rewards = exact.start(jb.Spec(1, 1, 64)), np.append(rng.normal(size=34), -99)
    for reward in rewards[:-1]:
        state = exact.update(state, [1.0], reward)
    with jax.disable_jit():
        state = exact.update(state, [1.0], rewards[-1])
    expected = jb.fit(exact.loss, np.ones((35, 1)), rewards).theta
    np.testing.assert_allclose(state.theta, expected, rtol=1e-4)


@pytest.mark.parametrize("mode", quick_only(MODES, validate=["disable_jit"]))
def test_the_rest_of_the_library_works_in_a_debugging_mode(mode):
    loss, key = jb.losses.Expectile(0.1), jax.random.key(0)
    with MODES[mode]():
        assert jb.risk(loss, [0.0, 10.0]) == pytest.approx(1)
        for solver in ("newton", "lbfgs"):
            assert jb.fit(
                loss, [[1.0], [1.0]], [0, 10], 1e-6, solver=solver
            ).theta == pytest.approx(1, 1e-4)
        envs = [
            jb.envs.linear_expectile(),
            jb.envs.bernoulli_entropic(),
            jb.envs.synthetic_crop(loss),
            jb.envs.against_ucb(9),
            jb.envs.Corrupted([0.2, 0.7], 3),
            jb.envs.StochasticallyConstrained([0, 0.2]),
        ]
        for env in envs:
            assert not any(jb.rollout(jb.Uniform(), env, key, 3).faults.values())
        box = jb.projections.Box([0, 0], [1, 1])
        policy = jb.LinUCBOGD(loss, per_arm=True, projection=box, theta_prior=[0.5, 0.1])
        assert jb.simulate(policy, ENV, 6, 1).regret.notnull().all()
        assert jnp.isfinite(jb.expected_regret(jb.Exp3(), jb.envs.Bernoulli([0.2, 0.7]), key, 3, 2))


def test_debug_nans_points_to_the_nan_of_a_user():
    def noise(key, action, arm):
        return jnp.log(-jnp.sum(action))

    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="log"):
        jb.simulate(jb.Uniform(), jb.envs.Linear([0, 1], np.eye(2), noise), 3, 2)


@pytest.mark.slow
def test_an_executors_threads_use_the_named_device():
    code = """
from concurrent.futures import ThreadPoolExecutor
import jax, jaxbandit as jb

def probe(*_):
    print("device", jax.config.jax_default_device.id)
    return 0

with jax.default_device(jax.devices()[1]), ThreadPoolExecutor(1) as pool:
    jb.simulate(jb.Uniform(), jb.envs.Bernoulli([0.5]), 3, 1, record={"p": probe}, executor=pool)
"""
    printed = run_python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert set(printed.splitlines()) == {"device 1"}


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["None", "ThreadPoolExecutor(1)"])
def test_ctrl_c_stops_a_run_that_would_take_hours(executor):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
import signal, jaxbandit as jb
signal.signal(signal.SIGINT, signal.default_int_handler)
env = jb.envs.random_linear(jb.losses.Mean(), dim=20, arms=100)
print(flush=True)
jb.simulate(jb.LinUCB(), env, 2 * 10**9, 1, every=10**9, executor={executor})
"""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **options) as child:
        child.stdout.readline()
        time.sleep(8)  # Past compilation.
        child.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(30)  # Not a timing: the run itself would never end here.
        stopped = child.poll() is not None
        child.kill()
        assert stopped
        assert "KeyboardInterrupt" in child.stderr.read()
