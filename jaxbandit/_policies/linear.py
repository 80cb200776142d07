"""The state of a linear policy: an estimate, and the counts that its warm-up needs."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbandit._core import checks, feedback
from jaxbandit._core.edits import is_ours
from jaxbandit._core.pytrees import Real, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.pulls import Pulls
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimate, Estimator, Exact, Lazy
from jaxbandit.losses import Loss, check_rewards


class LinearState(NamedTuple):
    """`theta` and `metric` are those of an `estimators.Estimate`."""

    theta: Float[Array, "*blocks d"]
    metric: AnyMetric
    fit: Any
    rejected: Bool[Array, ""]
    pulls: Pulls
    horizon: Float[Array, ""]

    @classmethod
    def start(cls, estimator: Estimator, spec: Spec) -> "LinearState":
        horizon = jnp.array(spec.horizon, spec.dtype)
        return cls(*estimator.start(spec), Pulls.start(spec.arms), horizon)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.theta, self.metric, self.fit, self.rejected)

    def predictions(self, estimator: Estimator, features: Array) -> Float[Array, " K"]:
        self._check_shape(features)
        return nan_if_overflowed(estimator.predict(self.estimate, features))

    def commit(self, choice: Choice) -> "LinearState":
        return self._replace(pulls=self.pulls.commit(choice.arm))

    def learn(
        self, estimator: Estimator, features: Array, choice: Choice, reward: Array
    ) -> "LinearState":
        self._check_shape(features)
        arm, x, y = played(estimator.loss, features, choice, reward, self.theta.dtype)
        pulls = self.pulls.learn(jnp.where(jnp.isfinite(y), arm, -1))
        return LinearState(*estimator.update(self.estimate, x, y, arm), pulls, self.horizon)

    def _faults(self) -> dict[str, Array]:
        return self.estimate._faults()

    def _check_shape(self, features: Array) -> None:
        shape = (len(self.pulls.chosen), self.theta.shape[-1])
        if jnp.asarray(features).shape != shape:
            raise ValueError(f"features must have shape {shape}, got {jnp.asarray(features).shape}")


def played(
    loss: Any, features: Any, choice: Choice, reward: Any, dtype: Any
) -> tuple[Array, Array, Array]:
    """The arm, its features and its reward, which is infinite if it or the arm cannot be."""
    arm, known = feedback.known_arm(choice.arm, len(features))
    given, (reward, _) = reward, feedback.finite("the reward", reward, (), dtype)
    if (link := loss._traits().link) is not None:
        check_rewards("the reward", given, loss)
        known &= link.allows(reward)
    return arm, take(jnp.asarray(features, dtype), arm), jnp.where(known, reward, jnp.inf)


def check_plain_rule(policy: Any, actions: Ellipsoid, state: LinearState, *methods: str) -> None:
    """On an infinite set we solve for our own rule, which must not ignore a part of the user's."""
    if own := [name for name in methods if not is_ours(getattr(type(policy), name))]:
        raise TypeError(
            f"{type(policy).__name__} has its own {own[0]}, which cannot rank infinitely many "
            "actions. Give it a choose_action too"
        )
    if policy.per_arm or policy.warmup:
        raise ValueError("an infinite set has no arms, so leave out per_arm and warmup")
    if actions.dim != len(state.theta):
        raise ValueError(f"actions must have {len(state.theta)} features, got {actions.dim}")


def exact_or_lazy(loss: Loss, refit_growth: Real | None, **settings: Any) -> Estimator:
    if refit_growth is not None:
        checks.at_least_one("refit_growth", refit_growth)
    # For a quadratic loss, the exact fit is also the cheapest.
    if refit_growth is None or loss._traits().quadratic:
        return Exact(loss, **settings)
    return Lazy(loss, growth=refit_growth, **settings)
