"""Regret bounds. Each is returned as a function of the round t, for `plot_regret(bounds=...)`.

The multi-armed bounds are on the expected regret of the default settings, for rewards in [0, 1].
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxbandit._core import checks
from jaxbandit._core.containers import plain
from jaxbandit._numerics.linalg import largest_gain
from jaxbandit._policies.asking import layers
from jaxbandit._policies.base import Policy
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.explore_then_commit import default_pulls

Bound: TypeAlias = Callable[[Any], np.ndarray]


def explore_then_commit_bound(*, gaps: ArrayLike, horizon: int, pulls: int | None = None) -> Bound:
    """A bound on the expected regret of `ExploreThenCommit`.

    It is for independent rewards in [0, 1], and follows from Hoeffding's inequality. With n pulls
    of each arm, and a sum over the arms' gaps Δ, the bound at round t is::

        Σ Δ (n + t exp(−nΔ²/2))

    Args:
        gaps: How far each arm's mean is below the best, with the best arm's 0 included.
        horizon: The number of rounds T in a run. It only sets the default of `pulls`.
        pulls: n. By default, the policy's own default, which for K arms is (T/K)^⅔ (ln T)^⅓,
            rounded up.

    Returns:
        A function from a round, or an array of rounds, to the bound.

    Examples:
        >>> import jaxbandit as jb
        >>> bound = jb.theory.explore_then_commit_bound(gaps=[0, 0.5], horizon=1000, pulls=40)
        >>> round(float(bound(1000)), 1)
        23.4

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """
    delta = _gaps(gaps)
    n = int(pulls or default_pulls(horizon, len(delta)))
    return lambda t: n * delta.sum() + np.asarray(t) * np.sum(delta * np.exp(-n * delta**2 / 2))


def ucb_pulls_bound(*, gaps: ArrayLike, horizon: int) -> np.ndarray:
    """A bound on how often `UCB` plays each arm.

    It is for the policy's default settings, and independent rewards in [0, 1]. With K arms and the
    horizon T, the probability is at least 1 − 2K/T that no arm is played more often than this,
    where Δ is its gap::

        16 ln(T)/Δ² + 1

    Args:
        gaps: How far each arm's mean is below the best, with the best arm's 0 included.
        horizon: The number of rounds T in a run.

    Returns:
        An array with the bound for each arm, which is infinite for a best arm.

    Examples:
        >>> import jaxbandit as jb
        >>> jb.theory.ucb_pulls_bound(gaps=[0, 0.25, 0.5], horizon=10_000).round().tolist()
        [inf, 2359.0, 590.0]

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """
    with np.errstate(divide="ignore"):
        return 16 * np.log(horizon) / _gaps(gaps) ** 2 + 1


def ucb_bound(*, horizon: int, arms: int | None = None, gaps: ArrayLike | None = None) -> Bound:
    """A bound on the expected regret of `UCB`, on one problem or in the worst case.

    It is for the policy's default settings, and independent rewards in [0, 1]. Give either `gaps`
    or `arms`. With K arms and the horizon T, the bound at round t is::

        Σ (16 ln(T)/Δ + Δ) + 2K     given the gaps, where the sum is over those Δ above 0
        3K + 8 √(tK ln T)           given only the number of arms

    Args:
        horizon: The number of rounds T in a run.
        arms: K, for a bound that holds whatever the gaps.
        gaps: How far each arm's mean is below the best, with the best arm's 0 included. This bound
            is the same at every round.

    Returns:
        A function from a round, or an array of rounds, to the bound.

    Examples:
        >>> import jaxbandit as jb
        >>> this_problem = jb.theory.ucb_bound(horizon=10_000, gaps=[0, 0.5])
        >>> worst_case = jb.theory.ucb_bound(horizon=10_000, arms=2)
        >>> round(float(this_problem(10_000))), round(float(worst_case(10_000)))
        (299, 3440)

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """
    if arms is not None and gaps is None:
        return lambda t: 3 * arms + 8 * np.sqrt(np.asarray(t, float) * arms * np.log(horizon))
    if gaps is None or arms is not None:
        raise ValueError("give either gaps, for this instance, or arms, for the worst case")
    delta = _gaps(gaps)
    positive = delta[delta > 0]
    total = np.sum(16 * np.log(horizon) / positive + positive) + 2 * len(delta)
    return lambda t: np.full(np.shape(t), total)


def exp3_bound(*, arms: int, horizon: int) -> Bound:
    """A bound on the expected regret of `Exp3`, against the best fixed arm.

    It holds for any rewards in [0, 1] that do not depend on the policy's choices. With K arms, the
    horizon T and the default learning rate η = √(2 ln(K)/(TK)), the bound at round t is::

        ln(K)/η + ηtK/2

    At the horizon, that is √(2TK ln K).

    Args:
        arms: The number of arms K.
        horizon: The number of rounds T in a run.

    Returns:
        A function from a round, or an array of rounds, to the bound.

    Examples:
        >>> import jaxbandit as jb
        >>> bound = jb.theory.exp3_bound(arms=10, horizon=10_000)
        >>> round(float(bound(10_000)))
        679

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """
    return lambda t: np.sqrt(horizon * arms * np.log(arms) / 2) * (1 + np.asarray(t) / horizon)


def tsallis_inf_bound(*, arms: int) -> Bound:
    """A bound on the expected regret of `TsallisINF`, against the best fixed arm.

    It is for the policy's default settings, and holds for any rewards in [0, 1] that do not depend
    on the policy's choices. With K arms, the bound at round t is 4√(tK) + 1.

    Args:
        arms: The number of arms K.

    Returns:
        A function from a round, or an array of rounds, to the bound.

    Examples:
        >>> import jaxbandit as jb
        >>> jb.theory.tsallis_inf_bound(arms=4)([100, 10_000]).tolist()
        [81.0, 801.0]

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """
    return lambda t: 4 * np.sqrt(np.asarray(t, float) * arms) + 1


def linear_bound(
    policy: Policy,
    *,
    arms: int,
    dim: int,
    action_bound: float = 1.0,
    gap: float | None = None,
) -> Bound:
    """A bound on the regret of `LinUCB`, or of `ConvexLinUCB` with the global bonus.

    Take d features, actions of norm at most L, and the ridge λ of the policy's confidence set. Let
    β be the largest radius that this set can have by round t. The bound at that round is::

        2β √(tB)     or, given the least positive gap Δ,     4β²B/Δ

        B = dL²/λ + d log(1 + tL²/(λd))

    Each round of the warm-up adds 2LS, where S is the policy's `theta_bound`.

    With probability 1 − `delta`, the bound holds for all rounds at once. That needs the policy's
    `sigma` to be valid for the noise, and the true parameter's norm to be at most S. A `sigma` that
    was tuned for low regret need not be valid.

    Args:
        policy: A `LinUCB` without `fixed_radius`, or a `ConvexLinUCB` with `bonus="global"` and
            neither a projection nor lazy refits. It must not forget. Any other raises a
            `ValueError`, and so does a subclass that overrides how it learns or chooses.
        arms: The number of actions in a round.
        dim: The number of features of an action. With `per_arm`, d is this times `arms`.
        action_bound: L, the largest norm of an action.
        gap: Δ, the least amount by which an action that is not best falls short, in any round. By
            default the bound holds whatever the gaps.

    Returns:
        A function from a round, or an array of rounds, to the bound.

    Examples:
        The bound on the regret per round falls with time.

        >>> import jaxbandit as jb
        >>> bound = jb.theory.linear_bound(jb.LinUCB(), arms=10, dim=5)
        >>> bool(bound(100_000) / 100_000 < bound(1000) / 1000)
        True

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    declared = policy.declaration() if isinstance(policy, Policy) else Declaration()
    if (radius_at := declared.proven_radius) is None:
        raise ValueError(
            "this bound is for LinUCB without fixed_radius, and for ConvexLinUCB with "
            'bonus="global" and neither a projection nor lazy refits. Neither may forget, and '
            "a subclass may not override how they learn or choose, nor the formula of their loss"
        )
    (estimator,) = declared.estimators
    scored = next(each for each in layers(policy) if hasattr(each, "theta_bound"))
    dim *= arms if declared.per_arm else 1
    if gap is not None:
        checks.positive("gap", gap)

    def bound(t: ArrayLike) -> np.ndarray:
        t = np.asarray(t, float)
        ridge = float(estimator._ridge(float))
        radius = np.asarray(radius_at(largest_gain(t, dim, ridge, action_bound)))
        potential = potential_bound(t, dim, ridge, action_bound)
        warm_up = 2 * action_bound * scored.theta_bound * np.minimum(t, scored.warmup * arms)
        if gap is None:
            return warm_up + 2 * radius * np.sqrt(t * potential)
        return warm_up + 4 * radius**2 * potential / gap

    return bound


def potential_bound(t: np.ndarray, dim: int, ridge: float, action_bound: float) -> np.ndarray:
    """B = dL²/λ + d log(1 + tL²/(λd))."""
    return dim * action_bound**2 / ridge + np.asarray(largest_gain(t, dim, ridge, action_bound))


def _gaps(gaps: ArrayLike) -> np.ndarray:
    delta = np.asarray(plain("gaps", gaps), float)
    checks.gaps(delta)
    return delta
