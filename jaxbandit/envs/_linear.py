"""Linear bandits: the risk of an action x is ⟨θ*, x⟩."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import projections
from jaxbandit._core import checks
from jaxbandit._core.containers import Aligned
from jaxbandit._core.derivatives import guard_draws
from jaxbandit._core.pytrees import Real, setting, take
from jaxbandit._core.traces import reaching
from jaxbandit.actions import Ellipsoid
from jaxbandit.envs import _draws
from jaxbandit.envs._base import Env, Round, are_one_hot
from jaxbandit.envs._noise import GaussianNoise, Noise
from jaxbandit.losses import Loss, Mean, in_units_of_reward
from jaxbandit.risks import Risk


class LinearTruth(NamedTuple):
    theta: Array
    noise: Any  # What `Noise.start` returned, or None.


class LinearEnv(Env, Aligned):
    """The base of the environments in which x is worth a rising function of ⟨θ*, x⟩."""

    theta: Any = setting()
    actions: Any = setting()
    _link_loss: ClassVar[type[Loss]] = Mean  # Its link, if it has one, turns ⟨θ*, x⟩ into a value.

    def __check_init__(self) -> None:
        if isinstance(self.actions, projections.Ball | projections.Box):
            raise TypeError("that is a projection. For a set of actions, use actions.Ball(dim)")
        for name, value in (("theta", self.theta), ("actions", self.actions)):
            if not (callable(value) or isinstance(value, Ellipsoid)):
                checks.finite(name, value)
        theta, actions = _draws.shape_of(self.theta), self._actions_shape()
        if len(actions) != 2 or 0 in actions:
            raise ValueError(f"actions must have shape (K, d), got {actions}")
        if self._is_infinite and theta != actions[1:]:
            raise ValueError(f"these actions need a theta of shape {actions[1:]}, got {theta}")
        if theta not in (actions[1:], actions):
            raise ValueError(
                f"actions of shape {actions} need a theta of shape {actions[1:]} or {actions}, "
                f"got {theta}"
            )

    @property
    def fixed_actions(self) -> bool:
        return not (callable(self.actions) or self._is_infinite)

    def start(self, key: Array) -> LinearTruth:
        return LinearTruth(_draws.given_or_drawn(self.theta, key), None)

    def observe(self, state: LinearTruth, key: Array, t: Array) -> Round:
        value = _Value(state.theta, self._link_loss())
        if self._is_infinite:
            return Round.over(self.actions, value, value(self.actions.best(state.theta)))
        actions = _draws.given_or_drawn(self.actions, key)
        return Round.of(actions, value(actions))

    def undifferentiable(self, state: LinearTruth, round: Round) -> Any:
        if callable(self.actions):
            guard_draws("the draw of the actions", lambda: self.actions(jax.random.key(0)))
        return ()

    @property
    def _is_infinite(self) -> bool:
        return isinstance(self.actions, Ellipsoid)

    @property
    def one_hot_actions(self) -> bool:
        return self.fixed_actions and are_one_hot(np.asarray(self.actions))

    def _actions_shape(self) -> tuple[int, ...]:
        return (1, self.actions.dim) if self._is_infinite else _draws.shape_of(self.actions)


class _Value(eqx.Module):
    """The true value of an action, as a pytree that a `Round` can carry."""

    theta: Array
    scale: Loss

    def __call__(self, actions: Array) -> Array:
        products = actions * jnp.broadcast_to(self.theta, actions.shape)
        return in_units_of_reward(self.scale, jnp.sum(products, axis=-1))


class Linear(LinearEnv):
    """A linear bandit, in which an action x pays ⟨θ*, x⟩ plus noise.

    θ* is the true parameter, which a policy must learn. The noise is chosen to have a risk of 0, so
    that ⟨θ*, x⟩ is the risk of x. Its mean may be another number. Regret is against each round's
    best action, and the state holds θ* as `theta`. Below, there are K actions with d features each.

    Args:
        theta: θ*, of shape (d,), or (K, d) for a parameter per arm. It can also be a prior, a
            function `key -> θ*` that is drawn from once a run.
        actions: A fixed array of shape (K, d); a function `key -> (K, d)`, which draws new actions
            every round; or an infinite set, such as `actions.Ball(d)`.
        noise: A `GaussianNoise`, `AsymmetricNoise` or `DiscreteNoise`, or your own function
            `(key, action, arm) -> number`. Its risk must be 0 for the regret to be right.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> noise = jb.envs.GaussianNoise(jb.losses.Expectile(0.1), scale=0.5)
        >>> env = jb.envs.Linear(theta=[1, 2], actions=[[1, 0], [0, 1], [0.5, 0.5]], noise=noise)
        >>> key = jax.random.key(0)
        >>> env.observe(env.start(key), key, 0).values.tolist()  # Each action's 0.1-expectile.
        [1.0, 2.0, 1.5]

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """

    noise: Any = setting()

    def __check_init__(self) -> None:
        if not (isinstance(self.noise, Noise) or callable(self.noise)):
            raise TypeError(
                "noise must be such as envs.GaussianNoise(loss, scale), or a function of "
                f"(key, action, arm), got {self.noise!r}"
            )

    def start(self, key: Array) -> LinearTruth:
        constants = (
            self.noise.start(self._actions_shape()[0]) if isinstance(self.noise, Noise) else None
        )
        return super().start(key)._replace(noise=constants)

    def respond(
        self, state: LinearTruth, key: Array, round: Round, arm: Array
    ) -> tuple[LinearTruth, Array]:
        action, value = take((round.features, round.values), arm)
        if isinstance(self.noise, Noise):
            return state, value + self.noise.sample(state.noise, key, action, arm)
        return state, value + self.noise(key, action, arm)

    def undifferentiable(self, state: LinearTruth, round: Round) -> Any:
        super().undifferentiable(state, round)
        if isinstance(self.noise, Noise):
            return self.noise.undifferentiable()
        return reaching(lambda: self.noise(jax.random.key(0), round.features[0], jnp.int32(0)))


def random_linear(
    loss: Loss | Risk, *, dim: int = 5, arms: int = 10, noise_scale: Any = 1.0
) -> Linear:
    """A random linear bandit, for a quick test of a policy.

    The true parameter θ* is drawn from the unit sphere once a run, and new actions are drawn from
    it every round. The noise is Gaussian, and shifted so that ⟨θ*, x⟩ is the risk of the action x.

    Args:
        loss: The loss or risk measure that judges the actions.
        dim: The number of features.
        arms: The number of actions in each round.
        noise_scale: The noise's standard deviation: a number, one for each arm, or a function of
            the action. Unless it varies, the mean and the risk rank the actions alike.

    Returns:
        A `Linear` environment.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.random_linear(jb.losses.Expectile(0.1), dim=3, arms=8)
        >>> key = jax.random.key(0)
        >>> env.observe(env.start(key), key, 0).features.shape
        (8, 3)
    """
    checks.integer("dim", dim, minimum=1)
    checks.integer("arms", arms, minimum=1)
    return Linear(_UnitSphere((dim,)), _UnitSphere((arms, dim)), GaussianNoise(loss, noise_scale))


def optimism_trap(epsilon: Real = 0.1, *, noise_scale: Real = 0.1) -> Linear:
    """A linear bandit with three actions, on which optimism is not the best way to explore.

    The actions are (1, 0), (0, 1) and (1 − ε, 2ε). The true parameter is (1, 0), so the first is
    best and the third is ε behind. Playing the second is the cheap way to tell those two apart, but
    it is plainly bad, so an optimist soon stops playing it. Once the horizon T is far above 1/ε²,
    LinUCB's regret grows like log(T)/ε.

    Args:
        epsilon: The gap ε, strictly between 0 and 1.
        noise_scale: The standard deviation of the Gaussian noise.

    Returns:
        A `Linear` environment, which is judged by the mean.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env, key = jb.envs.optimism_trap(0.25), jax.random.key(0)
        >>> env.observe(env.start(key), key, 0).values.tolist()
        [1.0, 0.0, 0.75]

    References:
        On why optimism is not optimal, see Lattimore and Szepesvári, The end of optimism? An
        asymptotic analysis of finite-armed linear bandits, arXiv:1610.04491, 2016.
    """
    checks.open_unit_interval("epsilon", epsilon)
    actions = [[1, 0], [0, 1], [1 - epsilon, 2 * epsilon]]
    return Linear([1, 0], actions, GaussianNoise(Mean(), noise_scale))


class _UnitSphere(eqx.Module):
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, key: Array) -> Array:
        return _draws.unit_rows(_draws.normal(key, self.shape))
