"""The parameters that `tune` moves, as unbounded numbers with names."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import as_setting, children, nodes_of

Bounds: TypeAlias = tuple[float | None, float | None]
Free: TypeAlias = dict[str, Array]

# A parameter is near a bound once its unbounded form has gone this far towards it. Since e⁻³ is
# 1/20, it has then a twentieth left of its distance at the start, or of an interval with two ends.
_NEAR = 3.0


class Parameters:
    """Converts between a user's parameters and `Free` ones, which no step can put out of bounds."""

    def __init__(self, params: Any, bounds: Mapping[str, Bounds], reserved: str) -> None:
        self._by_name = isinstance(params, Mapping)
        plain = set()
        if self._by_name:
            plain = {name for name, value in params.items() if _is_plain(value)}
            params = {
                n: np.asarray(as_setting(v, n), float) if n in plain else v
                for n, v in params.items()
            }
        leaves, self._structure = jax.tree.flatten(params)
        self._leaves = self.by_name(params)
        tuned = {name: v for name, v in self._leaves.items() if eqx.is_inexact_array_like(v)}
        # A policy's range of rewards is a fact about the problem, and no setting to learn.
        ranges = {name for name in tuned if name.rpartition(".")[2] == "reward_range"}
        tuned = {n: v for n, v in tuned.items() if n not in ranges - plain - set(bounds)}
        if not tuned or reserved in tuned or len(self._leaves) < len(leaves):
            raise ValueError(
                f"params must hold a float, and distinct names other than {reserved!r}"
            )
        if unknown := [b for b in bounds if not any(_is_under(name, b) for name in tuned)]:
            raise ValueError(f"bounds names {sorted(unknown)}, which are not among {list(tuned)}")

        self._ranges: dict[str, _Range] = {}
        self.weights: set[str] = set()
        for name, value in tuned.items():
            given = max((b for b in bounds if _is_under(name, b)), key=len, default=None)
            if given is None and name not in plain and eqx.is_array(value) and value.ndim:
                self.weights.add(name)
            limits = (None, None) if name in self.weights else bounds.get(given or "")
            self._ranges[name] = _Range.of(name, value, limits)
        self.start: Free = {name: span.to_free(tuned[name]) for name, span in self._ranges.items()}

    @staticmethod
    def by_name(params: Any) -> dict[str, Any]:
        """The leaves of a pytree under their paths, such as "policy.loss.p"."""
        return {
            jax.tree_util.keystr(path, simple=True, separator=".") or "value": leaf
            for path, leaf in jax.tree.leaves_with_path(params)
        }

    def in_users_form(self, free: Free) -> Any:
        """The inverse of `by_name`, with None for each leaf that is not tuned."""
        return jax.tree.unflatten(self._structure, map(free.get, self._leaves))

    def traced(self, free: Free) -> Any:
        values = {name: span.from_free(free[name]) for name, span in self._ranges.items()}
        return jax.tree.unflatten(self._structure, (self._leaves | values).values())

    def listed(self, free: Free) -> dict[str, Any]:
        """The values as plain numbers and arrays. Weights, which may be many, are left out."""
        return {
            name: as_setting(span.from_free(free[name]).tolist())
            for name, span in self._ranges.items()
            if name not in self.weights
        }

    def concrete(self, free: Free) -> Any:
        values = self._leaves | {name: free[name] for name in self.weights} | self.listed(free)
        return jax.tree.unflatten(self._structure, values.values())

    def given_to(self, build: Callable[..., Any], params: Any) -> Any:
        return build(**params) if self._by_name else build(params)

    def accepted_by(self, build: Callable[..., Any], free: Free) -> bool:
        try:
            _check_again(params := self.concrete(free))
            self.given_to(build, params)
        except ValueError:
            return False
        return True

    def stuck(self, build: Callable[..., Any], free: Free, pushes: Any) -> dict[str, str]:
        """Those near a limit, towards which the gradients of the last steps pushed them."""
        found = {}
        for name, push in sorted(pushes.items()):
            span, sign = self._ranges[name], np.sign(push)
            travelled = free[name] - (self.start[name] if None in span else 0)
            for direction, bound in zip((-1, 1), span, strict=True):
                pressed = (sign == direction) & (direction * travelled > _NEAR)
                if bound is not None and np.any(pressed):
                    found[name] = f"its bound of {bound}"
            if name not in found and not self.accepted_by(
                build, free | {name: free[name] + sign / 20}
            ):
                found[name] = "the values that build accepts"
        return found


def _is_plain(value: Any) -> bool:
    """A number or an array, perhaps written as nested lists."""
    if isinstance(value, eqx.Module | Mapping) or hasattr(value, "_fields") or callable(value):
        return False
    try:
        np.asarray(value, float)
    except (ValueError, TypeError):
        return False
    return True


def _is_under(name: str, path: str) -> bool:
    return name == path or name.startswith(f"{path}.")


def _check_again(tree: Any) -> None:
    """A module that is rebuilt from its leaves skips its checks."""
    for module in nodes_of(eqx.Module, tree):
        for base in type(module).__mro__:
            if check := vars(base).get("__check_init__"):
                check(module)
        _check_again(children(module))


class _Range(NamedTuple):
    """An open interval, and a smooth map onto it from the real line."""

    low: float | None
    high: float | None

    @classmethod
    def of(cls, name: str, value: Any, bounds: Bounds | None) -> "_Range":
        value = np.asarray(value, float)
        checks.finite(name, value)
        if bounds is None:
            return cls(0 if np.all(value > 0) else None, 0 if np.all(value < 0) else None)
        if np.asarray(bounds, object).shape != (2,):
            raise ValueError(f"the bounds of {name} must be a pair (low, high), got {bounds!r}")
        span = cls(*(None if end is None or np.isinf(end) else end for end in bounds))
        if not np.all(np.isfinite(span.to_free(value))):
            raise ValueError(f"{name} must start strictly inside its bounds {bounds}, got {value}")
        return span

    def to_free(self, value: Any) -> Array:
        value = jnp.asarray(value, float)
        if self.low is None:
            return value if self.high is None else -jnp.log(self.high - value)
        return jnp.log(value - self.low) - (0 if self.high is None else jnp.log(self.high - value))

    def from_free(self, free: Array) -> Array:
        if self.low is None:
            return free if self.high is None else self.high - jnp.exp(-free)
        if self.high is None:
            return self.low + jnp.exp(free)
        return self.low + (self.high - self.low) * jax.nn.sigmoid(free)
