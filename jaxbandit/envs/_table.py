"""Resampling the observations of a real trial."""

from collections.abc import Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit import datasets
from jaxbandit._core.pytrees import take
from jaxbandit._frames.columns import check_columns, coded, names_in, numbers, refuse_missing
from jaxbandit._frames.labels import merged
from jaxbandit._numerics.risk import risk
from jaxbandit.envs import _draws
from jaxbandit.envs._base import Env, Round
from jaxbandit.losses import Loss, check_measure, check_rewards, without_link
from jaxbandit.risks import Risk


class Table(Env):
    """A bandit made of real observations, in which an arm pays one of its own, drawn at random.

    Use it to see how a policy would fare on a trial like yours. Observations can be grouped by a
    context, such as the soil. A cell holds those of one arm in one context, and their risk is taken
    as the truth, so a cell with few of them has a truth that is itself noisy. Regret is against the
    best arm of the round's context.

    Build one with `Table.from_frame`. It works out the arguments below, which you can then read as
    attributes.

    Args:
        rewards: All the observations in one flat array, cell after cell.
        starts: Where each cell begins in `rewards`, of shape (contexts, arms).
        counts: The number of observations in each cell, of that shape. An arm is not available in a
            context where it has none.
        values: The risk of each cell, of that shape.
        arms: The label of each arm, in sorted order.
        contexts: The label of each context. Without context columns there is one, None.
        hide_context: Whether the context is kept from the policy.

    Examples:
        The new seed has the better mean, but the old one does better in the worse half of harvests.

        >>> import pandas as pd
        >>> import jaxbandit as jb
        >>> trial = pd.DataFrame({"seed": ["new", "new", "old", "old"], "grain": [1, 9, 4, 5]})
        >>> risk = jb.risks.CVaR(0.5)
        >>> env = jb.envs.Table.from_frame(trial, arm="seed", reward="grain", loss=risk)
        >>> env.arms, env.values.round(2).tolist()
        (('new', 'old'), [[1.0, 4.0]])
    """

    rewards: Any  # Cell after cell.
    starts: Any
    counts: Any
    values: Any
    arms: tuple[Hashable, ...] = eqx.field(static=True)
    contexts: tuple[Hashable, ...] = eqx.field(static=True)
    hide_context: bool = eqx.field(static=True)

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        arm: Hashable,
        reward: Hashable,
        loss: Loss | Risk,
        context: Hashable | Sequence[Hashable] | None = None,
        hide_context: bool = False,
    ) -> "Table":
        """Make an environment of a data frame.

        Each round draws a context, as often as the frame holds it. Actions are one-hot over the
        pairs of a context and an arm, so a policy learns each pair apart.

        Args:
            frame: The observations, one a row. The columns named below must have no missing value.
            arm: The name of the column of arms.
            reward: The name of the column of rewards. Higher is better.
            loss: What judges an arm: a loss from `losses`, or a measure from `risks`. With
                `Logistic` or `Poisson`, regret is in clicks or counts.
            context: The name of a column that is known before choosing, or a list of such names.
            hide_context: Whether to keep the context from the policy. Actions are then one-hot over
                the arms alone, while regret is still judged with the context.

        Returns:
            A `Table`.
        """
        check_measure("loss", loss)
        by = names_in(frame, context)
        check_columns(frame, [reward, arm, *by])
        if frame.empty:
            raise ValueError("the frame has no rows")
        for name in (arm, *by):
            refuse_missing(frame[name], frame[name].isna())
        rewards = numbers(frame[reward])
        check_rewards(f"column {reward!r}", rewards, loss)
        arm_codes, arms = pd.factorize(merged(frame[arm]), sort=True)
        context_codes, contexts = coded(frame, by) if by else (0, [None])
        cells, shape = context_codes * len(arms) + arm_codes, (len(contexts), len(arms))

        counts = np.bincount(cells, minlength=shape[0] * shape[1])
        starts = np.cumsum(counts) - counts
        rewards = rewards[np.argsort(cells, kind="stable")]
        values = np.array([cell_risk(loss, cell) for cell in np.split(rewards, starts[1:])])
        starts, counts, values = (np.reshape(a, list(shape)) for a in (starts, counts, values))
        return cls(rewards, starts, counts, values, tuple(arms), tuple(contexts), hide_context)

    @property
    def fixed_actions(self) -> bool:
        return self.hide_context or len(self.contexts) == 1

    @property
    def one_hot_actions(self) -> bool:
        return True

    def start(self, key: Array) -> None:
        return None

    def observe(self, state: None, key: Array, t: Array) -> Round:
        row = _draws.index(key, len(self.rewards))
        context = jnp.sum(self.starts[1:, 0] <= row, dtype=jnp.int32)
        contexts, arms = self.values.shape
        if self.fixed_actions:
            features = jnp.eye(arms)
        else:
            features = jax.nn.one_hot(context * arms + jnp.arange(arms), contexts * arms)
        values, starts, counts = take((self.values, self.starts, self.counts), context)
        return Round.of(features, values, counts > 0, (starts, counts))

    def respond(self, state: None, key: Array, round: Round, arm: Array) -> tuple[None, Array]:
        start, count = take(round.context, arm)
        return state, take(self.rewards, start + _draws.index(key, count))


def synthetic_crop(loss: Loss | Risk, *, price: float = 10.0) -> Table:
    """A choice of five rates of nitrogen on two soils, made of synthetic data.

    The yields are made up, describe no real crop, and need no download. They come from
    `datasets.synthetic_crop`. The soil is the context, and the reward is the profit.

    Args:
        loss: What judges an arm: a loss from `losses`, or a measure from `risks`.
        price: The price of a kg of nitrogen, in kg of grain.

    Returns:
        A `Table`, whose arms are the rates in kg/ha.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.synthetic_crop(jb.losses.Expectile(0.1))
        >>> env.contexts, env.arms
        (('clay', 'sand'), (0, 50, 100, 150, 200))
    """
    frame = datasets.synthetic_crop(price)
    return Table.from_frame(frame, arm="nitrogen", reward="profit", loss=loss, context="soil")


def cell_risk(loss: Loss | Risk, rewards: np.ndarray) -> float:
    """The risk of some rewards, in float64 and in their own units, or 0 if there are none."""
    if len(rewards) == 0:
        return 0.0
    # Pad with weights of 0 to a power of two, so that cells of unequal size share a compilation.
    padding = 0, (1 << (len(rewards) - 1).bit_length()) - len(rewards)
    values, weights = np.pad(rewards, padding, "edge"), np.pad(np.ones_like(rewards), padding)
    with jax.enable_x64(True):
        return float(risk(without_link(loss), values, weights))
