"""Multi-armed bandits with an adversary, from wholly adversarial to nearly stochastic."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting, take
from jaxbandit.envs import _draws
from jaxbandit.envs._base import Round, until
from jaxbandit.envs._multi_armed import MultiArmedEnv, check_probabilities, coin, one_hot_round
from jaxbandit.envs._scripted import BEST_FIXED_ARM, best_fixed_gains


class Adversarial(MultiArmedEnv):
    """Arms whose rewards were all written down before play began.

    This is the oblivious adversary: it may choose any rewards, but cannot react to the policy. Use
    it to test policies that assume nothing about the rewards, such as `Exp3` and `TsallisINF`.

    Regret at round t is against the one arm with the best total up to t. A policy that switches
    arms can beat that, so regret can be negative. Actions are one-hot.

    Args:
        rewards: What each of K arms pays in each of T rounds, of shape (T, K). The horizon can be
            at most T.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Adversarial([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
        >>> env.max_horizon, env.comparator_name
        (3, 'the best fixed arm in hindsight')
    """

    rewards: Any = setting()

    def __check_init__(self) -> None:
        checks.array("rewards", self.rewards, T=None, K=None)

    @property
    def comparator_name(self) -> str:
        return BEST_FIXED_ARM

    @property
    def max_horizon(self) -> int:
        return len(self.rewards)

    def start(self, key: Array) -> Array:
        return best_fixed_gains(self.rewards, jnp.ones(self.rewards.shape, bool))

    def observe(self, state: Array, key: Array, t: Array) -> Round:
        values = until(self.max_horizon, t, take(self.rewards, t))
        return one_hot_round(values)._replace(best=take(state, t))

    def undifferentiable(self, state: Any, round: Round) -> Any:
        return ()

    def respond(self, state: Array, key: Array, round: Round, arm: Array) -> tuple[Array, Array]:
        return state, take(round.values, arm)


def against_ucb(horizon: int) -> Adversarial:
    """A table of two arms on which `UCB()` has a regret of more than half the horizon.

    It shows why a policy must choose at random to withstand an adversary. UCB is deterministic, so
    its choices can be worked out beforehand. The first two rounds pay 0.4 and 0.6. After that, the
    arm that UCB will pass over pays 1. The one that it will choose pays 0 or 0.25, whichever leaves
    its next indices further from a tie.

    Args:
        horizon: The number of rounds, at least 2. Run UCB to this same horizon, since its choices
            depend on it.

    Returns:
        An `Adversarial` environment.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.against_ucb(200)
        >>> run = jb.rollout(jb.UCB(), env, jax.random.key(0), horizon=200)
        >>> float(run.regret[-1]) > 100
        True
    """
    checks.integer("horizon", horizon, minimum=2)
    table, totals, pulls = np.ones((horizon, 2)), np.array([0.4, 0.6]), np.ones(2)
    table[:2] = totals

    def lead(totals: np.ndarray) -> float:
        return np.diff(totals / pulls + 2 * np.sqrt(np.log(horizon) / pulls)).item()

    for row in table[2:]:
        chosen = np.arange(2) == (lead(totals) > 0)
        pulls += chosen
        row[chosen] = 0.25 if abs(lead(totals + 0.25 * chosen)) > abs(lead(totals)) else 0
        totals += row * chosen
    return Adversarial(table)


class StochasticallyConstrained(MultiArmedEnv):
    """Bernoulli arms whose means jump up and down together, while the gaps between them stay fixed.

    This lies between a stochastic and an adversarial problem. The best arm never changes, but an
    arm's average reward depends on when it was played, which misleads a policy that compares
    averages.

    Time is cut into phases of growing length. Phase i, counted from 0, lasts about `growth**i`
    rounds. In even phases the best mean is 1, and in odd ones the worst is 0. Regret is against the
    best mean, so it is the sum of the played arms' gaps.

    Args:
        gaps: How far each arm's mean is below the best. The least must be 0, and none above 1.
        growth: The ratio of a phase's length to that of the one before, which is above 1.

    Examples:
        These are the means in rounds 0 and 1, which are in different phases.

        >>> import jax
        >>> import jaxbandit as jb
        >>> env, key = jb.envs.StochasticallyConstrained([0.0, 0.25]), jax.random.key(0)
        >>> [env.observe(env.start(key), key, t).values.tolist() for t in (0, 1)]
        [[1.0, 0.75], [0.25, 0.0]]

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """

    gaps: Any = setting()
    growth: Real = setting(default=1.6)

    def __check_init__(self) -> None:
        checks.gaps(self.gaps)
        check_probabilities("gaps", self.gaps)
        checks.number("growth", self.growth, "above 1", lambda growth: growth > 1)

    def start(self, key: Array) -> None:
        return None

    def observe(self, state: None, key: Array, t: Array) -> Round:
        # Phase i starts at (growthⁱ − 1)/(growth − 1), and this inverts that. The half keeps a
        # round off the boundary, where rounding would decide its phase.
        phase = jnp.floor(jnp.log1p((t + 0.5) * (self.growth - 1)) / jnp.log(self.growth))
        return one_hot_round(jnp.where(phase % 2 == 0, 1, jnp.max(self.gaps)) - self.gaps)

    def respond(self, state: None, key: Array, round: Round, arm: Array) -> tuple[None, Array]:
        return state, coin(_draws.uniform(key), take(round.values, arm))


class Corruption(NamedTuple):
    theta: Array
    spent: Array


def _hide_the_best_arm(rewards: Array, means: Array, t: Array) -> Array:
    return jnp.where(means == jnp.max(means), 0.0, 1.0)


class Corrupted(MultiArmedEnv):
    """Bernoulli arms whose rewards an adversary alters, within a budget.

    Use it to see how much tampering a policy can bear. Each round costs the adversary twice the
    largest change that it makes to any arm's reward, so for a budget C::

        2 Σₜ ‖changeₜ‖∞ ≤ C

    Regret is against the arm with the best true mean. The state holds the true means as `theta`,
    and the budget used so far as `spent`.

    Args:
        means: The true probability that each arm pays 1. It can also be a prior, a function
            `key -> means` that is drawn from once a run.
        budget: C, which is at least 0.
        adversary: A function `(rewards, means, t) -> rewards`, from the honest rewards of all arms
            to those that it wants. It does not see the round's choice, and its wishes are cut to
            [0, 1] and to the budget. By default the best arm pays 0 and the others 1, from the
            first round until the budget is spent.
        judged_on: With "means", regret sums the played arms' true gaps, and any learner can be made
            to pay in proportion to C. With "rewards" it counts the adversary's changes too. That is
            the regret which Tsallis-INF keeps to O(U + √(CU)), where U sums ln(T)/Δ over the
            positive gaps Δ, for the horizon T.

    Examples:
        Both arms always pay 1, but the adversary can afford to wipe out three rounds.

        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.Corrupted([1.0, 1.0], budget=6, adversary=lambda y, means, t: 0 * y)
        >>> run = jb.rollout(jb.Uniform(), env, jax.random.key(0), horizon=5)
        >>> run.reward.tolist(), float(run.env_state.spent)
        ([0.0, 0.0, 0.0, 1.0, 1.0], 6.0)

    References:
        Luo, CSCI 659, lecture 7, 2022.
    """

    means: Any = setting()
    budget: Real = setting()
    adversary: Callable[[Array, Array, Array], Array] = setting(default=_hide_the_best_arm)
    judged_on: str = eqx.field(default="means", static=True)

    def __check_init__(self) -> None:
        if not callable(self.means):
            checks.array("means", self.means, K=None)
        check_probabilities("means", self.means)
        checks.non_negative("budget", self.budget)
        checks.one_of("judged_on", self.judged_on, ("means", "rewards"))

    @property
    def comparator_name(self) -> str:
        altered = ", on the altered rewards" if self.judged_on == "rewards" else ""
        return super().comparator_name + altered

    def start(self, key: Array) -> Corruption:
        return Corruption(_draws.given_or_drawn(self.means, key), jnp.zeros(()))

    def observe(self, state: Corruption, key: Array, t: Array) -> Round:
        means = state.theta
        honest = coin(_draws.uniform(key, means.shape), means)
        wanted = jnp.clip(self.adversary(honest, means, t), 0, 1)
        allowance = jnp.maximum(self.budget - state.spent, 0) / 2
        change = jnp.clip(wanted - honest, -allowance, allowance)
        values = means + change if self.judged_on == "rewards" else means
        round = one_hot_round(values, context=(honest, change))
        return round._replace(best=take(values, jnp.argmax(means)))

    def respond(
        self, state: Corruption, key: Array, round: Round, arm: Array
    ) -> tuple[Corruption, Array]:
        honest, change = round.context
        spent = state.spent + 2 * jnp.max(jnp.abs(change))
        return state._replace(spent=spent), take(honest + change, arm)
