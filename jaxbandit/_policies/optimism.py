"""The optimistic rule: a score is an estimate plus a bonus."""

from collections.abc import Callable
from typing import Any, ClassVar

from jaxtyping import Array, Float

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import nan_if_overflowed
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.rule import Rule
from jaxbandit.actions import Ellipsoid


class Optimism(Rule, IndexPolicy):
    """The rule of LinUCB, on any estimator: play the action that could plausibly be the best.

    It plays the action x with the highest score::

        score(x) = predict(x) + radius × widths(x)

    Choose it to pair optimism with an estimator of your choice, or to set the radius yourself.
    `LinUCB`, `ConvexLinUCB` and `LinUCBOGD` are this rule, with the radius of their papers.

    Args:
        estimator: One from `estimators` that has `widths`, or your own.
        radius: A number, which must be tuned to the units of reward. Or a function from the
            estimator's state to a number.
        warmup: Each arm is first played this many times, in turn.

    Examples:
        >>> import jaxbandit as jb
        >>> loss = jb.losses.Expectile(0.2)
        >>> policy = jb.Optimism(jb.estimators.OGD(loss), radius=0.5)
        >>> env = jb.envs.random_linear(loss, dim=3, arms=8, noise_scale=0.1)
        >>> results = jb.simulate(policy, env, horizon=200, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has over 150.
        True

    References:
        Abbasi-Yadkori, Pál and Szepesvári, *Improved algorithms for linear stochastic bandits*,
        NeurIPS 2011.
    """

    radius: Real | Callable[[Any], Real] = setting(default=1.0)
    _needs: ClassVar[tuple[str, ...]] = ("widths",)

    def __check_init__(self) -> None:
        if not callable(self.radius):
            checks.non_negative("radius", self.radius)

    def scores(self, state: FitState, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        predictions = self._predictions(state, features)
        widths = self.estimator.widths(state.estimate, features)
        bonuses = self._radius(state) * checks.returned("widths", widths, like=predictions)
        return nan_if_overflowed(predictions + bonuses)

    def candidates(self, state: FitState, mask: Array) -> Array:
        return state.pulls.warm_up(self.warmup, mask)

    def choose_action(self, state: FitState, key: Array, actions: Ellipsoid) -> Array:
        """The action with the highest score, exactly."""
        self._check_infinite_set(state, actions)
        covariance = self._radius(state) ** 2 * self.estimator._covariance(state.estimate)
        return actions.most_promising(state.theta, covariance, key)

    def declare(self) -> Declaration:
        return super().declare()._replace(radius=self._radius)

    def _radius(self, state: FitState) -> Array:
        radius = self.radius(state.estimate) if callable(self.radius) else self.radius
        return checks.returned("radius", radius, like=state.horizon)

    def _reach(self, state: FitState, features: Array) -> Array:
        return self.scores(state, features) - self._predictions(state, features)
