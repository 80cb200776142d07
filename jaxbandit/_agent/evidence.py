"""What an agent's log shows of its arms, however often it is looked at."""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit._agent.ledger import Ledger
from jaxbandit._core.bounds import Bounds
from jaxbandit._trials.narrowing import narrowed, risk_ends
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

_RECENT = 500  # A reward is measured from the mean of so many of the latest that had come.


class Evidence(NamedTuple):
    """The choices that were made with a known probability, in order. Arms are their places."""

    ids: np.ndarray
    arms: np.ndarray
    rewards: np.ndarray  # NaN until they come.
    own_chances: np.ndarray
    chances: np.ndarray | None  # (choices, arms), or None if the log does not hold them all.
    offered: np.ndarray  # (choices, arms)
    usual: np.ndarray  # The mean of the rewards that had come before each choice, or NaN.
    has_contexts: bool

    @classmethod
    def of(cls, ledger: Ledger) -> "Evidence":
        steps, standing = _with_given_rows_shuffled(ledger), ledger.choices
        made = (id for id, is_reward in steps if not is_reward)
        choices = {id: standing[id] for id in made if standing[id].probability is not None}
        masks = {offer: ledger.mask(offer) for offer in set(ledger.offers)}
        offered = np.array([masks[ledger.offers[id]] for id in choices], bool)
        offered = offered.reshape(len(choices), len(ledger.places))
        arms = np.array([ledger.places[each.arm] for each in choices.values()], int)
        own = np.array([each.probability for each in choices.values()], float)

        # A row without the other arms' chances implies them, if there is one other or all are even.
        chances, sizes = offered * (1 - own)[:, None], offered.sum(axis=1)
        chances /= np.maximum(sizes - 1, 1)[:, None]
        chances[np.arange(len(arms)), arms] = own
        bare = np.array([each.chances is None for each in choices.values()], bool)
        for row, each in zip(chances, choices.values(), strict=True):
            if each.chances is not None:
                row[: len(each.chances)] = each.chances
        known = np.allclose((own * sizes)[bare & (sizes > 2)], 1, atol=0.01)

        came = [ledger.rewards[id] for id, is_reward in steps if is_reward]
        means = np.r_[np.nan, pd.Series(came, dtype=float).rolling(_RECENT, min_periods=1).mean()]
        count, usual = 0, dict[int, float]()
        for id, is_reward in steps:
            usual.setdefault(id, means[count])
            count += is_reward
        rewards = np.array([ledger.rewards.get(id) for id in choices], float)
        columns = np.array(list(choices), int), arms, rewards, own, chances if known else None
        levels = np.array([usual[id] for id in choices])
        return cls(*columns, offered, levels, any(each.context for each in choices.values()))

    def of_arm(self, arm: int, measure: Loss | Risk, bounds: Bounds, evidence: float) -> np.ndarray:
        """The ends of an arm's interval after each choice, if its law stays the same."""
        rows = self.arms == arm
        weights = np.ones(rows.sum())
        if self.has_contexts:  # The policy gave each arm the contexts that suit it.
            weights = self._least_chance([arm]) / self.own_chances[rows]
        return _after_each(risk_ends(measure, self.rewards[rows], weights, bounds, evidence), rows)

    def of_pair(self, first: int, second: int, bounds: Bounds, evidence: float) -> np.ndarray:
        """The ends for the first arm's mean less the second's, which may drift together.

        Whatever the two have in common at a choice cancels, since the stake on each is inversely
        proportional to its chance.
        """
        rows, signs, shares, stakes, usual = self._contrast(first, second, bounds)
        rewards, reach = self.rewards[rows], bounds[1] - bounds[0]
        against, towards = (
            np.where(np.isnan(rewards), np.where(signs > 0, *ends), rewards) - usual
            for ends in (bounds, bounds[::-1])
        )
        columns = (
            signs * against,
            signs * towards,
            shares,
            np.maximum(usual - bounds[0], bounds[1] - usual),
        )
        ends = narrowed(_gains, (), columns, stakes, (-reach, reach), evidence)
        return np.clip(_after_each(ends, rows), -reach, reach)

    def difference(self, first: int, second: int, bounds: Bounds) -> float:
        """The estimate that goes with `of_pair`, or NaN if the two never had a chance together."""
        rows, signs, shares, stakes, usual = self._contrast(first, second, bounds)
        paid = ~np.isnan(self.rewards[rows])
        total = np.sum((stakes * signs * (self.rewards[rows] - usual))[paid])
        return total / weight if (weight := np.sum((stakes * shares)[paid])) else np.nan

    def _contrast(self, first: int, second: int, bounds: Bounds) -> tuple[np.ndarray, ...]:
        assert self.chances is not None
        both = self.chances[:, [first, second]]
        rows = np.isin(self.arms, [first, second]) & (both.min(axis=1) > 0)
        is_first, both = self.arms[rows] == first, both[rows]
        own, other = np.where(is_first, both.T, both.T[::-1])
        stakes = (
            self._least_chance([first, second]) if self.has_contexts else both.min(axis=1)
        ) / own
        usual = np.nan_to_num(self.usual[rows], nan=sum(bounds) / 2)
        return rows, np.where(is_first, 1, -1), other / (own + other), stakes, usual

    def _least_chance(self, arms: list[int]) -> float:
        if self.chances is None:
            return 0.0
        return self.chances[self.offered[:, arms].all(axis=1)][:, arms].min(initial=1)


def _with_given_rows_shuffled(ledger: Ledger) -> list[tuple[int, bool]]:
    """The rows of one call of `learn_from` may be sorted, by their arm or by their reward."""
    given, places = (id for id in ledger.standing if id in ledger.given), dict[int, int]()
    for batch, group in itertools.groupby(given, lambda id: ledger.choices[id].batch):
        ids = list(group)
        places.update(zip(ids, np.random.default_rng(batch).permutation(ids).tolist(), strict=True))
    return [(places.get(id, id), is_reward) for id, is_reward in ledger.steps]


def _gains(_: Any, grid: Array, row: Any) -> Array:
    against, towards, share, reach = row
    gains = jnp.stack([against - share * grid, share * grid - towards])
    return gains / (reach + jnp.abs(grid))[None]


def _after_each(ends: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From the ends after each of some rows, those before any row, and then after each of all."""
    return np.c_[[-np.inf, np.inf], ends][:, np.r_[0, np.cumsum(rows)]]
