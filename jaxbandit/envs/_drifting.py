"""A θ* that changes with time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import as_setting, take
from jaxbandit._core.wrapping import Wrapper, unwrapped
from jaxbandit.envs._base import Env, Round
from jaxbandit.envs._linear import LinearEnv
from jaxbandit.envs._multi_armed import Bernoulli, StochasticArms, check_probabilities


class _Switches(eqx.Module):
    """The path that a dict describes: θ* is `thetas[i]` from round `rounds[i]` on."""

    rounds: Any
    thetas: Any

    def __call__(self, theta: Array, t: Array) -> Array:
        passed = jnp.sum(self.rounds <= t)
        return jnp.where(passed > 0, take(self.thetas, jnp.maximum(passed - 1, 0)), theta)


def _as_path(path: Any) -> Any:
    if callable(path):
        return as_setting(path)
    if not isinstance(path, Mapping) or not path:
        raise TypeError(
            f"path must be a dict from rounds to thetas, or a function of (theta, t), got {path!r}"
        )
    for t in path:
        checks.integer("each round in path", t, minimum=0)
    if len(shapes := {np.shape(theta) for theta in path.values()}) > 1:
        raise ValueError(f"the thetas in path must have one shape, got {sorted(shapes)}")
    rounds = sorted(path)
    return _Switches(np.array(rounds, np.int32), as_setting([path[t] for t in rounds], "path"))


class Drift(NamedTuple):
    theta: Array  # The θ* of the last round that was played.
    first: Any  # The state that the inner environment started with.


class Drifting(Env):
    """Makes the true parameter θ* of another environment switch or drift over time.

    Use it to test policies that forget, by a `discount` or a `window`. Regret is against each
    round's best action, and the state holds the θ* of the latest round as `theta`.

    Args:
        env: A `Linear`, `Clicks` or `Counts`; or a `Bernoulli` or `Gaussian`, whose θ* is its
            means.
        path: How θ* changes. For sudden switches give a dict, such as `{1000: θ}` for a switch to θ
            once 1,000 rounds are played. For a steady drift give a function `(theta, t) -> θ`, of
            the first θ* and of the round, which counts from 0.

    Examples:
        Both arms stop paying after two rounds.

        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.Drifting(jb.envs.Bernoulli([1.0, 1.0]), {2: [0.0, 0.0]})
        >>> jb.rollout(jb.Uniform(), env, jax.random.key(0), horizon=4).reward.tolist()
        [1.0, 1.0, 0.0, 0.0]
    """

    env: Env
    path: Any = eqx.field(converter=_as_path)

    def __check_init__(self) -> None:
        if not isinstance(unwrapped(self.env), LinearEnv | StochasticArms):
            raise TypeError(
                "env must be a Linear, Clicks, Counts, Bernoulli or Gaussian, "
                f"got {type(self.env).__name__}"
            )
        if isinstance(self.env, Wrapper):
            state = jax.eval_shape(lambda: self.env.start(jax.random.key(0)))
            if not hasattr(state, "theta"):
                raise TypeError("this wrapper has a state of its own, so put it around Drifting")
        if not isinstance(self.path, _Switches):
            return
        checks.finite("the thetas in path", self.path.thetas)
        wanted = jax.eval_shape(lambda: self.env.start(jax.random.key(0)).theta).shape
        if (shape := self.path.thetas.shape[1:]) != wanted:
            raise ValueError(f"the thetas in path must have shape {wanted}, got {shape}")
        if isinstance(unwrapped(self.env), Bernoulli):
            check_probabilities("the means in path", self.path.thetas)

    @property
    def fixed_actions(self) -> bool:
        return self.env.fixed_actions

    def start(self, key: Array) -> Drift:
        first = self.env.start(key)
        return Drift(first.theta, first)

    def observe(self, state: Drift, key: Array, t: Array) -> Round:
        theta = jnp.asarray(self.path(state.first.theta, t), float)
        theta = checks.returned("path", theta, like=state.theta)
        round = self.env.observe(state.first._replace(theta=theta), key, t)
        return round._replace(context=(theta, round.context))

    def respond(self, state: Drift, key: Array, round: Round, arm: Array) -> tuple[Drift, Array]:
        inner, shown = self._inner(state, round)
        after, reward = self.env.respond(inner, key, shown, arm)
        return Drift(inner.theta, after._replace(theta=state.first.theta)), reward

    def log_likelihood(self, state: Drift, round: Round, arm: Array, reward: Array) -> Array:
        return self.env.log_likelihood(*self._inner(state, round), arm, reward)

    def undifferentiable(self, state: Drift, round: Round) -> Any:
        return self.env.undifferentiable(*self._inner(state, round))

    def _inner(self, state: Drift, round: Round) -> tuple[Any, Round]:
        """The inner environment's own state and round, under this round's θ*."""
        theta, context = round.context
        return state.first._replace(theta=theta), round._replace(context=context)

    @property
    def one_hot_actions(self) -> bool:
        return self.env.one_hot_actions
