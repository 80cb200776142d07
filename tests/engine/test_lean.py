"""The rewriting of a round for an accelerator changes no value."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandit._core.traces import operations
from jaxbandit._engine.gpu.lean import lean

RUNS = 6


def filling(x, i):
    """A loop whose length differs between runs, and which writes into a large buffer."""

    def turn(carry):
        count, buffer = carry
        return count + 1, lax.dynamic_update_index_in_dim(buffer, buffer[count] + x[0, 0], count, 0)

    return lax.while_loop(lambda carry: carry[0] < i, turn, (jnp.int32(0), jnp.ones(300)))


def doubling(x, i):
    """The same, but the buffer is not only written in parts."""
    start = jnp.int32(0), jnp.ones(300)
    return lax.while_loop(lambda c: c[0] < i, lambda c: (c[0] + 1, 2 * c[1]), start)


CASES = {
    "read": lambda x, i: (lax.dynamic_index_in_dim(x, i), lax.dynamic_index_in_dim(x, i, 1)),
    "write": lambda x, i: lax.dynamic_update_index_in_dim(x, x[:, 0] + 1, i, 1),
    "folds": lambda x, i: (x.sum(), x.max(0), x.min(1), (x > 0).any(0), (x > 0).all(), i.sum()),
    "best": lambda x, i: (x.argmax(0), x.argmin(1), (x > 0).argmax(1)),
    "cumsum": lambda x, i: (x.cumsum(1), (x > 0).cumsum(0), lax.cumsum(x, 0, reverse=True)),
    "reduce": lambda x, i: lax.reduce(jnp.nan_to_num(x[0]), 0.0, lambda a, b: a + b + 0 * a, [0]),
    "products": lambda x, i: (x @ x[0], x[:, 0] @ x, x[0] @ x[1], x @ x.T),
    "long columns": lambda x, i: jnp.tile(x[:, 0], 17) @ jnp.tile(x, (17, 1)),
    "branches": lambda x, i: lax.switch(i, [jnp.sin, jnp.negative, jnp.square], x),
    "platforms": lambda x, i: lax.platform_dependent(x, tpu=jnp.sin, default=jnp.negative),
    "unraised error": lambda x, i: eqx.error_if(x, i > 99, "never"),
    "filling": filling,
    "doubling": doubling,
}


@pytest.mark.parametrize("name", CASES)
@jax.enable_x64(True)
def test_it_gives_what_plain_jax_gives(name):
    """With ties, NaN, infinities, and indices outside the array."""
    x = np.random.default_rng(0).integers(-2, 3, (RUNS, 3, 4)) / 2
    x[1, 1, 2], x[2, 0, 1], x[2, 2, 1], x[3, 2, 3] = np.nan, np.nan, np.nan, -np.inf
    indices = np.int32([0, 1, 2, 3, 9, -9])
    both = jax.jit(jax.vmap(lambda *args: (lean(CASES[name])(*args), CASES[name](*args))))
    for ours, theirs in zip(*map(jax.tree.leaves, both(x, indices)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def batched(fn):
    return list(operations(jax.make_jaxpr(jax.vmap(fn))(np.ones((RUNS, 3, 4)), np.arange(RUNS))))


def test_a_loop_that_writes_a_buffer_in_parts_has_one_condition_for_all_runs():
    """With one for each, `vmap` would select over the whole buffer in every turn."""

    def condition(fn):
        (loop,) = (each for each in batched(fn) if each.primitive.name == "while")
        return loop.params["cond_jaxpr"].out_avals[0].shape

    assert (condition(filling), condition(lean(filling))) == ((RUNS,), ())


def test_a_product_of_matrices_keeps_all_its_digits_on_a_gpu():
    (product,) = (o for o in batched(lean(lambda x, i: x @ x.T)) if "precision" in o.params)
    assert set(product.params["precision"]) == {lax.Precision.HIGHEST}
