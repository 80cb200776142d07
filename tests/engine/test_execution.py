"""No way of batching, chunking or compiling may change a result."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import internals
import jaxbandit as jb
from catalogue import LINEAR_POLICIES
from helpers import quick_only, run_python
from jaxbandit._engine import chunks, draws, strategy
from jaxbandit._engine.cpu import kernel, threefry
from jaxbandit._engine.draws import separate_draws
from jaxbandit._engine.in_turn import compile_in_turn
from jaxbandit._engine.lockstep import compile_in_lockstep
from jaxbandit._numerics.linalg import Metric

pytestmark = pytest.mark.usefixtures("x64")
ENV = jb.envs.linear_expectile()
ON_CPU = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a CPU's strategy")


def job_of(policy, horizon, **options):
    return internals.job_of(policy, ENV, horizon, seed=3, **options)


def play(program, job, runs):
    return internals.play(program, job, runs).records


@pytest.fixture
def uncompiled():
    chunks._program.cache_clear()
    yield
    chunks._program.cache_clear()


def test_a_run_is_the_same_however_it_is_cut_into_calls(monkeypatch):
    job = job_of(LINEAR_POLICIES["linucb"], 100, every=7, feedback_every=3)
    program = strategy.compile_program(strategy.Strategy(False, 4), job)
    program.pace = 400
    whole = play(program, job, range(3))
    monkeypatch.setattr("jaxbandit._engine.program._SECONDS_A_CALL", 0)
    program.pace = 5
    jax.tree.map(np.testing.assert_array_equal, play(program, job, range(3)), whole)
    assert program.pace == 1


@pytest.mark.slow
def test_a_schedule_that_runs_share_stays_one_number_in_lockstep():
    job = job_of(LINEAR_POLICIES["lazy"], 50)
    position, program = job.shapes(lockstep=True)[0], compile_in_lockstep(job, width=4)
    saved = jax.tree.unflatten(jax.tree.structure(position), program.saved_shapes).policy
    assert (saved.fit.refitted_at.shape, saved.theta.shape) == ((), (4, 3))


def test_the_accelerators_elimination_inverts_the_cholesky_factor(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    x = np.random.default_rng(0).normal(size=(5, 9, 4))
    grams = x.mT @ x
    roots = jax.jit(jax.vmap(lambda gram: Metric.of(gram, 0.3).root.value))(grams)
    np.testing.assert_allclose(
        roots, np.linalg.inv(np.linalg.cholesky(grams + 0.3 * np.eye(4))), atol=1e-12
    )


@ON_CPU
@pytest.mark.parametrize("name", quick_only(["linucb", "exact"]))
def test_every_shortcut_is_available_and_agrees_with_plain_compilation(name):
    job = job_of(LINEAR_POLICIES[name], 200)
    shortcuts = kernel.compile_as_one_kernel, threefry.loop_unrolled
    fused = play(compile_in_turn(job, 3, *shortcuts), job, range(2, 5))
    plain = play(compile_in_turn(job, 3, lambda fn, *_: jax.jit(fn)), job, range(2, 5))
    np.testing.assert_array_equal(fused["action"], plain["action"])
    np.testing.assert_allclose(fused["regret"], plain["regret"])


def broken(*_, **__):
    raise AttributeError("a new JAX has removed this")


BREAKS = {
    "surgery": ("jax.core.eval_jaxpr", broken),
    "generator": ("jaxbandit._engine.cpu.threefry._implementation", broken),
    "kernel": ("jax.experimental.xla_metadata.set_xla_metadata", broken),
    "all": ("jaxbandit._engine.strategy.compile_in_turn", broken),
}


@ON_CPU
@pytest.mark.parametrize("part", quick_only(BREAKS, "all"))
def test_what_a_jax_release_breaks_falls_back(part, monkeypatch, caplog, uncompiled):
    def simulate():
        return jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.4, 0.6]), 50, 40, record="action")

    expected = simulate()
    chunks._program.cache_clear()
    monkeypatch.setattr(*BREAKS[part])
    with caplog.at_level(logging.INFO, "jaxbandit"):
        assert simulate().equals(expected)
    assert caplog.records


@pytest.mark.slow
def test_it_imports_and_plays_without_the_private_parts_of_jax():
    code = """
import sys, equinox, jax, optax
if sys.argv[1] == "broken":
    for name in ("extend.core", "extend.random", "experimental.xla_metadata"):
        sys.modules["jax." + name] = None
import jaxbandit as jb
print(jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.4, 0.6]), 50, 4, record="action").action.values)
"""
    assert run_python(code, "broken") == run_python(code, "whole")


@ON_CPU
def test_a_library_call_is_kept_out_of_the_kernel():
    with pytest.raises(kernel.UnsupportedError):
        kernel.compile_as_one_kernel(jnp.linalg.inv, jnp.eye(3))


@ON_CPU
def test_a_large_product_is_kept_out_of_the_kernel():
    with pytest.raises(kernel.UnsupportedError, match="large product"):
        kernel.compile_as_one_kernel(jnp.matmul, jnp.eye(50), jnp.eye(50))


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


def test_a_jax_that_is_not_known_is_checked_for_the_same_bits(monkeypatch):
    monkeypatch.setattr(threefry, "_LAST_KNOWN_JAX", (0, 0, 0))
    key = threefry.unrolled(jax.random.key(0))
    assert jax.random.bits(key) == jax.random.bits(jax.random.key(0))
    monkeypatch.setattr(threefry, "_agrees_with_jax", lambda _: False)
    with pytest.raises(NotImplementedError):
        threefry.unrolled(jax.random.key(0))


def test_draws_are_lifted_unless_they_depend_on_the_state():
    def step(key, state):
        first, second = jax.random.split(key)
        return {"a": state * jax.random.normal(first, (5,)), "b": jax.random.gamma(second, state)}

    key = jax.random.key(0)
    draw, rest = separate_draws(step, key, 2.0)
    assert sorted(leaf.shape for leaf in jax.eval_shape(draw, key)) == [(), (5,)]
    lifted, plain = jax.jit(lambda key: (rest(draw(key), 3.0), step(key, 3.0)))(key)
    jax.tree.map(np.testing.assert_allclose, lifted, plain)


@ON_CPU
@pytest.mark.parametrize("name", ["linucb", "ogd"])
@pytest.mark.slow
def test_working_memory_is_flat_in_the_horizon_and_the_runs(name):
    def working_bytes(horizon, runs):
        job = job_of(LINEAR_POLICIES[name], horizon, every=horizon // 10)
        width = strategy.choose_strategy(job, runs, jax.devices()).width
        program = compile_in_turn(
            job, width, lambda fn, *args: jax.jit(fn).lower(*args).compile(), draws.loop_in_blocks
        )
        memory = program.call.memory_analysis()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes

    assert 0 < working_bytes(10**6, 10**4) <= 1.1 * working_bytes(10**5, 10**3)


@pytest.mark.slow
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
