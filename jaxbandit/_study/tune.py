"""Tuning parameters by stochastic gradient descent on the expected regret."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.progress import progress_bar
from jaxbandit._core.pytrees import as_setting
from jaxbandit._policies.base import Policy
from jaxbandit._study.expected_regret import expected_regret
from jaxbandit.envs import Env

_FORWARD_MODE_LIMIT = 4  # For so few numbers it is faster, and keeps nothing for a reverse pass.
_MAX_RETREATS = 20


class Tuned(NamedTuple):
    """The result of `tune`. `curve` has each step's estimated regret, and the parameters it had."""

    policy: Policy
    params: dict[str, Any]
    curve: pd.DataFrame


def tune(
    build: Callable[..., tuple[Policy, Env]],
    params: Mapping[str, Any],
    key: Array,
    horizon: int,
    runs: int,
    steps: int = 100,
    optimizer: optax.GradientTransformation | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    *,
    feedback_every: int = 1,
    progress: bool | None = None,
) -> Tuned:
    """Minimise `expected_regret` over some parameters, on fresh runs at every step.

    The optimiser moves the logarithm of a parameter with one bound, and the logit of one with
    two. A step to values that `build` refuses, such as p ≥ 1, is shortened until it accepts them.

    Args:
        build: `build(**params)` returns `(policy, env)`.
        params: The starting values: numbers or arrays.
        optimizer: By default Adam, with a rate that decays from 0.3 to 0.
        bounds: An open interval `(low, high)` for some parameters, with None for no limit. By
            default a parameter keeps its sign, if it has one.
        progress: Show a progress bar. By default, only in terminals and notebooks.
    """
    checks.integer("steps", steps, minimum=1)
    bounds = bounds or {}
    if not params or "regret" in params:
        raise ValueError("params must name at least one parameter, and none called 'regret'")
    if unknown := set(bounds) - set(params):
        raise ValueError(f"bounds names {sorted(unknown)}, which are not among the params")
    ranges = {name: _Range.of(name, value, bounds.get(name)) for name, value in params.items()}
    free = {name: ranges[name].to_free(value) for name, value in params.items()}
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.3, steps))

    def bounded(free: dict[str, Array]) -> dict[str, Array]:
        return {name: span.from_free(free[name]) for name, span in ranges.items()}

    def concrete(free: dict[str, Array]) -> dict[str, Any]:
        return {name: as_setting(value.tolist()) for name, value in bounded(free).items()}

    def regret(free: dict[str, Array], key: Array) -> tuple[Array, Array]:
        policy, env = build(**bounded(free))
        value = expected_regret(policy, env, key, horizon, runs, feedback_every)
        return value, value

    few = optax.tree.size(free) <= _FORWARD_MODE_LIMIT
    differentiate = jax.jit((jax.jacfwd if few else jax.grad)(regret, has_aux=True))
    build(**params)
    optimizer_state, curve = optimizer.init(free), []
    with progress_bar(steps, "step", progress) as bar:
        for step in range(steps):
            gradient, value = differentiate(free, jax.random.fold_in(key, step))
            if not np.isfinite(value + optax.tree.norm(gradient)):
                raise FloatingPointError(
                    f"the regret or its gradient is not finite at step {step}, with "
                    f"{concrete(free)}. Call simulate there to see why, and set bounds"
                )
            curve.append({"regret": float(value), **concrete(free)})
            updates, optimizer_state = optimizer.update(gradient, optimizer_state, free)
            free = _valid_step(free, updates, lambda free: build(**concrete(free)))
            bar.update()
    tuned = concrete(free)
    return Tuned(build(**tuned)[0], tuned, pd.DataFrame(curve).rename_axis("step"))


def _valid_step(free: Any, updates: Any, check: Callable[[Any], Any]) -> Any:
    for halvings in range(_MAX_RETREATS):
        moved = optax.tree.add_scale(free, 0.5**halvings, updates)
        try:
            check(moved)
        except ValueError:
            continue
        return moved
    return free


class _Range(NamedTuple):
    """An open interval, and a smooth map onto it from the real line."""

    low: float | None
    high: float | None

    @classmethod
    def of(
        cls, name: str, value: Any, bounds: tuple[float | None, float | None] | None
    ) -> "_Range":
        value = np.asarray(value, float)
        checks.finite(name, value)
        if bounds is None:
            return cls(0 if np.all(value > 0) else None, 0 if np.all(value < 0) else None)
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
