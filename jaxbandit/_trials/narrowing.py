"""An interval after each row of a stream, from bets on a grid that narrows with the interval."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxbandit._core.bounds import Bounds
from jaxbandit._core.edits import fresh_jit
from jaxbandit._numerics import betting
from jaxbandit._numerics.betting import Shortfalls, Wealth
from jaxbandit.losses import Loss
from jaxbandit.risks import CVaR, Quantile, Risk

_POINTS = 256  # An end is rounded outwards to the grid, by about 1% of the interval's width.
_CHUNK = 64  # Rows in one compiled call.
_GROWTH = 4  # The bets are played again on a finer grid whenever the rows have grown so much.
_CVAR_POINTS = 2048


def narrowed(
    gains: Callable[[Any, Array, Any], Array],
    settings: Any,
    rows: tuple[np.ndarray, ...],
    weights: np.ndarray,
    start: Bounds,
    evidence: float,
) -> np.ndarray:
    """The two ends after each row. They cross if no value is left.

    `gains(settings, grid, row)` settles the bets on one row of `rows`, and is scaled by its weight.
    A point of the grid is ruled out once the log wealth against it, and against all points beyond
    it, has reached `evidence`.
    """
    ends, done, interval = np.empty((2, len(weights))), 0, start
    padded = [np.pad(each, (0, -len(each) % _CHUNK), "edge") for each in (weights, *rows)]
    with jax.enable_x64(True):
        while done < len(weights):
            stop = min(max(_GROWTH * done, _CHUNK), len(weights))
            grid, wealth = np.linspace(*interval, _POINTS), Wealth.start(_POINTS, float)
            counts = []
            for first in range(0, stop, _CHUNK):
                chunk = [each[first : first + _CHUNK] for each in padded]
                wealth, ruled_out = _play(gains)(settings, wealth, grid, evidence, chunk)
                counts.append(ruled_out)
            below, above = np.maximum.accumulate(np.concatenate(counts))[done:stop].T
            lows, highs = np.r_[interval[0], grid], np.r_[interval[1], grid[::-1]]
            lows[-1], highs[-1] = grid[-1] + np.ptp(grid), grid[0] - np.ptp(grid)  # None is left.
            ends[:, done:stop] = lows[below], highs[above]
            done, interval = stop, (ends[0, stop - 1], ends[1, stop - 1])
            if interval[0] >= interval[1]:
                ends[:, done:] = np.array(interval)[:, None]
                break
    return ends


def risk_ends(
    measure: Loss | Risk,
    rewards: np.ndarray,
    weights: np.ndarray,
    bounds: Bounds,
    evidence: float,
) -> np.ndarray:
    """The confidence sequence of a risk. For each end, a NaN reward counts at its worst."""
    seen, known = rewards[~np.isnan(rewards)], np.isfinite(bounds)
    limits = np.where(known, bounds, [seen.min(), seen.max()] if len(seen) else np.nan)
    if np.isnan(limits).any():
        return np.tile([[-np.inf], [np.inf]], len(rewards))
    # A little beyond the rewards, so that an end which has not moved can be told from one that has.
    limits += ~known * np.array([-1e-3, 1e-3]) * (np.ptp(limits) or 1)
    worst, best = (np.where(np.isnan(rewards), each, rewards) for each in limits)
    edges = np.zeros(len(rewards))
    if isinstance(measure, CVaR):
        past = pd.Series(rewards).expanding().quantile(float(measure.alpha)).shift()
        edges = past.fillna(limits[0]).to_numpy()
    with jax.enable_x64(True):
        start = np.asarray(betting.span(measure, jnp.asarray(limits)))
    if not np.isfinite(start).all():
        raise ValueError(f"{measure!r} has no finite value at the bounds")
    if isinstance(measure, Quantile):
        return _quantile_ends(measure, (worst, best, edges), weights, limits, bounds, evidence)
    ends = narrowed(
        _of_risk, (measure, limits, known), (worst, best, edges), weights, (*start,), evidence
    )
    if isinstance(measure, CVaR) and known[1]:
        ends[1] = _most_cvar(float(measure.alpha), best, weights, limits, evidence)
    return np.where(known[:, None], ends, np.array(bounds)[:, None])


def _quantile_ends(
    measure: Quantile,
    rows: tuple[np.ndarray, ...],
    weights: np.ndarray,
    limits: np.ndarray,
    bounds: Bounds,
    evidence: float,
) -> np.ndarray:
    """Only the order of the rewards matters, so the bets are on their ranks."""
    values = np.unique(np.r_[limits, rows[0], rows[1]])
    ranks = (*(np.searchsorted(values, each).astype(float) for each in rows[:2]), rows[2])
    start = -0.5, len(values) - 0.5
    low, high = narrowed(
        _of_risk, (measure, limits, np.ones(2, bool)), ranks, weights, start, evidence
    )
    values = np.r_[bounds[0], bounds[0], values[1:-1], bounds[1], bounds[1]]
    # No reward lies between two ranks, so what rules out one point there rules out all.
    return values.take(np.stack([np.floor(low) + 2, np.ceil(high)]).astype(int), mode="clip")


def _of_risk(settings: Any, grid: Array, row: Any) -> Array:
    (measure, limits, placed), (worst, best, edge) = settings, row
    grid = jnp.stack([grid, grid])
    losses = betting.worst_losses(measure, grid, limits)
    return placed[:, None] * betting.gains(
        measure, grid, jnp.stack([worst, best]), losses, edge, limits[0]
    )


@cache
def _play(gains: Callable) -> Callable:
    def play(settings: Any, wealth: Wealth, grid: Array, evidence: Array, chunk: Any) -> Any:
        def settle(wealth: Wealth, gained: Array) -> tuple[Wealth, Array]:
            wealth = wealth.after(gained)
            return wealth, wealth.log

        gained = jax.vmap(partial(gains, settings, grid))(chunk[1:])
        wealth, logs = lax.scan(settle, wealth, chunk[0][:, None, None] * gained)
        inwards = jnp.stack([logs[:, 0], logs[:, 1, ::-1]], axis=1)
        return wealth, jnp.min(jnp.where(inwards >= evidence, _POINTS, jnp.arange(_POINTS)), axis=2)

    return fresh_jit(play)


def _most_cvar(
    alpha: float, rewards: np.ndarray, weights: np.ndarray, limits: np.ndarray, evidence: float
) -> np.ndarray:
    """The upper end, which is found again whenever the rows have grown by 5%."""
    grid, highs = np.linspace(limits[0], limits[1], _CVAR_POINTS), np.full(len(rewards), limits[1])
    cells = np.minimum(np.searchsorted(grid, rewards), _CVAR_POINTS - 1)  # Rounding up is safe.
    done, masses = 0, np.zeros((2, _CVAR_POINTS))
    with jax.enable_x64(True):
        while done < len(rewards):
            new = slice(done, min(max(done + 1, int(1.05 * done)), len(rewards)))
            masses += [np.bincount(cells[new], weights[new] ** n, _CVAR_POINTS) for n in (1, 2)]
            done = new.stop
            highs[done - 1] = _of_histogram(alpha, grid - grid[0], masses, evidence) + grid[0]
    return np.minimum.accumulate(highs)


@jax.jit
def _of_histogram(alpha: Array, grid: Array, masses: Array, evidence: Array) -> Array:
    """`masses` has the total weight at each point of the grid, and the total squared weight."""
    count, total, squares = (jnp.cumsum(masses * (grid**n)[None], axis=1) for n in range(3))
    short = grid[None] * count - total
    sums = jnp.vstack([short, grid**2 * count[1] - 2 * grid * total[1] + squares[1]])
    return Shortfalls(count[:, -1], sums).most_cvar(alpha, grid, evidence)
