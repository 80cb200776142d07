"""Whole processes, from their start to their result, beside the last release."""

import re
import tempfile
import time
from pathlib import Path

from benchmarks.release import RELEASE, ROOT, python, released_code

TURNS = 2


def readme_example(runs: int) -> str:
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    return code.replace("runs=500", f"runs={runs}")


def seconds(code: Path, *args: str, **env: str) -> float:
    start = time.perf_counter()
    with python(code, *args, MPLBACKEND="Agg", **env) as process:
        process.communicate()
    if process.returncode:
        raise SystemExit(f"{args} failed")
    return time.perf_counter() - start


def first_call() -> None:
    print(f"\n### A whole process on one core, beside release {RELEASE}\n")
    print("| | Seconds | Release's | × release |\n|---|--:|--:|--:|")
    with released_code() as release, tempfile.TemporaryDirectory() as scratch:

        def row(name: str, turns: int, *args: str) -> None:
            cache = {"JAX_COMPILATION_CACHE_DIR": scratch} if "paper" in args else {}
            times = [(seconds(ROOT, *args, **cache), seconds(release, *args)) for _ in range(turns)]
            new, old = map(min, zip(*times, strict=True))
            print(f"| {name} | {new:.1f} | {old:.1f} | {old / new:.2f} |")

        row("The README's example, with 8 runs", 1 + TURNS, "-c", readme_example(8))
        paper = "-m", "jaxbandit", "paper", "--out", f"{scratch}/paper.png"
        row("`jaxbandit paper`, the first time", 1, *paper)
        row("`jaxbandit paper`, again", TURNS, *paper)
