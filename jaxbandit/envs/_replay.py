"""Running a learning policy on a log, by the replay method of Li, Chu, Langford and Wang (2011)."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit._core import checks, faults
from jaxbandit._core.pytrees import take
from jaxbandit._frames.columns import check_columns, names_in, numbers, refuse_missing
from jaxbandit._frames.encoding import encoded, factorised, refuse_lost_digits
from jaxbandit._frames.propensities import (
    check_always_offered,
    propensities,
    warn_if_too_frequent,
)
from jaxbandit.envs import _draws, _shuffle
from jaxbandit.envs._base import Env, Round, Status


class Cursor(NamedTuple):
    read: Array  # How many rows have been passed, kept or not.
    order: Array | None  # When shuffling, the entries from `read` on are the rows that are left.
    status: Status


class Replay(Env):
    """Runs a learning policy on a log of past choices, to see what it would have earned.

    The policy is shown the log's rows in turn. A row is kept only if the policy picks the arm that
    was logged, and the policy learns nothing of the others. A round is one kept row. If the rows
    are independent, the policy then meets what it would have met live. For a policy that does not
    learn, use `evaluate`.

    A log of n rows lasts about n times its least propensity, in rounds. If it runs out, that is
    reported as a fault. All runs share the log, so their spread leaves out the noise of the log
    itself.

    Regret is against the mean of the log's best fixed arm, so it can be negative. To judge a risk,
    record the rewards and use `reward_summary`.

    Args:
        log: A data frame with one choice a row.
        arm: The name of the column of chosen arms.
        reward: The name of the column of their rewards.
        propensity: The probability with which each row's arm was chosen: a column's name, one
            number for all rows, or an array. Every arm must have had a chance in every row.
        context: The names of columns that were known before choosing. Every arm shows them, encoded
            as in `Supervised`, so give the policy `per_arm=True`. Without them, actions are
            one-hot.
        order: "shuffle" reads the rows in a new order for each run, and "given" in the log's.

    Attributes:
        arms: The label of each arm, in sorted order.
        safe_horizon: How many rounds the log is all but sure to last.

    Examples:
        >>> import pandas as pd
        >>> import jaxbandit as jb
        >>> log = pd.DataFrame({"story": ["a", "b"] * 500, "click": [0, 1] * 500})
        >>> env = jb.envs.Replay(log, arm="story", reward="click", propensity=0.5)
        >>> env.arms, env.safe_horizon
        (('a', 'b'), 420)

    References:
        Li, Chu, Langford and Wang, Unbiased offline evaluation of contextual-bandit-based news
        article recommendation algorithms, WSDM, 2011.
    """

    features: Any  # None without a context.
    logged: Any
    rewards: Any
    chances: Any  # The probability that each row is kept, if its arm is picked.
    best: Any
    arms: tuple[Hashable, ...] = eqx.field(static=True)
    order: str = eqx.field(static=True)
    safe_horizon: int = eqx.field(static=True)

    def __init__(
        self,
        log: pd.DataFrame,
        *,
        arm: Hashable,
        reward: Hashable,
        propensity: Any,
        context: Any = None,
        order: str = "shuffle",
    ) -> None:
        checks.one_of("order", order, ("shuffle", "given"))
        columns = names_in(log, context)
        check_columns(log, [arm, reward, *columns])
        refuse_missing(log[arm], log[arm].isna())
        odds, (codes, arms) = propensities(log, propensity), factorised(log[arm])
        warn_if_too_frequent(pd.Series(arms[codes]), odds)
        # The 1% of slack lets through propensities that were rounded up, such as 0.334.
        if odds.min() > 1.01 / len(arms):
            raise ValueError(
                f"the least propensity is {odds.min():.3g}, so not all {len(arms)} arms can have "
                "had a chance in every row, which replay needs"
            )
        check_always_offered(pd.Series(arms[codes]), odds)
        self.features = None
        if columns:
            self.features, names = encoded(log[columns])
            refuse_lost_digits(self.features, names)
        self.logged, self.rewards = codes.astype(np.int32), numbers(log[reward])
        # Thinning the likelier rows makes the log one that a uniform logger could have written.
        self.chances = odds.min() / odds
        self.best = np.max(np.bincount(codes, self.rewards / odds) / np.bincount(codes, 1 / odds))
        self.arms, self.order, kept = tuple(arms), order, len(log) * odds.min()
        # The expected number of kept rows, less five of its standard deviations.
        self.safe_horizon = max(int(kept - 5 * np.sqrt(kept * (1 - odds.min()))), 0)
        if not self.safe_horizon and odds.min() < 0.1 / len(arms):
            warnings.warn(
                f"the least propensity is {odds.min():.3g}, so the log lasts only about {kept:.3g} "
                "rounds. Keep a stretch of rows in which every arm had a fair chance, or log with "
                "least_probability",
                stacklevel=2,
            )

    @property
    def comparator_name(self) -> str:
        return "the mean of the log's best fixed arm"

    @property
    def fixed_actions(self) -> bool:
        return self.features is None

    @property
    def max_horizon(self) -> int:
        return len(self.rewards)

    def start(self, key: Array) -> Cursor:
        order = jnp.arange(len(self.rewards), dtype=jnp.int32)
        status = Status(jnp.array(False), {faults.LOG_ENDED: jnp.array(False)})
        return Cursor(jnp.int32(0), order if self.order == "shuffle" else None, status)

    def observe(self, state: Cursor, key: Array, t: Array) -> Round:
        place = state.read % len(self.rewards)
        if state.order is not None:
            place += _draws.index(key, len(self.rewards) - place)
        row = _shuffle.row_at(state.order, place)
        if self.features is None:
            features = jnp.eye(len(self.arms))
        else:
            features = jnp.tile(take(self.features, row), (len(self.arms), 1))
        values = jnp.full(len(self.arms), take(self.rewards, row))
        return Round(features, jnp.ones(len(self.arms), bool), values, self.best, (row, place))

    def respond(self, state: Cursor, key: Array, round: Round, arm: Array) -> tuple[Cursor, Array]:
        (row, place), first = round.context, state.read % len(self.rewards)
        order = _shuffle.passed(state.order, first, place, row)
        logged, chance = take((self.logged, self.chances), row)
        kept = (logged == arm) & (_draws.uniform(jax.random.fold_in(key, 0)) < chance)
        ended = state.read >= len(self.rewards)  # Every row then counts, so that the round ends.
        status = Status(void=~(kept | ended), faults={faults.LOG_ENDED: ended})
        return Cursor(state.read + 1, order, status), round.values[0]

    @property
    def one_hot_actions(self) -> bool:
        return self.features is None
