"""Finding the best arm: the speed of `TrackAndStop`, the draws of `TopTwo`, and `plan`'s shares."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr

import jaxbandit as jb
from jaxbandit.experiments._identification import COINS, FOUR, WAVE, WAVES, shifted_uniforms

MEASURES = {
    "Mean": jb.losses.Mean(),
    "0.1-expectile": jb.losses.Expectile(0.1),
    "0.1-quantile": jb.risks.Quantile(0.1),
    "CVaR 0.25": jb.risks.CVaR(0.25),
}


def _kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def _above_kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return 0.501 * (p - q) ** 2 / np.maximum(np.minimum(p * (1 - p), q * (1 - q)), 1e-20)


def _passes(kl: Any, totals: np.ndarray, counts: np.ndarray, threshold: float) -> np.ndarray:
    means = totals / counts
    leader = means.argmax(axis=0), np.arange(means.shape[1])
    pooled = (totals[leader] + totals) / (counts[leader] + counts)
    ratios = counts[leader] * kl(means[leader], pooled) + counts * kl(means, pooled)
    ratios[leader] = np.inf
    return ratios.min(axis=0) > threshold


def _improved(weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    best, leads = means.max(axis=0), np.arange(len(means))[:, None] == means.argmax(axis=0)
    others, x = np.minimum(means, 0.999 * best), weights / (weights * leads).sum(axis=0)
    pooled = (best + x * others) / (1 + x)
    of_best, of_others = _kl(best, pooled), _kl(others, pooled)
    distances = np.where(leads, np.inf, (of_best + x * of_others) * (1 + x) / x)
    ease = np.where(leads, 1, distances / distances.min(axis=0))
    factors, most = np.where(leads, 0, of_best / of_others / x**2), (x * ~leads).max(axis=0)
    for _ in range(2):
        most = most / np.sqrt(np.sum(factors * (most / (ease * (1 + most) - most)) ** 2, axis=0))
    x = np.where(leads, 1, np.maximum(most / (ease * (1 + most) - most), 1e-4))
    x = np.where(means == best, np.mean(x, axis=0, where=means == best), x)
    return x / x.sum(axis=0)


def numpy_track_and_stop(coins: Any, delta: float, runs: int) -> np.ndarray:
    """The draws of each run, by the same method as ours. A run that stops leaves the arrays."""
    rng, coins, count = np.random.default_rng(0), np.array(coins), len(coins)
    (counts, totals), weights = np.zeros((2, count, runs)), np.full((count, runs), 1 / count)
    t, weighed_at, draws = 0, 0, []
    while runs := counts.shape[1]:
        starved, own = counts.min(axis=0) <= max(t**0.5 - count / 2, 0), np.arange(runs)
        arm = np.argmax(np.where(starved, 0, t * weights) - counts, axis=0)
        counts[arm, own] += 1
        totals[arm, own] += rng.random(runs) < coins[arm]
        t += 1
        if t >= 1.01 * weighed_at:
            weights, weighed_at = _improved(weights, (totals + 0.5) / (counts + 1)), t
        if t < count:
            continue
        threshold = np.log((np.log(t) + 1) / delta)
        over = _passes(_above_kl, totals, counts, threshold)
        if over.any():
            over[over] = _passes(_kl, totals[:, over], counts[:, over], threshold)
            draws += [t] * over.sum()
            counts, totals, weights = (each[:, ~over] for each in (counts, totals, weights))
    return np.array(draws)


def _timed(fn: Any, *args: Any, **options: Any) -> tuple[Any, float]:
    """The result, and the least time of three calls."""
    times = []
    for _ in range(3):
        start, result = time.perf_counter(), fn(*args, **options)
        times.append(time.perf_counter() - start)
    return result, min(times)


def track_and_stop() -> None:
    policy, env = jb.TrackAndStop(0.1, "heuristic"), jb.envs.Bernoulli(FOUR)
    print("\n### `TrackAndStop` on four coins\n")
    print("| Runs | Draws | NumPy's | Seconds | NumPy's | Ratio | A horizon 100 times as far |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for runs in (1000, 10_000):
        theirs, their_time = _timed(numpy_track_and_stop, FOUR, 0.1, runs)
        last = int(jb.simulate(policy, env, 10**6, runs, every="log").rounds.max())
        (results, near), (_, far) = (
            _timed(jb.simulate, policy, env, horizon, runs, every="log")
            for horizon in (last, 100 * last)
        )
        draws = (
            f"{x.mean():,.0f} ± {x.std() / runs**0.5:.0f}" for x in (results.rounds.values, theirs)
        )
        times = f"{near:.2f} | {their_time:.2f} | {their_time / near:.1f} | {far / near:.2f}"
        print(f"| {runs:,} |", " | ".join(draws), f"| {times} |")


class RoundRobin(jb.PolicyWrapper):
    """Plays the arms in turn, and stops as the policy inside would."""

    def choose(self, state: Any, key: Any, features: Any, mask: Any) -> jb.Choice:
        return jb.Choice.argmax(key, -state.pulls.chosen, mask)


def bold_and_steady(measure: Any, arms: int) -> jb.Env:
    """Arm 0 has the best mean, and arm 1 the best of each other measure."""
    outcomes = np.linspace(0, 1, 11)
    centres = np.r_[0.6, np.linspace(0.5, 0.3, arms - 2)]
    steady = np.exp(-(((outcomes - centres[:, None]) / 0.15) ** 2))
    laws = np.vstack([np.r_[0.25, np.zeros(9), 0.75], steady / steady.sum(axis=1, keepdims=True)])
    return jb.envs.Discrete(outcomes, laws, measure)


def _row(results: Any, epsilon: float = 0.0) -> pd.Series:
    row = jb.stopping_summary(results, epsilon=epsilon).iloc[0]
    return pd.Series({**row, "error": results.rounds.values.std() / results.sizes["run"] ** 0.5})


def top_two() -> None:
    print("\n### `TopTwo` on ten arms, with δ = 0.05\n")
    print("| Measure | Wrong | Draws | Round robin's | Ratio |\n|---|--:|--:|--:|--:|")
    cases = {name: (m, bold_and_steady(m, 10), 0.0) for name, m in MEASURES.items()}
    cases["0.1-quantile of uniform laws"] = MEASURES["0.1-quantile"], shifted_uniforms(0.1), 0.025
    for name, (measure, env, epsilon) in cases.items():
        policy = jb.TopTwo(measure, 0.05, (0, 1.05 if epsilon else 1), epsilon)
        ours, even = (
            _row(jb.simulate(each, env, 10**6, runs, every=10**6), epsilon)
            for each, runs in ((policy, 400 if epsilon else 2000), (RoundRobin(policy), 100))
        )
        draws = " | ".join(f"{each.rounds:,.0f} ± {each.error:.0f}" for each in (ours, even))
        print(
            f"| {name} | {ours.wrong:.2%} | {draws} | {ours.rounds / even.rounds:.2f} |", flush=True
        )


def planned_trial(goal: str, seed: int) -> tuple[float, bool]:
    """The regret of a unit, and whether the best mean is the best coin's, under `plan`."""
    rng, coins, frame = np.random.default_rng(seed), np.array(COINS), pd.DataFrame()
    arms = rng.permutation(len(coins))[np.arange(WAVE) % len(coins)]
    for wave in range(WAVES):
        if wave:
            given = {
                "arm": "arm",
                "reward": "y",
                "risk": MEASURES["Mean"],
                "seed": WAVES * seed + wave,
            }
            arms = np.repeat(
                np.arange(len(coins)), jb.plan(frame, **given, plots=WAVE, goal=goal).plots
            )
        paid = 1.0 * (rng.random(WAVE) < coins[arms])
        frame = pd.concat([frame, pd.DataFrame({"arm": arms, "y": paid})], ignore_index=True)
    return coins.max() - coins[frame.arm].mean(), frame.groupby("arm").y.mean().idxmax() == 0


def exploration(trials: int = 1000) -> None:
    print(f"\n### `plan` in {trials:,} trials of {WAVES} waves\n")
    print("| Goal | Regret a unit | Finds the best |\n|---|--:|--:|")
    for goal in ("identify", "earn"):
        found = np.array([planned_trial(goal, seed) for seed in range(trials)])
        cells = zip(found.mean(axis=0), found.std(axis=0) / trials**0.5, strict=True)
        print(f"| {goal} |", " | ".join(f"{a:.4f} ± {b:.4f}" for a, b in cells), "|", flush=True)
