"""Running an experiment from the literature, and setting the result beside its references."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._core import checks
from jaxbandit._engine.job import Seed
from jaxbandit._numerics.resampling import standard_error, with_replicates
from jaxbandit._policies.base import Policy
from jaxbandit._study.simulate import simulate
from jaxbandit.experiments import _identification, _learnt, _literature

STUDIES = _literature.STUDIES | _learnt.STUDIES | _identification.STUDIES
LITERATURE = {name: study.title for name, study in STUDIES.items()}
"""What `reproduce` can run, each name with a line on it."""

# About how many rounds of each run are kept: enough to draw a curve, in little memory.
_KEPT_ROUNDS = 500
_KEPT_NUMBERS = 10**6  # Over all runs of a policy.
_KNOWN = ["reference", "reference_error", "published"]


class Reproduction(NamedTuple):
    """The result of `reproduce`.

    Args:
        table: The mean final regret, with a row for each problem and policy. For "learnt-risk" it
            is a risk of the total reward, and where the results have an `outcome`, its mean. The
            column `ours` is this run's, and `error` is its standard error. `published` is from the
            authors' figure or stored output. `reference` is from an independent implementation, is
            not published, and has the standard error `reference_error`. A figure that is not known
            is NaN.
        results: For each problem's name, what `simulate` returned.
        notes: The experiment's source, and where we differ from it.
    """

    table: pd.DataFrame
    results: dict[str, xr.Dataset]
    notes: str


def reproduce(
    name: str, *, horizon: int | None = None, runs: int | None = None, seed: int = 0
) -> Reproduction:
    """Run an experiment from the literature, and set its result beside the known ones.

    By default it runs at its full size, with at least 100 runs. At another horizon the known
    results do not apply, and are NaN.

    Args:
        name: One of `LITERATURE`. "cvar", "cvar-features" and "cvar-wheat" are on tail risk,
            "kl-ucb" and "logistic" on clicks, "drift" on forgetting, and "ball" on infinitely many
            actions. "cvar-wheat" downloads the data of `datasets.broadbalk`. "learnt-coins",
            "learnt-risk" and "soft-elim" first train policies with `tune`. "track-and-stop",
            "best-quantile" and "exploration" are on finding the best arm.
        horizon: The number of rounds in a run. By default, the experiment's own.
        runs: The number of runs. By default, the experiment's own.
        seed: The seed of the runs.

    Returns:
        A `Reproduction`, with the table of regrets, the runs behind it, and notes on the source.

    Examples:
        >>> import jaxbandit as jb
        >>> found = jb.experiments.reproduce("kl-ucb", horizon=50, runs=2)
        >>> list(found.table.loc["ten arms"].index)
        ['KLUCB', 'UCB', 'BetaThompson']
        >>> list(found.table)
        ['ours', 'error', 'reference', 'reference_error', 'published']

    References:
        "cvar" is from Baudry, Gautron, Kaufmann and Maillard, Optimal Thompson sampling strategies
        for support-aware CVaR bandits, ICML, 2021.

        "kl-ucb" is from Garivier and Cappé, The KL-UCB algorithm for bounded stochastic bandits and
        beyond, 2011.

        "drift" is from Russac, Vernade and Cappé, Weighted linear bandits for non-stationary
        environments, 2019.

        "logistic" is from Lee, Yun and Jun, AISTATS, 2024.

        "soft-elim" is from Boutilier et al., Differentiable meta-learning of bandit policies, 2020.

        "track-and-stop" is from Garivier and Kaufmann, COLT, 2016, "best-quantile" from Howard and
        Ramdas, Bernoulli, 2022, and "exploration" from Kasy and Sautmann, Econometrica, 2021.

        The other problems are our own. The data of "cvar-wheat" are Rothamsted Research's.
    """
    checks.one_of("name", name, STUDIES)
    study = STUDIES[name]
    horizon = study.horizon if horizon is None else horizon
    runs = study.runs if runs is None else runs
    checks.integer("horizon", horizon, minimum=1)
    checks.integer("runs", runs, minimum=1)
    results, rows = {}, {}
    # Training has keys of its own, apart from those of the runs.
    key = jax.random.fold_in(Seed.of(seed).key(), np.uint32(2**32 - 1))
    for problem, (env, entries) in study.problems().items():
        policies = {
            label: row.policy if isinstance(row.policy, Policy) else row.policy(horizon, key)
            for label, row in entries.items()
            if row.policy is not None
        }
        risk = (study.risks or {}).get(problem)
        every = math.ceil(horizon / min(_KEPT_ROUNDS, max(1, _KEPT_NUMBERS // runs)))
        kept: Any = {"every": every} if risk is None else {"record": "reward"}
        results[problem] = simulate(policies, env, horizon, runs, seed, **kept)
        if study.outcomes:
            results[problem]["outcome"] = outcome = study.outcomes[problem](results[problem])
            results[problem]["outcome"].attrs = {"description": outcome.name}
        for label, row in entries.items():
            ours = _figure(results[problem].sel(policy=label), risk) if label in policies else None
            rows[problem, label] = *(ours or (math.nan, math.nan)), *row[1:]
    index = pd.MultiIndex.from_tuples(rows, names=["problem", "policy"])
    table = pd.DataFrame(rows.values(), index, ["ours", "error", *_KNOWN], dtype=float)
    if horizon == study.horizon:
        return Reproduction(table, results, study.notes)
    table[_KNOWN] = math.nan
    notes = f"{study.notes} Any references are for {study.horizon:,} rounds, so they are left out."
    return Reproduction(table.dropna(how="all"), results, notes)


def _figure(runs: xr.Dataset, risk: Any) -> tuple[float, float]:
    """The mean outcome or final regret, or a risk of the total reward, and its error."""
    if risk is None:
        final = runs.get("outcome", runs["regret"].isel(t=-1)).astype(float).to_series()
        return final.mean(skipna=False), final.sem(skipna=False)
    replicates = with_replicates(risk, runs["reward"].astype(float).sum("t").values)
    return replicates[0], float(standard_error(replicates))
