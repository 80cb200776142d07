"""Exploring by chance on the fit of convex LinUCB: what such policies share, and Thompson's."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.edits import is_our_class
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.linear import LinearState, check_plain_rule, exact_or_lazy
from jaxbandit._policies.lock_in import locked_in
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimator
from jaxbandit.losses import Loss, check_loss


class FittedPolicy(Policy):
    loss: Loss
    _: KW_ONLY
    reg: Real = setting(default=1.0)
    warmup: int = eqx.field(default=0, static=True)
    per_arm: bool = eqx.field(default=False, static=True)
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)
    theta_prior: Any = setting(default=None)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        checks.integer("warmup", self.warmup, minimum=0)
        self._estimator()

    def start(self, spec: Spec) -> LinearState:
        return LinearState.start(self._estimator(), spec)

    def commit(self, state: LinearState, features: Array, choice: Choice) -> LinearState:
        return state.commit(choice)

    def learn(
        self, state: LinearState, features: Array, choice: Choice, reward: Array
    ) -> LinearState:
        return state.learn(self._estimator(), features, choice, reward)

    @abc.abstractmethod
    def _reach(self, state: LinearState, features: Array) -> Array:
        """How far behind the best prediction an arm can be, and still be tried."""

    def _estimator(self) -> Estimator:
        model = {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior}
        return exact_or_lazy(self.loss, self.refit_growth, solver=self.solver, **model)

    def _estimators(self) -> list[Estimator]:
        return [self._estimator()]

    def _shares_model(self) -> bool:
        return is_our_class(self) and not self.per_arm

    def _locked_in(self, state: Any, features: Array, mask: Array, slack: Real = 0) -> Any:
        if not isinstance(state, LinearState):
            return None
        reach = self._reach(state, features) + slack
        return locked_in(self._estimator(), state, features, mask, reach)


class Thompson(FittedPolicy):
    """Thompson sampling on the risk measure of a loss, for actions that have features.

    It takes the risk of an action x to be ⟨θ, x⟩, and fits θ̂ to the past rewards, as
    `ConvexLinUCB` does. Each round it draws a plausible θ around that fit, and plays the best
    action for the draw. The curvature H, a sum over the past actions, keeps the draw close to θ̂
    where much is known::

        θ ~ N(θ̂, σ² H⁻¹),    H = Σ ∂²ℒ x xᵀ + αI

    Choose it to explore by chance, with one scale to tune. That suits rewards that come in batches,
    since the choices of a batch then differ. The probability of a choice has no formula, so
    `log_prob` is NaN. If you need it, use `SquareCB`.

    Args:
        loss: The loss ℒ whose risk measure is maximised, such as `losses.Expectile(0.1)`.
        reg: The ridge α, which pulls the estimate towards `theta_prior`. It must be positive.
        warmup: Each arm is first played this many times, in turn.
        per_arm: Give each arm a parameter of its own. Use it when all arms show the same features.
        solver: How the fit is solved, `"newton"` or `"lbfgs"`.
        refit_growth: If given, fit exactly only when the number of samples has grown by this
            factor, such as 1.1, and take one Newton step a round in between. That is an
            approximation of our own, which saves time on long horizons.
        theta_prior: A rough guess of θ: a number for every entry, or an array of shape (d,). By
            default 0. Set it when rewards lie far from 0, or the policy may never leave the first
            arm that it plays.
        sigma: σ, which sets how much it explores. It must be tuned to the units of reward.

    Examples:
        Here arm 1 has the better mean, but so much noise that arm 0 has the better 0.1-expectile.

        >>> import jaxbandit as jb
        >>> env = jb.envs.gaussian_expectile(0.1)
        >>> policy = jb.Thompson(jb.losses.Expectile(0.1), reg=0.1, warmup=5)
        >>> results = jb.simulate(policy, env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 150  # Always playing arm 1 has 500.
        True

    References:
        Agrawal and Goyal, *Thompson sampling for contextual bandits with linear payoffs*, ICML
        2013. That paper treats the mean, and we claim no proof for other losses.
    """

    _: KW_ONLY
    sigma: Real = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.non_negative("sigma", self.sigma)

    def choose(self, state: LinearState, key: Array, features: Array, mask: Array) -> Choice:
        estimator = self._estimator()
        theta = estimator.sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        scores = state._replace(theta=theta).predictions(estimator, features)
        mask = state.pulls.warm_up(self.warmup, mask)
        return Choice.argmax(jax.random.fold_in(key, 1), scores, mask)

    def choose_action(self, state: LinearState, key: Array, actions: Ellipsoid) -> Array:
        check_plain_rule(self, actions, state, "choose")
        theta = self._estimator().sample(state.estimate, jax.random.fold_in(key, 0), self.sigma)
        return actions.best(theta, jax.random.fold_in(key, 1))

    def _reach(self, state: LinearState, features: Array) -> Array:
        return 3.5 * self.sigma * state.metric.widths(features)
