"""The agent: named arms, late rewards, and a log that survives."""

import os
import time
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

import pandas as pd

from jaxbandit._agent import arguments
from jaxbandit._agent.contexts import rows_of
from jaxbandit._agent.estimates import estimates
from jaxbandit._agent.journal import Event, Journal
from jaxbandit._agent.mirror import Mirror
from jaxbandit._agent.recipe import built, recipe_of
from jaxbandit._agent.verdict import Verdict
from jaxbandit._core import checks
from jaxbandit._core.edits import may_be_edited
from jaxbandit._policies.base import Policy
from jaxbandit._storage import probes
from jaxbandit._storage.settings import describe, differences
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk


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
        least_probability: A floor f under every arm's chance, so that none is starved of data. With
            K arms, one that the policy would give p gets f + (1 − Kf) p.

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

    _told_finished = False

    def __init__(
        self,
        policy: Policy,
        arms: Any,
        path: str | os.PathLike[str] | None = None,
        seed: int = 0,
        *,
        horizon: int = 10_000,
        least_probability: float = 0.0,
    ) -> None:
        checks.instance("policy", policy, Policy, "AutoBandit(losses.Mean())")
        checks.integer("seed", seed)
        checks.integer("horizon", horizon, minimum=1)
        arms = arguments.labels(arms)
        settings: dict[str, Any] = {"seed": int(seed), "horizon": int(horizon)}
        settings["least_probability"] = arguments.least_probability(least_probability, len(arms))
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
                "which can take another policy or floor, or choose a new path"
            )

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        policy: Policy | None = None,
        *,
        least_probability: float | None = None,
    ) -> Self:
        """Go on from an existing log, with the arms and settings that it holds.

        Args:
            path: The SQLite file of the log.
            policy: A policy to use in place of the stored one, which stays in the file. It learns
                from the whole log. You must give it if it holds code of your own, which a log
                does not store.
            least_probability: A floor to use in place of the stored one, which stays in the file.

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
        if least_probability is not None:
            settings["least_probability"] = arguments.least_probability(least_probability, 1)
        agent = cls.__new__(cls)
        agent._attach(journal, policy, settings)
        return agent

    @property
    def arms(self) -> list[Any]:
        """The names of the arms that can be chosen now."""
        with self._mirror.reading() as ledger:
            return ledger.arms

    @property
    def log(self) -> pd.DataFrame:
        """A frame with each choice's `id`, `arm`, `probability`, `reward`, `chosen_at` and context.

        The reward is NaN until it comes. The last column, `batch`, numbers the calls of `choose`
        and `learn_from` from 0. If a context has that name, it is `agent_batch`.
        """
        with self._mirror.reading() as ledger:
            return ledger.frame()

    @property
    def finished(self) -> bool:
        """Whether the policy has its answer, which `recommend` gives. Most policies never do."""
        with self._mirror.reading():
            return self._mirror.learner([]).finished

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
        with self._mirror.writing() as ledger:
            if not ledger.offered:
                raise ValueError("there is no arm to choose. Add one with add_arm")
            arguments.least_probability(self._floor, len(ledger.offered))
            rows, names, batch = ledger.encoding.read(rows), list(ledger.places), ledger.batches
            learner = self._mirror.learner(rows)
            if learner.finished and not self._told_finished:
                self._told_finished = True
                warnings.warn("the policy has finished. recommend() gives its answer", stacklevel=2)
            for row in rows:
                place, probability, chances = learner.draw(row, self._floor)
                chosen.append(made := (len(ledger.choices), names[place], probability))
                self._mirror.record(
                    [Event("choice", time.time(), *made, row, None, batch, chances)]
                )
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
        with self._mirror.writing() as ledger:
            paid = arguments.rewards(ledger, id, reward, again=False)
            self._mirror.teach([Event("reward", time.time(), i, reward=y) for i, y in paid.items()])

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
        with self._mirror.writing() as ledger:
            self._mirror.teach(arguments.results(ledger, frame, arm, reward, context, probability))

    def correct(self, id: Any, reward: Any) -> None:
        """Replace rewards that were wrong. The policy is then as if it had been told these.

        The log keeps the old values as events, and the choices that were made meanwhile stand. The
        policy learns the whole log again, so give several corrections in one call.

        Args:
            id: The id of a choice that has a reward, or a sequence of them.
            reward: The right reward for each.
        """
        with self._mirror.writing() as ledger:
            paid = arguments.rewards(ledger, id, reward, again=True)
            self._mirror.teach(
                [Event("correct", time.time(), i, reward=y) for i, y in paid.items()]
            )

    def withdraw(self, id: Any) -> None:
        """Undo the last thing that the agent was told of a choice, or of several.

        A choice with a reward loses it, and awaits one again. A choice without one no longer counts
        at all, and leaves `log`. So does a row from `learn_from`. The file keeps them as events.

        Args:
            id: An id, or a sequence of them.
        """
        with self._mirror.writing() as ledger:
            ids = dict.fromkeys(arguments.ids(ledger, id))
            self._mirror.record([Event("withdraw", time.time(), each) for each in ids])

    def add_arm(self, arm: Any) -> None:
        """Offer a new arm, or offer a removed one again, with its history.

        Args:
            arm: Its name: text, a number, or a tuple of those.
        """
        with self._mirror.writing() as ledger:
            if (arm := arguments.label(arm)) in ledger.arms:
                raise ValueError(f"the agent already has the arm {arm!r}")
            arguments.least_probability(self._floor, len(ledger.offered) + 1)
            self._mirror.record([Event("add", time.time(), arm=arm)])

    def remove_arm(self, arm: Any) -> None:
        """Stop choosing an arm. What it has paid is kept, and its late rewards are still taken.

        Args:
            arm: The name of an arm that can be chosen now.
        """
        with self._mirror.writing() as ledger:
            if (arm := arguments.label(arm)) not in ledger.arms:
                raise ValueError(f"the agent has no arm {arm!r}, only {ledger.arms[:20]}")
            self._mirror.record([Event("remove", time.time(), arm=arm)])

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
        with self._mirror.reading() as ledger:
            fitted = None
            if row is not None:
                (row,) = ledger.encoding.read([row])
            if ledger.rewards and (row is not None or not ledger.encoding.is_text):
                fitted = self._mirror.learner([]).fitted([row])
            return estimates(ledger, self.policy, None if fitted is None else fitted[0])

    def predict(self, contexts: Any) -> pd.DataFrame:
        """Give the risk that the policy's model predicts, for many contexts. It logs nothing.

        Args:
            contexts: A frame with a row for each context, or one context as a dict.

        Returns:
            A frame with the index of `contexts`, and a column for each arm that can be chosen. Each
            row is the `fitted` of `estimates`. It is NaN until some reward has come.
        """
        rows = rows_of(contexts)
        with self._mirror.reading() as ledger:
            rows, fitted = ledger.encoding.read(rows), None
            if ledger.rewards and (fitted := self._mirror.learner([]).fitted(rows)) is None:
                raise ValueError(
                    f"{type(self.policy).__name__} has no model to predict with. Open the log with "
                    "one that has, such as AutoBandit"
                )
            index = contexts.index if isinstance(contexts, pd.DataFrame) else range(len(rows))
            arms = pd.Index(list(ledger.places), name="arm", tupleize_cols=False)
            return pd.DataFrame(fitted, index, arms, float).loc[:, ledger.mask(ledger.offered)]

    def recommend(self, context: Any = None) -> Any:
        """Give the arm that the policy takes for the best. It logs nothing.

        Args:
            context: One context, as a dict or a frame of one row, if the agent uses contexts.

        Returns:
            The arm's name, or None until some reward has come. Only once the agent has `finished`
            does the policy's promise hold for it.
        """
        row, *others = rows_of(context)
        if others:
            raise ValueError("a recommendation is for one context at a time. See predict")
        with self._mirror.reading() as ledger:
            (row,) = ledger.encoding.read([row])
            if not (ledger.rewards and ledger.offered):
                return None
            if (place := self._mirror.learner([]).recommended(row)) is None:
                raise ValueError(f"{type(self.policy).__name__} recommends no arm. See verdict")
            return list(ledger.places)[place]

    def verdict(
        self,
        risk: Loss | Risk | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        *,
        baseline: Any = None,
        delta: float = 0.05,
        over_time: bool = False,
    ) -> pd.DataFrame:
        """Say which arm is best, by how much, and whether you may stop. Ask as often as you like.

        It holds under any policy, and with late rewards. For the mean it also holds when all arms
        drift together. For another measure, each arm's law must stay the same.

        Args:
            risk: A loss, `risks.Quantile` or `risks.CVaR`. By default the policy's measure, or the
                mean if it has none.
            bounds: The least and the greatest reward that can be. Only a quantile needs none, and
                rewards that are all 0 or 1 are taken for yes or no.
            baseline: The arm from which differences are taken. By default the first.
            delta: The most chance that a wrong arm is ever named the winner.
            over_time: If true, give only the intervals, for each arm after each choice.

        Returns:
            A frame like that of `compare`, with a row for each arm that can be chosen. It counts
            the `pending` rewards, and has no probabilities of being best. Its `attrs` hold the
            `winner` or None, whether you may `stop`, and the `verdict` in words.
        """
        risk = self.policy.declaration().measure if risk is None else risk
        with self._mirror.reading() as ledger:
            verdict = Verdict(ledger, risk, bounds, delta)
        return verdict.over_time(baseline) if over_time else verdict.table(baseline)

    def close(self) -> None:
        """Close the log's file. Nothing is lost if you never call this."""
        self._mirror.journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attach(self, journal: Journal, policy: Policy, settings: dict[str, Any]) -> None:
        self.policy, self._mirror = policy, Mirror(journal, policy, settings)
        self._floor = settings["least_probability"]
