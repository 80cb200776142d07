"""The observations of a trial, from the cells of a user's table."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._frames.columns import caveats_of_header, coded
from jaxbandit._tables import slips
from jaxbandit._tables.account import Account, listed
from jaxbandit._tables.delimited import read_delimited
from jaxbandit._tables.source import FIRST, Source
from jaxbandit._tables.totals import add_up, named_like_totals
from jaxbandit._tables.values import (
    as_labels,
    as_numbers,
    number_of,
    numbers_in,
    same_number,
    spelling,
    tidy,
)
from jaxbandit._tables.workbooks import SUFFIXES, read_workbook

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# How many classes a numeric context is cut into, unless --classes says. More would leave fewer rows
# in each.
_CLASSES = 3


class TrialOptions(NamedTuple):
    """Which columns play which role, and how to read them. The fields are the command's flags."""

    arm: Sequence[str]
    reward: str
    context: Sequence[str] = ()
    block: Sequence[str] = ()
    where: Sequence[str] = ()  # Conditions, such as "year>=2000".
    classes: int | None = None
    missing: Sequence[str] | None = None
    exact_labels: bool = False
    fill_down: bool = False
    cluster: Sequence[str] = ()


class Trial(NamedTuple):
    frame: (
        pd.DataFrame
    )  # With the columns "arm", "reward", and perhaps "context", "block", "cluster".
    notes: list[str]  # Sentences that tell the user what was left out, changed or doubted.


def read_trial(source: Source, options: TrialOptions) -> Trial:
    roles = {"arm": options.arm, "context": options.context, "block": options.block}
    named = [options.reward, *(name for names in roles.values() for name in names)]
    if len(set(map(str if options.exact_labels else spelling, named))) < len(named):
        raise ValueError("--arm, --reward, --context and --block must name different columns")
    # The clusters may be made of columns that have another role too, such as the year of a block.
    spelt = {(name if options.exact_labels else spelling(name)): name for name in named}
    roles["cluster"] = [
        spelt.get(n if options.exact_labels else spelling(n), n) for n in options.cluster
    ]
    if {options.reward, *options.arm} & set(roles["cluster"]):
        raise ValueError("--cluster must name another column than --arm and --reward")
    named = list(dict.fromkeys([*named, *roles["cluster"]]))
    options = options._replace(
        cluster=[name for name in roles["cluster"] if name not in spelt.values()]
    )
    tests = [_Test.of(text) for text in options.where]
    if (suffix := source.path.suffix.lower()) == ".numbers":
        raise ValueError(f"{suffix} files are not read. Save {source.path} as .xlsx or as CSV")
    account, read = Account(), read_workbook if suffix in SUFFIXES else read_delimited
    wanted = [*named, *(each.column for each in tests)]
    cells, points_may_group, header = read(source, wanted, account)

    def numbers(text: pd.Series) -> pd.Series:
        return as_numbers(text, source.decimal, points_may_group, options.missing)

    everything = cells = _filled_down(
        _without_totals(cells, options, account), options, tests, account
    )
    unknown = cells.index[:0]  # Rows that fail a test only because its cell is blank.
    for test in tests:
        text = cells[test.column]
        if test.sign in _ORDERS:
            kept = test.ordered(numbers(text))
        else:
            kept = test.equal(everything[test.column], account)[cells.index]
        if not kept.any():
            raise ValueError(f"no row is left by --where {''.join(test)!r}")
        unknown = unknown.union(cells.index[~kept & _is_blank(text)])
        cells = cells[kept]
    if tests:
        others = everything.index.difference(cells.index)
        account.say(f"{len(cells):,} of {len(everything):,} rows meet --where.", covering=others)

    labels = {n: as_labels(cells[n], options.missing, options.exact_labels) for n in named[1:]}
    # A row of units, or a footnote, has no arm. Its other cells need not be numbers.
    parts = pd.DataFrame(labels).dropna()
    rewards = numbers(cells.loc[parts.index, options.reward]).dropna()
    if rewards.empty:
        raise ValueError(f"no row has all of {named}")
    dropped = cells.index.difference(rewards.index).union(unknown)
    account.leave_out("Left out for a missing value: {}.", dropped)
    parts = parts.loc[rewards.index].apply(lambda column: column.cat.remove_unused_categories())
    notes = account.closed(used=rewards.index) + _slips(
        rewards, parts[list(options.arm)], options.exact_labels
    )

    for name in options.context:
        if _is_measured(parts[name], options.classes):
            parts[name] = _cut(numbers(cells.loc[parts.index, name]), options.classes or _CLASSES)
            notes.append(f"{name} is cut into {parts[name].nunique()} classes of about equal size.")
    frame = pd.DataFrame({role: _joined(parts[list(n)]) for role, n in roles.items() if n})
    return Trial(frame.assign(reward=rewards), notes + caveats_of_header(header))


class _Test(NamedTuple):
    """One test of --where, such as year>=2000."""

    column: str
    sign: str
    value: str

    @classmethod
    def of(cls, text: str) -> "_Test":
        if not (parts := re.fullmatch(r"(.+?)(==|!=|<=|>=|=|<|>)(.*)", text)):
            raise ValueError(f"--where must be such as 'site=North' or 'year>=2000', got {text!r}")
        return cls(*map(str.strip, parts.groups()))

    def ordered(self, numbers: pd.Series) -> pd.Series:
        bound = number_of(self.value)
        if not np.isfinite(bound) or "," in self.value:
            raise ValueError(f"--where needs a plain number after {self.sign}, got {self.value!r}")
        return _ORDERS[self.sign](numbers, bound)

    def equal(self, text: pd.Series, account: Account) -> pd.Series:
        """Which cells pass = or !=. The value may be several between bars, spelt in any way."""
        cells, found = pd.Series(text.unique()), []
        tidied = cells.map(tidy)
        for value in map(tidy, self.value.split("|")):
            same = tidied.map(spelling) == spelling(value)
            equal = tidied.apply(same_number, value=value)
            if not same.any():
                same = equal
            elif others := tidied[equal & ~same].tolist():
                account.say(f"--where takes {value!r} as a label, which differs from {others}.")
            if not same.any():
                raise ValueError(
                    f"--where: column {self.column!r} never holds {value!r}. It has "
                    f"{tidied.tolist()[:10]}. Put | between several values"
                )
            found += cells[same].tolist()
        return text.isin(found) != (self.sign == "!=")


def _without_totals(cells: pd.DataFrame, options: TrialOptions, account: Account) -> pd.DataFrame:
    """Drop the rows with a label such as "Total", and say so.

    Such a word may also be a real label. So several such rows are dropped only if they add up.
    """
    labels = cells[[FIRST, *options.arm, *options.block, *options.context, *options.cluster]]
    if options.exact_labels or not len(rows := labels.index[named_like_totals(labels)]):
        return cells
    if len(rows) > 1 and not add_up(rows, cells[options.arm[0]], cells[options.reward]):
        account.point_out("Kept, though labelled like totals: {}. See --where.", rows)
        return cells
    account.leave_out("Left out as totals: {}.", rows)
    return cells.drop(rows)


def _slips(rewards: pd.Series, arms: pd.DataFrame, exact_labels: bool) -> list[str]:
    """Notes on rewards and labels that look like typing errors."""
    notes = []
    if len(outliers := slips.outliers(rewards)):
        notes.append(
            f"Kept, though far from the other results: {listed(outliers.index)}. Is "
            f"{outliers.iloc[0]:g} a slip, in another unit, or a mark for --missing?"
        )
    for name in [] if exact_labels else arms:
        for label, twin in slips.misspelt(arms[name]).items():
            rows = listed(arms.index[arms[name] == label])
            notes.append(f"Kept as its own arm: {label!r}, in {rows}. Should it be {twin!r}?")
    return notes


def _filled_down(
    cells: pd.DataFrame, options: TrialOptions, tests: list[_Test], account: Account
) -> pd.DataFrame:
    """Repeat the label above in each blank cell if --fill-down says so, or refuse many blanks.

    Merged cells hold their label in their first row alone, and people type tables in that way too.
    """
    names = [*options.arm, *options.context, *options.block, *options.cluster]
    names += [each.column for each in tests]
    for name in sorted(set(names) - {options.reward}):
        blank = _is_blank(cells[name])
        if options.fill_down:
            apart = cells.index[blank & (cells.index.to_series().diff() > 1)]
            account.point_out(f"{name!r} was filled down past a blank row or a total: {{}}.", apart)
            cells = cells.assign(**{name: cells[name].mask(blank).ffill().mask(blank.cummin(), "")})
            continue
        doubtful = blank.any() and not blank.iloc[0] and (name, "!=", "") not in tests
        if doubtful and blank[~_is_blank(cells[options.reward])].mean() >= 0.5:
            raise ValueError(
                f"column {name!r} is empty in most rows, as under merged cells. To repeat the "
                f"value above, pass --fill-down. To leave them out, pass --where '{name}!='"
            )
    return cells


def _is_blank(text: pd.Series) -> pd.Series:
    return text.isin([cell for cell in text.unique() if not tidy(cell)])


def _is_measured(context: pd.Series, classes: int | None) -> bool:
    """Whether a context is an amount, such as rainfall, and not a class, such as a year."""
    values = numbers_in(context.cat.categories.to_series())
    if values.isna().any():
        return False
    if classes is not None:
        return len(values) > classes
    # Whole numbers may be years or codes, so it takes more of them to make an amount.
    return len(values) > (10 if (values % 1).any() else 50)


def _cut(values: pd.Series, classes: int) -> pd.Series:
    """Cut the values into classes of about equal size, each named by its range."""
    edges = np.quantile(values, np.arange(1, classes) / classes, method="inverted_cdf")
    groups = values.groupby(np.searchsorted(edges, values))
    names = [f"{part.min():.10g} to {part.max():.10g}" for _, part in groups]
    return pd.Series(pd.Categorical.from_codes(groups.ngroup(), names), values.index)


def _joined(parts: pd.DataFrame) -> pd.Series:
    """Several columns of labels as one, with labels such as "Alder / 48"."""
    if parts.shape[1] == 1:
        return parts.iloc[:, 0]
    codes, combinations = coded(parts, list(parts))
    names = [" / ".join(each) for each in combinations]
    if len(set(names)) < len(names):
        raise ValueError(f"two combinations of {list(parts)} read alike. Remove ' / ' from a label")
    return pd.Series(pd.Categorical.from_codes(codes, names), parts.index)
