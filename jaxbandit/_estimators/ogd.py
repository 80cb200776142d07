"""Projected gradient descent over episodes of samples, with averaged iterates."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbandit._core.pytrees import Real, put, repeat, take
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.base import Sample
from jaxbandit._numerics.summation import Sum
from jaxbandit.losses import Loss


class GradientDescent(NamedTuple):
    iterate: Float[Array, "*blocks d"]
    average: Sum
    gradient: Float[Array, "*blocks d"]  # Of the episode so far, at `iterate`.
    samples: Int[Array, ""]  # In the episode so far.
    episodes: Int[Array, ""]

    @classmethod
    def start(cls, spec: Spec, blocks: int | None) -> "GradientDescent":
        zeros = repeat(jnp.zeros(spec.dim, spec.dtype), blocks)
        return cls(zeros, Sum.of(zeros), zeros, jnp.int32(0), jnp.int32(0))

    def add(self, loss: Loss, sample: Sample) -> "GradientDescent":
        slope = loss.slope(sample.y, sample.prediction(self.iterate))
        gradient = take(self.gradient, sample.block) + slope * sample.x
        gradient = put(self.gradient, sample.block, gradient)
        return self._replace(gradient=gradient, samples=self.samples + 1)

    def end_episode(
        self, step_size: Real, reg: Real, project: Callable[[Array], Array]
    ) -> "GradientDescent":
        iterate = project(self.iterate - step_size * (self.gradient + reg * self.iterate))
        iterate = iterate.astype(self.iterate.dtype)
        episodes = self.episodes + 1
        average = self.average.plus((iterate - self.average.value) / episodes)
        return GradientDescent(iterate, average, jnp.zeros_like(iterate), jnp.int32(0), episodes)
