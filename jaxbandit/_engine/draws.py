"""Drawing the random numbers of many rounds at once.

A round needs a handful of random numbers, too few to fill a vector register, and drawing them
one round at a time costs more than most policies do. Since they depend on the round's key
alone, we lift them out of the traced round and `vmap` them over a block of rounds. The numbers
are the same, and policies and environments stay plain `jax.random` code.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import is_key, take
from jaxbandit._engine.game import round_key
from jaxbandit._engine.stopping import until_over

# The most random numbers that are drawn at once. So many stay in the first-level cache until their
# rounds read them. Far fewer would not fill the vector registers.
DRAWS_PER_BLOCK = 2048
LOOP_NAME = "rounds"  # By it, the tests and the benchmarks find the loop in a compiled program.


def loop_in_blocks(
    play: Callable[..., Any], keep: Callable[..., Any], key: Array, carry: Any, begin: Any, end: Any
) -> Any:
    """Gives what `job.plain_loop` gives, but draws for a block of rounds at a time."""
    draw, rest = separate_draws(play, key, carry[0], jnp.int32(0))
    per_round = sum(leaf.size for leaf in jax.eval_shape(draw, key))
    size = min(128, max(1, DRAWS_PER_BLOCK // max(1, per_round)))

    def play_block(block: Array, carry: Any) -> Any:
        first = begin + block * size
        # If LLVM sees that these count up, it can spend many seconds on rearranging the hash.
        rounds = lax.optimization_barrier(first + jnp.arange(size, dtype=jnp.int32))
        draws = jax.vmap(lambda t: draw(round_key(key, t)))(rounds)

        def step(i: Array, carry: Any) -> Any:
            position, seen = rest(take(draws, i), carry[0], first + i)
            return position, keep(carry[1], first + i, seen)

        with jax.named_scope(LOOP_NAME):
            return until_over(jnp.int32(0), jnp.minimum(size, end - first), step, carry)

    return until_over(jnp.int32(0), (end - begin - 1) // size + 1, play_block, carry)


def separate_draws(
    fn: Callable[..., Any], key: Array, *args: Any
) -> tuple[Callable[[Array], list[Array]], Callable[..., Any]]:
    """Return `draw` and `rest`, such that `fn(key, *args) == rest(draw(key), *args)`."""
    traced, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(key, *args)
    program = traced.jaxpr
    key_input, *other_inputs = program.invars

    drawn, drawing, remaining = {key_input}, [], []
    for operation in program.eqns:
        inputs = _variables(operation.invars)
        reads_a_key = any(is_key(v.aval) for v in inputs)
        if reads_a_key and drawn.issuperset(inputs) and not operation.effects:
            drawing.append(operation)
            drawn.update(operation.outvars)
        else:
            remaining.append(operation)
    needed = [v for operation in remaining for v in operation.invars] + list(program.outvars)
    handed_over = list(dict.fromkeys(v for v in _variables(needed) if v in drawn))

    def evaluate(operations: list[Any], inputs: list[Any], outputs: Any, *values: Any) -> Any:
        part = program.replace(
            eqns=operations,
            invars=inputs,
            outvars=outputs,
            debug_info=program.debug_info.with_unknown_names(),
        )
        return jax.core.eval_jaxpr(part, traced.consts, *values)

    def draw(key: Array) -> list[Array]:
        return evaluate(drawing, [key_input], handed_over, key)

    def rest(draws: list[Array], *args: Any) -> Any:
        inputs, values = handed_over + other_inputs, draws + jax.tree.leaves(args)
        results = evaluate(remaining, inputs, program.outvars, *values)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return draw, rest


def _variables(atoms: Any) -> list[Any]:
    from jax.extend.core import Literal

    return [atom for atom in atoms if not isinstance(atom, Literal)]
