"""One Newton step a sample. For the mean loss that is ridge regression, exactly."""

from typing import NamedTuple

import equinox as eqx
from jax import Array

from jaxbandit._core.pytrees import Real, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._layout import empty_metric
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss, Mean, check_loss


class Steps(NamedTuple):
    theta: Sum
    hessian: AnyMetric | None  # None where the estimate's metric is the same matrix.

    @classmethod
    def start(cls, spec: Spec, prior: Array, reg: Real) -> "Steps":
        return cls(Sum.of(prior), empty_metric(spec, reg, len(prior) if prior.ndim == 2 else None))

    def step(self, loss: Loss, sample: Sample) -> "Steps":
        """Add the sample's curvature to the Hessian, and step on its gradient, in O(d²)."""
        theta, hessian = take(self, sample.block)
        assert hessian is not None
        hessian, direction = hessian.plus(sample.x, sample.curvature(loss, self.theta.value))
        theta = theta.plus(-sample.slope(loss, self.theta.value) * direction)
        return sample.stored(self, Steps(theta, hessian))

    def faults(self) -> dict[str, Array]:
        return {}


class Ridge(Estimator):
    """Ridge regression, by recursive least squares. It keeps no history, and costs O(d²).

    It takes the arguments of `Estimator`. Its loss is `Mean()`, and can be left out.

    >>> ridge = Ridge(reg=1.0)
    >>> state = ridge.update(ridge.start(Spec(arms=1, dim=1, horizon=9)), x=[1.0], y=3.0)
    >>> round(float(state.theta[0]), 4)
    1.5
    """

    loss: Loss = eqx.field(default_factory=Mean)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        if not self.loss._traits().quadratic:
            raise ValueError(f"Ridge fits only losses.Mean(); for {self.loss!r}, use Exact or Lazy")

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Steps]:
        if self.metric_reg is None:
            return self._project(prior), Steps(Sum.of(prior), None)
        return self._project(prior), Steps.start(spec, prior, self._problem(spec.dtype).reg)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Steps]:
        steps = state.fit.step(self.loss, sample)
        return self._project(steps.theta.value), steps

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Steps]:
        if state.fit.hessian is not None:
            return super()._update(state, sample)
        theta, steps = self._fit(state._replace(fit=Steps(state.fit.theta, state.metric)), sample)
        assert steps.hessian is not None
        return theta, steps.hessian, Steps(steps.theta, None)
