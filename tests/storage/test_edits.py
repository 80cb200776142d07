"""A state is refused when its functions compute something else, and only then."""

import json
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit.losses import from_function

SPEC = jb.Spec(2, 2, 5)
NET = eqx.nn.MLP(2, "scalar", 2, 1, jnp.tanh, key=jax.random.key(0))
LABELS = jax.tree.map(lambda a: str(a.ndim), eqx.filter(NET, eqx.is_array))


class Holder(eqx.Module):
    """A user's estimator, which is no subclass of ours."""

    part: object

    def start(self, spec):
        return np.zeros(spec.dim)


def reloaded(tmp_path, before, after):
    jb.save_state(tmp_path / "state", before, before.start(SPEC))
    return jb.load_state(tmp_path / "state", after, SPEC)


def own_loss(formula):
    class Mine(jb.losses.Loss):
        def __call__(self, y, xi):
            return formula(y - xi)

    return Mine()


def network(activation):
    return lambda key: eqx.nn.MLP(40, "scalar", 2, 1, activation, key=key)


def slow(*values, id):
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


def decaying(steps):
    return optax.sgd(optax.piecewise_constant_schedule(0.1, {steps: 0.5}))


def clipped(norm):
    return optax.chain(optax.clip_by_global_norm(norm), optax.adam(0.1))


def grouped(rate):
    groups = {"1": optax.sgd(rate), "2": optax.sgd(0.1)}
    return {"model": NET, "optimizer": optax.partition(groups, LABELS)}


EDITS = [
    pytest.param(lambda p: own_loss(lambda r: jnp.abs(r) ** p), 2, 2.01, id="loss"),
    pytest.param(optax.adam, 1e-3, 1.1e-3, id="rate"),
    slow(network, jnp.tanh, jnp.sin, id="activation"),
    pytest.param(lambda n: lambda x: x / jnp.linalg.norm(x, [n][0]), 1, 2, id="projection"),
    slow(lambda d: own_loss(lambda r: optax.huber_loss(r, delta=d)), 5e3, 6e3, id="far_threshold"),
    slow(lambda f: jb.risks.from_function(lambda y, w: w @ f(y)), jnp.tanh, jnp.arctan, id="risk"),
    slow(decaying, 100, 101, id="early_step"),
    slow(decaying, 10**6, 11 * 10**5, id="late_step"),
    slow(clipped, 1.0, 2.0, id="clipping"),
    slow(lambda decay: optax.adamw(0.1, weight_decay=decay), 1e-4, 2e-4, id="weight_decay"),
    slow(lambda eps: optax.adam(0.1, eps=eps), 1e-8, 1e-7, id="epsilon"),
    slow(lambda rate: optax.MultiSteps(optax.sgd(rate), 4), 0.1, 0.2, id="multi_steps"),
    slow(grouped, 1e-6, 2e-6, id="one_group"),
]


@pytest.mark.parametrize(("make", "before", "after"), EDITS)
def test_an_edit_is_refused(make, before, after, tmp_path):
    reloaded(tmp_path, Holder(make(before)), Holder(make(before)))
    with pytest.raises(ValueError, match=r"policy\.part.* gives other numbers than it did"):
        jb.load_state(tmp_path / "state", Holder(make(after)), SPEC)


def test_our_policies_notice_an_edit_to_their_loss(tmp_path):
    before, after = (jb.DirichletThompson(own_loss(f)) for f in (jnp.square, jnp.cosh))
    with pytest.raises(ValueError, match=r"policy\.risk gives other numbers"):
        reloaded(tmp_path, before, after)


def test_an_edit_that_changes_nothing_is_not_refused(tmp_path):
    half = 0.5

    def naive(y, xi):
        return jnp.log(1 + jnp.exp(xi - y)) + half * (y * y - 2 * y * xi + xi * xi)

    def careful(y, xi):
        return jax.nn.softplus(xi - y) + (y - xi) ** 2 / 2

    before = from_function(naive), optax.sgd(0.1)
    after = from_function(careful), optax.chain(optax.scale(0.2), optax.scale(-0.5))
    reloaded(tmp_path, Holder(before), Holder(after))


def test_a_models_first_weights_may_be_rounded_otherwise(tmp_path):
    def model(factor):
        line = eqx.nn.Linear(70, 1, key=jax.random.key(0))
        return Holder(jax.tree.map(lambda a: np.array(a) * np.float32(factor), line))

    reloaded(tmp_path, model(1), model(1 + 2e-7))
    with pytest.raises(ValueError, match="other numbers"):
        jb.load_state(tmp_path / "state", model(1.1), SPEC)


def test_code_that_no_probe_fits_and_older_files_are_known_by_what_they_read(tmp_path):
    def of_three(scale):
        return Holder(lambda a, b, c: scale)

    def of_one(scale):
        return Holder(lambda a: scale * a)

    with pytest.raises(ValueError, match=r"scale was 1\.0, and is now 2\.0"):
        reloaded(tmp_path, of_three(1.0), of_three(2.0))

    jb.save_state(path := tmp_path / "state.npz", of_one(1.0), np.ones(2))
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].item())
    del header["probes"]
    np.savez(path, **arrays | {"header": json.dumps(header)})
    assert jb.load_state(path, of_one(1.0), SPEC).tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"scale was 1\.0, and is now 2\.0"):
        jb.load_state(path, of_one(2.0), SPEC)


def test_the_probes_are_those_of_the_format(tmp_path):
    """If these inputs moved, every stored state would be refused."""
    jb.save_state(path := tmp_path / "state", Holder([own_loss(jnp.square), optax.sgd(0.1)]), ())
    loss, sgd = json.loads(np.load(path)["header"].item())["probes"].values()
    sizes = np.geomspace(1.1e-3, 1.3e6, 16)
    r = np.subtract.outer([-700, -6, -0.3, 0, 0.02, 0.6, 1, 4, 90, 2e4], [*-sizes, *sizes])
    np.testing.assert_allclose(loss, [*r**2, *-2 * r])
    steps = np.arange(4096)
    slopes = np.exp(np.outer([0.5, 8], np.sin(1 + 1.7 * steps**1.5))) * np.where(steps < 4, 1e-8, 1)
    expected = [[*moves[:8], *moves.reshape(16, -1).sum(1)] for moves in -0.4 * slopes]
    np.testing.assert_allclose(sgd, expected, rtol=1e-6)


@pytest.mark.slow
def test_a_state_opens_in_another_process(tmp_path):
    code = """
import sys, equinox as eqx, jax.numpy as jnp, optax, jaxbandit as jb
loss = jb.losses.from_function(lambda y, xi: jnp.cosh(y - xi))
optimizer = optax.MultiSteps(optax.adam(optax.cosine_decay_schedule(0.1, 999)), 2)
model = lambda key: eqx.nn.Linear(2, 1, key=key)
policy = jb.SquareCB(loss, model=model, optimizer=optimizer)
"""
    save = "jb.save_state(sys.argv[1], policy, policy.start(jb.Spec(2, 2, 5)))"
    subprocess.run([sys.executable, "-c", code + save, tmp_path / "state"], check=True)
    exec(code, here := {})
    jb.load_state(tmp_path / "state", here["policy"], SPEC)
    exec(code.replace("999", "1200"), here)
    with pytest.raises(ValueError, match=r"policy\.optimizer gives other numbers"):
        jb.load_state(tmp_path / "state", here["policy"], SPEC)
