"""What the estimators have in common: their settings, their state and their public methods."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbandit._core import checks, faults
from jaxbandit._core.containers import plain
from jaxbandit._core.densities import with_density
from jaxbandit._core.edits import fresh_jit
from jaxbandit._core.overrides import Declares, overridden
from jaxbandit._core.pytrees import Real, repeat, setting
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.erm import Problem
from jaxbandit._numerics.linalg import dot
from jaxbandit.estimators._layout import empty_metric
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss, check_loss


class Estimate(NamedTuple):
    """The state of a linear estimator, as its `start` and `update` return it.

    Attributes:
        theta: The estimate θ̂. Its shape is (d,) for d features, or (K, d) for K arms with
            `per_arm`.
        metric: The matrix H, which says how much is known in each direction. It has the methods
            `widths(features)`, `solve(b)`, which is H⁻¹b, and `information_gain()`, which is
            log det H − d log λ for its ridge λ.
        fit: Whatever else the estimator keeps between samples, such as the samples themselves.
            Its layout is private.
        rejected: Whether a bad sample has ever been left out. The estimator's `faults` reports it.
    """

    theta: Float[Array, "*blocks d"]
    metric: AnyMetric
    fit: Any
    rejected: Bool[Array, ""]

    def fault_flags(self) -> dict[str, Array]:
        return {faults.REJECTED: self.rejected, **faults.flags_in(self.fit)}


class Estimator(Declares):
    """The base class of the linear estimators: `Exact`, `Lazy`, `Ridge` and `OGD`.

    An estimator is the learning half of a policy: build on one, and you need only write the rule
    that chooses. It predicts the risk of an action with features x as ⟨θ̂, x⟩. From samples of
    features x, reward y and weight w, it follows this fit, exactly or approximately::

        θ̂ = argmin Σ w ℒ(y, ⟨θ, x⟩) + reg ‖θ − prior‖²/2

    It also keeps a matrix H, the curvature around θ̂, from which `widths` and `sample` tell how
    uncertain a prediction is. The object holds only settings. Its methods are pure: they take a
    state, which is an `Estimate`, and `update` returns a new one.

    Make one of the four above, and give it to `Optimism`, `Sampling` or `InverseGap`. For a linear
    estimator of your own, subclass this and write `update`. The `update` that you inherit checks
    the sample and adds it to H, and leaves θ̂ to you.

    Args:
        loss: The loss ℒ, such as `losses.Expectile(0.1)`. It decides which risk is estimated.
        reg: The ridge, which pulls θ̂ towards `prior`. It must be positive.
        per_arm: If true, each of the `spec.arms` arms has a θ of its own. Otherwise they share one.
        prior: A guess of θ: one number for every entry, or an array of shape (d,). By default 0.
        projection: A function from θ to an allowed θ, such as `projections.Ball(1)`. It is applied
            to the fit, to give `state.theta`. By default there is none.
        metric: Which matrix H measures the uncertainty: "local" for Σ w ∂²ℒ x xᵀ + λI, or "global"
            for Σ w x xᵀ + λI.
        metric_reg: The ridge λ of H. By default it is `reg`.

    Examples:
        Every estimator has the same methods. Here the second arm has not been tried, so it has
        the greater width, and an optimist would play it.

        >>> import jaxbandit as jb
        >>> import numpy as np
        >>> estimator, features = jb.estimators.Ridge(), np.eye(2)
        >>> state = estimator.start(jb.Spec(arms=2, dim=2, horizon=100))
        >>> for reward in (0.2, 0.4, 0.6):
        ...     state = estimator.update(state, features[0], reward)
        >>> scores = estimator.predict(state, features) + estimator.widths(state, features)
        >>> [round(score, 3) for score in scores.tolist()]
        [0.8, 1.0]

    References:
        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    loss: Loss
    reg: Real = setting(default=1.0)
    per_arm: bool = eqx.field(default=False, static=True)
    _: KW_ONLY
    prior: Any = setting(default=None)
    projection: Callable[[Array], Array] | None = setting(default=None)
    metric: str = eqx.field(default="local", static=True)
    metric_reg: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        if type(self)._fit is Estimator._fit and "update" not in overridden(type(self), Estimator):
            raise TypeError(f"{type(self).__name__} needs an `update`. Or take Exact or Ridge")
        check_loss(self.loss)
        self._check_ridge("reg", self.reg)
        checks.one_of("metric", self.metric, ("local", "global"))
        if self.metric_reg is not None:
            self._check_ridge("metric_reg", self.metric_reg)
        if self.prior is not None:
            checks.finite("prior", self.prior)
        if not (self.projection is None or callable(self.projection)):
            raise TypeError(
                "projection must be a function of theta, such as projections.Ball(1), "
                f"got {self.projection!r}"
            )

    def start(self, spec: Spec) -> Estimate:
        """The state before any sample. `spec.horizon` is the most samples that it will be given."""
        for name in ("prior", "reg", "metric_reg"):
            if (shape := np.shape(getattr(self, name))) not in ((), (spec.dim,)):
                raise ValueError(
                    f"{name} must be a number or have shape ({spec.dim},), got {shape}"
                )
        blocks = spec.arms if self.per_arm else None
        guess = self._prior(spec.dtype)
        theta, fit = self._start(spec, repeat(jnp.broadcast_to(guess, spec.dim), blocks))
        metric = empty_metric(spec, self._ridge(spec.dtype), blocks)
        return Estimate(theta, metric, fit, jnp.array(False))

    def update(
        self,
        state: Estimate,
        x: ArrayLike,
        y: ArrayLike,
        arm: ArrayLike | None = None,
        weight: ArrayLike = 1.0,
    ) -> Estimate:
        """Learn from one sample, and return the new state.

        A bad sample, such as one with a NaN, raises ValueError. Under `jit` it is left out
        instead, and `faults` says so. A sample of weight 0 is left out too, so a derivative in
        that weight is 0.

        Args:
            state: What `start` or the last `update` returned.
            x: The features of the action that was played, of shape (d,).
            y: Its reward.
            arm: The index of that action. It is needed only with `per_arm`.
            weight: How much the sample counts. It must not be negative.
        """
        arms = len(state.theta) if self.per_arm else None
        sample, ok = Sample.checked(self.loss, x, y, arm, weight, like=state.theta, arms=arms)
        theta, metric, fit = _update(self, state, sample)
        return Estimate(theta, metric, fit, state.rejected | ~ok)

    def predict(self, state: Estimate, features: ArrayLike) -> Float[Array, " K"]:
        """Predict ⟨θ̂, x⟩ for each row x of `features`. With `per_arm`, row k is arm k's."""
        return dot(_rows(state, features), state.theta)

    def widths(self, state: Estimate, features: ArrayLike) -> Float[Array, " K"]:
        """Give √(xᵀH⁻¹x) for each row x of `features`: how uncertain its prediction is."""
        return self._widths(state, _rows(state, features))

    def sample(self, state: Estimate, key: PRNGKeyArray, scale: Real = 1.0) -> Array:
        """Draw θ from N(θ̂, scale² H⁻¹) with the random `key`, as Thompson sampling does."""
        # float32 in any mode, so that x64 does not change the draw.
        z = jax.random.normal(key, state.theta.shape, jnp.float32).astype(state.theta.dtype)

        def log_density(theta: Array) -> Array:
            colouring = scale * state.metric.root.value.mT
            white = jnp.linalg.solve(colouring, (theta - state.theta)[..., None])
            return -jnp.sum(white**2) / 2 - jnp.sum(jnp.linalg.slogdet(colouring)[1])

        return with_density(state.theta + scale * state.metric.colour(z), log_density)

    def faults(self, state: Estimate) -> dict[str, Bool[Array, ""]]:
        """Named flags that are true when the state cannot be trusted."""
        return state.fault_flags()

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Any]:
        """The first θ, and the first `fit`. Unless a subclass fits it, θ stays at the prior."""
        return prior, None

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Any]:
        """The next θ, and the next `fit`."""
        return state.theta, state.fit

    def _local_metric(self, state: Estimate, sample: Sample, theta: Array, fit: Any) -> AnyMetric:
        """H at the next θ. By default the earlier samples keep the curvature that they had."""
        return sample.added_to(state.metric, sample.curvature(self.loss, theta))

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Any]:
        theta, fit = self._fit(state, sample)
        if self.metric == "global":
            return theta, sample.added_to(state.metric, sample.weight), fit
        return theta, self._local_metric(state, sample, theta, fit), fit

    def _widths(self, state: Estimate, rows: Array) -> Float[Array, " K"]:
        return state.metric.widths(rows)

    def _covariance(self, state: Estimate) -> Float[Array, "d d"]:
        """The matrix of which the squared widths are quadratic forms."""
        return state.metric.solve_rows(jnp.eye(len(state.theta), dtype=state.theta.dtype))

    def _check_ridge(self, name: str, ridge: Real) -> None:
        checks.positive(name, ridge)

    def _jumps(self, smooth_curvature: bool) -> bool:
        """Whether the state may jump when a sample moves a little."""
        return self.metric == "local" and not smooth_curvature

    def _held_back(self, state: Estimate, reach: Array) -> Bool[Array, ""]:
        """Whether the rewards lie over `reach` from the predictions, and θ has not followed."""
        return jnp.array(False)

    def _problem(self, dtype: Any, solver: str = "newton") -> Problem:
        prior = None if self.prior is None else self._prior(dtype)
        return Problem(self.loss, jnp.asarray(self.reg, dtype), prior, solver)

    def _prior(self, dtype: Any) -> Array:
        return jnp.asarray(0 if self.prior is None else self.prior, dtype)

    def _ridge(self, dtype: Any) -> Array:
        return jnp.asarray(self.reg if self.metric_reg is None else self.metric_reg, dtype)

    def _project(self, theta: Array) -> Array:
        if self.projection is None:
            return theta
        return checks.returned("projection", self.projection(theta), like=theta)


@fresh_jit  # An update is most of a policy's trace, and this way it is traced only once.
def _update(estimator: Estimator, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Any]:
    return estimator._update(state, sample)


def _rows(state: Estimate, features: ArrayLike) -> Array:
    features, theta = jnp.asarray(plain("features", features), state.theta.dtype), state.theta
    if features.ndim != 2 or features.shape[-theta.ndim :] != theta.shape:
        wanted = theta.shape if theta.ndim == 2 else f"(K, {len(theta)})"
        raise ValueError(f"features must have shape {wanted}, got {features.shape}")
    return features
