"""A subclass keeps what its class declares, unless it overrides a method that decides it."""

import inspect
from typing import Any, ClassVar

import equinox as eqx


class Declares(eqx.Module):
    """Remembers the public methods that each class had when it was written."""

    _as_written: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        methods = inspect.getmembers_static(cls, inspect.isfunction)
        cls._as_written = {name: each for name, each in methods if not name.startswith("_")}
        # A field may have the name of a method that came later, which must not be its default.
        for name in set(cls._as_written) & set(inspect.get_annotations(cls)) - set(vars(cls)):
            setattr(cls, name, eqx.field())


def overridden(kind: type, since: type | str) -> set[str]:
    """The public methods of `kind` that are not those of the class `since`.

    `since` may also name a declaration, and so the class that made it. An abstract class speaks
    for the first class that completes it.
    """
    author = _owner(kind, since) if isinstance(since, str) else since
    heirs = (each for each in reversed(kind.__mro__) if issubclass(each, author))
    complete: Any = next((each for each in heirs if not inspect.isabstract(each)), kind)
    return {name for name, was in complete._as_written.items() if getattr(kind, name) is not was}


def added_setting(module: Any, kind: type, name: str) -> Any:
    """A field that `kind` gained after its release, or None if a subclass has that name too.

    Such a subclass may be older than the field, and do the work itself.
    """
    return getattr(module, name) if _owner(type(module), name) is kind else None


def _owner(kind: type, name: str) -> type:
    return next(
        each for each in kind.__mro__ if name in vars(each) or name in inspect.get_annotations(each)
    )


def outlives_formula(loss: Any, claim: str) -> bool:
    """Whether a subclass has another `__call__` than the one of which its class made this claim."""
    return not issubclass(_owner(type(loss), claim), _owner(type(loss), "__call__"))
