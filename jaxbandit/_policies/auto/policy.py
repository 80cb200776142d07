"""A risk-aware policy with no constants to set. The design is our own, and has no proof."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxbandit._core import checks, faults, feedback
from jaxbandit._core.overrides import added_setting
from jaxbandit._core.pytrees import Real, repeat, select, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, Gram, factorise, plus_outer, quadratic_forms
from jaxbandit._numerics.linalg import dot
from jaxbandit._policies.auto.rebasing import EARLY, rebased
from jaxbandit._policies.auto.residuals import FREE, Residuals, likelier
from jaxbandit._policies.auto.rule import explore
from jaxbandit._policies.auto.units import Units
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.rule import played
from jaxbandit.estimators import Estimate
from jaxbandit.estimators._sample import Sample, map_blocks
from jaxbandit.estimators._two_step import OneStep, TwoStep
from jaxbandit.losses import Loss, Mean, check_measure, has_link, in_units_of_reward, reward_per_xi
from jaxbandit.risks import Risk

# The samples grow by this factor between exact refits, at which the noise is measured too. Nearer
# to 1 costs more time, and a far larger one leaves the scales stale for long.
_REFIT_GROWTH = 1.2
# The ridge, in samples, of the matrix that counts how often an action was tried. It must be well
# below 1, so that an untried action stands out from one that was tried once.
_LEVERAGE_RIDGE = 0.1
# How many times a sample must outweigh all that is known of its action for `_anchored` to act. An
# ordinary sample weighs 1 at most, and the first in a direction with almost no ridge 10⁶.
_OUTWEIGHS = 1e3


class AutoState(NamedTuple):
    units: Units
    estimate: Estimate  # Its metric is Σ x xᵀ over all choices, whether or not they have paid.
    noise: Residuals
    learnt: Int[Array, ""]  # How many rewards have come.
    pending: Int[Array, ""]  # How many committed choices still await theirs.
    alike: Int[Array, ""]  # Rounds in which all arms showed one row, or −1 once they did not.
    tried: Gram = None  # With a discount, that metric without its ridge, so that it can fade.
    early: Float[Array, "rows d"] | None = None  # The first rows as given, if any can be wild.

    def fault_flags(self) -> dict[str, Array]:
        flags = faults.flags_in(self.estimate)
        # Two samples are fitted exactly, and the solver may take its rounding for an error.
        flags[faults.UNCONVERGED] &= self.learnt > 2
        return flags | {faults.SAME_ROWS: self.alike >= faults.ALIKE_ROUNDS}


class AutoBandit(Policy):
    """The recommended policy. Give it a risk measure, and it finds all scales from the data.

    Choose it unless you have a reason to choose another: it has nothing to tune, and takes rewards
    and features in your own units. For a tail measure such as CVaR on arms without features, prefer
    `DirichletThompson`.

    It fits the measure with a linear model and an intercept. Neither the scale nor the offset of a
    feature matters, and a row with a wild value is left out until three more lie as far. It tries
    each new action once, and then favours those that it has tried less than the leader, which is
    the action with the best estimate, by their own standard errors. Choices that `commit` has noted
    count as tried, so a batch is spread over the plausible arms.

    It aims at low regret, and not at being sure of the best arm. It can settle on a wrong arm when
    two are close, when the right one is best only through rare outcomes, or when that arm's rare
    loss comes early. It keeps up to `horizon` samples.

    Args:
        loss: The loss whose risk measure is maximised, such as `losses.Expectile(0.1)`. Or
            `risks.CVaR`, `Quantile` or `MeanVariance`, which it fits in two steps: first the
            quantile or the mean, and then the measure.
        per_arm: Give each arm a model of its own. Use it when all arms show the same features, such
            as those of a customer.
        discount: Above 0 and at most 1. Each new reward multiplies the weight of all older ones by
            it. Use it when the world changes: 0.99 remembers about 100 rounds.

    Examples:
        Arm 0 pays about 100, and arm 1 about 105 but with far more noise. A cautious policy
        comes to prefer arm 0.

        >>> import jaxbandit as jb
        >>> env = jb.envs.Gaussian([100, 105], scale=[1, 30])
        >>> policy = jb.AutoBandit(jb.losses.Expectile(0.1))
        >>> results = jb.simulate(policy, env, horizon=300, runs=20, record="action")
        >>> float((results.action == 0).mean()) > 0.7
        True

    References:
        Our own design, found by simulation, with no proof.
    """

    loss: Loss | Risk
    _: KW_ONLY  # So that the fields of a subclass keep their places.
    per_arm: bool = eqx.field(default=False, static=True)
    discount: Real | None = setting(default=None)

    def __check_init__(self) -> None:
        check_measure("loss", self.loss)
        checks.forgetting(self._discount)
        if isinstance(self.loss, Risk) and self.loss._traits().reduction is None:
            raise TypeError(
                "of the measures that have no loss, AutoBandit learns CVaR, Quantile and "
                "MeanVariance. DirichletThompson learns your own, on plain arms"
            )

    def start(self, spec: Spec) -> AutoState:
        if has_link(self.loss):
            # Drop the one-hot shortcut. With a link the intercept has a ridge, so the fit depends
            # on where the columns' origin is, and the shortcut would put it elsewhere.
            spec = Spec(**vars(spec))
        units, noise, none = Units.start(spec), Residuals.start(spec.dtype), jnp.int32(0)
        estimate = self._estimator(units, noise).start(replace(spec, dim=spec.dim + 1))
        slopes = repeat(estimate.fit.history.x.no_gram(), spec.arms if self.per_arm else None)
        sizes = jnp.zeros(spec.arms, spec.dtype) if self.per_arm else None
        noise = noise._replace(slopes=slopes, sizes=sizes)
        tried = None if self._discount is None else slopes
        early = units.extremes and jnp.zeros((min(EARLY, spec.horizon), spec.dim), spec.dtype)
        return AutoState(units, estimate, noise, none, none, none, tried, early)

    def estimates(self, state: AutoState, features: ArrayLike) -> Float[Array, " K"]:
        """The fitted risk of each row of `features`, in your units, with no exploration added.

        With `per_arm`, row k is arm k's. An action that is like none seen gets a typical value.
        For `Logistic` and `Poisson` it is the probability or the rate.
        """
        x = state.units.convert(self._rows(state, features))
        xi = self._estimator(state.units, state.noise).predict(state.estimate, x)
        return in_units_of_reward(self.loss, xi)

    def choose(self, state: AutoState, key: Array, features: Array, mask: Array) -> Choice:
        estimator, estimate = self._estimator(state.units, state.noise), state.estimate
        features, mask = self._rows(state, features), jnp.asarray(mask, bool)
        checks.shape("mask", mask, K=len(features))
        x = state.units.convert(features)
        # The sandwich H⁻¹GH⁻¹ follows each action's own noise, however much that differs.
        variances = quadratic_forms(state.noise.slopes, estimate.fit.steps.hessian.solve_rows(x))
        estimates, leverages = estimator.predict(estimate, x), estimator.widths(estimate, x) ** 2
        variances *= reward_per_xi(self.loss, estimates) ** 2
        estimates = in_units_of_reward(self.loss, estimates)
        counts = state.pending, state.learnt
        return explore(key, estimates, variances, leverages, mask, state.noise, *counts)

    def commit(self, state: AutoState, features: Array, choice: Choice) -> AutoState:
        sample, sound = self._sample(state, features, choice, 0.0)
        units = select(sound, state.units.including(sample.x), state.units)
        metric, tried = _also_tried(state.estimate.metric, state.tried, _converted(sample, units))
        estimate, pending = state.estimate._replace(metric=metric), state.pending + sound
        return state._replace(units=units, estimate=estimate, pending=pending, tried=tried)

    def learn(
        self,
        state: AutoState,
        features: Array,
        choice: Choice,
        reward: Array,
        mask: Array | None = None,
    ) -> AutoState:
        """Take in the reward of a choice, and return the new state.

        The optional `mask` serves only to notice that all available arms show the same row.
        """
        sample, sound = self._sample(state, features, choice, reward)
        units = select(sound, state.units.learning(sample.x), state.units)
        if state.early is not None:
            estimator = self._estimator(units, state.noise)
            units, early, estimate = rebased(
                estimator, units, state.early, state.estimate, sample.x
            )
            state = state._replace(early=early, estimate=estimate)
        sample, first = _converted(sample, units), sound & (state.learnt == 0)
        noise = state.noise.centred_on(self._fitted_loss, sample.y, first)

        estimator = self._estimator(units, noise)
        before = _anchored(estimator.loss, state.estimate, estimator.fenced(sample), noise)
        after = estimator.update(before, sample.x, sample.y, sample.arm, sample.weight)
        refitted = after.fit.refitted_at == after.fit.history.count
        noise = lax.cond(
            refitted,
            lambda: noise.remeasured(estimator, after, units.ranges()),
            lambda: noise.stepped(estimator, sample, before, after),
        )
        # A caller with immediate rewards may skip `commit`.
        noted, tried = state.pending > 0, (before.metric, state.tried)
        metric, gram = lax.cond(noted, lambda: tried, lambda: _also_tried(*tried, sample))
        if gram is not None:
            gram = jax.tree.map(lambda part: self._discount * part, gram)
            metric = lax.cond(refitted, lambda: _factorised(estimator, gram, after), lambda: metric)
        after = after._replace(metric=metric, rejected=after.rejected | ~sound)
        counts = state.learnt + sound, state.pending - (sound & noted)
        alike = self._alike(state, features, mask)
        return AutoState(units, after, noise, *counts, alike, gram, state.early)

    def declare(self) -> Declaration:
        return super().declare()._replace(scores_rows=True, takes_one_hot=True)

    def _estimator(self, units: Units, noise: Residuals) -> OneStep:
        """The estimator for the current scales, which take effect at its next refit."""
        zeros = jnp.zeros_like(units.step)
        kind = partial(TwoStep, risk=self.loss) if isinstance(self.loss, Risk) else OneStep
        return kind(
            self._fitted_loss,
            discount=self._discount,
            reg=noise.ridges(self._fitted_loss, units.ranges()),
            per_arm=self.per_arm,
            prior=jnp.append(zeros, noise.level),
            growth=_REFIT_GROWTH,
            fence=units.fence(),
            metric="global",
            metric_reg=jnp.append(zeros + _LEVERAGE_RIDGE, FREE),
        )

    @property
    def _discount(self) -> Real | None:
        return added_setting(self, AutoBandit, "discount")

    @property
    def _fitted_loss(self) -> Loss:
        return Mean() if isinstance(self.loss, Risk) else self.loss

    def _rows(self, state: AutoState, features: ArrayLike) -> Float[Array, "K d"]:
        theta = state.estimate.theta
        features = jnp.asarray(features, theta.dtype)
        arms = len(theta) if self.per_arm else None
        checks.shape("features", features, K=arms, d=len(state.units.step))
        return features

    def _sample(
        self, state: AutoState, features: Array, choice: Choice, reward: Any
    ) -> tuple[Sample, Array]:
        """The played action in the user's units, and whether it is valid."""
        features = self._rows(state, features)
        arm, x, y = played(self.loss, features, choice, reward)
        arms = len(features) if self.per_arm else None
        return Sample.checked(self.loss, x, y, arm, 1.0, like=x, arms=arms)

    def _alike(self, state: AutoState, features: Array, mask: Array | None) -> Array:
        """The next value of `AutoState.alike`. Once it is −1, the rows are no longer compared."""

        def count() -> Array:
            rows = self._rows(state, features)
            shown = jnp.ones(len(rows), bool) if mask is None else jnp.asarray(mask, bool)
            counted = state.alike + (jnp.sum(shown) > 1)
            return jnp.where(feedback.all_alike(rows, shown), counted, -1)

        if self.per_arm:
            return state.alike
        return lax.cond(state.alike < 0, lambda: state.alike, count)


def _converted(sample: Sample, units: Units) -> Sample:
    return sample._replace(x=jnp.where(sample.weight > 0, units.convert(sample.x[None])[0], 0))


def _also_tried(metric: AnyMetric, gram: Gram, sample: Sample) -> tuple[AnyMetric, Gram]:
    """Count the action as tried, in the metric and in the `tried` matrix if there is one."""
    if gram is not None:
        gram = sample.stored(gram, plus_outer(take(gram, sample.block), sample.x, sample.weight))
    return sample.added_to(metric, sample.weight), gram


def _factorised(estimator: OneStep, gram: Gram, like: Estimate) -> AnyMetric:
    ridge = jnp.asarray(estimator.metric_reg, like.theta.dtype)
    return map_blocks(lambda block, _: factorise(take(gram, block), ridge), like.theta)


def _anchored(loss: Loss, estimate: Estimate, sample: Sample, noise: Residuals) -> Estimate:
    """If a sample outweighs all that is known of its action, move the prediction to it first.

    From far away, Newton's steps on an exponential loss would crawl or overflow.
    """
    if has_link(loss):  # Its steps are damped.
        return estimate
    steps = estimate.fit.steps
    theta, hessian = take(steps, sample.block)
    xi, direction = dot(theta.value, sample.x), hessian.solve(sample.x)
    doubt = dot(direction, sample.x)
    outweighs = ~(jnp.maximum(loss.curvature(sample.y, xi), noise.curvature) * doubt < _OUTWEIGHS)
    far = outweighs & (sample.weight > 0)
    distance = likelier(loss, sample.y, noise.level) - xi
    theta = theta.plus(jnp.where(far, distance / jnp.where(far, doubt, 1), 0) * direction)
    steps = steps._replace(theta=sample.stored(steps.theta, theta))
    return estimate._replace(theta=steps.theta.value, fit=estimate.fit._replace(steps=steps))
