"""Convex losses, which tell a policy what to value in a reward.

A *risk measure* sums up a random reward Y in one number, and here higher is always better. The mean
is one such measure. A cautious (risk-averse) one gives bad outcomes more weight than good ones. A
loss ℒ(y, ξ) is the cost of predicting ξ when the reward is y, and it *elicits* the measure that is
its best prediction::

    ρ(Y) = argmin over ξ of E ℒ(Y, ξ)

So a regression under that loss learns that measure, as least squares learns the mean. For a
cautious policy, start with `Expectile(0.1)`. CVaR, quantiles and mean–variance are in `risks`.
"""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxbandit._core import checks, feedback
from jaxbandit._core.pytrees import Real, as_setting, setting
from jaxbandit._core.traits import HasTraits, Link, Traits
from jaxbandit.risks import Risk

__all__ = ["Entropic", "Expectile", "Logistic", "Loss", "Mean", "Poisson", "from_function"]


class Loss(HasTraits):
    """The base class of losses. Subclass it to define a risk measure of your own.

    A loss ℒ(y, ξ) is the cost of predicting ξ when the reward is y. Its risk measure is the
    prediction with the least expected cost. The measure is cautious if predicting too much costs
    more than predicting too little.

    A subclass need only define `__call__`, elementwise and in `jax.numpy`, since the derivatives
    come from `jax.grad`. It must be strictly convex in ξ. Declare its parameters as fields, as in a
    dataclass, and give them as floats. If you also define `curvature_bounds`, then `ConvexLinUCB`
    and `LinUCBOGD` can derive their `kappa`, and can use the global bonus. Otherwise
    `from_function` is shorter.

    Examples:
        >>> import jaxbandit as jb
        >>> import jax.numpy as jnp
        >>> class Shortfall(jb.losses.Loss):
        ...     penalty: float  # The extra cost of a reward that falls short of the prediction.
        ...
        ...     def __call__(self, y, xi):
        ...         return (y - xi) ** 2 + self.penalty * jnp.minimum(y - xi, 0) ** 2
        ...
        ...     def curvature_bounds(self, spread=None):
        ...         return 2.0, 2.0 + 2 * self.penalty
        >>> round(float(jb.risk(Shortfall(3.0), [0.0, 10.0])), 3)
        2.0
        >>> policy = jb.ConvexLinUCB(Shortfall(3.0))

    References:
        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    def _exercise(self) -> list[Any]:
        y, xi = jnp.ones(2)
        values = [self(y, xi), self.slope(y, xi), self.curvature(y, xi), self.smooth_curvature]
        for spread in (None, y):
            with contextlib.suppress(Exception):  # If a policy needs them, it will say so.
                values.append(self.curvature_bounds(spread))
        return values

    @property
    def smooth_curvature(self) -> bool:
        """Whether ∂²ℒ/∂ξ² is continuous. It is False unless a subclass says otherwise.

        While it is False, `objective` refuses the gradients that a jump in the curvature
        would make wrong.
        """
        return False

    @abc.abstractmethod
    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        """The loss of predicting `xi` when the reward is `y`."""

    def slope(self, y: ArrayLike, xi: ArrayLike) -> Array:
        """The derivative ∂ℒ/∂ξ at the reward `y` and the prediction `xi`, elementwise."""
        return _elementwise(jax.grad(self, argnums=1), y, xi)

    def curvature(self, y: ArrayLike, xi: ArrayLike) -> Array:
        """The second derivative ∂²ℒ/∂ξ² at the reward `y` and the prediction `xi`, elementwise."""
        return _elementwise(jax.grad(jax.grad(self, argnums=1), argnums=1), y, xi)

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real] | None:
        """The least and the greatest curvature, from which the UCB policies size their bonus.

        Args:
            spread: The largest distance that there can be between a reward and a prediction, or
                None if there is no limit.

        Returns:
            (m, M), with m ≤ ∂²ℒ/∂ξ² ≤ M within that distance, or None if they are unknown.
        """
        return None


class Mean(Loss):
    """The squared loss, whose risk measure is the ordinary mean.

    Choose it when only the average reward matters, or as the baseline for a cautious policy. It is
    neutral to risk: a sure 5 is worth the same as even odds of 0 and 10. The loss is::

        ℒ(y, ξ) = (y − ξ)²/2

    Examples:
        >>> import jaxbandit as jb
        >>> round(float(jb.risk(jb.losses.Mean(), [0.0, 10.0])), 3)
        5.0
    """

    @property
    def smooth_curvature(self) -> bool:
        return True

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return jnp.subtract(y, xi) ** 2 / 2

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real]:
        return 1.0, 1.0

    def _traits(self) -> Traits:
        return Traits(
            True, scales=True, quadratic=True, gaussian_risk=jnp.zeros_like, quick_risk=_mean
        )


class Expectile(Loss):
    """The loss of the p-expectile, a mean that gives bad and good outcomes different weights.

    The p-expectile is a weighted mean in which the rewards below it have the weight 1 − p, and
    those above it the weight p. So the 0.1-expectile counts a disappointment nine times as much as
    a pleasant surprise. It is to the mean what a quantile is to the median.

    A p below 1/2 is cautious, and the smaller it is, the more so. 1/2 gives the mean, and a larger
    p seeks risk. The expectile is in units of reward, and the same p suits any unit. The loss is::

        ℒ(y, ξ) = (1 − p) (y − ξ)²  if y < ξ,  and otherwise  p (y − ξ)²

    Args:
        p: The weight of the rewards above the expectile, strictly between 0 and 1.

    Examples:
        Even odds of 0 and 10 are worth 1 to the cautious, 5 on average, and 9 to a gambler.

        >>> import jaxbandit as jb
        >>> [round(float(jb.risk(jb.losses.Expectile(p), [0.0, 10.0])), 3) for p in (0.1, 0.5, 0.9)]
        [1.0, 5.0, 9.0]
        >>> float(jb.losses.Expectile(0.25)(y=1.0, xi=3.0))  # The loss itself, 0.75 × 2².
        3.0

    References:
        Newey and Powell, *Asymmetric least squares estimation and testing*, Econometrica, 1987.

        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    p: Real = setting()

    def __check_init__(self) -> None:
        checks.open_unit_interval("p", self.p)

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        residual = jnp.subtract(y, xi)
        return jnp.where(residual < 0, 1 - self.p, self.p) * residual**2

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real]:
        if isinstance(self.p, float):  # Constructors ask, and should compile nothing.
            return 2 * min(self.p, 1 - self.p), 2 * max(self.p, 1 - self.p)
        return 2 * jnp.minimum(self.p, 1 - self.p), 2 * jnp.maximum(self.p, 1 - self.p)

    def _traits(self) -> Traits:
        risks: dict[str, Any] = {"gaussian_risk": self._of_gaussian, "quick_risk": self._of_sample}
        return Traits(True, scales=True, quadratic_by_sign=True, **risks)

    def _of_sample(self, samples: Array, weights: Array) -> Array:
        def reweight(search: tuple[Array, Array]) -> tuple[Array, Array]:
            tilted = weights * jnp.where(samples < search[1], 1 - self.p, self.p)
            return search[1], _mean(samples, tilted) / jnp.sum(tilted)

        def moving(search: tuple[Array, Array]) -> Array:
            # From the mean, these Newton steps all go one way, and end when no sign changes.
            return (search[1] - search[0]) * jnp.sign(self.p - 0.5) > 0

        return lax.while_loop(moving, reweight, reweight((_mean(samples, weights),) * 2))[1]

    def _of_gaussian(self, scale: Array) -> Array:
        def reweight(_: Array, e: Array) -> Array:
            # The mean of N(0, 1) with weight p above e and 1 − p below: a Newton step.
            mass = self.p * norm.cdf(-e) + (1 - self.p) * norm.cdf(e)
            return (2 * self.p - 1) * norm.pdf(e) / mass

        return scale * lax.fori_loop(0, 25, reweight, jnp.zeros(()))


class Entropic(Loss):
    """The loss of the entropic risk, which weighs extreme outcomes exponentially.

    The entropic risk of a reward Y is the sure amount that is worth as much as Y to someone whose
    utility is exponential. For a Gaussian reward it is the mean plus γ/2 times the variance. In
    general, the measure and its loss are::

        ρ(Y) = log E exp(γY) / γ
        ℒ(y, ξ) = (exp(γr) − 1 − γr)/|γ|,  with r = y − ξ

    A negative γ is cautious, and the further below 0 it is, the closer ρ comes to the worst
    outcome. A positive γ seeks risk. The loss is convex for either sign.

    Its curvature has no bound, so `ConvexLinUCB` and `LinUCBOGD` also need `reward_range` or
    `kappa`. In float32 the loss overflows once γr passes 88, and a fit then reports that it did not
    converge.

    Args:
        gamma: γ, per unit of reward, so divide it by 100 if you multiply the rewards by 100. It
            must not be 0, where the limit is `Mean`.

    Examples:
        Even odds of 0 and 10 are worth less as γ falls.

        >>> import jaxbandit as jb
        >>> [round(float(jb.risk(jb.losses.Entropic(g), [0.0, 10.0])), 1) for g in (1, -0.1, -1)]
        [9.3, 3.8, 0.7]

    References:
        Saux and Maillard, *Risk-aware linear bandits with convex loss*, AISTATS 2023.
    """

    gamma: Real = setting()

    def __check_init__(self) -> None:
        requirement = "finite and not 0 (its limit at 0 is losses.Mean())"
        checks.number("gamma", self.gamma, requirement, lambda gamma: gamma != 0)

    @property
    def smooth_curvature(self) -> bool:
        return True

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return _exp_above_tangent(self.gamma * jnp.subtract(y, xi)) / jnp.abs(self.gamma)

    def curvature_bounds(self, spread: Real | None = None) -> tuple[Real, Real] | None:
        if spread is None:
            return None
        rate = jnp.abs(self.gamma)
        return rate * jnp.exp(-rate * spread), rate * jnp.exp(rate * spread)

    def _traits(self) -> Traits:
        return Traits(
            True,
            gaussian_risk=lambda scale: self.gamma * scale**2 / 2,
            pool=self._pool,
            quick_risk=self._of_sample,
        )

    def _of_sample(self, samples: Array, weights: Array) -> Array:
        peak = jnp.max(jnp.where(weights > 0, self.gamma * samples, -jnp.inf))
        z = jnp.minimum(self.gamma * samples - peak, 0)
        # Near 1, the mean of exp z has lost the digits of a small γ.
        excess, whole = _mean(jnp.expm1(z), weights), _mean(jnp.exp(z), weights)
        return (peak + jnp.where(whole > 0.5, jnp.log1p(excess), jnp.log(whole))) / self.gamma

    def _pool(self, distance: Array, share: Array) -> Array:
        # log(1 − share + share exp z), exact near 0. Past 60, exp z dwarfs the rest.
        z = self.gamma * distance
        capped = jnp.minimum(z, 60)
        return (jnp.log1p(jnp.expm1(capped) * share) + (z - capped)) / self.gamma


class Logistic(Loss):
    """The loss of logistic regression, for rewards that are clicks.

    Rewards are 0 or 1, or a share in between. The loss is neutral to risk: a policy that uses it
    aims at the highest probability of a click. The prediction ξ is the log-odds (the logit) of that
    probability, so a linear model of ξ never predicts one outside 0 to 1. The loss is::

        ℒ(y, ξ) = log(1 + exp ξ) − yξ

    `risk`, `fit`, and a policy's θ and `theta_prior` are in log-odds, while regret is in clicks.
    `link` and `inverse_link` convert between the two scales.

    Examples:
        >>> import jaxbandit as jb
        >>> loss = jb.losses.Logistic()
        >>> log_odds = jb.risk(loss, [1, 0, 0, 0])
        >>> round(float(log_odds), 2), round(float(loss.inverse_link(log_odds)), 2)
        (-1.1, 0.25)
    """

    @property
    def smooth_curvature(self) -> bool:
        return True

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return jnp.multiply(y, _softplus(jnp.negative(xi))) + jnp.subtract(1, y) * _softplus(xi)

    def link(self, mean: ArrayLike) -> Array:
        """The log-odds ξ of the probability `mean`."""
        return logit(jnp.asarray(mean, float))

    def inverse_link(self, xi: ArrayLike) -> Array:
        """The probability of a click whose log-odds are `xi`."""
        return _sigmoid(jnp.asarray(xi, float))

    def _traits(self) -> Traits:
        requirement = "from 0 to 1 for losses.Logistic()"
        return Traits(link=Link(self.inverse_link, lambda y: (y >= 0) & (y <= 1), requirement))


class Poisson(Loss):
    """The loss of Poisson regression, for rewards that are counts.

    Rewards are at least 0, and need not be whole. The loss is neutral to risk: a policy that uses
    it aims at the highest expected count. The prediction ξ is the logarithm of that count, so a
    linear model of ξ never predicts a negative one. The loss is::

        ℒ(y, ξ) = exp ξ − yξ

    `risk`, `fit`, and a policy's θ and `theta_prior` are in logarithms, while regret is in counts.
    `link` and `inverse_link` convert between the two scales.

    Examples:
        >>> import jaxbandit as jb
        >>> loss = jb.losses.Poisson()
        >>> log_rate = jb.risk(loss, [0, 2, 7])
        >>> round(float(log_rate), 2), round(float(loss.inverse_link(log_rate)), 2)
        (1.1, 3.0)
    """

    @property
    def smooth_curvature(self) -> bool:
        return True

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return jnp.exp(xi) - jnp.multiply(y, xi)

    def link(self, mean: ArrayLike) -> Array:
        """The logarithm ξ of the expected count `mean`."""
        return jnp.log(jnp.asarray(mean, float))

    def inverse_link(self, xi: ArrayLike) -> Array:
        """The expected count whose logarithm is `xi`."""
        return jnp.exp(jnp.asarray(xi, float))

    def _traits(self) -> Traits:
        requirement = "a count, at least 0, for losses.Poisson()"
        return Traits(link=Link(self.inverse_link, lambda y: y >= 0, requirement))


def from_function(fn: Callable[..., Array], /, **params: Any) -> Loss:
    """Make a loss from a plain function.

    Its risk measure is the prediction that minimises the function's average over the rewards. The
    function must be strictly convex in the prediction, so round any kink. Nothing is known of the
    bounds on its curvature, so `ConvexLinUCB` and `LinUCBOGD` need you to give `kappa`. To declare
    such bounds, subclass `Loss`.

    Args:
        fn: A function `fn(y, xi, **params)` of one reward and one prediction, which returns one
            number. Write it in `jax.numpy`, since it is differentiated twice.
        **params: Passed on to `fn` by name. Numbers among them can be changed without recompiling,
            and can be differentiated, as the `p` of `Expectile` can.

    Returns:
        A `Loss`, which goes wherever the built-in losses do.

    Examples:
        The pseudo-Huber loss gives a centre that one wild reward hardly moves.

        >>> import jaxbandit as jb
        >>> import jax.numpy as jnp
        >>> def pseudo_huber(y, xi, width):
        ...     return jnp.sqrt(width**2 + (y - xi) ** 2)
        >>> loss = jb.losses.from_function(pseudo_huber, width=0.5)
        >>> round(float(jb.risk(loss, [1.0, 2.0, 2.0, 3.0, 1000.0])))
        2
        >>> policy = jb.ConvexLinUCB(loss, kappa=1, refit_growth=1.1)
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of (y, xi), got {fn!r}")
    return _FunctionLoss({name: as_setting(value, name) for name, value in params.items()}, fn)


class _FunctionLoss(Loss):
    params: dict[str, Any]
    fn: Callable[..., Array] = setting()

    def __call__(self, y: ArrayLike, xi: ArrayLike) -> Array:
        return _elementwise(lambda y, xi: self.fn(y, xi, **self.params), y, xi)


def check_loss(loss: Any) -> None:
    if isinstance(loss, Risk):
        raise TypeError(
            "this needs a convex loss, such as losses.Expectile(0.1), and a measure from `risks` "
            "has none. DirichletThompson learns any measure on plain arms. With features, "
            "AutoBandit learns CVaR, Quantile and MeanVariance. CVaRUCB and UUCB learn CVaR"
        )
    checks.instance("loss", loss, Loss, "losses.Expectile(0.1) or losses.from_function(fn)")


def check_measure(name: str, measure: Any) -> None:
    if not isinstance(measure, Loss | Risk):
        raise TypeError(
            f"{name} must be an instance of Loss or Risk, such as losses.Expectile(0.1) or "
            "risks.CVaR(0.1), or made by losses.from_function or risks.from_function, "
            f"got {measure!r}"
        )


def check_rewards(name: str, rewards: Any, measure: Loss | Risk) -> None:
    """Refuse what the measure is not defined for, such as a negative count."""
    if (link := measure._traits().link) is not None:
        checks.entries(name, rewards, link.requirement, link.allows)


def checked_reward(measure: Loss | Risk | None, reward: Any, dtype: Any) -> tuple[Array, Array]:
    """One reward as a float, and whether it is possible. A plain one that is not is refused."""
    value, sound = feedback.finite("the reward", reward, (), dtype)
    if measure is None or (link := measure._traits().link) is None:
        return value, sound
    check_rewards("the reward", reward, measure)
    return value, sound & link.allows(value)


def is_mean(measure: Loss | Risk) -> bool:
    return type(measure)._traits is Mean._traits  # Far quicker than asking for them.


def has_link(measure: Loss | Risk) -> bool:
    return measure._traits().link is not None


def in_units_of_reward(measure: Loss | Risk | None, xi: Array) -> Array:
    link = None if measure is None else measure._traits().link
    return xi if link is None else link.mean(xi)


def reward_per_xi(measure: Loss | Risk | None, xi: Array) -> Array:
    """The slope of `in_units_of_reward`."""
    return jax.jvp(lambda xi: in_units_of_reward(measure, xi), (xi,), (jnp.ones_like(xi),))[1]


def without_link(measure: Loss | Risk) -> Loss | Risk:
    """The measure in units of reward. Unlike its logit, a mean of 0 is finite."""
    return Mean() if has_link(measure) else measure


def _mean(samples: Array, weights: Array) -> Array:
    return jnp.sum(weights * samples)


def _elementwise(fn: Callable[[Array, Array], Array], y: ArrayLike, xi: ArrayLike) -> Array:
    dtype = jnp.result_type(y, xi, 0.0)
    return jnp.vectorize(fn)(*jnp.broadcast_arrays(jnp.asarray(y, dtype), jnp.asarray(xi, dtype)))


@jax.custom_jvp
def _exp_above_tangent(z: Array) -> Array:
    return jnp.expm1(z) - z


# Left alone, autodiff computes (expm1(z) + 1) − 1, which loses the digits of a small γ.
_exp_above_tangent.defjvps(lambda tangent, _, z: tangent * jnp.expm1(z))


@jax.custom_jvp
def _softplus(z: Array) -> Array:
    return jnp.logaddexp(z, 0.0)


@jax.custom_jvp
def _sigmoid(z: Array) -> Array:
    return jax.nn.sigmoid(z)


# JAX's own curvature, σ(1 − σ), rounds to 0 where a click is nearly sure.
_softplus.defjvps(lambda tangent, _, z: tangent * _sigmoid(z))
_sigmoid.defjvps(lambda tangent, value, z: tangent * value * _sigmoid(-z))
