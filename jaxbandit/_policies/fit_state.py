"""The state of a policy that learns by an estimator."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float

from jaxbandit._policies.pulls import Pulls


class _Parts(NamedTuple):
    estimate: Any
    pulls: Pulls
    horizon: Float[Array, ""]


class FitState(_Parts):
    """An estimator's state, and the counts of a warm-up.

    The estimate's fields, such as `theta`, `metric` and `model`, can be read as its own.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.estimate, name)

    def _replace(self, **changes: Any) -> "FitState":
        own = FitState(*(changes.pop(name, getattr(self, name)) for name in self._fields))
        return FitState(own.estimate._replace(**changes), *own[1:]) if changes else own
