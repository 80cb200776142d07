"""Reproduce the three experiments of "Risk-aware linear bandits with convex loss"."""

import argparse
from collections.abc import Iterable

import pandas as pd

from jaxbandit import experiments
from jaxbandit._cli.common import add_run_options, new_figure
from jaxbandit._reports.plots import plot_regret
from jaxbandit._reports.summary import summary
from jaxbandit._study.sweep import sweep

_HORIZON, _RUNS = experiments.Experiment.horizon, experiments.Experiment.runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, _HORIZON, _RUNS, "paper.png")


def run(args: argparse.Namespace) -> None:
    figure = new_figure(args.out, 12, 3.8)
    settings = {name: experiments.paper(name) for name in experiments.PAPER}
    grid, sizes = {"experiment": settings}, (args.horizon, args.runs, args.seed)
    # As one sweep, the experiments compile side by side.
    everything = sweep(lambda experiment: (experiment.policies, experiment.env), grid, *sizes)
    rows = {}
    for (name, experiment), ax in zip(settings.items(), figure.subplots(1, 3), strict=True):
        results = everything.sel(experiment=name, drop=True)
        plot_regret(results, ax).set_title(name)
        quartiles = summary(results)[["q25", "median", "q75"]]
        for policy, published in experiment.published.items():
            rows[name, policy] = _joined(quartiles.loc[policy]), _joined(published)
    columns = f"ours (T={args.horizon})", f"published (T={_HORIZON})"
    print(f"Final regret over {args.runs} runs: lower quartile / median / upper quartile\n")
    print(pd.DataFrame(rows, index=columns).T.to_string(col_space=22))
    print(
        "\nLinUCBOGD's upper quartiles should be far below the published ones, since it corrects"
        "\nthe sign of a gradient in the authors' code. See docs/reproductions.md."
    )
    figure.supxlabel(f"Median of {args.runs} runs, with 25–75% and 5–95% bands", fontsize="small")
    figure.savefig(args.out)
    print(f"\nWrote {args.out}")


def _joined(quartiles: Iterable[float]) -> str:
    return " / ".join(f"{value:4.0f}" for value in quartiles)
