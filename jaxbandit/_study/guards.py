"""Refusing the gradients that would be silently wrong.

Autodiff sees a jump as flat, so it misses whatever a parameter does by moving one. The guards sit
on the values that decide each known jump. They catch a derivative by whichever route it arrives,
closures included, and let every other derivative through.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit._core.densities import scored
from jaxbandit._core.derivatives import doubt, guard_draws, refuse
from jaxbandit._core.overrides import outlives_formula, overridden
from jaxbandit._core.pytrees import children, nodes_of
from jaxbandit._core.spec import Spec
from jaxbandit._core.traces import reaching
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
    "write its rule as a RandomisedPolicy whose probabilities are continuous. If it plays the best "
    "arm for a random draw, pass that draw through jb.with_density. The parameter must then reach "
    "the choice through the draw alone, and not, say, through the features"
)
_VOID = (
    "whether a choice counts may jump with the environment's parameters. Use finite differences "
    "with a fixed key"
)
_INFINITE = (
    "a choice from an infinite set may jump. Give the environment many points of the set, as an "
    "array, and wrap an index policy in Softmax(policy, temperature)"
)
_REWARD_LAW = (
    "the draws of {name} may jump with this parameter, as those of a discrete law do. Use a law "
    "that moves smoothly with it, such as GaussianNoise, or finite differences with a fixed key. "
    "In your own Env or noise, pass a discrete draw through jb.with_density, or define "
    "log_likelihood. Then define undifferentiable in the Env"
)


class ScoredState(NamedTuple):
    inner: Any
    draws: Array  # A zero with the slope of the log-density of all that `start` and `learn` drew.


class GuardedPolicy(PolicyWrapper):
    def start(self, spec: Spec, **extras: Array) -> ScoredState:
        start = partial(super().start, spec, **extras)
        self._guard_draws("start", start, extras)
        return ScoredState(*scored(start))

    def inner_state(self, state: ScoredState) -> Any:
        return state.inner

    def choose(self, state: Any, key: Array, features: Array, mask: Array) -> Choice:
        name, shown = type(self.inner).__name__, (state.inner, key, features, mask)
        reason = _ARGMAX if plays_scores(self.inner) else _CHOICE
        refuse(f"{name} {reason}", self.inner.undifferentiable(*shown))
        _doubt_heirs(self.inner, "choose", lambda: self.inner.choose(*shown))
        return self.inner.choose(*shown)

    def choose_action(self, state: Any, key: Array, actions: Ellipsoid) -> Array:
        refuse(_INFINITE, reaching(lambda: self.inner.choose_action(state.inner, key, actions)))
        return self.inner.choose_action(state.inner, key, actions)

    def learn(
        self, state: Any, features: Array, choice: Choice, reward: Array, **extras: Array
    ) -> Any:
        learn = partial(super().learn, state, features, choice, reward, **extras)
        self._guard_draws("learn", learn, extras)
        state, score = scored(learn)
        moved = [each.theta for each in nodes_of(Estimate, state)], features, reward
        for estimator in nodes_of(Estimator, self.inner.declaration().estimators):
            if estimator._jumps(estimator.loss.smooth_curvature):
                refuse(_CURVATURE, moved)
            elif estimator._jumps(not outlives_formula(estimator.loss, "smooth_curvature")):
                _doubt(estimator.loss, "__call__", "smooth_curvature", moved)
        return state._replace(draws=state.draws + score)

    def finished(self, state: Any) -> Array | None:
        if (over := super().finished(state)) is not None:
            name = type(self.inner).__name__
            moved = reaching(lambda: self.inner.finished(state.inner))
            refuse(f"the round in which {name} finishes jumps as its state moves", moved)
        return over

    def declare(self) -> Declaration:
        # What shows only at the end, such as a lock-in, is a poor policy and no wrong gradient.
        return Declaration(keeps_to_set=self.inner.declaration().keeps_to_set)

    def _guard_draws(self, method: str, call: Callable[[], Any], extras: dict[str, Array]) -> None:
        if "key" in extras:
            guard_draws(f"what {type(self.inner).__name__} draws in `{method}`", call, doubts=False)


class Scored(NamedTuple):
    inner: Any
    reward: Array  # The log-likelihood of the last reward.
    draws: Array  # A zero with the slope of the log-density of all other draws and choices so far.


class ScoredEnv(EnvWrapper):
    def start(self, key: Array) -> Scored:
        start = partial(self.inner.start, key)
        guard_draws(f"the problem that {type(self.inner).__name__} draws for a run", start)
        state, score = scored(start)
        return Scored(state, jnp.zeros(()), score)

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
        # It may say that nothing jumps, and yet give no likelihood for a draw that does.
        what = f"what {type(env).__name__} draws in a round"
        bare = not reaching(lambda: env.log_likelihood(before, round, arm, reward))
        if bare:
            paid = partial(env.respond, before, key, round, arm)
            guard_draws(f"{what}, for which it has no log_likelihood,", paid, doubts=False)
        if bare or _shows_otherwise(env):
            guard_draws(what, lambda: env.observe(before, key, jnp.int32(0)), doubts=False)
        return Scored(after, likelihood, state.draws), reward


def _shows_otherwise(env: Env) -> bool:
    """Whether a wrapper makes an offer of which the likelihood that it forwards knows nothing."""
    if not isinstance(env, EnvWrapper):
        return False
    own = overridden(type(env), since=EnvWrapper)
    return "log_likelihood" not in own and ("observe" in own or _shows_otherwise(env.inner))


def _doubt_heirs(part: Policy | Env, method: str, call: Callable[[], Any]) -> None:
    """A subclass with its own `method` inherits an `undifferentiable` that may be false."""
    if method in overridden(type(part), since="undifferentiable"):
        _doubt(part, method, "undifferentiable", reaching(call))
    for held in nodes_of(Policy | Env, children(part)):
        if not isinstance(held, IndexPolicy):  # `Softmax` reads its scores, and not its choice.
            _doubt_heirs(held, method, call)


def _doubt(heir: Any, method: str, claim: str, values: Any) -> None:
    """It is no refusal, since the claim is often still true."""
    name = type(heir).__name__
    reason = f"{name} has its own `{method}`, but inherits `{claim}`. Define that too"
    doubt(f"{reason}, to say whether it can jump", values)
