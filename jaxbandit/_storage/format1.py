"""Reading the states of format 1: bare arrays, in the order of the first release's pytrees."""

from collections import deque
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxbandit._policies.auto.policy import AutoState
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.multi_armed import ArmState
from jaxbandit._storage.state_schema import children, joined, leaf_names
from jaxbandit.estimators import Estimate
from jaxbandit.estimators._fast.action_summary import ActionSummary
from jaxbandit.estimators._lazy import Refitted
from jaxbandit.estimators._ridge import Steps
from jaxbandit.estimators._solving import Solved

_UNUSED = "unused"
_NO_SIGNS = f"{_UNUSED}/in place of signs"


def _under(prefix: str, names: str | list[str]) -> list[str]:
    return [f"{prefix}/{name}" for name in (names.split() if isinstance(names, str) else names)]


def _sum(name: str) -> list[str]:
    return _under(name, "value excess")


def _metric(name: str) -> list[str]:
    return _under(name, _sum("inverse_root") + _sum("gain"))


_PULLS = _under("pulls", "chosen learnt")
_STEPS = _sum("theta") + _metric("hessian")
_HISTORY = _under("samples", "features rewards blocks count")
_SUMMARY = _under("samples", ["actions", "mass/value", *_sum("risk")])
_LAZY = [*_under("steps", _STEPS), *_HISTORY, _UNUSED, "refitted_at", "verdict/converged"]
_DESCENT = ["iterate", *_sum("average"), "gradient", "samples", "episodes"]
_WORKING_SET_ARRAYS = 16
_LINEAR = ["theta", *_metric("metric"), *_PULLS]
_ARMS = [*_PULLS, *_sum("totals"), "horizon", "out_of_range"]
_AUTO = [
    *_under("units", "origin length"),
    *_under("estimate", _under("fit", _LAZY) + _metric("metric")),
    *_under("slopes", "older factor newest size"),
    *("lowest", "highest"),
]


def name_arrays(arrays: list[np.ndarray], like: Any) -> dict[str, np.ndarray]:
    """Give each array the name that it has in format 2. `like` is a fresh state."""
    fresh = dict(zip(leaf_names(like), jax.tree.leaves(like), strict=True))
    shapes = {name: np.shape(leaf) for name, leaf in fresh.items() if eqx.is_array_like(leaf)}
    if [*shapes.values()] == [array.shape for array in arrays]:  # Written by today's code.
        return dict(zip(shapes, arrays, strict=True))
    left, named = deque(arrays), {}

    def read(node: Any, prefix: str) -> None:
        names, parts = _layout(node, left), children(node)
        if names is None and parts is not None:
            for name, part in parts.items():
                read(part, joined(prefix, name))
            return
        if names is None and not eqx.is_array_like(node):
            return
        if len(left) < len(names or [""]):
            raise ValueError(f"it has only {len(arrays)} arrays, too few for this policy and spec")
        if names is None:
            named[prefix or "state"] = left.popleft()
            return
        found = {name: left.popleft() for name in names}
        if (count := found.get("fit/samples/mass/value")) is not None:
            found["fit/samples/mass/value"] = count.astype(found["theta"].dtype)
        if f"fit/{_NO_SIGNS}" in found:
            # An infinite rounding error makes the next sample refit from the whole history.
            theta = found["fit/signs/regression/theta/value"] = found["fit/minimiser"]
            found["fit/signs/regression/wear"] = np.full(theta.shape[:-1], np.inf, theta.dtype)
        named.update((joined(prefix, n), a) for n, a in found.items() if _UNUSED not in n)

    read(like, "")
    if left:
        raise ValueError(f"it has {len(arrays)} arrays, {len(left)} more than this policy keeps")
    return named


def _layout(node: Any, left: deque[np.ndarray]) -> list[str] | None:
    if not (isinstance(node, FitState) and isinstance(node.estimate, Estimate)):
        return {ArmState: _ARMS, AutoState: _AUTO}.get(type(node))
    fit = node.fit
    if isinstance(fit, Steps) and fit.hessian is None:
        # LinUCB kept its horizon next. Thompson and SquareCB kept a second copy of the metric.
        names = _LINEAR + _under("fit", _sum("theta"))
        scalar_next = len(left) > len(names) and left[len(names)].ndim == 0
        return names + (["horizon"] if scalar_next else _metric(_UNUSED))
    if isinstance(fit, Solved):
        samples = _SUMMARY if isinstance(fit.data, ActionSummary) else _HISTORY
        hessian = _UNUSED if fit.signs is None else _NO_SIGNS
        names = _LINEAR + _under("fit", ["minimiser", hessian, "verdict/converged", *samples])
        # An expectile had a working set at long horizons. It starts with a matrix of features.
        rest = list(left)[len(names) :]
        had_set = len(rest) >= _WORKING_SET_ARRAYS and rest[0].shape[:-1] == node.theta.shape
        return names + [_UNUSED] * _WORKING_SET_ARRAYS * (had_set and fit.signs is not None)
    return _LINEAR + _under("fit", {Steps: _STEPS, Refitted: _LAZY}.get(type(fit), _DESCENT))
