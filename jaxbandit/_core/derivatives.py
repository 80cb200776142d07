"""Acting on which values are being differentiated: refusing, warning, or going the faster way."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxbandit._core.pytrees import is_key
from jaxbandit._core.traces import as_pure, moving_a_jump

# Up to so many numbers, forward differentiation is the faster, and stores no rounds.
FORWARD_MODE_LIMIT = 4
_DECLARE = "Pass the draw through jb.with_density"


def refuse(reason: str, values: Any, only_if: Callable[[], bool] = lambda: True) -> Array:
    """A zero, which raises an error if anything in `values` is differentiated."""

    def fail() -> None:
        if only_if():
            raise ValueError(f"this gradient of the objective would be wrong: {reason}")

    return _on_derivative(fail, values)


def doubt(reason: str, values: Any) -> Array:
    """The same with a warning, for what is often harmless."""
    message = f"this gradient of the objective may be wrong: {reason}"
    return _on_derivative(partial(warnings.warn, message), values)


def guard_draws(what: str, draw: Callable[[], Any], doubts: bool = True) -> None:
    """Catch a derivative in anything that moves a jump of this random function."""
    sure, doubtful = moving_a_jump(draw)
    refuse(f"{what} jumps with this parameter, as a coin does with its bias. {_DECLARE}", sure)
    doubt(
        f"{what} compares a random number with this parameter, and so may jump. {_DECLARE}. If it "
        "is continuous, compare the lax.stop_gradient of both",
        doubtful if doubts else (),
    )


def moving_part(
    fn: Callable[[Any], Any], primals: Any, tangents: Any
) -> tuple[Callable[[list[Array]], Any], list[Array], list[Array]]:
    """`fn` of only the leaves whose tangents are no symbolic zeros, with both of those."""
    (leaves, structure), tangents = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    places = [i for i, each in enumerate(tangents) if not isinstance(each, SymbolicZero)]

    def of_moving(moving: list[Array]) -> Any:
        new = dict(zip(places, moving, strict=True))
        return fn(jax.tree.unflatten(structure, [new.get(i, a) for i, a in enumerate(leaves)]))

    return of_moving, [leaves[i] for i in places], [tangents[i] for i in places]


def zero_with_slope_of(fn: Callable[[], Array]) -> Array:
    """A zero with the derivative of `fn()`, which is computed only under differentiation."""
    return _zero(*as_pure(fn))


def forward_if_few(fn: Callable[[], Any]) -> Any:
    """`fn()`, whose derivatives in a few numbers are taken forward, even under `jax.grad`."""
    return _called(*as_pure(fn))


@jax.custom_jvp
def first_order_only(value: Array) -> Array:
    return value


@first_order_only.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # This rule is itself differentiated only for a second derivative.
    reason = (
        "only its first derivatives are estimated, so a Hessian is not. Take finite differences of "
        "the gradient, with a fixed key"
    )
    return primals[0], tangents[0] * (1 + refuse(reason, primals))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _on_derivative(action: Callable[[], None], values: Any) -> Array:
    return jnp.zeros(())


@partial(_on_derivative.defjvp, symbolic_zeros=True)
def _(action: Callable[[], None], primals: Any, tangents: Any) -> tuple[Array, Array]:
    if not all(isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents)):
        action()
    return jnp.zeros(()), jnp.zeros(())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _zero(fn: Callable[[list[Any]], Array], used: list[Any]) -> Array:
    # `vmap` needs the value to vary over the runs wherever its derivative does.
    corners = [each.ravel()[0] for each in map(jnp.asarray, used) if each.size and not is_key(each)]
    return sum((corner == corner for corner in corners), jnp.zeros(())) * 0


@partial(_zero.defjvp, symbolic_zeros=True)
def _(fn: Callable[[list[Any]], Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    of_moving, at, along = moving_part(fn, primals[0], tangents[0])
    return _zero(fn, primals[0]), jax.jvp(of_moving, (at,), (along,))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _called(fn: Callable[[list[Any]], Any], used: list[Any]) -> Any:
    return fn(used)


@partial(_called.defjvp, symbolic_zeros=True)
def _(fn: Callable[[list[Any]], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    of_moving, at, along = moving_part(fn, primals[0], tangents[0])
    if not 0 < optax.tree.size(at) <= FORWARD_MODE_LIMIT:
        return jax.jvp(of_moving, (at,), (along,))
    (point, unflatten), (direction, _) = ravel_pytree(at), ravel_pytree(along)

    def slope(direction: Array) -> tuple[Any, Any]:
        return jax.jvp(of_moving, (at,), (unflatten(direction),))

    basis = jnp.eye(len(point), dtype=point.dtype)
    value, slopes = jax.vmap(slope, out_axes=(None, -1))(basis)
    return value, jax.tree.map(
        lambda slope: jnp.tensordot(slope, direction, 1, precision="highest"), slopes
    )
