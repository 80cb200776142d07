"""Reading a traced function: its operations, and which of its inputs each result depends on."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxbandit._core.pytrees import is_key

DRAW, SCORE = "jaxbandit_draw", "jaxbandit_score"  # The names that `with_density` leaves.
_STEPS = {"lt", "le", "gt", "ge", "argmax", "argmin", "floor", "ceil", "round", "sign", "le_to"}
_STEPS |= {"lt_to", "rem", "top_k"}


def operations(program: Any) -> Iterator[Any]:
    """Every operation of a traced function, with those in its loops, branches and calls."""
    for operation in program.eqns:
        yield operation
        yield from inner_operations(operation)


def inner_operations(operation: Any) -> Iterator[Any]:
    for part in jax.tree.leaves(list(operation.params.values())):
        if hasattr(part, "eqns"):
            yield from operations(part)


def name_given_by(operation: Any) -> str | None:
    return operation.params["name"] if operation.primitive.name == "name" else None


def as_pure(fn: Callable[..., Any], *like: Any) -> tuple[Callable[..., Any], list[Any]]:
    """`fn` with all the arrays that it closes over as its first argument, and those arrays."""
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*like)
    program, structure = traced.jaxpr, jax.tree.structure(shapes)

    def pure(used: list[Any], *args: Any) -> Any:
        results = jax.core.eval_jaxpr(program, used, *jax.tree.leaves(args))
        return jax.tree.unflatten(structure, results)

    return pure, list(traced.consts)


def reaching(fn: Callable[[], Any]) -> list[Any]:
    """The arrays from outside that `fn`'s result depends on, except through a declared draw."""
    used, result, _ = _flow_of(fn, heeds_stops=False)
    return _among(used, result.sources)


def moving_a_jump(fn: Callable[[], Any]) -> tuple[list[Any], list[Any]]:
    """The arrays from outside that `fn` sets against a random number, as in `uniform < p`.

    The first list surely moves a jump. For the second, that random number also reaches the result
    by a smooth path, so the pieces may join, as they do in `where(x > 0, x, 0)`.
    """
    used, result, steps = _flow_of(fn, heeds_stops=True)
    sure: set[Any] = set()
    doubtful: set[Any] = set()
    for step in (each for each in result.sources if isinstance(each, _Step)):
        if draws := {each for each in steps[step] if isinstance(each, _Draw)}:
            (doubtful if draws & result.smooth else sure).update(steps[step])
    return _among(used, sure), _among(used, doubtful)


class _Draw:
    """Stands for the numbers that one operation makes of a key."""


class _Step:
    """Stands for one operation whose result jumps."""


class _Flow(NamedTuple):
    """What a value depends on: places among the outside arrays, draws and steps."""

    sources: frozenset[Any] = frozenset()
    smooth: frozenset[Any] = frozenset()  # Those that reach it without passing a step.

    @classmethod
    def of(cls, source: Any) -> "_Flow":
        return cls(frozenset([source]), frozenset([source]))


def _joined(flows: list[_Flow]) -> _Flow:
    return _Flow(*(frozenset().union(*sets) for sets in zip(_Flow(), *flows, strict=True)))


def _among(used: list[Any], sources: Any) -> list[Any]:
    return [array for place, array in enumerate(used) if place in sources]


def _flow_of(fn: Callable[[], Any], heeds_stops: bool) -> tuple[list[Any], _Flow, Any]:
    """Also what enters each step. Nothing is followed through a declared draw."""
    traced, steps = jax.make_jaxpr(fn)(), {}

    def through(operation: Any, flow: _Flow) -> _Flow:
        if name_given_by(operation) == DRAW:
            return _Flow.of(_Draw())
        if heeds_stops and operation.primitive.name == "stop_gradient":
            return _Flow(*(frozenset(s for s in part if not isinstance(s, int)) for part in flow))
        results = [each.aval for each in operation.outvars]
        if any(is_key(each.aval) for each in operation.invars) and not all(map(is_key, results)):
            flow = _joined([flow, _Flow.of(_Draw())])
        if not _jumps(operation):
            return flow
        steps[step := _Step()] = flow.sources
        holds_floats = any(jnp.issubdtype(each.dtype, jnp.floating) for each in results)
        may_pass = holds_floats and operation.primitive.name not in _STEPS
        return _Flow(flow.sources | {step}, flow.smooth if may_pass else frozenset())

    def follow(program: Any, known: dict[Any, _Flow]) -> list[_Flow]:
        def read(atoms: Any) -> list[_Flow]:
            return [_Flow() if hasattr(a, "val") else known.get(a, _Flow()) for a in atoms]

        for operation in program.eqns:
            inputs = read(operation.invars)
            if operation.primitive.name == "jit":
                inner = operation.params["jaxpr"].jaxpr
                results = follow(inner, dict(zip(inner.invars, inputs, strict=True)))
            else:
                results = [through(operation, _joined(inputs))] * len(operation.outvars)
            known.update(zip(operation.outvars, results, strict=True))
        return read(program.outvars)

    first = {variable: _Flow.of(place) for place, variable in enumerate(traced.jaxpr.constvars)}
    return list(traced.consts), _joined(follow(traced.jaxpr, first)), steps


def _jumps(operation: Any) -> bool:
    name = operation.primitive.name
    if name.startswith("custom_"):  # Its author has said what its derivative is.
        return False
    if name == "convert_element_type":
        before, after = (each[0].aval.dtype for each in (operation.invars, operation.outvars))
        return jnp.issubdtype(before, jnp.floating) and not jnp.issubdtype(after, jnp.inexact)
    return name in _STEPS or any(map(_jumps, inner_operations(operation)))
