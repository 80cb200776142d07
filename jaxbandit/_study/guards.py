"""Refusing the gradients that would be silently wrong.

Autodiff sees a jump as flat, so it misses whatever a parameter does by moving one. The guards sit
on the values that decide each known jump. They catch a derivative by whichever route it arrives,
closures included, and let every other derivative through.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxbandit._core.overrides import outlives_formula, overridden
from jaxbandit._core.pytrees import captured, children, nodes_of
from jaxbandit._engine.game import is_void
from jaxbandit._policies.base import IndexPolicy, Policy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.wrapper import PolicyWrapper, plays_scores
from jaxbandit.actions import Ellipsoid
from jaxbandit.envs import Env, Round
from jaxbandit.envs._wrapper import EnvWrapper
from jaxbandit.estimators import Estimate, Estimator

_CURVATURE = (
    "the curvature of this loss may jump where a residual changes sign, and the local bonus and "
    "lazy refits jump with it. That leaves only parameters that do not move the estimate, such "
    'as sigma, delta and the temperature. For the others use bonus="global", without '
    'refit_growth, or an estimator other than Lazy with metric="global". '
    "If your own loss has a continuous curvature, set its smooth_curvature to True"
)
_ARGMAX = "plays an argmax, whose choices have no gradient. Wrap it in Softmax(policy, temperature)"
_CHOICE = (
    "does not give continuous probabilities of its choices. Compare its settings with sweep, or "
    "write its rule as a RandomisedPolicy whose probabilities are continuous"
)
_VOID = (
    "whether a choice counts may jump with the environment's parameters. Use finite differences "
    "with a fixed key"
)
_SECOND_ORDER = (
    "only its first derivatives are estimated, so a Hessian is not. Take finite differences of "
    "the gradient, with a fixed key"
)
_INFINITE = (
    "a choice from an infinite set may jump. Give the environment many points of the set, as an "
    "array, and wrap an index policy in Softmax(policy, temperature)"
)
_REWARD_LAW = (
    "the draws of {name} may jump with this parameter, as those of a discrete law do. Use a law "
    "that moves smoothly with it, such as GaussianNoise, or finite differences with a fixed key. "
    "In your own Env, define log_likelihood for a discrete law, and undifferentiable"
)


class GuardedPolicy(PolicyWrapper):
    def choose(self, state: Any, key: Array, features: Array, mask: Array) -> Choice:
        name, shown = type(self.inner).__name__, (state, key, features, mask)
        reason = _ARGMAX if plays_scores(self.inner) else _CHOICE
        refuse(f"{name} {reason}", self.inner.undifferentiable(*shown))
        _doubt_heirs(self.inner, "choose", lambda: self.inner.choose(*shown))
        return self.inner.choose(*shown)

    def choose_action(self, state: Any, key: Array, actions: Ellipsoid) -> Array:
        action = self.inner.choose_action(state, key, actions)
        refuse(_INFINITE, action)
        return action

    def learn(
        self, state: Any, features: Array, choice: Choice, reward: Array, **extras: Array
    ) -> Any:
        state = super().learn(state, features, choice, reward, **extras)
        moved = [each.theta for each in nodes_of(Estimate, state)], features, reward
        for estimator in nodes_of(Estimator, self.inner.declaration().estimators):
            if estimator._jumps(estimator.loss.smooth_curvature):
                refuse(_CURVATURE, moved)
            elif estimator._jumps(not outlives_formula(estimator.loss, "smooth_curvature")):
                _doubt(estimator.loss, "__call__", "smooth_curvature", moved)
        return state

    def declare(self) -> Declaration:
        # What shows only at the end, such as a lock-in, is a poor policy and no wrong gradient.
        return Declaration(keeps_to_set=self.inner.declaration().keeps_to_set)


class Scored(NamedTuple):
    inner: Any
    reward: Array  # The log-likelihood of the last reward.
    voids: Array  # A zero with the gradient of the log-probability of the round's void choices.


class ScoredEnv(EnvWrapper):
    def start(self, key: Array) -> Scored:
        return Scored(self.inner.start(key), *jnp.zeros(2))

    def inner_state(self, state: Scored) -> Any:
        return state.inner

    def respond(self, state: Scored, key: Array, round: Round, arm: Array) -> tuple[Scored, Array]:
        env, before = self.inner, state.inner
        refuse(_REWARD_LAW.format(name=type(env).__name__), env.undifferentiable(before, round))
        _doubt_heirs(env, "respond", lambda: env.respond(before, key, round, arm))
        if is_void(before) is not None:
            refuse(_VOID, Env.undifferentiable(env, before, round))
        after, reward = env.respond(before, key, round, arm)
        likelihood = jnp.asarray(env.log_likelihood(before, round, arm, reward), float)
        return Scored(after, likelihood, state.voids), reward


def _doubt_heirs(part: Policy | Env, method: str, call: Callable[[], Any]) -> None:
    """A subclass with its own `method` inherits an `undifferentiable` that may be false."""
    if method in overridden(type(part), since="undifferentiable"):
        _doubt(part, method, "undifferentiable", captured(call))
    for held in nodes_of(Policy | Env, children(part)):
        if not isinstance(held, IndexPolicy):  # `Softmax` reads its scores, and not its choice.
            _doubt_heirs(held, method, call)


def _doubt(heir: Any, method: str, claim: str, values: Any) -> None:
    """It is no refusal, since the claim is often still true."""
    message = (
        f"this gradient of expected_regret may be wrong: {type(heir).__name__} has its own "
        f"`{method}`, but inherits `{claim}`. Define that too, to say whether it can jump"
    )
    _on_derivative(partial(warnings.warn, message), values)


def refuse(reason: str, values: Any) -> Array:
    """Raise an error if anything in `values` is differentiated."""

    def fail() -> None:
        raise ValueError(f"this gradient of expected_regret would be wrong: {reason}")

    return _on_derivative(fail, values)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _on_derivative(action: Callable[[], None], values: Any) -> Array:
    """A zero, which calls `action` if anything in `values` is differentiated."""
    return jnp.zeros(())


@partial(_on_derivative.defjvp, symbolic_zeros=True)
def _(action: Callable[[], None], primals: Any, tangents: Any) -> tuple[Array, Array]:
    if not all(isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents)):
        action()
    return jnp.zeros(()), jnp.zeros(())


@jax.custom_jvp
def first_order_only(value: Array) -> Array:
    return value


@first_order_only.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # This rule is itself differentiated only for a second derivative.
    return primals[0], tangents[0] * (1 + refuse(_SECOND_ORDER, primals))
