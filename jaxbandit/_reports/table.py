"""The final regret as a table for a paper, in LaTeX or Markdown."""

import itertools
import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pylatexenc.latexencode import unicode_to_latex

from jaxbandit._core import checks
from jaxbandit._reports.selection import Several, grid_of, problems_of, regret_at, titles_of
from jaxbandit._reports.summary import bootstrap_interval, mean_with_interval, risk_replicates
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

# Combining accents, with their commands in mathematics. Letters such as θ̂ or x̄ have no single
# character, so LaTeX has no way to set them in text.
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0305": "bar", "\u0307": "dot"}
_CYRILLIC = re.compile(
    "[\u0400-\u04ff]+"
)  # LaTeX reads it as it is, in a font encoding of its own.


class _Cell(NamedTuple):
    mean: float = math.nan
    margin: float = math.nan  # Half the width of the mean's interval.
    bold: bool = False


def regret_table(
    results: Several,
    by: str | None = None,
    *,
    format: str = "latex",
    t: int | None = None,
    confidence: float = 0.95,
    bold: bool = True,
    risk: Loss | Risk | None = None,
    variable: str = "regret",
    maximise: bool = False,
) -> str:
    r"""Write the mean final regret ± its interval, with a row a policy and a column a problem.

    The interval is Student's. Its half-width has two significant digits, and the mean is rounded
    to the same place. Labels are escaped, so they print as they were typed.

    Args:
        results: A simulation, a sweep, or a dict from the names of problems to their results.
        by: The dimension of a sweep that gives the columns. It is not needed if there is only
            one. Any others give further rows.
        format: "latex", which needs the package `booktabs`, or "markdown".
        t: The round. By default, the last.
        confidence: The level of the intervals.
        bold: In each column, set in bold the least mean, and any other whose paired difference
            from it has an interval that includes 0.
        risk: A measure of the regret to show in place of its mean, as in `summary`.
        variable: What to report in place of the regret, such as "rounds" or a record of your own.
        maximise: Whether a higher value of the variable is the better.

    Returns:
        The text of the table, to print or to write to a file.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> print(jb.regret_table({"two_arms": results}, format="markdown"))
        | Policy | two\_arms |
        | :--- | ---: |
        | UCB | ... ± ... |
    """
    checks.one_of("format", format, ("latex", "markdown"))
    checks.open_unit_interval("confidence", confidence)
    figure = f"Mean {variable}" if risk is None else f"{type(risk).__name__} of the {variable}"
    columns = {
        title or (variable.replace("_", " ").capitalize() if risk is None else figure): _column(
            regret_at(each, t, variable), confidence, bold, risk, -1 if maximise else 1
        )
        for title, each in problems_of(results, by).items()
    }
    rows = {
        label: [column.get(label, _Cell()) for column in columns.values()]
        for label in itertools.chain(*columns.values())
    }
    header = ["Policy", *columns]
    caption = f"{' '.join(figure.split())} and its {100 * confidence:g}% interval"
    return _latex(header, rows, caption) if format == "latex" else _markdown(header, rows)


def _column(
    regret: xr.DataArray, confidence: float, bold: bool, risk: Any, sign: int
) -> dict[str, _Cell]:
    """One problem's cells, by the label of their row."""
    grid = [dim for dim in grid_of(regret) if regret.sizes[dim] > 1]
    regret = regret.transpose("policy", *grid_of(regret), "run")
    parts = [map(str, regret["policy"].values), *(titles_of(d, regret[d].values) for d in grid)]
    labels = [", ".join(each) for each in itertools.product(*parts)]

    interval = mean_with_interval
    if risk is not None:
        regret, interval = sign * risk_replicates(risk, sign * regret), bootstrap_interval
    mean, _, high = interval("", regret, confidence).values()
    # Policies are compared at the same point of the grid, where their runs are paired.
    best = regret.isel(policy=(sign * mean).fillna(np.inf).argmin("policy"), drop=True)
    difference, low, _ = interval("", sign * (regret - best), confidence).values()
    marked = ((low <= 0) | (difference == 0)) & (bold and regret.sizes["policy"] > 1)
    marked &= high.notnull() | (risk is None)  # Too few runs in a tail name no winner.
    cells = map(_Cell, *(each.values.ravel() for each in (mean, high - mean, marked)))
    return dict(zip(labels, cells, strict=True))


def _rounded(cell: _Cell, bold: str) -> list[str]:
    """The mean and the margin as text, as far as they are known. `bold` is a template for %.

    A margin under a millionth of the mean is only rounding error, and shows as 0.
    """
    if not math.isfinite(cell.mean):
        return []
    spread = cell.margin > 1e-6 * abs(cell.mean)
    leading, digits = (cell.margin, 2) if spread else (cell.mean, 4)
    places = digits - 1 - int(f"{leading:.{digits - 1}e}".split("e")[1]) if leading else 0
    numbers = [cell.mean] if math.isnan(cell.margin) else [cell.mean, cell.margin * spread]
    mean, *margin = (f"{round(float(number), places):z.{max(places, 0)}f}" for number in numbers)
    return [bold % mean if cell.bold else mean, *margin]


def _latex_text(label: str) -> str:
    def encode(text: str) -> str:
        parts = re.split(f"({_CYRILLIC.pattern})", text)
        parts[::2] = [unicode_to_latex(each, unknown_char_warning=False) for each in parts[::2]]
        return "".join(parts)

    label = unicodedata.normalize("NFC", " ".join(label.split()))
    first, *rest = re.split(f"(.)([{''.join(_ACCENTS)}])", label)
    escaped = encode(first) + "".join(
        rf"\ensuremath{{\{_ACCENTS[accent]}{{{encode(letter)}}}}}{encode(after)}"
        for letter, accent, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    )
    escaped = _CYRILLIC.sub(r"{\\fontencoding{T2A}\\selectfont \g<0>}", escaped)
    # Braces keep a rule or a line break from reading a leading [ or * as its argument, and keep --
    # from becoming a dash.
    escaped = re.sub(r"^[\[*]|-(?=-)", r"{\g<0>}", escaped)
    return escaped.replace("|", r"\textbar{}")


def _latex(header: list[str], rows: dict[str, list[_Cell]], caption: str) -> str:
    def number(cell: _Cell) -> str:
        parts = _rounded(cell, bold=r"\mathbf{%s}")
        return "$" + r" \pm ".join(parts) + "$" if parts else "--"

    body = [[_latex_text(label), *map(number, cells)] for label, cells in rows.items()]
    labels = "".join([*header, *rows])
    encodings = "T2A,T1" if _CYRILLIC.search(labels) else "T1"
    fonts = (
        "" if labels.isascii() else rf" \usepackage[{encodings}]{{fontenc}} \usepackage{{amssymb}}"
    )
    lines = [
        rf"% {caption}. Needs \usepackage{{booktabs}}{fonts}.",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(map(_latex_text, header)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _markdown(header: list[str], rows: dict[str, list[_Cell]]) -> str:
    def text(label: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", " ".join(label.split()))

    def number(cell: _Cell) -> str:
        return " ± ".join(_rounded(cell, bold="**%s**")) or "–"

    lines = [
        list(map(text, header)),
        [":---", *["---:"] * (len(header) - 1)],
        *([text(label), *map(number, cells)] for label, cells in rows.items()),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
