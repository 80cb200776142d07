"""Gradients of the expected regret, beside plain JAX that is written for one case."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxbandit as jb
from benchmarks import cases
from benchmarks.harness import Timing, Work, isolated, timed, timed_by_turns

MEANS, HORIZON, RUNS = (0.6, 0.4), 200, 4096


def plain(w: float, key: Array) -> Array:
    """The same estimator for SoftElim on two coins, with every number drawn at the start."""
    means, uniforms = jnp.array(MEANS), jax.random.uniform(key, (HORIZON, 2, RUNS))

    def step(state: Any, given: Any) -> Any:
        (counts, totals), (t, (choosing, paying)) = state, given
        estimates = totals / jnp.maximum(counts, 1)
        logits = -2 * (jnp.max(estimates, 0) - estimates) ** 2 * counts / w**2
        lead = logits[1] - logits[0]
        second = jnp.where(t < 2, t == 1, choosing < jax.nn.sigmoid(lead))
        log_prob = jnp.where(t < 2, 0, jax.nn.log_sigmoid(jnp.where(second, lead, -lead)))
        mean, played = jnp.where(second, means[1], means[0]), jnp.stack([~second, second])
        return (counts + played, totals + played * (paying < mean)), (log_prob, means[0] - mean)

    start = jnp.zeros((2, RUNS)), jnp.zeros((2, RUNS))
    log_probs, gaps = lax.scan(step, start, (jnp.arange(HORIZON), uniforms))[1]
    to_go = lax.cumsum(gaps, reverse=True)
    return jnp.sum(log_probs * (to_go - jnp.mean(to_go, axis=1, keepdims=True))) / (RUNS - 1)


def ours(w: float, key: Array) -> Array:
    return jb.expected_regret(jb.SoftElim(w), jb.envs.Bernoulli(MEANS), key, HORIZON, RUNS)


def _soft_elim() -> list[Timing]:
    def work(differentiated: Any) -> Work:
        return partial(jax.jit(differentiated), 1.0, jax.random.key(0)), HORIZON * RUNS

    return timed_by_turns(work(jax.grad(plain)), work(jax.jacfwd(plain)), work(jax.grad(ours)))


def _linear(name: str, horizon: int, settings: dict[str, Any]) -> Timing:
    return timed(*cases.gradient(name, horizon=horizon, **settings))


def gradients() -> None:
    print("\n### Gradients\n\n| | Rounds/s | Gradient | Compile (s) | Peak (GB) |")
    print("|---|--:|--:|--:|--:|")
    names = "plain JAX, reverse", "plain JAX, forward", "jaxbandit"
    rows = {f"SoftElim, {n}": row for n, row in zip(names, isolated(_soft_elim), strict=True)}
    for name, settings in ("sigma", {}), ("reg", {"sigma": 0.1, "bonus": "global"}):
        for horizon in 1000, 10_000:
            rows[f"Exact in `{name}`, T = {horizon:,}"] = isolated(_linear, name, horizon, settings)
    for name, (rate, slope, compilation, peak, _) in rows.items():
        rounded = float(f"{rate:.3g}")
        print(f"| {name} | {rounded:,.0f} | {slope:.1f} | {compilation:.1f} | {peak:.2f} |")
