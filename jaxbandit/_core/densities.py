"""Declaring the density of a draw, and collecting the declared draws of a function."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxbandit._core import checks
from jaxbandit._core.derivatives import refuse, zero_with_slope_of
from jaxbandit._core.traces import DRAW, SCORE, inner_operations, name_given_by, operations

T = TypeVar("T")

_ORIGINAL = "a draw was used beside what with_density returned. Write x = with_density(x, ...)"
_NESTED = (
    "with_density was called inside a loop, a branch or a function with its own derivative. "
    "Make the draw before it, and pass it in"
)


def with_density(draw: T, log_density: Callable[[T], Array]) -> T:
    """Declare the law of a random draw, so that `objective` can differentiate through its jumps.

    It returns the draw unchanged, and costs `simulate` nothing. `objective` holds the draw fixed,
    and differentiates its log-density in its place. That is right however the draw is then used: in
    an argmax, or to pick one of several problems. Call it wherever a policy or an environment draws
    with a key that it was given, a prior over problems included, and use only what it returns.

    The set of possible draws must not move with the parameters, as that of a uniform law on
    [0, w] does. Draw from a fixed set, and scale the result.

    Args:
        draw: What was drawn: an array, or a pytree of arrays.
        log_density: A function of such a draw, which gives the logarithm of its density, or of its
            probability. If it gives an array, the entries are added up. Terms that depend on no
            parameter may be left out.

    Returns:
        The draw.

    Examples:
        In a share of the runs the arms are far apart, which costs random play 4 over ten rounds.
        Otherwise they are equal. So the regret grows by 4 for each unit of that share.

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> def regret(share):
        ...     def prior(key):
        ...         apart = jb.with_density(
        ...             jax.random.bernoulli(key, share),
        ...             lambda apart: jnp.log(jnp.where(apart, share, 1 - share)),
        ...         )
        ...         return jnp.where(apart, jnp.array([0.1, 0.9]), 0.5)
        ...
        ...     env = jb.envs.Bernoulli(prior)
        ...     return jb.objective(jb.Uniform(), env, jax.random.key(0), horizon=10, runs=4000)
        >>> round(float(jax.grad(regret)(0.5)))
        4

    References:
        Min, Moallemi and Russo, *Policy gradient optimization of Thompson sampling policies*, 2020.
    """
    if not callable(log_density):
        raise TypeError(f"log_density must be a function of the draw, got {log_density!r}")
    draw = jax.tree.map(lambda leaf: checkpoint_name(jnp.asarray(leaf), DRAW), draw)
    fixed = lax.stop_gradient(draw)
    checkpoint_name(zero_with_slope_of(lambda: jnp.sum(log_density(fixed)).astype(float)), SCORE)
    return draw


def scored(fn: Callable[[], T]) -> tuple[T, Array]:
    """`fn()` with its declared draws held fixed, and a zero with the slope of their log-density."""
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)()
    scores = [jnp.zeros(())]
    results = _evaluate(traced, [], scores)
    # A constant must stay traced, or the checks on plain values would see it.
    results = [each if checks.is_traced(each) else jnp.array(each) for each in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), results), sum(scores[1:], scores[0])


def _evaluate(traced: Any, values: list[Any], scores: list[Array]) -> list[Any]:
    program = traced.jaxpr
    if not _declare(operations(program)):
        return jax.core.eval_jaxpr(program, traced.consts, *values)
    known = dict(zip([*program.constvars, *program.invars], [*traced.consts, *values], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    originals, spent = list[Any](), dict[int, Array]()  # What was passed to `with_density`.

    def refuse_originals(atoms: Any) -> None:
        refuse(_ORIGINAL, [spent[id(atom)] for atom in atoms if id(atom) in spent])

    for operation in program.eqns:
        inputs = read(operation.invars)
        if spent.keys() & set(map(id, operation.invars)):
            refuse_originals(operation.invars)
        if name_given_by(operation) == SCORE:
            scores.append(jnp.sum(inputs[0]))
            spent |= dict.fromkeys(map(id, originals), scores[-1])
            results, originals = inputs, []
        elif name_given_by(operation) == DRAW:
            originals += operation.invars
            results = lax.stop_gradient(inputs)
        elif not _declare(inner_operations(operation)):
            results = _alone(program, operation, known)
        elif operation.primitive.name == "jit":
            results = _evaluate(operation.params["jaxpr"], inputs, scores)
        else:
            refuse(_NESTED, inputs)
            results = _alone(program, operation, known)
        known.update(zip(operation.outvars, results, strict=True))
    refuse_originals(program.outvars)
    return read(program.outvars)


def _declare(found: Any) -> bool:
    return any(name_given_by(operation) == DRAW for operation in found)


def _alone(program: Any, operation: Any, known: dict[Any, Any]) -> list[Any]:
    variables = list(dict.fromkeys(atom for atom in operation.invars if not hasattr(atom, "val")))
    part = program.replace(
        constvars=[],
        invars=variables,
        eqns=[operation],
        outvars=operation.outvars,
        debug_info=program.debug_info.with_unknown_names(),
    )
    return jax.core.eval_jaxpr(part, [], *(known[each] for each in variables))
