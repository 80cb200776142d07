"""The agent: named arms, late rewards, and a log that survives."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, Self

import jax
import pandas as pd

from jaxbandit._agent import arguments
from jaxbandit._agent.calls import Sizes
from jaxbandit._agent.contexts import Context, rows_of
from jaxbandit._agent.estimates import estimates
from jaxbandit._agent.journal import Event, Journal
from jaxbandit._agent.learner import Learner
from jaxbandit._agent.ledger import Ledger
from jaxbandit._agent.recipe import built, recipe_of
from jaxbandit._core import checks, faults
from jaxbandit._core.edits import may_be_edited
from jaxbandit._frames.columns import check_columns, names_in, numbers
from jaxbandit._frames.propensities import propensities
from jaxbandit._policies.base import Policy
from jaxbandit._storage import probes
from jaxbandit._storage.settings import describe, differences

_NO_COINCIDENCE = 8  # Fewer rows than this may well repeat an earlier batch by chance.
_REFUSALS = {
    faults.REJECTED: "its loss is not defined for it, as for a negative count, or it needs the "
    "probability of the choice, as Exp3 and TsallisINF do",
    faults.OUT_OF_RANGE: "it lies outside reward_range",
    faults.ABOVE_UPPER: "it lies above upper",
    faults.OFF_SUPPORT: "it is not in the support",
}


class Agent:
    """Runs any policy in a real experiment, and logs each choice with its probability.

    Ask it to `choose`, and give the rewards to `learn` whenever they come, in any order. Higher
    rewards are better, so negate a cost. With a `path`, the log is a file, from which a later
    process can go on.

    Each call happens wholly or not at all. Threads and processes can share one log on a local
    disk, but do not carry an open agent across a `fork`. In a `with` block, the agent closes its
    file at the end.

    Args:
        policy: The policy that chooses, such as `AutoBandit(losses.Expectile(0.1))`.
        arms: A list of the arms' names, which are text, numbers, or tuples of those.
        path: An SQLite file for the log. If it exists, the agent goes on from it, provided that
            the other arguments are the same. Without a path, the log is kept in memory.
        seed: The seed of the policy's random choices.
        horizon: About how many choices you expect, for policies such as `ExploreThenCommit` that
            plan for it. It is not a limit: when they are used up, it doubles.

    Examples:
        Show three visitors a banner each, and report who clicked.

        >>> import jaxbandit as jb
        >>> with jb.Agent(jb.BetaThompson(), ["red", "blue"], path="banners.db") as agent:
        ...     shown = agent.choose(3)
        ...     agent.learn(shown.id, [1, 0, 1])
        >>> list(shown.columns)
        ['id', 'arm', 'probability']

        Later, go on from the file.

        >>> with jb.Agent.open("banners.db") as agent:
        ...     print(agent.log.reward.tolist())
        [1.0, 0.0, 1.0]
    """

    def __init__(
        self,
        policy: Policy,
        arms: Any,
        path: str | os.PathLike[str] | None = None,
        seed: int = 0,
        *,
        horizon: int = 10_000,
    ) -> None:
        checks.instance("policy", policy, Policy, "AutoBandit(losses.Mean())")
        checks.integer("seed", seed)
        checks.integer("horizon", horizon, minimum=1)
        arms = arguments.labels(arms)
        settings = {"seed": int(seed), "horizon": int(horizon)}
        answers = probes.answers(policy) if path is not None and may_be_edited(policy) else {}
        described = {"policy": describe(policy), "probes": answers}
        journal = Journal(None if path is None else Path(path).expanduser())
        with journal.transaction():
            if (stored := journal.settings()) is None:
                journal.create(settings | described | {"recipe": recipe_of(policy), "arms": arms})
                journal.append([Event("add", time.time(), arm=arm) for arm in arms])
        self._attach(journal, policy, settings)
        if stored is None:
            return
        if describe(arms) not in (stored["arms"], describe(self.arms)):
            settings["arms"] = describe(arms)
        others = differences({name: stored[name] for name in settings}, settings, "", code=True)
        if change := probes.change(stored, described) or next(others, None):
            self.close()
            raise ValueError(
                f"{path} is the log of another agent: {change}. Go on with it by Agent.open(path), "
                "which can take another policy, or choose a new path"
            )

    @classmethod
    def open(cls, path: str | os.PathLike[str], policy: Policy | None = None) -> Self:
        """Go on from an existing log, with the arms and settings that it holds.

        Args:
            path: The SQLite file of the log.
            policy: A policy to use in place of the stored one, which stays in the file. It learns
                from the whole log. You must give it if it holds code of your own, which a log
                does not store.

        Returns:
            The agent.
        """
        if not (path := Path(path).expanduser()).is_file():
            raise FileNotFoundError(
                f"there is no log {path}. Start one with Agent(policy, arms, path)"
            )
        journal = Journal(path)
        if (settings := journal.settings()) is None:
            raise ValueError(f"{path} is empty. Start it with Agent(policy, arms, path)")
        if policy is None and settings["recipe"] is None:
            raise ValueError(
                f"the policy of {path} holds your own code, which a log does not store. "
                "Pass it: Agent.open(path, policy)"
            )
        policy = built(settings["recipe"]) if policy is None else policy
        checks.instance("policy", policy, Policy, "AutoBandit(losses.Mean())")
        agent = cls.__new__(cls)
        agent._attach(journal, policy, settings)
        return agent

    @property
    def arms(self) -> list[Any]:
        """The names of the arms that can be chosen now."""
        with self._reading():
            return self._ledger.arms

    @property
    def log(self) -> pd.DataFrame:
        """A frame with each choice's `id`, `arm`, `probability`, `reward`, `chosen_at` and context.

        The reward is NaN until it comes.
        """
        with self._reading():
            return self._ledger.frame()

    def choose(self, n: int = 1, context: Any = None) -> pd.DataFrame:
        """Make n choices and log them. Each is made knowing of those before it.

        Args:
            n: The number of choices. With a frame of several contexts, leave it out.
            context: What is known beforehand, as numbers or text, in the same columns every time.
                A frame gets a choice for each row. A dict, or a frame of one row, holds for all n.

        Returns:
            A frame with a row for each choice: the `id` to give to `learn`, the `arm`, and the
            `probability` with which it was chosen. If `context` is a frame with a row for each
            choice, the result has its index.
        """
        checks.integer("n", n, minimum=1)
        rows = rows_of(context)
        if len(rows) > 1 and n not in (1, len(rows)):
            raise ValueError(f"n is {n}, but the context has {len(rows)} rows")
        rows, chosen = rows * n if len(rows) == 1 else rows, []
        with self._writing():
            if not self._ledger.offered:
                raise ValueError("there is no arm to choose. Add one with add_arm")
            learner, names = self._learner_with_room(rows), list(self._ledger.places)
            for row in rows:
                (place, probability), id = learner.draw(row), len(self._ledger.choices)
                self._record([Event("choice", time.time(), id, names[place], probability, row)])
                chosen.append((id, names[place], probability))
                learner.catch_up()
        own_index = isinstance(context, pd.DataFrame) and len(context) == len(rows)
        return pd.DataFrame(
            chosen, context.index if own_index else None, ["id", "arm", "probability"]
        )

    def learn(self, id: Any, reward: Any) -> None:
        """Give the reward of a choice, or of several, in any order and however late.

        If a reward never comes, leave that choice out.

        Args:
            id: The id that `choose` gave, or a sequence of them.
            reward: One reward for each id. If both are pandas Series, their indexes must match.

        Raises:
            ValueError: If an id is unknown or already has a reward, or if a reward is not finite
                or the policy rules it out. None of the rewards is then taken.
        """
        with self._writing():
            paid = arguments.awaited(self._ledger, id, reward)
            self._teach([], [Event("reward", time.time(), i, reward=y) for i, y in paid.items()])

    def learn_from(
        self,
        frame: pd.DataFrame,
        *,
        arm: Hashable,
        reward: Hashable,
        context: Any = None,
        probability: Any = None,
    ) -> None:
        """Learn from results that the agent did not choose, such as last year's.

        They stay in the log, so give them only once.

        Args:
            frame: The results, one observation a row.
            arm: The column of arms. The agent must already know them all.
            reward: The column of rewards.
            context: The columns of the context. By default, those that the agent has had so far.
            probability: The probability with which each arm was chosen, if that is known: a column
                or a number. `Exp3` and `TsallisINF` need it.
        """
        with self._writing():
            ledger = self._ledger
            columns = names_in(frame, context) or list(ledger.encoding.is_text or ())
            check_columns(frame, [arm, reward, *columns])
            rewards, arms = numbers(frame[reward]).tolist(), list(map(arguments.label, frame[arm]))
            if unknown := [each for each in dict.fromkeys(arms) if each not in ledger.places]:
                raise ValueError(f"the agent has no arms {unknown[:10]}. Add them with add_arm")
            odds: list[Any] = [None] * len(frame)
            if probability is not None:
                odds = propensities(frame, probability).tolist()
            rows = rows_of(frame[columns]) if columns else rows_of(None) * len(frame)
            names, now, events = list(ledger.places), time.time(), []
            results = zip(arms, odds, rows, rewards, strict=True)
            for id, (name, p, row, y) in enumerate(results, len(ledger.choices)):
                events.append(Event("choice", now, id, names[ledger.places[name]], p, row))
                events.append(Event("reward", now, id, reward=y))
            if len(rows) >= _NO_COINCIDENCE and ledger.holds(events):
                warnings.warn(
                    "the log has these very rows already. They now count twice", stacklevel=2
                )
            self._teach(rows, events)

    def add_arm(self, arm: Any) -> None:
        """Offer a new arm, or offer a removed one again, with its history.

        Args:
            arm: Its name: text, a number, or a tuple of those.
        """
        with self._writing():
            if (arm := arguments.label(arm)) in self._ledger.arms:
                raise ValueError(f"the agent already has the arm {arm!r}")
            self._record([Event("add", time.time(), arm=arm)])

    def remove_arm(self, arm: Any) -> None:
        """Stop choosing an arm. What it has paid is kept, and its late rewards are still taken.

        Args:
            arm: The name of an arm that can be chosen now.
        """
        with self._writing():
            if (arm := arguments.label(arm)) not in self._ledger.arms:
                raise ValueError(f"the agent has no arm {arm!r}, only {self._ledger.arms[:20]}")
            self._record([Event("remove", time.time(), arm=arm)])

    def estimates(self, context: Any = None) -> pd.DataFrame:
        """Show what is known of each arm that can be chosen.

        Args:
            context: One context, as a dict or a frame of one row. If the agent uses contexts, you
                need it to get `fitted`.

        Returns:
            A frame with a row for each arm. `n` of its rewards have come, and `pending` have not.
            `mean` and `risk` are those of its rewards, over all contexts; `risk` is there only if
            the policy has a risk measure. `fitted` is the risk that the policy's model predicts,
            if it has a model and some reward has come.
        """
        row, *others = rows_of(context)
        if others:
            raise ValueError("estimates are for one context at a time")
        with self._reading():
            ledger, fitted = self._ledger, None
            if row is not None:
                ledger.encoding.check(row)
            if ledger.rewards and (row is not None or not ledger.encoding.is_text):
                fitted = self._learner_with_room([]).fitted(row)
            return estimates(ledger, self.policy, fitted)

    def close(self) -> None:
        """Close the log's file. Nothing is lost if you never call this."""
        self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attach(self, journal: Journal, policy: Policy, settings: dict[str, Any]) -> None:
        self.policy, self._journal, self._settings = policy, journal, settings
        self._ledger, self._lock = Ledger(), threading.RLock()
        self._learner: Learner | None = None
        self._spoilt = False  # Memory is changing. If that is cut short, only the log is right.
        self._reported: set[str] = set()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        # In float64 whatever the mode, so that every process rebuilds the same state.
        with self._lock, jax.enable_x64(True):
            if self._spoilt:
                self._ledger, self._learner = Ledger(), None
            self._enter_new_events()
            yield
            self._spoilt = False

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._reading(), self._journal.transaction():
            self._enter_new_events()
            yield
            if self._learner is not None and (new := self._learner.faults - self._reported):
                causes = "\n".join(f"{faults.explained(kind)}." for kind in sorted(new))
                self._reported |= new
                warnings.warn(f"The policy cannot be trusted: {causes}", RuntimeWarning, 4)

    def _enter_new_events(self) -> None:
        self._spoilt = True
        for event in self._journal.events_after(self._ledger.count):
            self._ledger.enter(event)
        self._spoilt = False

    def _record(self, events: list[Event]) -> None:
        self._spoilt = True
        self._journal.append(events)
        for event in events:
            self._ledger.enter(event)

    def _learner_with_room(self, rows: list[Context]) -> Learner:
        """A learner that knows the whole ledger, and has room for choices in these contexts."""
        ledger = self._ledger
        for row in rows:
            ledger.encoding.check(row)
        self._spoilt = True
        for row in rows:
            ledger.encoding.include(row)
        horizon = self._settings["horizon"]
        while horizon < len(ledger.choices) + len(rows):
            horizon *= 2
        sizes = Sizes(len(ledger.places), len(ledger.encoding.places), horizon)
        if self._learner is None or self._learner.sizes != sizes:
            self._learner = Learner(self.policy, self._settings["seed"], sizes, ledger)
        self._learner.catch_up()
        return self._learner

    def _teach(self, rows: list[Context], events: list[Event]) -> None:
        learner = self._learner_with_room(rows)
        before = learner.faults
        self._record(events)
        learner.catch_up()
        for kind in sorted((learner.faults - before) & set(_REFUSALS)):
            raise ValueError(
                f"{type(self.policy).__name__} cannot learn from a reward, so none was taken: "
                f"{_REFUSALS[kind]}"
            )
