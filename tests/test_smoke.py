"""A short pass over the whole product. `make test-versions` runs it on the oldest and newest."""

import json
import logging

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit._engine.cpu import threefry

pytestmark = pytest.mark.slow


def test_simulate_sweep_report_and_store(tmp_path, caplog):
    loss = jb.losses.Expectile(0.1)

    def build(sigma):
        env = jb.envs.random_linear(loss, dim=3, arms=4, noise_scale=lambda x: 0.3 + x[0] / 10)
        return {"exact": jb.ConvexLinUCB(loss, sigma=sigma, reg=0.1), "chance": jb.Uniform()}, env

    with caplog.at_level(logging.INFO, "jaxbandit"):
        results = jb.sweep(build, {"sigma": [0.01, 0.05]}, 300, 8, out=tmp_path / "sweep")
    assert jax.default_backend() != "cpu" or not caplog.records, "a shortcut no longer applies"
    assert all(all(job.values()) for job in traces(tmp_path / "sweep")), "traces are unreadable"
    table = jb.summary(results.sel(sigma=0.01))
    assert table["mean"]["exact"] < table["mean"]["chance"] / 4
    jb.plot_regret(results.sel(sigma=0.01), Figure().subplots()).figure.savefig(tmp_path / "a.png")
    jb.save(results, tmp_path / "results.nc")
    assert jb.load(tmp_path / "results.nc").equals(jb.load(tmp_path / "sweep"))


def test_the_unrolled_generator_gives_the_bits_of_this_jax():
    assert threefry._agrees_with_jax(partitionable=True)


def traces(folder):
    return [job["traces"] for job in json.loads((folder / "sweep.json").read_text())["jobs"]]


def test_fit_differentiate_and_keep_a_state(tmp_path):
    result = jb.fit(jb.losses.Expectile(0.1), [[1.0], [1.0]], [0, 10], 1e-6, solver="lbfgs")
    assert result.theta[0] == pytest.approx(1, abs=1e-4)

    def build(learning_rate):
        return jb.Exp3(learning_rate=learning_rate), jb.envs.Bernoulli([0.1, 0.9])

    tuned = jb.tune(build, {"learning_rate": 0.02}, jax.random.key(0), 30, 64, 5)
    assert tuned.params["learning_rate"] > 0.02
    state = jb.rollout(*build(0.1), jax.random.key(0), 30).state
    jb.save_state(tmp_path / "state", build(0.1)[0], state)
    loaded = jb.load_state(tmp_path / "state", build(0.1)[0], jb.Spec(2, 2, 30))
    jax.tree.map(np.testing.assert_array_equal, loaded, state)
