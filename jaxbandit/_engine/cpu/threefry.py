"""JAX's default random numbers, bit for bit, but several times faster on a CPU.

On a CPU, JAX computes the Threefry hash in a loop, which keeps XLA from fusing and vectorising
it. This is the same hash written out (Salmon, Moraes, Dror and Shaw, 2011).
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._engine.draws import loop_in_blocks
from jaxbandit._engine.jax_settings import is_set

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
# The newest JAX whose bits the tests have compared with ours. With a newer one, the first call
# compares them itself, at the cost of a small compilation.
_LAST_KNOWN_JAX = 0, 12, 2


def loop_unrolled(play: Any, keep: Any, key: Array, *rest: Any) -> Any:
    """`loop_in_blocks` with the unrolled hash.

    There is no such form of `plain_loop`: on one number at a time, the unrolled hash would take XLA
    too long to compile.
    """
    return loop_in_blocks(play, keep, unrolled(key), *rest)


def unrolled(key: Array) -> Array:
    """A key that gives the same draws as `key`, a Threefry key."""
    partitionable = is_set("threefry_partitionable", default=True)
    known = partitionable and jax.__version_info__ <= _LAST_KNOWN_JAX
    if not (known or _agrees_with_jax(partitionable)):
        raise NotImplementedError("JAX derives its numbers from the hash in another way")
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_implementation())


@functools.cache
def _agrees_with_jax(partitionable: bool) -> bool:
    """Whether our hash gives JAX's bits, after a fold and a split. A difference would be silent."""

    def theirs(words: Array) -> Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), 5)
        return jax.random.bits(jax.random.split(key)[1], (3,), jnp.uint32)

    words = key = np.array([3, 7], np.uint32)
    for counter in ([5], [1], [0, 1, 2]):  # In NumPy, which has nothing to compile.
        key = np.stack(_rounds(key.reshape(2, 1), np.array(counter, np.uint32)))
    return np.array_equal(jax.jit(theirs).lower(words).compile()(words), key[0] ^ key[1])


@functools.cache
def _implementation() -> Any:
    from jax.extend.random import define_prng_impl

    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
        split=lambda key, shape: jnp.stack(_hash(key, _counters(shape)), axis=-1),
        fold_in=lambda key, data: jnp.stack(_hash(key, jnp.asarray(data, jnp.uint32))),
        random_bits=_random_bits,
        name="unrolled_threefry2x32",
        tag="ufry",
    )


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    high, low = _hash(key, _counters(shape))
    if width == 64:
        return high.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)
    return (high ^ low).astype(f"uint{width}")


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _rounds(key: Any, counter: Any) -> tuple[Array, Array]:
    """The 20 rounds of Threefry-2x32, for a counter whose high word is 0."""
    schedule = key[0], key[1], key[0] ^ key[1] ^ np.uint32(_PARITY)
    a, b = schedule[0], counter + schedule[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = a ^ (b << np.uint32(bits) | b >> np.uint32(32 - bits))
        a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + np.uint32(group))
    return a, b


_hash = jax.jit(_rounds)
