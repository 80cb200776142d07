"""An empty subclass and a plain wrapper, beside the original."""

from typing import Any

import jaxbandit as jb
from benchmarks import cases, ours, problems
from benchmarks.harness import Timing, isolated, timed_by_turns
from benchmarks.problems import LOSS, policy


class MyPolicyWrapper(jb.PolicyWrapper):
    pass


class MyEnvWrapper(jb.EnvWrapper):
    pass


EXACT = policy("exact", per_arm=True)
CASES = {
    "AutoBandit, 20 contexts × 5 arms": lambda: (jb.AutoBandit(LOSS), cases.table(), 32),
    "The same, ten times the runs": lambda: (jb.AutoBandit(LOSS), cases.table(), 320),
    "LinUCB, 20 contexts × 5 arms": lambda: (jb.LinUCB(), cases.table(), 64),
    "Exact, `linear_expectile`": lambda: (EXACT, jb.envs.linear_expectile(), 128),
    "The same, one run": lambda: (EXACT, jb.envs.linear_expectile(), 1),
    "UCB, K = 10": lambda: (jb.UCB(), jb.envs.Bernoulli(problems.ARM_MEANS), 1024),
}


def _subclass_of(original: Any) -> Any:
    twin = object.__new__(type("Mine", (type(original),), {}))
    vars(twin).update(vars(original))
    return twin


def _timings(name: str) -> list[Timing]:
    own, env, runs = CASES[name]()
    pairs = (
        (own, env),
        (_subclass_of(own), _subclass_of(env)),
        (MyPolicyWrapper(own), MyEnvWrapper(env)),
    )
    turns = 25 if runs == 1 else 3
    return timed_by_turns(*(ours.simulation(*pair, runs) for pair in pairs), turns=turns)


def twins() -> None:
    print("\n### Subclasses and wrappers of both the policy and the environment\n")
    print("| | Rounds/s | Subclasses' time | Wrappers' time |\n|---|--:|--:|--:|")
    for name in CASES:
        original, *others = isolated(_timings, name)
        ratios = " | ".join(f"{original.rate / other.rate:.2f}" for other in others)
        print(f"| {name} | {float(f'{original.rate:.3g}'):,.0f} | {ratios} |")
