"""One Newton step a sample. For the mean loss that is ridge regression, exactly."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandit._core.pytrees import repeat, take
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.base import Estimator, LocalMetric, Sample
from jaxbandit._numerics.erm import Problem
from jaxbandit._numerics.linalg import Metric
from jaxbandit._numerics.summation import Sum
from jaxbandit.losses import Loss


def newton_step(loss: Loss, sample: Sample, theta: Sum, hessian: Metric) -> tuple[Sum, Metric]:
    """Add the sample's curvature to the Hessian, and step on its gradient, in O(d²)."""
    xi = sample.prediction(theta.value)
    block_theta, block_hessian = take((theta, hessian), sample.block)
    block_hessian, direction = block_hessian.plus(sample.x, loss.curvature(sample.y, xi))
    block_theta = block_theta.plus(-loss.slope(sample.y, xi) * direction)
    return sample.stored((theta, hessian), (block_theta, block_hessian))


class Recursive(Estimator):
    steps: Sum
    hessian: Metric

    @classmethod
    def start(cls, problem: Problem, spec: Spec, blocks: int | None) -> Self:
        origin = Sum.of(jnp.zeros(spec.dim, spec.dtype))
        return repeat(cls(origin, Metric.empty(spec.dim, problem.reg, spec.dtype)), blocks)

    @property
    def theta(self) -> Array:
        return self.steps.value

    def update(self, problem: Problem, sample: Sample) -> Self:
        return type(self)(*newton_step(problem.loss, sample, self.steps, self.hessian))

    def local_metric(
        self, loss: Loss, sample: Sample, before: LocalMetric, projected: Array | None
    ) -> Metric:
        theta = self.theta if projected is None else projected
        return sample.curvature_added_to(before.metric, loss, theta)
