"""The rewards themselves, as a table, for problems whose truth is not known."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._core import checks
from jaxbandit._numerics.risk import risk as risk_of
from jaxbandit._reports.selection import ending_of, has_ending, kept_rounds, runs_of
from jaxbandit._reports.summary import as_frame, mean_with_interval, paired_difference
from jaxbandit.losses import Loss, check_measure
from jaxbandit.risks import Risk


def reward_summary(
    results: xr.Dataset,
    risk: Loss | Risk | None = None,
    *,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Summarise what each policy earned, from a simulation with `record="reward"`.

    The mean reward and its risk are taken over the rounds of each run, and then averaged over
    runs. To leave out early rounds, pass `results.sel(t=slice(1001, None))`.

    Args:
        results: What `simulate` or `sweep` returns, with every round's reward recorded.
        risk: A measure to report too, such as `risks.CVaR(0.1)` or `losses.Expectile(0.2)`.
        baseline: The policy to compare with. By default, the first.
        confidence: The level of the intervals.

    Returns:
        A row for each policy. `mean` has the Student interval `mean_low` to `mean_high`. Given
        several policies, `mean_diff` is the difference from the baseline in the same run, with
        `mean_diff_low` and `mean_diff_high`. With `risk`, the same follow for `risk`.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Scripted([[[1.0]], [[1.0]]], [[0.0], [10.0]])  # One arm pays 0, then 10.
        >>> results = jb.simulate(jb.Uniform(), env, horizon=2, runs=2, record="reward")
        >>> jb.reward_summary(results, jb.losses.Expectile(0.1))[["mean", "risk"]].round(4).values
        array([[5., 1.]])
    """
    checks.open_unit_interval("confidence", confidence)
    if isinstance(results, xr.Dataset) and "reward" not in results:
        raise ValueError('the rewards were not kept: give simulate or sweep record="reward"')
    rewards = runs_of(results, "reward")
    if results.attrs.get("every", 1) != 1:
        raise ValueError("with every=, most rewards were not kept: simulate with every=1")
    if not rewards.sizes.get("t"):
        raise ValueError("results must hold some rounds: choose them with t=slice(first, last)")
    measures: dict[str, Loss | Risk | None] = {"mean": None}
    if risk is not None:
        check_measure("risk", risk)
        measures["risk"] = risk

    kept = kept_rounds(results)
    kept = xr.ones_like(rewards["t"], bool) if kept is None else kept
    if has_ending(results, "cut_short"):  # A run that has finished is paid nothing more.
        kept = kept & (rewards["t"] <= ending_of(results, "rounds"))
    columns: dict[str, xr.DataArray] = {}
    for name, measure in measures.items():
        of_run = partial(_measured, measure)
        values = xr.apply_ufunc(of_run, rewards, kept, input_core_dims=[["t"]] * 2, vectorize=True)
        columns |= mean_with_interval(name, values, confidence)
        columns |= paired_difference(f"{name}_diff", values, baseline, confidence)
    return as_frame(columns, columns["mean"].dims)


def _measured(risk: Loss | Risk | None, rewards: np.ndarray, played: np.ndarray) -> float:
    """The risk of the rounds that one run played, or their mean if `risk` is None."""
    rewards = rewards[played]
    if not len(rewards):
        return np.nan
    if risk is None:
        return rewards.mean(dtype=float)
    with jax.enable_x64(True):
        return float(risk_of(risk, rewards)) if np.isfinite(rewards).all() else np.nan
