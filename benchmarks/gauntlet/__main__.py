"""Run the gauntlet, or the problems whose names hold one of some texts. The output is Markdown."""

import argparse
import importlib.util
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import jaxbandit as jb
from benchmarks.gauntlet import rivals
from benchmarks.gauntlet.fresh import FRESH
from benchmarks.gauntlet.problems import HELD_OUT, TUNING, Problem
from benchmarks.gauntlet.rivals import Score

KINDS = jb.ConvexLinUCB, jb.Thompson, jb.SquareCB
HEADER = (
    "| Problem | AutoBandit | Tuned best | Which | Ratio | Wrong arm | Its rival's "
    "| Vowpal Wabbit |\n|---|--:|--:|---|--:|--:|--:|--:|"
)


def kept(folder: Path | None, name: str, compute: Callable[[], Score | None]) -> Score | None:
    if folder is None:
        return compute()
    path = folder / f"{''.join(filter(str.isalnum, name))}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return (stored := json.loads(path.read_text())) and Score(*stored)


def with_error(score: Score | None) -> str:
    if score is None:
        return ""
    mean, error = np.mean(score.regrets), np.std(score.regrets, ddof=1) / len(score.regrets) ** 0.5
    digits = int(error < 1)
    return f"{mean:,.{digits}f} ± {error:.{digits}f}"


def row(name: str, problem: Problem, folder: Path | None) -> tuple[float, float]:
    """Print a row. Return the ratio to the tuned best, and the standard error of its logarithm."""
    scores = {
        kind.__name__: kept(folder, name + kind.__name__, partial(rivals.tuned, kind, problem))
        for kind in KINDS
    }
    which, best = min(scores.items(), key=lambda item: np.mean(item[1].regrets))
    peer = None
    if importlib.util.find_spec("vowpalwabbit"):
        peer = kept(folder, name + "VowpalWabbit", partial(rivals.vowpal_wabbit, problem))
    auto = jb.AutoBandit(problem.loss, per_arm=problem.per_arm)
    ours = rivals.measure(auto, problem, problem.as_given())

    ratio = np.mean(ours.regrets) / np.mean(best.regrets)
    paired = np.subtract(*(each.regrets / np.mean(each.regrets) for each in (ours, best)))
    error = np.std(paired, ddof=1) / len(paired) ** 0.5
    print(
        f"| {name} | {with_error(ours)} | {with_error(best)} | {which} "
        f"| {ratio:.2f} ± {ratio * error:.2f} | {ours.settled_wrongly:.1%} "
        f"| {best.settled_wrongly:.1%} | {with_error(peer)} |",
        flush=True,
    )
    return ratio, error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=[""])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the rivals' results")
    args = parser.parse_args()
    for title, half in {"Tuned on": TUNING, "Held out": HELD_OUT, "Fresh": FRESH}.items():
        if names := [name for name in half if any(text in name for text in args.texts)]:
            print(f"\n### {title}\n\n{HEADER}")
            ratios, errors = np.transpose([row(name, half[name](), args.keep) for name in names])
            mean = np.exp(np.mean(np.log(ratios)))
            error = mean * np.linalg.norm(errors) / len(errors)
            print(f"\nGeometric mean {mean:.2f} ± {error:.2f}; largest {ratios.max():.2f}.")


if __name__ == "__main__":
    main()
