"""Compare a mean learner with a risk-aware one, on a table of your own observations."""

import argparse

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit._cli.common import add_run_options, new_figure
from jaxbandit._cli.trial_file import add_file_options, read_observations
from jaxbandit._policies.convex_linucb import ConvexLinUCB
from jaxbandit._policies.linucb import LinUCB
from jaxbandit._reports.plots import plot_regret
from jaxbandit._reports.summary import summary
from jaxbandit._simulate import simulate
from jaxbandit.envs import Table
from jaxbandit.losses import Entropic, Expectile, Loss, Mean

_MAX_ARMS = 50
_FEW_OBSERVATIONS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_options(parser)
    parser.add_argument(
        "--risk",
        default="expectile:0.1",
        help="mean, expectile:P or entropic:GAMMA (default: %(default)s)",
    )
    add_run_options(parser, horizon=5000, runs=200, out="trial.png")


def run(args: argparse.Namespace) -> None:
    loss, figure = _parse_risk(args.risk), new_figure(args.out, 7, 4.5)
    frame, dropped = read_observations(args)
    if not 2 <= frame["arm"].nunique() <= _MAX_ARMS:
        raise ValueError(
            f"a trial needs 2 to {_MAX_ARMS} arms, but {args.arm!r} has {frame['arm'].nunique()}. "
            "Is it the column of treatments?"
        )
    if dropped:
        rows = ", ".join(map(str, dropped[:10])) + (", …" if len(dropped) > 10 else "")
        print(f"Dropped {len(dropped)} rows with a missing arm or reward: {rows}\n")

    env = Table.from_frame(frame, arm="arm", reward="reward", loss=loss)
    means = frame.groupby("arm", observed=True)["reward"].mean().to_numpy()
    arms = pd.DataFrame(
        {"n": env.counts[0], "mean": means, args.risk: env.values[0]},
        index=pd.Index(env.arms, name=args.arm),
    )
    print(arms.to_string(float_format="{:.6g}".format))
    print(f"\nBest mean: {arms['mean'].idxmax()}. Best {args.risk}: {arms[args.risk].idxmax()}.")
    if scarce := arms.index[arms["n"] < _FEW_OBSERVATIONS].tolist():
        print(f"Too few observations (under {_FEW_OBSERVATIONS}) to trust: {', '.join(scarce)}.")

    results = _simulate_in_standard_units(frame, loss, args)
    print(f"\nRegret in {args.risk} after {args.horizon} rounds, over {args.runs} runs:")
    print(summary(results).iloc[:, :4].to_string(float_format="{:.5g}".format))
    ax = plot_regret(results, figure.subplots())
    ax.set_title(f"{args.file.name}: regret in {args.risk} of {args.reward}", parse_math=False)
    figure.savefig(args.out)
    print(f"\nWrote {args.out}")


def _parse_risk(text: str) -> Loss:
    name, _, level = text.lower().partition(":")
    if name == "mean" and not level:
        return Mean()
    try:
        return {"expectile": Expectile, "entropic": Entropic}[name](float(level))
    except (KeyError, ValueError) as error:
        cause = f": {error}" if isinstance(error, ValueError) else ""
        raise ValueError(
            f"--risk must be mean, expectile:P or entropic:GAMMA, got {text!r}{cause}"
        ) from error


def _simulate_in_standard_units(
    frame: pd.DataFrame, loss: Loss, args: argparse.Namespace
) -> xr.Dataset:
    """Centre the rewards and give their noise unit scale, so that one tuning suits any units."""
    rewards = frame["reward"]
    noise = rewards - rewards.groupby(frame["arm"], observed=True).transform("mean")
    scale = float(noise.std()) or float(rewards.std()) or 1.0
    standard = frame.assign(reward=(rewards - rewards.mean()) / scale)
    if isinstance(loss, Entropic):
        loss = Entropic(loss.gamma * scale)
    env = Table.from_frame(standard, arm="arm", reward="reward", loss=loss)

    # A width is in units of the loss's curvature, which differs from one loss to another.
    truths = np.repeat(env.values[0], env.counts[0])
    with jax.enable_x64(True):
        curvature = float(loss.curvature(env.rewards, truths).mean())
        policies = {
            "mean learner": LinUCB(reg=0.1, warmup=5),
            "risk-aware learner": ConvexLinUCB(
                loss, reg=0.1 * curvature, sigma=0.5 * curvature**0.5, kappa=1, warmup=5
            ),
        }
        results = simulate(policies, env, args.horizon, args.runs, args.seed)
    return results.assign(regret=results["regret"] * scale)
