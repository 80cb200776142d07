"""The best policy for a few coins with Beta priors, by dynamic programming."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandit._core import checks
from jaxbandit._core.overrides import outlives_formula
from jaxbandit._policies.base import Policy
from jaxbandit._policies.planned import Planned, binomials
from jaxbandit.envs import Env
from jaxbandit.envs._coins import coins_and_payments
from jaxbandit.losses import Entropic, Loss, check_measure, is_mean
from jaxbandit.risks import CVaR, Risk

# The most states times arms that all passes may visit, which takes about a minute.
_MOST_WORK = 10**9
_MOST_STATES = 10**8  # The policy keeps a byte for each.
_MOST_COUNTS = 4 * 10**7  # In the last round's states. Each takes about 20 bytes.
_CVAR_PASSES = 30  # About as many thresholds as the search for CVaR tries.


class BayesOptimum(NamedTuple):
    """The result of `bayes_optimum`.

    Attributes:
        value: The best risk of the total reward that any policy has.
        policy: A policy that has it.
        env: The problem, which draws the coins from their priors once a run.
    """

    value: float
    policy: Policy
    env: Env


def bayes_optimum(
    arms: Sequence[Any], horizon: int, risk: Loss | Risk | None = None
) -> BayesOptimum:
    """Find the best policy for a small problem exactly, as a yardstick for learnt policies.

    It maximises a risk of a run's total reward, as `objective(..., of="reward")` estimates it. The
    randomness of that total includes the draw of the coins from their priors. The work grows as
    the horizon to the power of twice the number of coins. Two coins and 200 rounds take seconds,
    and a problem that would take more than about a minute is refused at once.

    For CVaR it maximises q − E(q − total)₊/α over both the threshold q and the policy.

    Args:
        arms: For each arm, a number that it pays for sure, or a pair (a, b). A pair is a coin that
            pays 0 or 1, and whose mean has the prior Beta(a, b). For a coin that is known, give
            large numbers, such as (6e9, 4e9) for 0.6.
        horizon: The number of rounds.
        risk: `losses.Entropic`, `risks.CVaR`, or by default the mean.

    Returns:
        A `BayesOptimum`. Its policy is optimal for this horizon, with all arms available and each
        reward known at once. Where its arm is not available, it plays the best posterior mean.

    Examples:
        Over two rounds it pays to toss a coin of unknown bias, and to keep it after a head.

        >>> import jaxbandit as jb
        >>> best = jb.theory.bayes_optimum([0.5, (1, 1)], horizon=2)
        >>> round(best.value, 4)  # 1/2 + (2/3 + 1/2)/2
        1.0833
        >>> results = jb.simulate(best.policy, best.env, horizon=2, runs=10, record="reward")

    References:
        Bellman, *A problem in the sequential design of experiments*, Sankhyā, 1956.

        Bäuerle and Ott, *Markov decision processes with average-value-at-risk criteria*,
        Mathematical Methods of Operations Research, 2011.
    """
    checks.integer("horizon", horizon, minimum=1)
    payments, priors = _parsed(arms)
    kind = _kind_of(risk)
    game = _Tosses(payments, priors, int(horizon), _CVAR_PASSES if kind is CVaR else 1)
    measure: Any = risk
    if kind is CVaR:
        alpha = float(measure.alpha)
        threshold = _best_threshold(game, alpha)
        value, plan = game.solve(threshold - np.maximum(threshold - game.totals, 0) / alpha)
    elif kind is Entropic:
        value, plan = game.solve(game.totals, _entropic(float(measure.gamma)))
    else:
        value, plan = game.solve(game.totals)
    policy = Planned(
        plan, payments, priors, game.order, int(horizon), game.order[: len(game.priors)]
    )
    return BayesOptimum(value, policy, coins_and_payments(payments, priors))


def _parsed(arms: Any) -> tuple[np.ndarray, np.ndarray]:
    """What each arm pays for sure, and its prior. For a sure arm the prior is (0, 0)."""
    if isinstance(arms, str) or not hasattr(arms, "__len__") or not len(arms):
        raise TypeError(f"arms must be a list such as [0.5, (1, 1)], got {arms!r}")
    payments, priors = np.zeros(len(arms)), np.zeros((len(arms), 2))
    for place, arm in enumerate(arms):
        if np.shape(arm) == (2,):
            for count in arm:
                checks.positive(f"each number of the prior of arm {place}", count)
            priors[place] = arm
        elif np.shape(arm) == ():
            checks.number(f"the payment of arm {place}", arm)
            payments[place] = arm
        else:
            raise ValueError(f"an arm must be a payment or a pair (a, b), got {arm!r}")
    return payments, priors


def _kind_of(risk: Any) -> type | None:
    if risk is None:
        return None
    check_measure("risk", risk)
    if is_mean(risk):
        return None
    for kind, parameter in (Entropic, "gamma"), (CVaR, "alpha"):
        if isinstance(risk, kind) and not outlives_formula(risk, parameter):
            return kind
    raise ValueError(
        f"bayes_optimum solves for the mean, losses.Entropic and risks.CVaR, and not for {risk!r}. "
        "For another measure, learn a policy with tune"
    )


Mix = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _expected(chance: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    return tails + chance * (heads - tails)


def _entropic(gamma: float) -> Mix:
    def mix(chance: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        # From the side with the larger exponent, so nothing overflows or loses a small γ's digits.
        rise = gamma * (heads - tails)
        start, other = np.where(rise > 0, heads, tails), np.where(rise > 0, 1 - chance, chance)
        return start + np.log1p(other * np.expm1(-np.abs(rise))) / gamma

    return mix


class _Tosses:
    """The states of the problem, numbered as `Planned` explains.

    A state is a list of counts: each coin's heads and tails, and then the plays of the best sure
    arm. The other sure arms are never worth playing. The counts also fix the total reward, so any
    function of it is a payment in the last round.
    """

    def __init__(self, payments: np.ndarray, priors: np.ndarray, horizon: int, passes: int) -> None:
        self.coins = priors[:, 0] > 0
        sure = np.flatnonzero(~self.coins)
        best_sure = sure[np.argsort(-payments[sure], kind="stable")[:1]]
        self.order = tuple(map(int, [*np.flatnonzero(self.coins), *best_sure]))
        self.priors, self.payments, self.horizon = priors[self.coins], payments[best_sure], horizon
        parts = 2 * len(self.priors) + len(best_sure)
        states, last = (math.comb(horizon + parts - 1, k) for k in (parts, parts - 1))
        work = states * len(self.order) * passes
        if states > _MOST_STATES or work > _MOST_WORK or last * parts > _MOST_COUNTS:
            raise ValueError(
                f"this problem is too large to solve exactly: it has about 10^"
                f"{len(str(states + last)) - 1} states. Take fewer rounds or coins, or learn a "
                "policy with tune"
            )
        table = binomials(horizon, parts)

        # Each state's running sums of counts, found from its number.
        left = np.arange(last)
        sums: list[np.ndarray] = []
        for row in table[:-1][::-1]:
            sums.insert(0, (np.searchsorted(row, left, side="right") - 1).astype(np.int32))
            left = left - row[sums[0]]
        # One more of a count raises its running sum, and all the later ones.
        self.following = [np.arange(last)]
        for row, total in zip(table[:-1][::-1], sums[::-1], strict=True):
            self.following.insert(0, self.following[0] + np.diff(row)[total])
        edges = [np.zeros(last, np.int32), *sums, np.full(last, horizon, np.int32)]
        self.counts = [after - before for before, after in itertools.pairwise(edges)]
        pay = [*[1.0, 0.0] * len(self.priors), *self.payments]
        self.totals: Any = sum(a * b for a, b in zip(pay, self.counts, strict=True))

    def solve(self, values: np.ndarray, mix: Mix = _expected) -> tuple[float, np.ndarray]:
        """The first state's value, given those of the last, and the place in `order` to play."""
        plans = []
        for t in reversed(range(self.horizon)):
            size = math.comb(t + len(self.counts) - 1, t)
            counts = [each[:size] for each in self.counts]
            counts[-1] = counts[-1] - (self.horizon - t)
            after = [values[each[:size]] for each in self.following]
            means = [
                (a + counts[2 * i]) / (a + b + counts[2 * i] + counts[2 * i + 1])
                for i, (a, b) in enumerate(self.priors)
            ]
            worth = [mix(mean, *after[2 * i : 2 * i + 2]) for i, mean in enumerate(means)]
            worth += after[2 * len(means) :]
            values, plan, best = worth[0], np.zeros(size, np.int8), np.full(size, -np.inf)
            for place, (value, mean) in enumerate(
                zip(worth, [*means, *self.payments], strict=True)
            ):
                # Where the risk does not care, as above CVaR's threshold, take the better mean.
                rank = value + 1e-11 * mean
                np.putmask(plan, rank > best, place)
                values, best = np.maximum(values, value), np.maximum(best, rank)
            plans.append(plan)
        return float(values[0]), np.concatenate(plans[::-1])


def _best_threshold(game: _Tosses, alpha: float) -> float:
    """The possible total q with the greatest q − shortfall(q)/α, by branch and bound.

    The least expected shortfall below q never falls with q, and rises at most as fast as q. That
    bounds the objective between two thresholds that have been tried.
    """
    totals, shortfalls = np.unique(game.totals), {}

    def tried(place: int) -> float:
        if place not in shortfalls:
            shortfalls[place] = -game.solve(-np.maximum(totals[place] - game.totals, 0))[0]
        return totals[place] - shortfalls[place] / alpha

    def bounded(low: int, high: int) -> tuple[float, int, int]:
        tried(low), tried(high)
        flat_until = totals[high] - (shortfalls[high] - shortfalls[low])
        return -(flat_until - shortfalls[low] / alpha), low, high

    stretches = [bounded(0, len(totals) - 1)]
    while stretches and -stretches[0][0] > max(map(tried, list(shortfalls))) + 1e-12:
        _, low, high = heapq.heappop(stretches)
        if high - low > 1:
            heapq.heappush(stretches, bounded(low, middle := (low + high) // 2))
            heapq.heappush(stretches, bounded(middle, high))
    return float(totals[max(list(shortfalls), key=tried)])
