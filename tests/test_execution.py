"""No way of batching, chunking or compiling may change a result."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from helpers import LINEAR_POLICIES, keys, run_python
from jaxbandit._engine import job as jobs
from jaxbandit._engine import strategy
from jaxbandit._engine.cpu import kernel, threefry
from jaxbandit._engine.cpu.draws import separate_draws
from jaxbandit._engine.game import Game

pytestmark = pytest.mark.usefixtures("x64")
ENV = jb.envs.linear_expectile()
ON_CPU = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a CPU's strategy")


def job_of(policy, horizon, every=1):
    return jobs.Job.of(Game.of(policy, ENV, horizon, 1, "action"), 3, every)


@pytest.mark.parametrize("policy", LINEAR_POLICIES.values(), ids=LINEAR_POLICIES)
def test_a_run_is_the_same_alone_in_a_batch_and_in_chunks(policy):
    horizon, job = 307, job_of(policy, 307)
    simulated = jb.simulate(policy, ENV, horizon, 7, seed=3, record="action").action.values[0]
    batch = jax.vmap(lambda key: jb.rollout(policy, ENV, key, horizon).action)(keys(7, seed=3))
    np.testing.assert_array_equal(batch, simulated)
    alone = jb.simulate(policy, ENV, horizon, 1, seed=3, record="action").action.values[0]
    np.testing.assert_array_equal(alone, simulated[:1])
    lockstep = jax.jit(partial(jobs.run_in_lockstep, width=4))(job, 3, 4)
    np.testing.assert_array_equal(lockstep.records["action"], simulated[3:])


@ON_CPU
def test_one_kernel_is_available_and_agrees_with_plain_compilation():
    args = job_of(LINEAR_POLICIES["exact"], 200), np.int32(2), np.int32(3)
    program = partial(jobs.run_in_turn, width=3, rekey=threefry.unrolled)
    fused, plain = kernel.compile_as_one_kernel(program, *args)(*args), jax.jit(program)(*args)
    np.testing.assert_array_equal(fused.records["action"], plain.records["action"])
    np.testing.assert_allclose(fused.records["regret"], plain.records["regret"])


@ON_CPU
def test_a_library_call_is_kept_out_of_the_kernel():
    with pytest.raises(kernel.UnsupportedError):
        kernel.compile_as_one_kernel(jnp.linalg.inv, jnp.eye(3))


@ON_CPU
def test_a_kernel_may_ignore_its_inputs():
    args = np.ones(3), np.float32(1), np.array(True), np.int32(2)
    assert kernel.compile_as_one_kernel(lambda *args: args[3] + 1, *args)(*args) == 3


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_the_unrolled_generator_is_jaxs_own(dtype):
    def draw(key):
        keys = jax.random.split(jax.random.fold_in(key, 2**31 + 5), (2, 3))
        return jax.random.bits(keys[1, 2], (3, 5), dtype)

    key = jax.random.key(2**40 + 1)
    np.testing.assert_array_equal(draw(threefry.unrolled(key)), draw(key))


def test_draws_are_lifted_unless_they_depend_on_the_state():
    def step(key, state):
        first, second = jax.random.split(key)
        return {"a": state * jax.random.normal(first, (5,)), "b": jax.random.gamma(second, state)}

    key = jax.random.key(0)
    draw, rest = separate_draws(step, key, 2.0)
    assert sorted(leaf.shape for leaf in draw(key)) == [(), (5,)]
    jax.tree.map(np.testing.assert_allclose, rest(draw(key), 3.0), step(key, 3.0))


@ON_CPU
@pytest.mark.parametrize("name", ["linucb", "ogd"])
def test_working_memory_is_flat_in_the_horizon_and_the_runs(name):
    def working_bytes(horizon, runs):
        job = job_of(LINEAR_POLICIES[name], horizon, every=horizon // 10)
        width = strategy.choose_strategy(job, runs, jax.devices()).width
        program = jax.jit(partial(jobs.run_in_turn, width=width, rekey=threefry.unrolled))
        memory = program.lower(job, np.int32(0), np.int32(1)).compile().memory_analysis()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes

    assert working_bytes(10**6, 10**4) <= 1.1 * working_bytes(10**5, 10**3)


def test_two_devices_are_both_used_and_change_nothing():
    code = """
import jaxbandit as jb
from jaxbandit._engine import chunks
results = jb.simulate(jb.LinUCB(), jb.envs.linear_expectile(), 40_000, 4)
print(chunks._program.cache_info().currsize, results.regret[..., -1].values.tolist())
"""
    one, two = (
        run_python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=n).split(" ", 1) for n in "12"
    )
    assert (one[0], two[0]) == ("1", "2")
    assert one[1] == two[1]
