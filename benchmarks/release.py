"""The current code beside the last release, which is taken from this clone's history.

`python -m benchmarks.release [TEXT ...]` times only the cases whose names hold one of the texts.
The variable RELEASE names another commit to compare with.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.harness import Timing

RELEASE = os.environ.get("RELEASE", "2b35c1a")
ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def released_code() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "jaxbandit"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def python(code: Path, *args: str, cores: int = 1, **env: str) -> subprocess.Popen[str]:
    """Start Python on so many cores, where it finds the jaxbandit in the folder `code` first."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "-c", allowed, sys.executable, *args]
    env = {**os.environ, "PYTHONPATH": f"{code}{os.pathsep}{ROOT}", **env}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=code, env=env, text=True, **pipes)


def by_turns(name: str, *codes: Path, cores: int = 1) -> list[Timing]:
    """The processes take turns, so that a slow spell of the machine hits them alike."""
    with contextlib.ExitStack() as stack:
        args = "-m", "benchmarks.cases", name
        workers = [stack.enter_context(python(code, *args, cores=cores)) for code in codes]
        turns = [[_one_call(worker) for worker in workers]]
        while len(turns) < 3 or (len(turns) < 40 and sum(turn[0][0] for turn in turns[1:]) < 2):
            turns.append([_one_call(worker) for worker in workers])
    timings = []
    for first, *later in zip(*turns, strict=True):
        seconds, rounds, regret, _ = min(later)
        timings.append(Timing(rounds / seconds, regret, first[0] - seconds, later[-1][-1]))
    return timings


def _one_call(worker: subprocess.Popen[str]) -> list[float]:
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def release(texts: Sequence[str] = ("",)) -> None:
    print(f"\n### Beside release {RELEASE}, on one core\n")
    print("| | Rounds/s | × release | Regret | Release's | Compile (s) | Release's | Peak (GB) |")
    print("|---|" + "--:|" * 7)
    with released_code() as folder:
        for name in (name for name in CASES if any(text in name for text in texts)):
            old, new = by_turns(name, folder, ROOT)
            print(
                f"| {name} | {float(f'{new.rate:.3g}'):,.0f} | {new.rate / old.rate:.2f} "
                f"| {new.regret:,.0f} | {old.regret:,.0f} "
                f"| {new.compilation:.1f} | {old.compilation:.1f} | {new.peak:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    release(sys.argv[1:] or ("",))
