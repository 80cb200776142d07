"""Run some sections of the benchmarks, or all. The output is Markdown. Linux only."""

import argparse
import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

import jax

import jaxbandit as jb
from benchmarks import ours, peers, problems
from benchmarks.dirichlet import dirichlet
from benchmarks.first_call import first_call
from benchmarks.gradients import gradients
from benchmarks.growth import growth
from benchmarks.harness import Timing, heading, isolated, row
from benchmarks.held_out import held_out
from benchmarks.intervals import intervals, logs
from benchmarks.live import agent, tables
from benchmarks.problems import HORIZON, LOSS, policy
from benchmarks.release import release
from benchmarks.sequential import agent_verdicts, sequences
from benchmarks.shapes import dimensions
from benchmarks.stopping import exploration, top_two, track_and_stop
from benchmarks.twins import twins
from benchmarks.verdicts import differences, false_winners, power, unequal_spreads

PUBLISHED = jb.envs.linear_expectile()


@functools.cache
def device_kind() -> str:
    return isolated(ours.device_kind)


def on_device(fn: Callable[..., Any], *args: Any) -> Any:
    """On one core, or on the accelerator if there is one."""
    return isolated(fn, *args, cores=1 if device_kind() == "cpu" else None)


def scaled(runs: int) -> int:
    """An accelerator needs more runs to be busy."""
    return runs if device_kind() == "cpu" else 64 * runs


def installed(package: str) -> bool:
    if importlib.util.find_spec(package) is None:
        print(f"| {package} is missing: install the `bench` extra | | | | | |")
        return False
    return True


def published_tape(runs: int) -> problems.Tape:
    features, *rest = isolated(problems.tape, PUBLISHED, runs)
    return problems.in_blocks(features), *rest


@functools.cache
def published_yardstick() -> Timing:
    return on_device(peers.plain_jax, published_tape(scaled(64)))


def published() -> None:
    heading("`linear_expectile`, T = 1,500", "× yardstick")
    yardstick = published_yardstick()
    row("Yardstick: exact, in plain JAX", yardstick, yardstick)
    row("Exact, as a NumPy loop", isolated(peers.numpy_loop, published_tape(8)), yardstick)
    for name in ("generic", "exact", "lazy", "OGD", "LinUCB"):
        runs = scaled(64 if name == "generic" else 512)
        timing = on_device(ours.simulate, policy(name, per_arm=True), PUBLISHED, runs)
        row(f"jaxbandit, {name}", timing, yardstick)


def own_policy() -> None:
    heading("The manual's ensemble sampling, on the exact expectile fit", "× ConvexLinUCB")
    for dim in (3, 10):
        env, runs = jb.envs.random_linear(LOSS, dim=dim, arms=10), scaled(1500 // dim)
        built_in, own = on_device(ours.ensemble, env, runs)
        row(f"d = {dim}: ConvexLinUCB", built_in, built_in)
        row(f"d = {dim}: Ensemble", own, built_in)


def random_linear() -> None:
    heading("`random_linear`, d = 10, K = 20, T = 1,500", "× yardstick")
    env = jb.envs.random_linear(LOSS, dim=10, arms=20)
    yardstick = on_device(peers.plain_jax, isolated(problems.tape, env, scaled(16)))
    row("Yardstick: exact, in plain JAX", yardstick, yardstick)
    row("jaxbandit, exact", on_device(ours.simulate, policy("exact"), env, scaled(64)), yardstick)


def pymab_rows(peer: Callable[..., Timing], runs: int) -> Timing:
    whole, loop = (isolated(peer, runs, whole) for whole in (True, False))
    row("pymab, its whole call", whole, loop)
    row("pymab, its Rust loop alone", loop, loop)
    return loop


def pymab() -> None:
    heading("Per-arm LinUCB with a constant radius, K = d = 10, T = 1,500", "× pymab")
    if not installed("pymab"):
        return
    linucb, env = jb.LinUCB(sigma=0, per_arm=True), problems.gaussian_contexts()
    peer = pymab_rows(peers.pymab_linucb, 32)
    row("jaxbandit", on_device(ours.keeping_every_round, linucb, env, scaled(256)), peer)
    tape = isolated(problems.tape, env, 1)
    peer, env = isolated(peers.pymab_linucb_on_tape, tape), jb.envs.Scripted(*(a[0] for a in tape))
    row("pymab from Python, on contexts drawn beforehand", peer, peer)
    row("jaxbandit, the same contexts", on_device(ours.simulate, linucb, env, scaled(256)), peer)


def multi_armed() -> None:
    heading("Bernoulli arms, K = 10, T = 1,500", "× pymab's UCB loop")
    if not installed("pymab"):
        return
    peer, env = pymab_rows(peers.pymab_ucb, 64), jb.envs.Bernoulli(problems.ARM_MEANS)
    for kind in (jb.UCB, jb.ExploreThenCommit, jb.Exp3, jb.TsallisINF, jb.BetaThompson):
        timing = on_device(ours.keeping_every_round, kind(), env, scaled(1024))
        row(f"jaxbandit, {kind.__name__}", timing, peer)


def kl_ucb() -> None:
    heading("kl-UCB on rare clicks, K = 10, T = 1,500", "× pymab's whole call")
    if not installed("pymab"):
        return
    whole, loop = (isolated(peers.pymab_kl_ucb, 64, whole) for whole in (True, False))
    row("pymab, its whole call", whole, whole)
    row("pymab, its Rust loop alone", loop, whole)
    env = jb.envs.Bernoulli(problems.RARE_CLICKS)
    row("jaxbandit", on_device(ours.keeping_every_round, jb.KLUCB(), env, scaled(1024)), whole)


def auto_bandit() -> None:
    heading("No tuning against tuning: the 0.1-expectile, T = 1,500", "× Vowpal Wabbit")
    if not installed("vowpalwabbit"):
        return
    envs = {
        "`gaussian_expectile`": jb.envs.gaussian_expectile(),
        "the same, with the noisy arm best": jb.envs.gaussian_expectile(theta=(0, 1)),
        "`linear_expectile`": PUBLISHED,
        "`synthetic_crop`": isolated(jb.envs.synthetic_crop, LOSS),
    }
    for name, env in envs.items():
        tape = isolated(problems.tape, env, 36 + 100)
        peer, (gamma, rate) = isolated(peers.vowpal_wabbit, tape, 36)
        row(f"{name}: Vowpal Wabbit, γ = {gamma}, rate {rate}", peer, peer)
        row(
            f"{name}: AutoBandit",
            on_device(ours.simulate, jb.AutoBandit(LOSS), env, scaled(200)),
            peer,
        )


def curve(title: str, names: tuple[str, ...], points: dict[int, tuple]) -> None:
    """Print the rate of each policy at each point, which is `(env, runs, horizon)`."""
    print(f"\n### Rounds/s by {title}\n\n| | {' | '.join(f'{x:,}' for x in points)} |")
    print("|---|" + "--:|" * len(points))
    for name in names:
        cases = [(policy(name, per_arm=point[0] is PUBLISHED), *point) for point in points.values()]
        rates = on_device(ours.rates, cases)
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |")


def scaling() -> None:
    names, linear = ("exact", "lazy", "OGD"), functools.partial(jb.envs.random_linear, LOSS)
    horizons = (1_500, 15_000, 150_000) if device_kind() == "cpu" else (1_500, 15_000)
    points = {
        t: (PUBLISHED, scaled(750_000 // t if device_kind() == "cpu" else 16), t) for t in horizons
    }
    curve("horizon, on `linear_expectile`", names, points)
    points = {runs: (PUBLISHED, runs, HORIZON) for runs in (1, 32, scaled(32), scaled(1024))}
    curve("runs, on `linear_expectile`", ("exact", "OGD"), points)
    points = {d: (linear(dim=d, arms=10), scaled(max(1, 80 // d)), 500) for d in (2, 10, 50, 250)}
    curve("d, on `random_linear` with K = 10 and T = 500", names, points)
    points = {k: (linear(dim=5, arms=k), scaled(4 + 640 // k), 500) for k in (10, 100, 1000)}
    curve("K, on `random_linear` with d = 5 and T = 500", names, points)


def cores() -> None:
    heading("Exact, `linear_expectile`, 2,048 runs", "× one core")
    case = policy("exact", per_arm=True), PUBLISHED, 2048
    timings = {count: isolated(ours.simulate, *case, cores=count) for count in (1, 2)}
    for count, timing in timings.items():
        row(f"Cores: {count}", timing, timings[1])


def sweep() -> None:
    heading("A sweep of 100 points × 200 runs × 1,500 rounds of OGD, on all cores", "× simulate")
    alone = isolated(ours.unswept, 200, cores=None)
    row("`simulate`, 20,000 runs", alone, alone)
    for name, keep in (("`sweep`", False), ("`sweep`, with `out=`", True)):
        row(name, isolated(ours.sweep, 200, keep, cores=None), alone)


def memory() -> None:
    print("\n### Peak memory of the process, on all cores, keeping 10 rounds of each run\n")
    print("| | Runs | T | Peak (GB) |\n|---|--:|--:|--:|")
    long = 10**6 if device_kind() == "cpu" else 10**5
    wide = jb.envs.random_linear(LOSS, dim=250, arms=10)
    cases = {
        "Exact": (policy("exact", per_arm=True), PUBLISHED, 10_000, HORIZON),
        "OGD": (policy("OGD", per_arm=True), PUBLISHED, 16, long),
        "Exact, d = 250": (policy("exact"), wide, 8, HORIZON),
    }
    for name, case in cases.items():
        peak = isolated(ours.simulate, *case, 0, cores=None).peak
        print(f"| {name} | {case[2]:,} | {case[3]:,} | {peak:.2f} |")


SECTIONS = {
    section.__name__: section
    for section in (
        published,
        release,
        own_policy,
        twins,
        random_linear,
        pymab,
        multi_armed,
        kl_ucb,
        dirichlet,
        auto_bandit,
        scaling,
        cores,
        sweep,
        dimensions,
        growth,
        first_call,
        gradients,
        memory,
        held_out,
        agent,
        tables,
        intervals,
        differences,
        false_winners,
        unequal_spreads,
        power,
        sequences,
        agent_verdicts,
        track_and_stop,
        top_two,
        exploration,
        logs,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections or SECTIONS
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"JAX {jax.__version__} on {device_kind()}, with {len(os.sched_getaffinity(0))} cores")
    for name in chosen:
        SECTIONS[name]()
