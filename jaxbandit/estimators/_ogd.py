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

_ENOUGH_TO_JUDGE = 50  # Samples.


class Descent(NamedTuple):
    iterate: Float[Array, "*blocks d"]
    average: Sum
    gradient: Float[Array, "*blocks d"]  # Of the episode so far, at `iterate`.
    samples: Int[Array, ""]  # In the episode so far.
    episodes: Int[Array, ""]
    # Summed over all samples, to tell how far the predictions have been from the rewards.
    residuals: Float[Array, ""]
    slopes: Float[Array, ""]
    curvatures: Float[Array, ""]

    def faults(self) -> dict[str, Array]:
        return {}


class OGD(Estimator):
    """Online gradient descent, which keeps no history. At the end of episode n,

        θₙ = Π(θₙ₋₁ − εₙ (Σ w ∂ℒ(y, ⟨θₙ₋₁, x⟩) x + αₙ (θₙ₋₁ − prior))),

    and `state.theta` is the average of θ₁, …, θₙ. Each sample enters H once, with its curvature
    at the estimate of its round. It takes the arguments of `Estimator`, and these.

    Args:
        step_size: A number c, for εₙ = c/n, or an optax schedule, which counts episodes from 0.
        episode_length: The number of samples in an episode.
        episode_reg: αₙ. By default `reg`/n, which fades as the ridge of an exact fit does.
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
        # The mean residual alone is not 0 at a risk, and the Newton step alone can be exponential.
        far = jnp.abs(fit.residuals) > reach * count.astype(reach.dtype)
        return (count >= _ENOUGH_TO_JUDGE) & far & (jnp.abs(fit.slopes) > reach * fit.curvatures)
