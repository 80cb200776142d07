"""The named policies that explore by chance on the fit of convex LinUCB."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._core.traces import reaching
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.sampling import Sampling
from jaxbandit._policies.wrapper import check_rule_is_kept
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimator, Exact, Lazy
from jaxbandit.losses import Loss, check_loss


class FittedPolicy(Policy):
    """A rule, on an estimator that is built from these fields."""

    loss: Loss
    _: KW_ONLY
    reg: Real = setting(default=1.0)
    warmup: int = eqx.field(default=0, static=True)
    per_arm: bool = eqx.field(default=False, static=True)
    solver: str = eqx.field(default="newton", static=True)
    refit_growth: Real | None = setting(default=None)
    theta_prior: Any = setting(default=None)

    def __check_init__(self) -> None:
        self._inner()  # It checks the fields.

    def start(self, spec: Spec, key: Array | None = None) -> FitState:
        return self._inner().start(spec, key)

    def commit(self, state: FitState, features: Array, choice: Choice) -> FitState:
        return self._inner().commit(state, features, choice)

    def learn(self, state: FitState, features: Array, choice: Choice, reward: Array) -> FitState:
        return self._inner().learn(state, features, choice, reward)

    def undifferentiable(self, state: Any, key: Array, features: Array, mask: Array) -> Any:
        return reaching(lambda: self.choose(state, key, features, mask))

    @abc.abstractmethod
    def _inner(self) -> Any:
        """The rule."""

    def _fit(self) -> Estimator:
        model = {"reg": self.reg, "per_arm": self.per_arm, "prior": self.theta_prior}
        return exact_or_lazy(self.loss, self.refit_growth, solver=self.solver, **model)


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

    def choose(self, state: FitState, key: Array, features: Array, mask: Array) -> Choice:
        return self._inner().choose(state, key, features, mask)

    def choose_action(self, state: FitState, key: Array, actions: Ellipsoid) -> Array:
        check_rule_is_kept(self, Thompson)
        return self._inner().choose_action(state, key, actions)

    def _inner(self) -> Sampling:
        return Sampling(self._fit(), self.sigma, warmup=self.warmup)


def exact_or_lazy(loss: Loss, refit_growth: Real | None, **settings: Any) -> Estimator:
    check_loss(loss)
    if refit_growth is not None:
        checks.at_least_one("refit_growth", refit_growth)
    # For a quadratic loss, the exact fit is also the cheapest.
    if refit_growth is None or loss._traits().quadratic:
        return Exact(loss, **settings)
    return Lazy(loss, growth=refit_growth, **settings)
