"""Tuning parameters by stochastic gradient descent on the expected regret."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.progress import progress_bar
from jaxbandit._numerics import optimizers
from jaxbandit._policies.base import Policy
from jaxbandit._study.expected_regret import expected_regret
from jaxbandit._study.parameters import Bounds, Free, Parameters
from jaxbandit.envs import Env

# Up to so many parameters, forward differentiation is the faster, and stores no rounds.
_FORWARD_MODE_LIMIT = 4
# How often a step that `build` refuses is halved. By then it is a millionth of itself, and dropped.
_MAX_RETREATS = 20


class Tuned(NamedTuple):
    """The result of `tune`.

    Attributes:
        policy: The policy that `build` makes from the tuned parameters.
        params: The tuned parameters, in the form in which the starting values were given.
        curve: A frame with a row for each step: its estimated `regret`, and the parameters that
            it had.
    """

    policy: Policy
    params: Any
    curve: pd.DataFrame

    @property
    def stuck(self) -> dict[str, str]:
        """The parameters that ended against a bound, each with that bound in words."""
        return self.curve.attrs.get("stuck", {})


def tune(
    build: Callable[..., tuple[Policy, Env]],
    params: Any,
    key: Array,
    horizon: int,
    runs: int,
    steps: int = 100,
    optimizer: optax.GradientTransformation | None = None,
    bounds: Mapping[str, Bounds] | None = None,
    *,
    feedback_every: int = 1,
    progress: bool | None = None,
) -> Tuned:
    """Tune parameters by stochastic gradient descent on `expected_regret`.

    Every step draws fresh runs. The policy must be one that `expected_regret` can differentiate,
    such as an index policy inside `Softmax`. For any other, search a grid with `sweep`.

    To keep a parameter within its bounds, the optimiser moves its logarithm if it has one bound,
    and its logit if it has two. A step to values that `build` refuses, such as an expectile's
    p ≥ 1, is shortened until it accepts them. If a parameter ends pressed against a bound, you get
    a warning, and the result's `stuck` names it.

    Args:
        build: A function that returns `(policy, env)`. It is called as `build(**params)`, or as
            `build(params)` if `params` is not a dict.
        params: The starting values: a dict of numbers, arrays or pytrees, such as a network or a
            policy, or one pytree. In a pytree, every float and every array of floats is tuned.
        key: A JAX random key, from which all runs are drawn.
        horizon: The number of rounds in a run.
        runs: The number of runs from which each step estimates the gradient.
        steps: The number of gradient steps.
        optimizer: An optax optimiser. By default it is Adam, with a rate that decays from 0.3 to
            0. The arrays in a pytree are taken for weights, and get a tenth of that rate. Labels
            and masks take the form of `params`, with None for whatever is not tuned.
        bounds: A dict that gives some parameters an open interval `(low, high)`, with None for no
            limit. A part of a pytree is named by its path, such as "policy.loss.p". By default a
            parameter keeps its sign, if it has one, and weights are free.
        feedback_every: This many choices are made before any of their rewards is learnt.
        progress: Whether to show a progress bar. By default, only in terminals and notebooks.

    Returns:
        A `Tuned`, with the tuned `policy`, its `params`, and the `curve` that led there.

    Raises:
        FloatingPointError: If the regret or its gradient is not finite at some step.

    Examples:
        This policy starts by choosing almost at random, and tuning cools it.

        >>> import jaxbandit as jb
        >>> import jax
        >>> def build(temperature):
        ...     return jb.Softmax(jb.UCB(), temperature), jb.envs.Bernoulli([0.1, 0.9])
        >>> start = {"temperature": 1.0}
        >>> tuned = jb.tune(build, start, jax.random.key(0), horizon=30, runs=200, steps=5)
        >>> bool(tuned.params["temperature"] < 1)
        True
        >>> list(tuned.curve.columns)
        ['regret', 'temperature']
    """
    checks.integer("steps", steps, minimum=1)
    space = Parameters(params, bounds or {})
    free = space.start
    optimizer = optimizers.as_optimizer(optimizer) or optax.chain(
        optax.adam(optax.cosine_decay_schedule(0.3, steps)),
        optax.masked(optax.scale(0.1), {name: name in space.weights for name in free}),
    )

    def regret(free: Free, key: Array) -> tuple[Array, Array]:
        policy, env = space.given_to(build, space.traced(free))
        value = expected_regret(policy, env, key, horizon, runs, feedback_every)
        return value, value

    few = optax.tree.size(free) <= _FORWARD_MODE_LIMIT
    differentiate = jax.jit((jax.jacfwd if few else jax.grad)(regret, has_aux=True))
    space.given_to(build, params)
    arranged, optimizer_state = _started(optimizer, space)
    curve, pushes = [], []

    def objective(key: Array, arranged: Any) -> Array:
        return regret(space.by_name(arranged), key)[0]

    with progress_bar(steps, "step", progress) as bar:
        for step in range(steps):
            gradient, value = differentiate(free, own := jax.random.fold_in(key, step))
            if not np.isfinite(value + optax.tree.norm(gradient)):
                raise FloatingPointError(
                    f"the regret or its gradient is not finite at step {step}, with "
                    f"{space.listed(free)}. Call simulate there to see why, and set bounds"
                )
            curve.append({"regret": float(value), **space.listed(free)})
            if step >= 3 * steps // 4:
                pushes.append({n: -np.asarray(gradient[n]) for n in set(free) - space.weights})
            here = arranged(free), arranged(gradient), value, functools.partial(objective, own)
            updates, optimizer_state = optimizers.step(optimizer, optimizer_state, *here)
            free = _valid_step(
                free, space.by_name(updates), lambda to: space.accepted_by(build, to)
            )
            bar.update()

    table = pd.DataFrame(curve).rename_axis("step")
    table.attrs["stuck"] = space.stuck(build, free, jax.tree.map(lambda *p: sum(p), *pushes))
    for name, bound in table.attrs["stuck"].items():
        warnings.warn(
            f"{name} is stuck against {bound}: the regret was still falling towards it. If the "
            "best value may lie beyond, widen the limit or start on the other side",
            stacklevel=2,
        )
    tuned = space.concrete(free)
    return Tuned(space.given_to(build, tuned)[0], tuned, table)


def _started(optimizer: Any, space: Parameters) -> tuple[Callable[[Free], Any], optax.OptState]:
    """How to arrange the parameters for this optimiser, and its first state.

    It is given a flat dict from their names, unless its labels or masks need the user's own form.
    """
    try:
        return dict, optimizers.first_state(optimizer, space.start)
    except (TypeError, ValueError, AttributeError, LookupError):
        params = space.in_users_form(space.start)
        return space.in_users_form, optimizers.first_state(optimizer, params)


def _valid_step(free: Free, updates: Any, accepted: Callable[[Free], bool]) -> Free:
    moves = (optax.tree.add_scale(free, 0.5**i, updates) for i in range(_MAX_RETREATS))
    return next(filter(accepted, moves), free)
