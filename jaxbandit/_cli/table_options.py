"""The options by which `trial` and `plan` read a table and judge its arms."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

from jaxbandit._core import checks
from jaxbandit._tables.source import Source
from jaxbandit._tables.trial import Trial, TrialOptions, read_trial
from jaxbandit.losses import Entropic, Expectile, Loss, Mean
from jaxbandit.risks import CVaR, MeanVariance, Quantile, Risk

# The most arms, and the most cells, where a cell is one arm in one context. Each cell needs a
# bootstrap of its own, and a column with more values is seldom the treatment.
_MOST_ARMS = 1000
_MOST_CELLS = 2000
_MEASURES: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Expectile, Entropic, CVaR, Quantile, MeanVariance)
}
RISK_FORMS = "mean, expectile:P, entropic:GAMMA, cvar:ALPHA, quantile:ALPHA or meanvariance:WEIGHT"


class _Once(argparse.Action):
    """Refuse a flag that is given two values, where argparse would silently keep the last."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{flag} takes one value. Run the command once for each")
        setattr(namespace, self.dest, value)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    several: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add = parser.add_argument
    add("file", type=Path, help="a CSV, TSV, .xlsx, .xls or .ods file, with one observation a row")
    add("--arm", required=True, help="the treatment. Repeat it to combine columns", **several)
    add("--reward", required=True, action=_Once, metavar="COLUMN", help="the result")
    add("--minimise", "--minimize", action="store_true", help="lower results are better")
    add("--risk", action=_Once, help=f"{RISK_FORMS} (default: expectile:0.1)")
    add("--block", help="what rows share, such as the year. Repeat it to combine", **several)
    add("--cluster", help="the unit of evidence, such as the year or the clinic", **several)
    add_bounds(parser)
    several |= {"action": "extend", "nargs": "+"}
    add("--context", help="classes that are known before choosing", **several)
    add("--classes", type=int, metavar="N", help="cut each numeric context into N classes")
    add("--where", action="append", default=[], metavar="TEST", help="such as 'year>=2000'")

    add = parser.add_argument_group("the file").add_argument
    add("--sheet", action=_Once, help="of a workbook (default: the one that has the columns)")
    add("--sep", help=r"the separator, such as ';' or '\t' (default: as the header)")
    add("--decimal", choices=".,", metavar="MARK", help="'.' or ',' (default: as the numbers)")
    add("--skip-rows", type=int, default=0, metavar="N", help="seek the header below N lines")
    add("--encoding", default="utf-8-sig", help="such as cp1252 (default: UTF-8)")
    add("--missing", action="append", metavar="TEXT", help="in place of NA, N/A, #N/A and *")
    add("--exact-labels", action="store_true", help="'Aa' and 'aa' differ, and 'Total' is no total")
    add("--fill-down", action="store_true", help="an empty label repeats the one above")

    add = parser.add_argument_group("other forms of the result").add_argument
    for form in ("csv", "json"):
        where = "to FILE, or without one in place of the usual text"
        add(f"--{form}", nargs="?", const="-", metavar="FILE", help=f"write {form.upper()} {where}")


def add_bounds(parser: argparse.ArgumentParser) -> None:
    def bound(text: str) -> float | None:
        return None if text.lower() == "none" else float(text)

    meaning = "the least and the greatest result that can be. Either may be 'none'"
    given = {"nargs": 2, "metavar": ("LOW", "HIGH"), "default": (None, None)}
    parser.add_argument("--bounds", type=bound, help=meaning, **given)  # type: ignore[arg-type]


def measure_of(args: argparse.Namespace) -> Loss | Risk:
    if isinstance(args.risk, Loss | Risk):  # `status` takes it from the log.
        return args.risk
    text = args.risk or "expectile:0.1"
    name, _, level = text.lower().partition(":")
    if name == "mean" and not level:
        return Mean()
    try:
        kind, number = _MEASURES[name.replace("-", "").replace("_", "")], float(level)
    except (KeyError, ValueError):
        raise ValueError(f"--risk must be {RISK_FORMS}, as in cvar:0.25, got {text!r}") from None
    try:
        return kind(number)
    except ValueError as error:
        raise ValueError(f"--risk {text}: {error}") from error


def trial_of(args: argparse.Namespace) -> Trial:
    checks.integer("--skip-rows", args.skip_rows, minimum=0)
    if args.classes is not None:
        checks.integer("--classes", args.classes, minimum=2)
        if not args.context:
            raise ValueError("--classes needs a --context to cut")
    source = Source(args.file, *(getattr(args, name) for name in Source._fields[1:]))
    options = TrialOptions(*(getattr(args, name) for name in TrialOptions._fields))
    trial = read_trial(source, options)
    if (arms := trial.frame["arm"].nunique()) > _MOST_ARMS:
        raise ValueError(
            f"{' / '.join(args.arm)!r} has {arms:,} values, and the limit is {_MOST_ARMS:,} arms. "
            "Is it the column of treatments?"
        )
    if (cells := cells_of(trial.frame)) > _MOST_CELLS:
        raise ValueError(
            f"{cells // arms:,} contexts × {arms} arms is over the limit of {_MOST_CELLS:,} cells. "
            "Give --context fewer columns, or group their values into classes"
        )
    return trial


def cells_of(frame: pd.DataFrame) -> int:
    """The number of arms times the number of contexts."""
    return frame["arm"].nunique() * (frame["context"].nunique() if "context" in frame else 1)


def settings_of(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments that `compare`, `plan` and `rehearse` share, for a frame from `trial_of`."""
    columns = {"arm": "arm", "reward": "reward", "block": "block" if args.block else None}
    return columns | {"risk": measure_of(args), "minimise": args.minimise, "seed": args.seed}


def judging_of(args: argparse.Namespace) -> dict[str, Any]:
    """Those settings, with the further ones of `compare` and `plan`."""
    return settings_of(args) | {
        "cluster": "cluster" if args.cluster else None,
        "bounds": args.bounds,
    }
