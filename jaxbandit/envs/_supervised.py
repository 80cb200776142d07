"""Bandits made of a table that says what every arm would have paid."""

from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit import datasets
from jaxbandit._core import checks
from jaxbandit._core.pytrees import as_setting, take
from jaxbandit._frames.columns import numbers, refuse_missing
from jaxbandit._frames.encoding import encoded, factorised, refuse_lost_digits
from jaxbandit._numerics.risk import risk
from jaxbandit.envs import _draws, _shuffle
from jaxbandit.envs._base import Env, Round, until
from jaxbandit.losses import Loss, Mean, check_measure, check_rewards, without_link
from jaxbandit.risks import Risk

_MOST_CELLS = 2**30  # Of a table that is made from labels. As float64, so many take 8.6 GB.


class Supervised(Env):
    """A bandit made of a table that says what every arm would have paid on each row.

    Each round shows one row's features, and pays what the played arm earns on that row. Every arm
    shows the same row, so give the policy `per_arm=True`. If each of your rows records just one
    arm, use `Table` or `Replay`.

    Regret is against the arm that pays best on each row, which no policy may be able to foresee. To
    judge the rewards themselves, record them and use `reward_summary`. Below, the table has n rows,
    d features and K arms.

    Args:
        features: An array (n, d) or a data frame. In a frame, each level of a text or categorical
            column becomes a column of 0 and 1, and a column that `rewards` has too is left out.
        rewards: An array (n, K), or a frame with a column for each arm. An array (n, K, m) gives m
            equally likely outcomes for each row and arm.
        order: "draw" takes rows at random, with replacement. "shuffle" makes one pass, in a new
            order for each run. "given" makes one pass in the table's order. One pass is at most n
            rounds.
        arm_features: An array (K, e) that describes the arms, such as their prices. Each arm then
            shows the row followed by its own e numbers, and one neural model can serve all arms. A
            linear one still needs `per_arm`, or the row could not change which arm is best.
        loss: With several outcomes, the loss or risk measure that judges them. By default, the
            mean. With one outcome it has no effect.

    Attributes:
        arms: The label of each arm, which is its column in a frame of rewards, or else 0 to K − 1.
        columns: The name of each feature, once text is encoded.

    Examples:
        >>> import pandas as pd
        >>> import jaxbandit as jb
        >>> days = pd.DataFrame({"sky": ["sun", "rain", "sun"], "degrees": [25, 12, 18]})
        >>> sales = pd.DataFrame({"ice": [9, 1, 5], "soup": [2, 8, 4]})
        >>> env = jb.envs.Supervised(days, sales)
        >>> env.arms, env.columns
        (('ice', 'soup'), ('sky=rain', 'sky=sun', 'degrees'))
    """

    features: Any
    rewards: Any
    arm_features: Any
    values: Any  # The risk of each row and arm, or None if that is just its one reward.
    arms: tuple[Hashable, ...] = eqx.field(static=True)
    columns: tuple[Hashable, ...] = eqx.field(static=True)
    order: str = eqx.field(static=True)

    def __init__(
        self,
        features: Any,
        rewards: Any,
        *,
        order: str = "draw",
        arm_features: Any = None,
        loss: Loss | Risk | None = None,
    ) -> None:
        checks.one_of("order", order, ("draw", "shuffle", "given"))
        _check_same_rows(features, rewards)
        self.order = order
        self.features, self.columns = _features(_without(features, rewards))
        self.rewards, self.arms = _rewards(rewards, len(self.features))
        self.values = _risks(loss or Mean(), self.rewards) if self.rewards.ndim == 3 else None
        self.arm_features = None if arm_features is None else _of_arms(arm_features, self.arms)

    @classmethod
    def from_labels(cls, features: Any, labels: Any, *, order: str = "draw") -> "Supervised":
        """Turn a classification problem into a bandit.

        Each class is an arm. The right one pays 1 and the others 0, so regret counts the mistakes.

        Args:
            features: An array (n, d) or a data frame, with a row for each example.
            labels: The class of each row. If `features` is a frame, this may name one of its
                columns, which is then left out of the features.
            order: "draw" takes rows at random, with replacement. "shuffle" makes one pass, in a new
                order for each run. "given" makes one pass in the table's order.

        Returns:
            A `Supervised` environment, whose `arms` are the sorted classes.

        Examples:
            >>> import pandas as pd
            >>> import jaxbandit as jb
            >>> fruit = pd.DataFrame({"grams": [5, 150, 7], "kind": ["grape", "apple", "grape"]})
            >>> jb.envs.Supervised.from_labels(fruit, "kind").arms
            ('apple', 'grape')
        """
        if np.ndim(labels) == 0:
            names = list(features) if isinstance(features, pd.DataFrame) else []
            if names.count(labels) != 1:
                raise ValueError(f"labels must name one of the columns {names}, got {labels!r}")
            features, labels = features.drop(columns=labels), features[labels]
        if np.shape(labels)[1:] == (1,):
            labels = labels.iloc[:, 0] if hasattr(labels, "iloc") else np.ravel(labels)
        _check_same_rows(features, labels)
        features = _without(features, labels)
        checks.shape("labels", labels, n=len(features))
        labels = pd.Series(labels, name=getattr(labels, "name", "labels"))
        refuse_missing(labels, labels.isna())
        if isinstance(features, pd.DataFrame):
            labels.index = features.index
        codes, classes = factorised(labels)
        if len(classes) > max(2, len(labels) / 2) and pd.api.types.is_float_dtype(labels):
            raise ValueError("labels must be classes, but these are measurements: see pandas.qcut")
        if len(labels) * len(classes) > _MOST_CELLS:
            raise ValueError(
                f"{len(labels):,} rows and {len(classes):,} classes make a table of rewards that "
                f"needs {8e-9 * len(labels) * len(classes):,.0f} GB. If the labels are names or "
                "ids, group them. Otherwise keep fewer rows or classes"
            )
        right = codes[:, None] == np.arange(len(classes))
        return cls(features, pd.DataFrame(right, labels.index, classes.tolist()), order=order)

    @property
    def comparator_name(self) -> str:
        return "the best arm for each row"

    @property
    def max_horizon(self) -> int | None:
        return None if self.order == "draw" else len(self.features)

    def start(self, key: Array) -> Array | None:
        """When shuffling, the entries from t on are the rows that round t has left."""
        return jnp.arange(len(self.features), dtype=jnp.int32) if self.order == "shuffle" else None

    def observe(self, state: Array | None, key: Array, t: Array) -> Round:
        first = 0 if self.order == "draw" else t
        place = t if self.order == "given" else first + _draws.index(key, len(self.rewards) - first)
        row = _shuffle.row_at(state, place)
        x, rewards, values = take((self.features, self.rewards, self.values), row)
        features = jnp.broadcast_to(x, (len(self.arms), len(x)))
        if self.arm_features is not None:
            features = jnp.concatenate([features, self.arm_features], axis=1)
        values = rewards if values is None else values
        if self.order != "draw":
            values = until(len(self.features), t, values)
        return Round.of(features, values, None, (rewards, t, place, row))

    def respond(self, state: Any, key: Array, round: Round, arm: Array) -> tuple[Any, Array]:
        rewards, *drawn = round.context
        reward = take(rewards, arm)
        if reward.ndim:
            reward = take(reward, _draws.index(key, len(reward)))
        return _shuffle.passed(state, *drawn), reward

    def undifferentiable(self, state: Any, round: Round) -> Any:
        return ()


def mushroom(loss: Loss | Risk | None = None) -> Supervised:
    """The mushroom problem: see a mushroom's traits, and pass it or eat it.

    Passing, arm 0, pays 0. Eating, arm 1, pays 5 if the mushroom is edible, and otherwise 5 or −35
    with equal odds. Mushrooms are drawn with replacement. Both arms show the same 117 one-hot
    features, so give the policy `per_arm=True`.

    The data are downloaded on first use. See `datasets.mushroom` for their source and licence.

    Args:
        loss: The loss or risk measure in which regret is counted. By default, the mean.

    Returns:
        A `Supervised` environment.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.mushroom()
        >>> len(env.arms), len(env.columns)
        (2, 117)

    References:
        Riquelme, Tucker and Snoek, Deep Bayesian bandits showdown, 2018.

        The data are UCI Mushroom, donated by J. Schlimmer.
    """
    frame = datasets.mushroom()
    eat = np.where(frame[["edible"]], [5, 5], [5, -35])
    return Supervised(frame.drop(columns="edible"), np.stack([0 * eat, eat], axis=1), loss=loss)


def king_county(prices: int = 49) -> Supervised:
    """A pricing problem on real sales: see a house, and ask a price for it.

    The houses are the 20,148 that sold for at most a million dollars, and what they sold for is
    scaled to [0, 1]. Each arm asks one price. It earns that price if the house sold for at least as
    much, and otherwise 0. An arm's features are 18 standardised facts about the house, and last its
    own price. A run makes one pass over the houses, in an order of its own.

    The data are downloaded on first use. See `datasets.king_county` for their source and licence.

    Args:
        prices: The number of arms. Their prices are evenly spaced, strictly between 0 and 1.

    Returns:
        A `Supervised` environment, whose `arms` are the prices.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.king_county(prices=3)
        >>> env.arms, env.max_horizon
        ((0.25, 0.5, 0.75), 20148)

    References:
        Farsang, Mineiro and Zhang, Conditionally risk-averse contextual bandits, 2022.

        The data are King County house sales, by way of mlr3data.
    """
    checks.integer("prices", prices, minimum=1)
    frame = datasets.king_county().query("price <= 1e6")
    sold = frame["price"].to_numpy()[:, None]
    worth, asked = (sold - sold.min()) / np.ptp(sold), np.arange(1, prices + 1) / (prices + 1)
    facts = frame.drop(columns=["id", "date", "price"])
    rewards = pd.DataFrame(asked * (asked <= worth), frame.index, asked.tolist())
    standard = (facts - facts.mean()) / facts.std()
    return Supervised(standard, rewards, order="shuffle", arm_features=asked[:, None])


def _features(features: Any) -> tuple[Any, tuple[Hashable, ...]]:
    if isinstance(features, pd.DataFrame | pd.Series):
        features, columns = encoded(pd.DataFrame(features))
    else:
        checks.array("features", features := _array("features", features), n=None, d=None)
        columns = tuple(range(features.shape[1]))
    if not checks.is_traced(features):
        refuse_lost_digits(features, columns)
    return features, columns


def _without(features: Any, answers: Any) -> Any:
    """Drop the features that are also among the rewards or labels, and would give them away."""
    if not (isinstance(features, pd.DataFrame) and isinstance(answers, pd.DataFrame | pd.Series)):
        return features
    columns = pd.DataFrame(answers).items()
    return features.drop(columns=[n for n, c in columns if n in features and c.equals(features[n])])


def _of_arms(described: Any, arms: tuple[Hashable, ...]) -> Any:
    """`arm_features` as an array, with its rows in the order of the arms."""
    if isinstance(described, pd.DataFrame | pd.Series):
        if set(described.index) == set(arms):
            described = described.loc[list(arms)]
        elif not described.index.equals(pd.RangeIndex(len(described))):
            raise ValueError(f"the index of arm_features must be the arms, which are {list(arms)}")
        described, _ = encoded(pd.DataFrame(described))
    described = _array("arm_features", described)
    checks.array("arm_features", described, K=len(arms), e=None)
    return described


def _rewards(rewards: Any, rows: int) -> tuple[Any, tuple[Hashable, ...]]:
    arms = None
    if isinstance(rewards, pd.DataFrame):
        arms, rewards = tuple(rewards), np.transpose([numbers(c) for _, c in rewards.items()])
    rewards = _array("rewards", rewards)
    outcomes = {"m": None} if np.ndim(rewards) == 3 else {}
    checks.array("rewards", rewards, n=rows, K=None, **outcomes)
    return rewards, arms or tuple(range(rewards.shape[1]))


def _array(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or times. Turn them into numbers")
    try:
        return as_setting(np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a data frame or an array of numbers: {error}") from None


def _risks(loss: Loss | Risk, outcomes: Any) -> Any:
    check_measure("loss", loss)
    check_rewards("rewards", outcomes, loss)
    loss = without_link(loss)
    with jax.enable_x64(True):
        return as_setting(jnp.vectorize(lambda y: risk(loss, y), signature="(m)->()")(outcomes))


def _check_same_rows(features: Any, others: Any) -> None:
    indexed = all(isinstance(each, pd.DataFrame | pd.Series) for each in (features, others))
    if indexed and not features.index.equals(others.index):
        raise ValueError(
            "the features and the rewards or labels have different indexes, so their rows may not "
            "match. Align them with .loc, or pair them by position with .to_numpy()"
        )
