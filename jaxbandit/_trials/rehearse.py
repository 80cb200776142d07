"""What learning by doing would cost, if the world were a trial's observations."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._frames.columns import coded, names_in, numbers
from jaxbandit._policies.auto.policy import AutoBandit
from jaxbandit._policies.base import Policy
from jaxbandit._policies.dirichlet_thompson import DirichletThompson
from jaxbandit._policies.uniform import Uniform
from jaxbandit._study.simulate import simulate
from jaxbandit._trials.blocks import adjusted_for_blocks
from jaxbandit._trials.observations import complete_rows, recoded, rows_by_code
from jaxbandit.envs import Table
from jaxbandit.losses import Loss, Mean, check_measure, is_mean, without_link
from jaxbandit.risks import Risk

# The number of rounds over which regret is averaged, to say when a learner has learnt. No answer
# can be below it, and with a far shorter one a few unlucky rounds would decide.
_WINDOW = 50
# `DirichletThompson` reweights every arm's rewards in every round, so with more arms than this it
# is too slow, and `AutoBandit` stands in.
_MOST_DIRICHLET_ARMS = 12


class Rehearsal(NamedTuple):
    """The result of `rehearse`.

    Attributes:
        table: A frame with a row for each learner, and one for uniform play. `mean_regret` and
            `risk_regret` say how far an average round's arm falls short of the best, by each
            goal. `mean_error` and `risk_error` are their standard errors. The last two columns
            judge a learner by its own goal, against a quarter of uniform play's regret. From round
            `rounds` on, its regret over every window of 50 rounds stays under that; if it never
            does, `rounds` is NaN. `unsettled` is the share of its runs that are not under it in
            their last tenth.
        results: The dataset that `simulate` gave, with the regret measured in the risk.
    """

    table: pd.DataFrame
    results: xr.Dataset


def rehearse(
    frame: pd.DataFrame,
    *,
    arm: Any,
    reward: Hashable,
    risk: Loss | Risk,
    context: Any = None,
    block: Any = None,
    minimise: bool = False,
    horizon: int = 5000,
    runs: int = 100,
    feedback_every: int = 1,
    seed: int = 0,
) -> Rehearsal:
    """Simulate learning by doing on a trial's rows, to see what it would cost.

    Each time a learner chooses an arm, it is paid one of that arm's rows at random. One learner
    seeks the best mean and another the best risk, and each is scored by both goals. The rows count
    as the whole truth, however few they are.

    Both learners are `AutoBandit`, with one exception: for a measure from `risks`, on up to 12
    arms without contexts, the risk-aware one is `DirichletThompson`. If `risk` is the mean, there
    is only one learner.

    Args:
        frame: The results so far, one observation a row. A row that lacks a value in a column in
            use is left out, with a warning.
        arm: The column of treatments, or a list of columns whose combinations are the arms.
        reward: The column of results.
        risk: The risk measure: one from `risks`, such as `risks.CVaR(0.25)`, or a loss, such as
            `losses.Expectile(0.1)` or `losses.Mean()`.
        context: A column, or a list of them, of classes that are known before choosing, such as
            the soil.
        block: A column, or a list of them, of what rows share, such as the year. Each arm's
            rewards are then shifted to its mean over all blocks, those that it missed included.
        minimise: If true, lower results are better, and the risk looks at the high ones.
        horizon: The number of choices in a run.
        runs: The number of runs of each learner.
        feedback_every: This many choices are made before any of their rewards is learnt, like the
            plots of one season.
        seed: The seed of the simulation.

    Returns:
        A `Rehearsal`, whose `table` holds the scores.

    Examples:
        Choosing between these seeds at random loses 2 tonnes a plot. A learner loses far less.

        >>> import jaxbandit as jb
        >>> import pandas as pd
        >>> crop = pd.DataFrame({"seed": ["a", "b"] * 20, "tonnes": [4, 8, 5, 9] * 10})
        >>> given = {"arm": "seed", "reward": "tonnes", "risk": jb.losses.Mean()}
        >>> regret = jb.rehearse(crop, **given, horizon=100, runs=4).table["mean_regret"]
        >>> round(float(regret["uniform play"]), 3), bool(regret["mean learner"] < 1)
        (2.0, True)
    """
    check_measure("risk", risk)
    risk, roles = without_link(risk), [names_in(frame, each) for each in (arm, context, block)]
    frame = complete_rows(frame, [*roles[0], *roles[1], *roles[2], reward])
    arms, contexts, blocks = (coded(frame, n)[0] if n else np.zeros(len(frame), int) for n in roles)
    rewards = numbers(frame[reward]) * (-1 if minimise else 1)
    if roles[2]:
        for rows in rows_by_code(contexts):
            codes = recoded(arms[rows]), recoded(blocks[rows])
            rewards[rows] = adjusted_for_blocks(*codes, rewards[rows])
    world = pd.DataFrame({"arm": arms, "context": contexts, "reward": rewards})
    goals = {
        name: Table.from_frame(world, arm="arm", reward="reward", loss=each, context="context")
        for name, each in (("mean", Mean()), ("risk", risk))
    }

    learners: dict[str, Policy] = {"mean learner": AutoBandit(Mean())}
    if not is_mean(risk):
        plain = isinstance(risk, Risk) and not contexts.any() and arms.max() < _MOST_DIRICHLET_ARMS
        learners["risk-aware learner"] = (DirichletThompson if plain else AutoBandit)(risk)
    with jax.enable_x64(True):
        options: dict[str, Any] = {"record": "action", "feedback_every": feedback_every}
        results = simulate(learners, goals["risk"], horizon, runs, seed, **options)
        met = _contexts_met(goals["risk"], horizon, runs, seed)
    return Rehearsal(_scored(results["action"], met, goals), results)


def _contexts_met(env: Table, horizon: int, runs: int, seed: int) -> Any:
    """The context of each round of each run, which a simulation does not record.

    Under one seed all policies meet the same contexts. So they are the rewards of uniform play on a
    copy of the table in which every row pays the number of its context.
    """
    if len(env.contexts) == 1:
        return 0
    context_numbers = np.repeat(np.arange(len(env.contexts), dtype=float), env.counts.sum(axis=1))
    env = dataclasses.replace(env, rewards=context_numbers)
    results = simulate(Uniform(), env, horizon, runs, seed, record="reward", progress=False)
    return results["reward"].values[0].astype(int)


def _scored(actions: xr.DataArray, contexts: Any, goals: dict[str, Table]) -> pd.DataFrame:
    """The table of a `Rehearsal`: the learners' actions, judged by the gaps under each goal."""
    learners = actions["policy"].values.tolist()
    rows: dict[str, dict[str, Any]] = {name: {} for name in [*learners, "uniform play"]}
    for goal, env in goals.items():
        offered = env.counts > 0
        gaps = env.values.max(axis=1, where=offered, initial=-np.inf)[:, None] - env.values
        uniform = np.average(gaps.mean(axis=1, where=offered), weights=env.counts.sum(axis=1))
        rows["uniform play"] |= {f"{goal}_regret": uniform, f"{goal}_error": 0.0}
        for name, played in zip(learners, actions.values, strict=True):
            regrets = gaps[contexts, played]
            of_runs = pd.Series(regrets.mean(axis=1))
            rows[name] |= {f"{goal}_regret": of_runs.mean(), f"{goal}_error": of_runs.sem()}
            if name.startswith(goal):
                late = regrets[:, -max(regrets.shape[1] // 10, 1) :].mean(axis=1)
                rows[name]["rounds"] = rounds_to_learn(regrets.mean(axis=0), uniform)
                rows[name]["unsettled"] = np.mean(late > uniform / 4)
    columns = [*rows["uniform play"], "rounds", "unsettled"]
    return pd.DataFrame(rows.values(), pd.Index(rows, name="learner"), columns, dtype=float)


def rounds_to_learn(regrets: np.ndarray, uniform: float) -> float:
    """The round from which every window's mean regret is under a quarter of `uniform`, or NaN."""
    window, cumulative = min(_WINDOW, len(regrets)), np.append(0, np.cumsum(regrets))
    too_high = (cumulative[window:] - cumulative[:-window]) / window > uniform / 4
    return np.nan if too_high[-1] else np.flatnonzero(too_high).max(initial=-1) + 1 + window
