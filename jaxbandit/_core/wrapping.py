"""What the wrappers of policies and of environments have in common."""

import inspect
from typing import Any

import equinox as eqx


class Wrapper(eqx.Module):
    inner: Any

    def __check_init__(self) -> None:
        base = next(kind for kind in type(self).__mro__ if Wrapper in kind.__bases__)
        for name in sorted({*dir(type(self))} - {*dir(base)}):
            methods = (getattr(kind, name, None) for kind in (type(self), type(unwrapped(self))))
            if not name.startswith("_") and all(map(inspect.isfunction, methods)):
                raise TypeError(
                    f"{type(unwrapped(self)).__name__} would go on calling its own `{name}`. To "
                    "change that method, write a subclass of it in place of a wrapper"
                )

    def inner_state(self, state: Any) -> Any:
        """The part of this wrapper's state that belongs to `inner`. By default, all of it."""
        return state

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.inner, name)

    def _forward(self, method: str, state: Any, *arguments: Any) -> Any:
        return getattr(self.inner, method)(self.inner_state(state), *arguments)

    def _with_inner(self, state: Any, new: Any) -> Any:
        if self.inner_state(state) is state:
            return new
        return eqx.tree_at(self.inner_state, state, new, is_leaf=lambda node: node is None)


def unwrapped(part: Any) -> Any:
    return unwrapped(part.inner) if isinstance(part, Wrapper) else part
