"""The GPU's table, which `make gpu-check` prints. Each row comes as soon as it is measured."""

import os
import sys

from benchmarks import ours
from benchmarks.cases import GPU_CASES
from benchmarks.harness import timed
from benchmarks.release import RELEASE, ROOT, by_turns, released_code

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    if (kind := ours.device_kind()) == "cpu":
        print("JAX finds no GPU. This is a rehearsal on the CPU, with 512 times fewer runs.")
    print(f"\n### On {kind}\n\n| | Rounds/s | Regret | Compile (s) |\n|---|--:|--:|--:|")
    for name, work in GPU_CASES.items():
        rate, regret, compilation, *_ = timed(*work(), repeats=1)
        print(f"| {name} | {float(f'{rate:.3g}'):,.0f} | {regret:,.0f} | {compilation:.1f} |")
    if (ROOT / ".git").exists():
        name = next(iter(GPU_CASES))
        with released_code() as release:
            old, new = by_turns(name, release, ROOT, cores=len(os.sched_getaffinity(0)))
        print(f"\n{name}: {new.rate / old.rate:.1f} times the rate of release {RELEASE}.")
