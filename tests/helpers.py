import contextlib
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxbandit as jb

ROOT = Path(__file__).parents[1]
EXPECTILE = jb.losses.Expectile(0.2)
needs_data = pytest.mark.skipif(
    not os.environ.get("JAXBANDIT_DATA"), reason="set JAXBANDIT_DATA to a folder of the real files"
)


def quick_only(cases, *quick, validate=()):
    """Parameters of which all but those named are left to `make test-all`, or `make validate`."""
    assert {*quick, *validate} <= set(cases)
    marks = dict.fromkeys(quick, ()) | dict.fromkeys(validate, pytest.mark.validate)
    return [pytest.param(case, marks=marks.get(case, pytest.mark.slow)) for case in cases]


def in_pairs(first, second, *quick):
    """All pairs, of which `make test-all` takes just enough to meet each value on either side."""
    first, second = list(first), list(second)
    count = max(len(first), len(second))
    covering = {(first[i % len(first)], second[i % len(second)]) for i in range(count)}
    assert set(quick) <= set(itertools.product(first, second))
    marks = dict.fromkeys(covering, pytest.mark.slow) | dict.fromkeys(quick, ())
    return [
        pytest.param(*pair, marks=marks.get(pair, pytest.mark.validate))
        for pair in itertools.product(first, second)
    ]


class CountingExecutor(ThreadPoolExecutor):
    submitted = runs = 0

    def submit(self, *args):
        self.submitted += 1
        self.runs += sum(len(piece.runs) for arg in args for piece in getattr(arg, "pieces", ()))
        return super().submit(*args)


def random_tape(seed, horizon=120, arms=4, dim=3):
    """Features, rewards and a mask that always leaves an arm."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(horizon, arms, dim))
    noise = rng.normal(size=(horizon, arms)) * np.linspace(0.2, 1, arms)
    mask = rng.random((horizon, arms)) < 0.7
    mask[np.arange(horizon), rng.integers(arms, size=horizon)] = True
    return features, features @ np.linspace(-0.5, 1, dim) + noise, mask


def one_hot_tape(rewards, mask=None, values=None):
    features = np.tile(np.eye(rewards.shape[1]), (len(rewards), 1, 1))
    return jb.envs.Scripted(features, rewards, values, mask)


def keys(count, seed=0):
    """The keys of `simulate`'s runs."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), jnp.arange(count))


@jax.jit(static_argnames="draws")
def drawn_arms(policy, state, features, mask, draws=20_000):
    return jax.vmap(lambda key: policy.choose(state, key, features, mask).arm)(keys(draws))


@jax.jit
def replay(policy, state, features, arms, rewards):
    """Teach a policy a history. Return its last state, and its scores before each round."""

    def step(state, inputs):
        features, arm, reward = inputs
        choice = jb.Choice(arm, 0.0, True)
        return policy.learn(state, features, choice, reward), policy.scores(state, features)

    return jax.lax.scan(step, state, (features, arms, rewards))


def run_python(code, *args, **env):
    """In a new process, which can import what this one can. A variable set to None is removed."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | env
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)],
        capture_output=True,
        text=True,
        env={name: value for name, value in env.items() if value is not None},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def count_compilations():
    """Yield a list that gains an entry whenever XLA compiles a program of `simulate`."""
    compiled = []

    def listen(event, *_, fun_name="", **__):
        if event.endswith("backend_compile_duration") and re.search(r"marked|\bplay\b", fun_name):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def finite_differences(fn, point, step=1e-5):
    flat, unflatten = ravel_pytree(point)

    def at(vector):
        return float(fn(jax.device_get(unflatten(vector))))

    return unflatten(
        np.array([at(flat + h) - at(flat - h) for h in step * np.eye(len(flat))]) / (2 * step)
    )
