"""Rewriting the small operations of a round so that XLA can fuse them.

Over many runs, an index into a small array becomes a gather or a scatter, and a short sum becomes a
reduction. On an accelerator each ends a fusion, and so costs a kernel, and a branch costs a wait.
Here they become entrywise arithmetic and selections. This works on the traced round, so policies
and environments, a user's too, stay plain JAX.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core.pytrees import is_key
from jaxbandit._core.rarely import most_of_any_run
from jaxbandit._core.traces import operations

# The longest axis that is written out. Longer ones would take long to compile, and gain little.
_SHORT = 16
# The most entries of an array that may be read or written whole, where a part of it would do.
_SMALL = 256
_WARP = 32  # The threads that a GPU runs as one.
_LOOPS = "while", "scan"
# Calls that only mark a function for differentiation or compilation, and their traced bodies.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def lean(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, for one run, with its small operations rewritten. It cannot be differentiated."""

    def rewritten(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
        results = _evaluate(traced, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def has_loop(branches: Any) -> bool:
    return any(op.primitive.name in _LOOPS for branch in branches for op in operations(branch))


def _evaluate(traced: Any, *values: Any, instead: Any = None) -> list[Any]:
    """`instead` has rules for single operations, by their first result."""
    program = traced.jaxpr
    known = dict(zip([*program.constvars, *program.invars], [*traced.consts, *values], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    for operation in program.eqns:
        primitive, inputs, settings = operation.primitive, read(operation.invars), operation.params
        if primitive.name in _CALLS:
            results: Any = _evaluate(settings[_CALLS[primitive.name]], *inputs)
        else:
            own = [instead[result] for result in operation.outvars if result in (instead or ())]
            rule = own[0] if own else _RULES.get(primitive.name)
            results = rule and rule(*inputs, **settings)
        if results is None:
            results = primitive.bind(*inputs, **settings)
        results = results if primitive.multiple_results else [results]
        known.update(zip(operation.outvars, results, strict=True))
    return read(program.outvars)


# Each rule takes the inputs and settings of an operation. It gives the result, or None to keep it.


def _read(array: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array | None:
    axis = _indexed_axis(array, slice_sizes)
    if axis is None or (rows := _entries(array, [axis])) is None:
        return None
    result = rows[0]
    for index, row in enumerate(rows[1:], 1):
        result = jnp.where(starts[axis] >= index, row, result)
    return result.reshape(slice_sizes)


def _write(array: Array, row: Array, *starts: Array) -> Array | None:
    if (axis := _indexed_axis(array, jnp.shape(row))) is None or array.size > _SMALL:
        return None
    index = jnp.clip(starts[axis], 0, array.shape[axis] - 1)
    return jnp.where(lax.broadcasted_iota(index.dtype, array.shape, axis) == index, row, array)


def _indexed_axis(array: Array, sizes: tuple[int, ...]) -> int | None:
    """The one axis in which a part of these sizes is a single row of the array."""
    axes = [axis for axis, size in enumerate(sizes) if size != array.shape[axis]]
    return axes[0] if len(axes) == 1 and sizes[axes[0]] == 1 and not is_key(array) else None


def _entries(array: Array, axes: Any) -> list[Array] | None:
    """The slices that a reduction over these axes combines, if they are few and small."""
    count = math.prod(jnp.shape(array)[axis] for axis in axes)
    if not 0 < count <= _SHORT or jnp.size(array) > _SMALL:
        return None
    entries = [array]
    for axis in sorted(axes, reverse=True):
        entries = [row for entry in entries for row in _unstacked(entry, axis)]
    return entries


def _unstacked(array: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis])]


def _fold(combine: Callable[..., Array], array: Array, *, axes: Any, **_: Any) -> Array | None:
    entries = _entries(array, axes)
    return None if entries is None else functools.reduce(combine, entries)


def _sum(array: Array, *, axes: Any, **_: Any) -> Array | None:
    if len(axes) != 1 or axes[0] == array.ndim - 1 or not _WARP <= array.shape[axes[0]] <= _SMALL:
        return _fold(lax.add, array, axes=axes)
    # To sum long columns, XLA would transpose the array in every round. Short pieces it reads as
    # they lie.
    pieces = jnp.array_split(array, math.ceil(array.shape[axes[0]] / (_WARP - 1)), axes[0])
    return functools.reduce(lax.add, (jnp.sum(piece, axes, array.dtype) for piece in pieces))


def _reduce(*inputs: Array, jaxpr: Any, dimensions: Any, **_: Any) -> list[Array] | None:
    if len(inputs) != 2 or (entries := _entries(inputs[0], dimensions)) is None:
        return None
    if entries[0].ndim:  # Its function is traced for single numbers.
        return None
    return [functools.reduce(lambda a, b: _evaluate(jaxpr, a, b)[0], entries, inputs[1])]


def _first_best(beats: Any, array: Array, *, axes: Any, index_dtype: Any) -> Array | None:
    if (entries := _entries(array, axes)) is None:
        return None
    best, place = entries[0], jnp.zeros(entries[0].shape, index_dtype)
    for index, entry in enumerate(entries[1:], 1):
        better = beats(entry, best) | ((entry != entry) & (best == best))  # The first NaN wins.
        best, place = jnp.where(better, entry, best), jnp.where(better, index, place)
    return place


def _running_sum(array: Array, *, axis: int, reverse: bool) -> Array | None:
    if reverse or (entries := _entries(array, [axis])) is None:
        return None
    places, total = lax.broadcasted_iota(jnp.int32, array.shape, axis), jnp.zeros_like(array)
    for index, entry in enumerate(entries):
        total += jnp.where(places >= index, jnp.expand_dims(entry, axis), 0)
    return total


def _product(a: Array, b: Array, **settings: Any) -> Array:
    (left, right), batches = settings["dimension_numbers"]
    plain = len(left) == 1 and not any(batches) and jnp.issubdtype(a.dtype, jnp.floating)
    plain &= a.dtype == b.dtype and settings["preferred_element_type"] in (None, a.dtype)
    if plain and 1 in (a.ndim, b.ndim):
        vector, array, axes = (a, b, right) if a.ndim == 1 else (b, a, left)
        terms = array * lax.broadcast_in_dim(vector, array.shape, axes)
        total = _sum(terms, axes=axes)
        return jnp.sum(terms, axes) if total is None else total
    # By default a GPU keeps three digits of float32, and a network would learn otherwise there.
    precision = settings["precision"] or (lax.Precision.HIGHEST,) * 2
    return lax.dot_general_p.bind(a, b, **settings | {"precision": precision})


def _branch(index: Array, *inputs: Any, branches: Any, **settings: Any) -> list[Any]:
    functions = [functools.partial(_evaluate, branch) for branch in branches]
    if platforms := settings.get("branches_platforms"):  # It is decided during compilation.
        by_name: dict[Any, Any] = {}
        for names, branch, function in zip(platforms, branches, functions, strict=True):
            unchanged = functools.partial(jax.core.eval_jaxpr, branch.jaxpr, branch.consts)
            by_name |= {name: unchanged if name == "cpu" else function for name in names or [None]}
        return lax.platform_dependent(*inputs, default=by_name.pop(None, None), **by_name)
    inside = [op for branch in branches for op in operations(branch)]
    made = [*(result.aval for op in inside for result in op.outvars), *branches[0].out_avals]
    large = any(each.size > _SMALL or is_key(each) for each in made)
    # A call back to Python may raise an error, as `eqx.error_if` does, so it must stay guarded.
    acts = any(op.effects or "callback" in op.primitive.name for op in inside)
    if large or acts or has_loop(branches):
        return lax.switch(index, functions, *inputs)
    results = zip(*(function(*inputs) for function in functions), strict=True)
    return [lax.select_n(index, *cases) for cases in results]


def _loop(
    *inputs: Any, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> list[Any]:
    """Under `vmap`, a loop keeps a run that has finished as it is by copying its whole carry.

    For a buffer of which a turn writes only parts, it is enough to write the old parts back.
    """
    count = cond_nconsts + body_nconsts
    start = list(inputs[count:])
    body = jax.make_jaxpr(functools.partial(_evaluate, body_jaxpr, *inputs[cond_nconsts:count]))
    traced = body(*start)
    chains = [_writes_to(traced.jaxpr, place) for place in range(len(start))]

    def goes_on(carry: list[Any]) -> Array:
        return _evaluate(cond_jaxpr, *inputs[:cond_nconsts], *carry)[0]

    def turn(carry: list[Any]) -> list[Any]:
        active = goes_on(carry)

        def write(array: Array, part: Array, *starts: Array) -> Array:
            old = lax.dynamic_slice(array, starts, part.shape)
            return lax.dynamic_update_slice(array, jnp.where(active, part, old), starts)

        after = _evaluate(traced, *carry, instead={v: write for chain in chains for v in chain})
        parts = zip(chains, after, carry, strict=True)
        return [new if chain else lax.select(active, new, old) for chain, new, old in parts]

    if not any(chains):
        return lax.while_loop(goes_on, lambda carry: _evaluate(traced, *carry), start)
    return lax.while_loop(lambda carry: most_of_any_run(goes_on(carry)), turn, start)


def _writes_to(body: Any, place: int) -> list[Any]:
    """The results of the writes by which a turn changes this part of the carry, if nothing else."""
    written = [op for op in body.eqns if op.primitive.name == "dynamic_update_slice"]
    chain, version = [], body.outvars[place]
    for operation in reversed(written):
        if operation.outvars[0] is version:
            chain.append(version)
            version = operation.invars[0]
    return chain if version is body.invars[place] else []


_RULES: dict[str, Callable[..., Any]] = {
    "dynamic_slice": _read,
    "dynamic_update_slice": _write,
    "reduce_sum": _sum,
    "reduce_max": functools.partial(_fold, lax.max),
    "reduce_min": functools.partial(_fold, lax.min),
    "reduce_and": functools.partial(_fold, lax.bitwise_and),
    "reduce_or": functools.partial(_fold, lax.bitwise_or),
    "reduce": _reduce,
    "argmax": functools.partial(_first_best, lax.gt),
    "argmin": functools.partial(_first_best, lax.lt),
    "cumsum": _running_sum,
    "dot_general": _product,
    "cond": _branch,
    "while": _loop,
}
