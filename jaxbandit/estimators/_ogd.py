"""Projected gradient descent over episodes of samples, with averaged iterates."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, put, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._sample import Sample

# The samples that must be in before `_held_back` may report that θ is stuck. The estimate starts at
# the prior, so over far fewer a healthy run would look stuck too.
_ENOUGH_TO_JUDGE = 50


class Descent(NamedTuple):
    """What `OGD` keeps between samples, as the `fit` of its `Estimate`."""

    iterate: Float[Array, "*blocks d"]  # θₙ, after the last step.
    average: Sum  # The mean of the iterates, which is the estimate.
    gradient: Float[Array, "*blocks d"]  # Summed over the episode so far, at `iterate`.
    samples: Int[Array, ""]  # How many the current episode has had.
    episodes: Int[Array, ""]
    # Summed over all samples, to tell how far the predictions have been from the rewards.
    residuals: Float[Array, ""]
    slopes: Float[Array, ""]
    curvatures: Float[Array, ""]


class OGD(Estimator):
    """A linear estimator by online gradient descent, for any loss. It keeps no history.

    Use it when `Exact` and `Lazy` take too much time or memory. It groups the samples into
    episodes, and takes one step at the end of each. With features x, rewards y and weights w, the
    step after episode n is::

        θₙ = Π(θₙ₋₁ − εₙ (Σ w ∂ℒ(y, ⟨θₙ₋₁, x⟩) x + αₙ (θₙ₋₁ − prior)))

    The sum is over that episode, Π is the projection, εₙ the step size, and αₙ the episode's ridge.
    The estimate `state.theta` is the average of θ₁, …, θₙ. Each sample enters the matrix H once,
    with its curvature at the estimate of its round. The methods are described under `Estimator`.

    Args:
        loss: The loss ℒ, such as `losses.Expectile(0.1)`. It decides which risk is estimated.
        reg: The ridge, which pulls θ̂ towards `prior`. It must be positive.
        per_arm: If true, each of the `spec.arms` arms has a θ of its own. Otherwise they share one.
        prior: A guess of θ: one number for every entry, or an array of shape (d,). By default 0.
        projection: A function from θ to an allowed θ, such as `projections.Ball(1)`. It is applied
            to every step. By default there is none.
        metric: Which matrix H measures the uncertainty: "local" for Σ w ∂²ℒ x xᵀ + λI, or "global"
            for Σ w x xᵀ + λI.
        metric_reg: The ridge λ of H. By default it is `reg`.
        step_size: A number c, for εₙ = c/n, or an optax schedule, which counts episodes from 0.
        episode_length: The number of samples in an episode.
        episode_reg: The ridge αₙ. By default it is `reg`/n, which fades as the ridge of an exact
            fit does.

    Examples:
        The estimate does not move until an episode is complete.

        >>> import jaxbandit as jb
        >>> ogd = jb.estimators.OGD(jb.losses.Mean(), episode_length=2)
        >>> state = ogd.start(jb.Spec(arms=1, dim=1, horizon=9))
        >>> for reward in (2.0, 4.0):
        ...     state = ogd.update(state, x=[1.0], y=reward)
        ...     print(round(float(state.theta[0]), 4))
        0.0
        3.0

    References:
        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    _: KW_ONLY
    step_size: Real | Callable[[Array], Real] = setting(default=0.5)
    episode_length: int = eqx.field(default=5, static=True)
    episode_reg: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        checks.integer("episode_length", self.episode_length, minimum=1)
        if not callable(self.step_size):
            checks.positive("step_size", self.step_size)
        if self.episode_reg is not None:
            checks.non_negative("episode_reg", self.episode_reg)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Descent]:
        none, zero = jnp.int32(0), jnp.zeros((), spec.dtype)
        return prior, Descent(prior, Sum.of(prior), jnp.zeros_like(prior), none, none, *[zero] * 3)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Descent]:
        fit, slope = state.fit, sample.slope(self.loss, state.fit.iterate)
        gradient = take(fit.gradient, sample.block) + slope * sample.x
        fit = fit._replace(
            gradient=put(fit.gradient, sample.block, gradient),
            samples=fit.samples + 1,
            residuals=fit.residuals + sample.weight * (sample.y - sample.prediction(fit.iterate)),
            slopes=fit.slopes + slope,
            curvatures=fit.curvatures + sample.curvature(self.loss, fit.iterate),
        )
        fit = lax.cond(fit.samples == self.episode_length, lambda: self._step(fit), lambda: fit)
        return fit.average.value, fit

    def _step(self, fit: Descent) -> Descent:
        theta, n = fit.iterate, (fit.episodes + 1).astype(fit.iterate.dtype)
        rate = self.step_size(fit.episodes) if callable(self.step_size) else self.step_size / n
        reg = self.reg / n if self.episode_reg is None else self.episode_reg
        offset = theta if self.prior is None else theta - jnp.broadcast_to(self.prior, theta.shape)
        theta = self._project((theta - rate * (fit.gradient + reg * offset)).astype(theta.dtype))
        return fit._replace(
            iterate=theta,
            average=fit.average.plus((theta - fit.average.value) / n),
            gradient=jnp.zeros_like(theta),
            samples=jnp.int32(0),
            episodes=fit.episodes + 1,
        )

    def _local_metric(
        self, state: Estimate, sample: Sample, theta: Array, fit: Descent
    ) -> AnyMetric:
        return super()._local_metric(state, sample, state.theta, fit)

    def _held_back(self, state: Estimate, reach: Array) -> Bool[Array, ""]:
        fit, count = state.fit, state.fit.episodes * self.episode_length
        # Two measures must agree that the rewards are far away. The mean residual is not enough,
        # since it is not 0 at the true risk. Nor is the Newton step, which an exponential loss can
        # make huge.
        far = jnp.abs(fit.residuals) > reach * count.astype(reach.dtype)
        return (count >= _ENOUGH_TO_JUDGE) & far & (jnp.abs(fit.slopes) > reach * fit.curvatures)
