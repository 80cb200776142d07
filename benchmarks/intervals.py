"""How often the intervals of `compare` and `evaluate` hold the truth, and how wide they are."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import stats

import jaxbandit as jb
from jaxbandit._trials.comparison import Comparison, signed_columns
from jaxbandit._trials.observations import Observations
from jaxbandit._trials.plausible import mean_and_risk

TRIALS = 1000
MEASURES = {"0.1-expectile": jb.losses.Expectile(0.1), "CVaR 0.25": jb.risks.CVaR(0.25)}
LAWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # Quantile functions.
    "Gaussian": stats.norm.ppf,
    "Lognormal": stats.lognorm(1).ppf,
    "Negated lognormal": lambda u: -stats.lognorm(1).isf(u),
    "Negated exponential": np.log,
    "Negated χ²(1)": lambda u: -stats.chi2(1).isf(u),
    "Student's t(3)": stats.t(3).ppf,
    "Mostly-zero revenue": lambda u: stats.lognorm(1).ppf(np.maximum(u - 0.97, 0) / 0.03),
    "Gumbel, skewed down": stats.gumbel_l.ppf,
    "U-shaped Beta(0.4, 0.7)": stats.beta(0.4, 0.7).ppf,
    "Poisson counts": stats.poisson(4).ppf,
    "Negated gamma(3)": lambda u: -stats.gamma(3).isf(u),
    "Negative binomial counts": stats.nbinom(3, 0.4).ppf,
    "Laplace": stats.laplace.ppf,
}
# These played no part in the design of the methods.
FRESH_LAWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Negated Weibull(1.5)": lambda u: -stats.weibull_min(1.5).isf(u),
    "Logistic": stats.logistic.ppf,
    "Binomial(20, 0.8)": stats.binom(20, 0.8).ppf,
}


def truth(measure: Any, law: Callable[[np.ndarray], np.ndarray]) -> float:
    with jax.enable_x64(True):
        return float(jb.risk(measure, law((np.arange(400_000) + 0.5) / 400_000)))


def compared(rewards: np.ndarray, measure: Any) -> pd.DataFrame:
    """The own intervals of `compare`, for an array with a row for each arm."""
    frame = pd.DataFrame({"arm": np.indices(rewards.shape)[0].ravel(), "y": rewards.ravel()})
    found = Comparison(Observations.of(frame, "arm", "y", None, None), measure, False, None)
    columns = signed_columns("", found.values, found.intervals())
    return pd.DataFrame(columns | {"too_few": found.too_few})


def holds(table: pd.DataFrame, name: str, value: Any) -> pd.Series:
    return (table[f"{name}_low"] <= value) & (value <= table[f"{name}_high"])


def textbook(rewards: np.ndarray, measure: Any, rng: np.random.Generator) -> np.ndarray:
    """Student's interval for the mean, and the percentile bootstrap's for a risk."""
    if isinstance(measure, jb.losses.Mean):
        reach = stats.t.isf(0.025, len(rewards) - 1) * stats.sem(rewards)
        return rewards.mean() + reach * np.array([-1, 1])
    weights = rng.multinomial(len(rewards), np.ones(len(rewards)) / len(rewards), 500)
    return np.quantile(mean_and_risk(measure, np.sort(rewards), weights / 1)[:, 1], [0.025, 0.975])


def intervals() -> None:
    rng, goals = np.random.default_rng(2026), {"Mean": jb.losses.Mean(), **MEASURES}
    print(f"\n### Coverage in {TRIALS:,} samples: ours, the textbook's, and the ratio of widths\n")
    print("| Law | n |", " | ".join(goals), "|\n|---|--:|--:|--:|--:|")
    for name, law in (LAWS | FRESH_LAWS).items():
        for n in {
            "Mostly-zero revenue": [100],
            "Gaussian": [8, 50],
            "Negated lognormal": [8, 50],
        }.get(name, [8]):
            cells, rewards = [], law(rng.random((TRIALS, n)))
            for measure in goals.values():
                table, value = compared(rewards, measure), truth(measure, law)
                low, high = np.transpose([textbook(each, measure, rng) for each in rewards])
                ratio = np.median(table.risk_high - table.risk_low) / max(
                    np.median(high - low), 1e-9
                )
                theirs = np.mean((low <= value) & (value <= high))
                width = f", {ratio:.1f}" if np.median(high - low) else ""
                cells.append(f"{holds(table, 'risk', value).mean():.1%}, {theirs:.1%}{width}")
            print(f"| {name} | {n} |", " | ".join(cells), "|", flush=True)


def logs() -> None:
    means, scales = np.array([0, 0.3, 0.5]), np.array([0.3, 1, 2])
    env, runs, horizon = jb.envs.Gaussian(means, scales), 400, 500
    loggers = {
        "Uniform": jb.Uniform(),
        "`SquareCB`, which adapts": jb.SquareCB(jb.losses.Mean(), gamma=1),
    }
    measures = {"Mean": jb.losses.Mean(), **MEASURES}
    played = jb.simulate(loggers, env, horizon, runs, record=("action", "reward", "log_prob"))
    print(f"\n### Coverage of `evaluate` in {runs} logs of {horizon} rows (and the share warned)\n")
    print("| Logger | Target |", " | ".join(measures), "|\n|---|---|--:|--:|--:|")
    for logger in loggers:
        for arm in (0, 2):
            cells = []
            for measure in measures.values():
                value, held, warned = truth(measure, stats.norm(means[arm], scales[arm]).ppf), 0, 0
                for run in range(runs):
                    log = (
                        played[["action", "reward", "log_prob"]]
                        .sel(policy=logger, run=run)
                        .to_pandas()
                    )
                    given = {
                        "propensity": np.exp(log.log_prob),
                        "target": {arm: 1},
                        "risk": measure,
                    }
                    with warnings.catch_warnings(record=True, action="always") as caught:
                        result = jb.evaluate(log, arm="action", reward="reward", **given)
                    held, warned = held + (result.low <= value <= result.high), warned + len(caught)
                cells.append(f"{held / runs:.1%} ({warned / runs:.0%})")
            print(f"| {logger} | Arm {arm} |", " | ".join(cells), "|")
