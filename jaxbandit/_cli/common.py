"""The options and the figure that the commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def add_run_options(
    parser: argparse.ArgumentParser,
    horizon: int | None,
    runs: int | None,
    out: str | None,
    unset: str = "the experiment's",
) -> None:
    """Add the flags of a simulation. Where a default is None, the help shows `unset` for it."""
    options = (
        ("--horizon", int, horizon, "rounds in a run"),
        ("--runs", int, runs, "runs of each policy"),
        ("--seed", int, 0, "any integer"),
        ("--out", Path, out, "the figure's file"),
    )
    for flag, kind, default, meaning in options:
        shown = unset if default is None else default
        parser.add_argument(flag, type=kind, default=default, help=f"{meaning} (default: {shown})")


def new_figure(out: Path, width: float, height: float) -> "Figure":
    """A figure for `out`, which is checked now rather than after the simulation."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    if out.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"--out must end in an image type, such as .png, .pdf or .svg, got {out}")
    if not out.parent.is_dir():
        raise ValueError(f"--out is in a folder that does not exist: {out.parent}")
    return figure
