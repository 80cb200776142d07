"""optax's optimisers, wrappers and labels work as they do in a loop of one's own."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb

MEAN, SPEC = jb.losses.Mean(), jb.Spec(arms=2, dim=2, horizon=8)
NET = eqx.nn.MLP(2, "scalar", 3, 1, jnp.tanh, key=jax.random.key(0))
PARAMS = eqx.filter(NET, eqx.is_array)
LABELS = jax.tree.map(lambda a: "weight" if a.ndim == 2 else "bias", PARAMS)
GROUPS = {"weight": optax.sgd(0.1), "bias": optax.set_to_zero()}
PARTITION = optax.partition(GROUPS, lambda _: LABELS)
XS, YS = np.random.default_rng(0).normal(size=(4, 2)), np.arange(4.0)

# Each with the optimiser that a plain loop needs, where that is another.
OPTIMIZERS = {
    "multi_steps": (optax.MultiSteps(optax.adam(0.1), 2),),
    "labels": (optax.chain(optax.identity(), optax.partition(GROUPS, LABELS)), PARTITION),
    "line_search": (optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),),
}
CASES = [
    name if name == "labels" else pytest.param(name, marks=pytest.mark.slow) for name in OPTIMIZERS
]


def trained_by_hand(optimizer):
    def step(carry, sample):
        def loss(params):
            return (eqx.combine(params, NET)(sample[0]) - sample[1]) ** 2 / 2

        value, grad = jax.value_and_grad(loss)(carry[0])
        updates, state = optimizer.update(
            grad, carry[1], carry[0], value=value, grad=grad, value_fn=loss
        )
        return (eqx.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (PARAMS, optimizer.init(PARAMS)), (XS, YS))[0][0]


@pytest.mark.parametrize("name", CASES)
def test_gradient_trains_as_a_plain_loop_does_and_its_state_is_saved_whole(name, tmp_path):
    gradient = jb.estimators.Gradient(MEAN, NET, OPTIMIZERS[name][0], replay=0)
    state, _ = jax.lax.scan(
        lambda state, sample: (gradient.update(state, *sample), None),
        gradient.start(SPEC),
        (XS, YS),
    )
    ours, theirs = eqx.filter(state.model, eqx.is_array), trained_by_hand(OPTIMIZERS[name][-1])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)
    jb.save_state(tmp_path / "state", gradient, state)
    loaded = jb.load_state(tmp_path / "state", gradient, SPEC)
    jax.tree.map(np.testing.assert_array_equal, loaded, state)


@pytest.mark.slow
def test_square_cb_accumulates_gradients_and_freezes_what_is_labelled():
    optimizer = optax.MultiSteps(optax.partition(GROUPS, LABELS), 2)
    record = {
        "bias": lambda state, _: state.model.layers[0].bias[0],
        "weight": lambda state, _: state.model.layers[0].weight[0, 0],
    }
    policy = jb.SquareCB(MEAN, model=NET, optimizer=optimizer)
    run = jb.simulate(policy, jb.envs.Gaussian([1.0, 2.0]), 8, 1, record=record).squeeze()
    assert (run.bias == NET.layers[0].bias[0].item()).all()
    assert not np.diff(run.weight)[1::2].any()
    assert np.diff(run.weight)[::2].any()


class Cooling(eqx.Module):
    fixed: float
    free: float


@pytest.mark.slow
def test_tune_takes_labels_in_the_form_of_its_parameters():
    def build(params):
        return jb.Softmax(jb.UCB(), params.fixed * params.free), jb.envs.Bernoulli([0.1, 0.9])

    optimizer = optax.MultiSteps(optax.partition(GROUPS, Cooling("bias", "weight")), 2)
    curve = jb.tune(build, Cooling(1.0, 1.0), jax.random.key(0), 10, 50, 4, optimizer).curve
    assert curve.fixed.tolist() == [1] * 4
    assert curve.free[0] == curve.free[1] > curve.free[2] == curve.free[3]


def test_an_optimizer_that_keeps_its_sums_in_float32_works_in_float64():
    line = eqx.nn.Linear(1, "scalar", use_bias=False, key=jax.random.key(0))
    optimizer = optax.MultiSteps(optax.sgd(1.0), 2)
    with jax.enable_x64(True):
        policy = jb.SquareCB(jb.losses.Mean(), model=line, optimizer=optimizer, replay=0)
        env = jb.envs.Scripted(np.ones((2, 1, 1)), [[2.0], [4.0]])
        state = jb.rollout(policy, env, jax.random.key(0), 2).state
    assert state.model.weight.item() == pytest.approx(3, rel=1e-6)  # One step to their mean.
