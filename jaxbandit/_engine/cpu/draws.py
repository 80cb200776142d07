"""Drawing the random numbers of many rounds at once.

A round needs a handful of random numbers, too few to fill a vector register, and drawing them
one round at a time costs more than most policies do. Since they depend on the round's key
alone, we lift them out of the traced round and `vmap` them over a block of rounds. The numbers
are the same, and policies and environments stay plain `jax.random` code.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import Literal

from jaxbandit._core.pytrees import is_key


def separate_draws(
    fn: Callable[..., Any], key: Array, *args: Any
) -> tuple[Callable[[Array], list[Array]], Callable[..., Any]]:
    """Return `draw` and `rest`, such that `fn(key, *args) == rest(draw(key), *args)`."""
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(key, *args)
    program = traced.jaxpr
    key_input, *other_inputs = program.invars

    drawn, drawing, remaining = {key_input}, [], []
    for operation in program.eqns:
        inputs = _variables(operation.invars)
        if (
            drawn.issuperset(inputs)
            and any(is_key(v.aval) for v in inputs)
            and not operation.effects
        ):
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
    return [atom for atom in atoms if not isinstance(atom, Literal)]
