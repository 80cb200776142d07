"""Derivatives of `fit`, `risk` and `rollout`, against finite differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from catalogue import LINEAR_POLICIES
from helpers import finite_differences, in_pairs, keys
from jaxbandit.losses import Entropic, Expectile

pytestmark = pytest.mark.usefixtures("x64")
LOSSES = pytest.mark.parametrize(("kind", "level"), [(Expectile, 0.2), (Entropic, -0.7)])
RNG = np.random.default_rng(0)
DATA = {"X": RNG.normal(size=(8, 2)), "y": RNG.normal(size=8), "weights": 0.5 + RNG.random(8)}


def assert_matches(gradient, fn, point):
    expected = finite_differences(fn, point)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-7), gradient, expected)


@pytest.mark.parametrize(("kind", "solver"), in_pairs([Expectile, Entropic], ["newton", "lbfgs"]))
def test_fit_has_implicit_gradients(kind, solver):
    @jax.jit
    @jax.value_and_grad
    def both(point):
        data = {name: point[name] for name in (*DATA, "reg")}
        return jb.fit(kind(point["level"]), solver=solver, **data).theta @ jnp.array([1.0, -2.0])

    point = DATA | {"reg": np.array(0.4), "level": np.array(0.2 if kind is Expectile else -0.7)}
    assert_matches(both(point)[1], lambda point: both(point)[0], point)


@LOSSES
def test_risk_has_implicit_gradients(kind, level):
    fn = jax.jit(lambda point: jb.risk(kind(point["level"]), point["y"], point["weights"]))
    point = {"level": level, "y": DATA["y"], "weights": DATA["weights"]}
    assert_matches(jax.grad(fn)(point), fn, point)


@pytest.mark.slow
def test_a_sample_without_weight_has_a_gradient_in_its_weight_and_none_that_overflows():
    def fitted(weights):
        return jb.fit(jb.losses.Mean(), [[1.0], [1.0]], [2.0, 4.0], 1.0, weights).theta[0]

    def mean(weights):
        return jb.risk(jb.losses.Mean(), [2.0, 4.0], weights)

    weights = jnp.array([1.0, 0.0])
    np.testing.assert_allclose(jax.grad(fitted)(weights), [0.5, 1.5])
    np.testing.assert_allclose(jax.grad(mean)(weights), [0, 2], atol=1e-12)
    in_gamma = jax.grad(
        lambda g: jb.fit(Entropic(g), [[1.0], [1.0]], [2.0, 1e6], 1.0, weights).theta[0]
    )
    assert np.isfinite(in_gamma(1.0))


POLICIES = {
    "linucb": jb.LinUCB(per_arm=True),
    "exact": LINEAR_POLICIES["exact"],
    "lazy": dataclasses.replace(LINEAR_POLICIES["lazy"], per_arm=True),
    "ogd": LINEAR_POLICIES["ogd"],
    "summary": jb.ConvexLinUCB(Entropic(-0.5), kappa=1, projection=jb.projections.Ball(0.3)),
}


@pytest.mark.parametrize(("name", "mode"), in_pairs(POLICIES, ["forward", "reverse"]))
def test_rollout_differentiates_both_ways_under_jit_and_vmap(name, mode):
    features = np.array([[1.0, 0.0], [0.3, 0.8], [0.0, 0.0]])

    def last_scores(point, key):
        # The warm-up fixes the choices, so that a finite difference cannot step across one.
        policy = dataclasses.replace(POLICIES[name], reg=point["reg"], warmup=100)
        if name != "linucb":
            loss = type(policy.loss)(point["level"] * jax.tree.leaves(policy.loss)[0])
            policy = dataclasses.replace(policy, loss=loss)
        env = jb.envs.Linear(point["theta"], features, jb.envs.GaussianNoise(Expectile(0.2)))
        return policy.scores(jb.rollout(policy, env, key, 289).state, features).sum()

    def fn(point):
        return jax.vmap(last_scores, (None, 0))(point, keys(2)).sum()

    differentiate = jax.jacfwd if mode == "forward" else jax.grad
    both = jax.jit(differentiate(lambda point: (fn(point),) * 2, has_aux=True))
    point = {"reg": np.array(0.5), "level": np.array(1.0), "theta": np.array([0.5, 0.2])}
    assert_matches(both(point)[0], lambda point: both(point)[1], point)


@pytest.mark.slow
def test_reverse_mode_does_not_store_the_history_of_every_round():
    def temporary_bytes(horizon):
        def fn(scale):
            policy = jb.ConvexLinUCB(Entropic(0.1), kappa=1)
            env = jb.envs.random_linear(policy.loss, dim=2, noise_scale=scale)
            return jb.rollout(policy, env, keys(1)[0], horizon).state.theta.sum()

        return jax.jit(jax.grad(fn)).lower(1.0).compile().memory_analysis().temp_size_in_bytes

    horizon = 10_000
    assert 0 < temporary_bytes(horizon) < horizon**2 * 8 / 10  # A tenth of T² rewards alone.
