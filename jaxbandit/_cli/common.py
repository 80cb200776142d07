"""The options and the figure that the commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def add_run_options(parser: argparse.ArgumentParser, horizon: int, runs: int, out: str) -> None:
    default = " (default: %(default)s)"
    parser.add_argument("--horizon", type=int, default=horizon, help="rounds in a run" + default)
    parser.add_argument("--runs", type=int, default=runs, help="runs of each policy" + default)
    parser.add_argument("--seed", type=int, default=0, help="any integer" + default)
    parser.add_argument("--out", type=Path, default=out, help="the figure's file" + default)


def new_figure(out: Path, width: float, height: float) -> "Figure":
    """A figure for `out`, which is checked now rather than after the simulation."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    if out.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"--out must end in an image type, such as .png, .pdf or .svg, got {out}")
    if not out.parent.is_dir():
        raise ValueError(f"--out is in a folder that does not exist: {out.parent}")
    return figure
