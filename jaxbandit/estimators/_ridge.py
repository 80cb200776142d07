"""One Newton step a sample. For the mean loss that is ridge regression, exactly."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, factorise
from jaxbandit._numerics.linalg import dot
from jaxbandit._numerics.newton import HOPELESS, swamping_of
from jaxbandit._numerics.summation import Sum
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._forgetful import Fading, Forgetting, Moments, Sliding
from jaxbandit.estimators._layout import empty_metric
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss, Mean, check_loss, has_link


class Steps(NamedTuple):
    """An estimate and its Hessian, which one Newton step updates together."""

    theta: Sum
    hessian: AnyMetric | None  # None where the estimate's metric is the same matrix.

    @classmethod
    def start(cls, spec: Spec, prior: Array, reg: Real) -> "Steps":
        return cls(Sum.of(prior), empty_metric(spec, reg, len(prior) if prior.ndim == 2 else None))

    def step(self, loss: Loss, sample: Sample) -> "Steps":
        """Add the sample's curvature to the Hessian, and step on its gradient, in O(d²)."""
        (theta, hessian), before = take(self, sample.block), self.theta.value
        assert hessian is not None
        if not has_link(loss):
            hessian, direction = hessian.plus(sample.x, sample.curvature(loss, before))
            theta = theta.plus(-sample.slope(loss, before) * direction)
            return sample.stored(self, Steps(theta, hessian))
        # With a link, the curvature changes by at most the factor e when ξ moves by 1. Newton's
        # step δ may then overshoot without bound, so it is damped to log(1 + |δ|), which cannot.
        direction = hessian.solve(sample.x)
        doubt = dot(direction, sample.x)
        pull = -sample.slope(loss, before) / (1 + doubt * sample.curvature(loss, before))
        size = jnp.maximum(jnp.abs(pull * doubt), 1e-10)  # |δ|, kept from 0 for the division.
        theta = theta.plus(pull * jnp.log1p(size) / size * direction)
        curvature = sample._replace(block=None).curvature(loss, theta.value)
        return sample.stored(self, Steps(theta, hessian.plus(sample.x, curvature)[0]))


class Ridge(Estimator):
    """Ridge regression, by recursive least squares: an exact estimator of the mean.

    With features x, rewards y and weights w, its estimate is::

        θ̂ = argmin Σ w (y − ⟨θ, x⟩)²/2 + reg ‖θ − prior‖²/2

    It keeps no history, and an update costs O(d²) for d features. It can forget old samples by a
    `discount` or by a `window`, but not both. An update then costs O(d³), and a window keeps its
    samples. The methods are described under `Estimator`.

    Args:
        loss: It must be `losses.Mean()`, so you can leave it out.
        reg: The ridge, which pulls θ̂ towards `prior`. It must be positive.
        per_arm: If true, each of the `spec.arms` arms has a θ of its own. Otherwise they share one.
        prior: A guess of θ: one number for every entry, or an array of shape (d,). By default 0.
        projection: A function from θ to an allowed θ, such as `projections.Ball(1)`. It is applied
            to the fit, to give `state.theta`. By default there is none.
        metric: Which matrix H measures the uncertainty: "local" for Σ w ∂²ℒ x xᵀ + λI, or "global"
            for Σ w x xᵀ + λI. For the mean, the two are the same.
        metric_reg: The ridge λ of H. By default it is `reg`.
        discount: A number in (0, 1], to forget old samples. Each new sample multiplies the weight
            of all older ones by it.
        window: Only this many of the latest samples count. By default, all do.

    Examples:
        The ridge counts as one sample at the prior, which is 0. So one reward of 3 gives 1.5.

        >>> import jaxbandit as jb
        >>> ridge = jb.estimators.Ridge(reg=1.0)
        >>> state = ridge.start(jb.Spec(arms=1, dim=1, horizon=9))
        >>> state = ridge.update(state, x=[1.0], y=3.0)
        >>> round(float(state.theta[0]), 4)
        1.5

    References:
        For the discount: Russac, Vernade and Cappé, *Weighted linear bandits for non-stationary
        environments*, 2019.
    """

    loss: Loss = eqx.field(default_factory=Mean)
    _: KW_ONLY
    discount: Real | None = setting(default=None)
    window: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        checks.forgetting(self.discount, self.window)
        if not self.loss._traits().quadratic:
            raise ValueError(f"Ridge fits only losses.Mean(); for {self.loss!r}, use Exact or Lazy")

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Any]:
        if self.discount is not None:
            return self._project(prior), Forgetting(Fading.start(spec, prior), jnp.array(False))
        if self.window is not None:
            recent = Sliding.start(spec, prior, self.window)
            return self._project(prior), Forgetting(recent, jnp.array(False))
        if self.metric_reg is None:
            return self._project(prior), Steps(Sum.of(prior), None)
        return self._project(prior), Steps.start(spec, prior, self._problem(spec.dtype).reg)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Steps]:
        steps = state.fit.step(self.loss, sample)
        return self._project(steps.theta.value), steps

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Any]:
        if isinstance(state.fit, Forgetting):
            return self._forgetting(state, sample)
        if state.fit.hessian is not None:
            return super()._update(state, sample)
        theta, steps = self._fit(state._replace(fit=Steps(state.fit.theta, state.metric)), sample)
        assert steps.hessian is not None
        return theta, steps.hessian, Steps(steps.theta, None)

    def _forgetting(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Forgetting]:
        """With a discount or a window, update the sums and solve them afresh."""
        dtype = sample.x.dtype
        prior, reg = jnp.broadcast_to(self._prior(dtype), sample.x.shape), self._problem(dtype).reg
        sample = sample._replace(y=sample.y - dot(prior, sample.x))
        recent = state.fit.recent.add(sample, state.theta, self.window or self.discount)

        def solve(moments: Moments) -> tuple[Array, AnyMetric, Array]:
            hessian = factorise(moments.gram, reg)
            own = self.metric_reg is not None
            metric = factorise(moments.gram, self._ridge(dtype)) if own else hessian
            swamped = swamping_of(moments.gram, hessian, reg) > HOPELESS
            return prior + hessian.solve(moments.cross), metric, swamped

        moments = recent.moments()
        theta, metric, swamped = jax.lax.map(solve, moments) if self.per_arm else solve(moments)
        return self._project(theta), metric, Forgetting(recent, jnp.any(swamped))
