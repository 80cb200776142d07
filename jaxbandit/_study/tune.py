"""Tuning parameters by stochastic gradient descent on `objective`."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.derivatives import FORWARD_MODE_LIMIT
from jaxbandit._core.progress import progress_bar
from jaxbandit._policies.base import Policy
from jaxbandit._study.descent import Descent, EntropyFloor
from jaxbandit._study.judging import PROBING, Iterate, Judge, signal_share
from jaxbandit._study.objective import SIGNS, Measured, measure, other_than_mean
from jaxbandit._study.parameters import Bounds, Free, Parameters
from jaxbandit.envs import Env
from jaxbandit.losses import Loss, Mean
from jaxbandit.risks import Risk

_CHECKS = 10  # How often the iterate is judged, after the start.
_PROBES = 8  # Gradients at the start, which tell how much of one is noise.
# In standard errors. Chance gives so large a lead less than once in 700 comparisons.
_CLEAR_LEAD = 3


class Tuned(NamedTuple):
    """The result of `tune`.

    Attributes:
        policy: The policy that `build` makes from the tuned parameters.
        params: The tuned parameters, in the form in which the starting values were given.
        curve: A frame with a row for each step: its estimated `regret` or `reward` on that step's
            runs, and the parameters that it had.
    """

    policy: Policy
    params: Any
    curve: pd.DataFrame

    @property
    def value(self) -> float:
        """The objective of `params`, on runs that served neither to train nor to choose them."""
        return self.curve.attrs["value"]

    @property
    def error(self) -> float:
        """The standard error of `value`, by the bootstrap."""
        return self.curve.attrs["error"]

    @property
    def step(self) -> int:
        """After how many steps `params` was reached."""
        return self.curve.attrs["step"]

    @property
    def held_out(self) -> pd.DataFrame:
        """The `value` and `error` of each iterate that was judged, by its step."""
        rows = self.curve.attrs["held_out"]
        return pd.DataFrame(rows.values(), pd.Index(rows, name="step"), ["value", "error"])

    @property
    def signal(self) -> float:
        """The share of the first gradient's squared length that is not noise, from 0 to 1."""
        return self.curve.attrs["signal"]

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
    of: str = "regret",
    risk: Loss | Risk | None = None,
    adversary: bool = False,
    held_out_runs: int | None = None,
    feedback_every: int = 1,
    progress: bool | None = None,
) -> Tuned:
    """Tune parameters by stochastic gradient descent on `objective`, and return the best found.

    Every step draws fresh runs. The policy must be one that `objective` can differentiate, such as
    `Thompson`, or an index policy inside `Softmax`. For any other, search a grid with `sweep`.

    The start and ten of the iterates are judged on runs that no step has seen. It returns the best
    of them, or a later one that is within a standard error of it. You get a warning if the last was
    clearly worse, or if nothing was gained and the gradient is mostly noise.

    To keep a parameter within its bounds, the optimiser moves its logarithm if it has one bound,
    and its logit if it has two. A step to values that `build` refuses, such as an expectile's
    p ≥ 1, is shortened until it accepts them. If a parameter ends pressed against a bound, you get
    a warning, and the result's `stuck` names it.

    Args:
        build: A function that returns `(policy, env)`. It is called as `build(**params)`, or as
            `build(params)` if `params` is not a dict.
        params: The starting values: a dict of numbers, arrays or pytrees, such as a network or a
            policy, or one pytree. In a pytree, every float and every array of floats is tuned,
            but for a `reward_range` that `bounds` does not name.
        key: A JAX random key, from which all runs are drawn.
        horizon: The number of rounds in a run.
        runs: The number of runs from which each step estimates the gradient.
        steps: The number of gradient steps.
        optimizer: An optax optimiser. By default it is Adam, with a rate that decays from 0.3 to
            0. The arrays in a pytree are taken for a network's weights. They get a rate of
            0.025, gradients of unit length, and a bonus that keeps the early choices random. If an
            iterate is clearly worse than the best, the default goes back, and halves its rate.
            Labels and masks take the form of `params`, with None for whatever is not tuned.
        bounds: A dict that gives some parameters an open interval `(low, high)`, with None for no
            limit. A part of a pytree is named by its path, such as "policy.loss.p". By default a
            parameter keeps its sign, if it has one, and weights are free.
        of: "regret", which is lowered, or the total "reward", which is raised.
        risk: The measure of that outcome, as in `objective`. By default, the mean.
        adversary: Whether to do the opposite. Give it the environment's parameters, to find the
            problem on which a policy does worst.
        held_out_runs: The least number of runs on which an iterate is judged. By default it is
            four times `runs`, and at least 256.
        feedback_every: This many choices are made before any of their rewards is learnt.
        progress: Whether to show a progress bar. By default, only in terminals and notebooks.

    Returns:
        A `Tuned`, with the `policy`, its `params`, their `value` with its standard `error`, and the
        `curve` that led there.

    Raises:
        FloatingPointError: If the objective or its gradient is not finite at some step.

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
    checks.integer("runs", runs, minimum=1)
    checks.one_of("of", of, SIGNS)
    held_out_runs = max(4 * runs, 256) if held_out_runs is None else held_out_runs
    checks.integer("held_out_runs", held_out_runs, minimum=2)
    space = Parameters(params, bounds or {}, reserved=of)
    checks.random_key(key)
    if not isinstance(built := space.given_to(build, params), tuple | list) or len(built) != 2:
        raise TypeError(f"build must return (policy, env), got a {type(built).__name__}")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be such as optax.adam(0.01), got {optimizer!r}")
    direction, risk = SIGNS[of] if adversary else -SIGNS[of], other_than_mean(risk)

    def play(free: Free, key: Array) -> Measured:
        policy, env = space.given_to(build, space.traced(free))
        return measure(policy, env, key, horizon, runs, of, risk, feedback_every)

    def cost(free: Free, key: Array, floor: EntropyFloor | None = None) -> tuple[Array, Measured]:
        played = play(free, key)
        return direction * played.value - (floor.bonus(played.entropy) if floor else 0), played

    few = optax.tree.size(space.start) <= FORWARD_MODE_LIMIT
    differentiate = jax.jit((jax.jacfwd if few else jax.grad)(cost, has_aux=True))
    floor = EntropyFloor() if optimizer is None and space.weights and not adversary else None

    def gradient_at(free: Free, key: Array, step: int) -> tuple[Free, Measured]:
        gradient, played = differentiate(free, key, floor)
        if not np.isfinite(played.value + optax.tree.norm(gradient)):
            raise FloatingPointError(
                f"the {of} or its gradient is not finite at step {step}, with "
                f"{space.listed(free)}. Call simulate there to see why, and set bounds"
            )
        return gradient, played

    keys = jax.random.split(jax.random.fold_in(key, PROBING), _PROBES)
    probes, (start, *_) = zip(*(gradient_at(space.start, each, 0) for each in keys), strict=True)
    # With a few parameters, playing beside the gradient costs less than a second compilation.
    judged = (lambda *point: differentiate(*point, floor)[1]) if few else jax.jit(play)
    batches = math.ceil(held_out_runs / runs)
    judge = Judge(judged, batches, key, of, risk or Mean(), direction)
    descent = Descent(optimizer, space, build, steps)
    free, curve, pushes = judge.add(0, space.start).free, [], []

    with progress_bar(steps, "step", progress) as bar:
        for step in range(steps):
            floor = floor and EntropyFloor.at(start, step / steps, for_mean=risk is None)
            gradient, played = gradient_at(free, own := jax.random.fold_in(key, step), step)
            curve.append({of: float(played.value), **space.listed(free)})
            if step >= 3 * steps // 4:
                pushes.append({n: -np.asarray(gradient[n]) for n in set(free) - space.weights})
            cost_here = functools.partial(lambda key, free: cost(free, key)[0], own)
            free = descent.step(free, gradient, direction * played.value, cost_here)
            if (step + 1) * _CHECKS // steps > step * _CHECKS // steps:
                latest = judge.add(step + 1, free)
                # Early on, the bonus for entropy makes the objective worse on purpose.
                settled = optimizer is None and (not floor or floor.floor <= start.entropy / 3)
                if settled and judge.best().lead_over(latest) > _CLEAR_LEAD:
                    free = judge.best().free
                    descent.slow_down()
            bar.update()

    best, table = judge.best(), pd.DataFrame(curve).rename_axis("step")
    (value, error), signal = judge.report(best.free), signal_share(probes)
    stuck = space.stuck(build, best.free, jax.tree.map(lambda *p: sum(p), *pushes))
    table.attrs = {"value": value, "error": error, "step": best.step, "signal": signal}
    table.attrs |= {"held_out": judge.history(), "stuck": stuck}
    for message in _doubts(judge, best, signal, stuck):
        warnings.warn(message, stacklevel=2)
    tuned = space.concrete(best.free)
    return Tuned(space.given_to(build, tuned)[0], tuned, table)


def _doubts(judge: Judge, best: Iterate, signal: float, stuck: dict[str, str]) -> list[str]:
    found = [
        f"{name} is stuck against {bound}: the objective was still improving towards it. If the "
        "best value may lie beyond, widen the limit or start on the other side"
        for name, bound in stuck.items()
    ]
    first, last = judge.iterates[0], judge.iterates[-1]
    gained = best.lead_over(first) > _CLEAR_LEAD
    if best.lead_over(last) > _CLEAR_LEAD:
        found.append(
            f"tuning went astray: on held-out runs the last iterate is clearly worse than that of "
            f"step {best.step}, which is returned. Give more runs, or an optimizer with a low rate"
        )
    if signal < 0.5 and not gained:
        found.append(
            f"the gradient is mostly noise (its signal is {signal:.0%}), and held-out runs show no "
            "clear gain over the start. Give more runs, unless the start is already near the best "
            "or the parameters have no effect"
        )
    return found
