"""The names under which the parts of a state are stored.

These names are the file format. The attributes beside them are not, and can be renamed freely.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import jax

from jaxbandit._numerics.betting import Shortfalls, Wealth
from jaxbandit._numerics.erm import Verdict
from jaxbandit._numerics.linalg import Metric
from jaxbandit._numerics.objective import Expansion
from jaxbandit._numerics.summation import Sum
from jaxbandit._numerics.tallies import Tallies
from jaxbandit._policies.auto.extremes import Extremes
from jaxbandit._policies.auto.policy import AutoState
from jaxbandit._policies.auto.residuals import Residuals
from jaxbandit._policies.auto.units import Units
from jaxbandit._policies.dirichlet_thompson import Histograms
from jaxbandit._policies.fit_state import FitState
from jaxbandit._policies.forgetful_means import Discounted, Windowed
from jaxbandit._policies.multi_armed import ArmState
from jaxbandit._policies.pulls import Pulls
from jaxbandit._policies.successive_halving import HalvingState
from jaxbandit._policies.tallied import TallyState
from jaxbandit._policies.top_two import Bets, TopTwoState
from jaxbandit._policies.track_and_stop import Tracking
from jaxbandit.estimators import Estimate
from jaxbandit.estimators._fast.action_summary import ActionSummary
from jaxbandit.estimators._fast.signs import Regression, Signs
from jaxbandit.estimators._fast.working_set import Certificate, WorkingSet
from jaxbandit.estimators._forgetful import Fading, Forgetting, Moments, Sliding
from jaxbandit.estimators._gradient import Training
from jaxbandit.estimators._history import History
from jaxbandit.estimators._lazy import Refitted
from jaxbandit.estimators._ogd import Descent
from jaxbandit.estimators._ridge import Steps
from jaxbandit.estimators._sample import Sample
from jaxbandit.estimators._solving import Solved
from jaxbandit.estimators._two_step import FirstFit

# For each type, its stored names. `name=attribute` where the two differ.
_SCHEMA: dict[type, str] = {
    Sum: "value excess",
    Metric: "inverse_root=root gain",
    Pulls: "chosen learnt",
    ArmState: "pulls totals horizon out_of_range=strayed rejected recent",
    Discounted: "means weights",
    Windowed: "totals counts arms rewards oldest",
    TallyState: "pulls tallies risks horizon strayed rejected",
    Tracking: "weights refresh_at threshold answer",
    TopTwoState: "pulls bets evidence answer strayed rejected",
    Bets: "wealth shortfalls histogram risk",
    Wealth: "split log",
    Shortfalls: "of_weights of_shortfalls",
    HalvingState: "pulls rewards arms kept places phase rejected",
    Tallies: "rewards=values counts starts full",
    Histograms: "support counts",
    Forgetting: "recent swamped",
    Moments: "gram cross",
    Fading: "sums squares scratch=like.array",
    Sliding: "features=x.array rewards=y weights=weight arms=arm oldest tiles",
    FirstFit: "theta sparsity width",
    Estimate: "theta metric fit rejected",
    AutoState: "units estimate noise learnt pending alike tried early",
    Units: "first=origin step low high extremes",
    Extremes: "lows highs rows",
    Residuals: "slopes sizes level curvature variance repeats width ridge",
    Training: "model=weights optimizer samples count=size rejected diverged",
    Sample: "features=x rewards=y weights=weight arms=arm",
    Steps: "theta hessian",
    Solved: "minimiser at_minimiser verdict samples=data signs",
    Expansion: "value gradient hessian tolerance sum_tolerance",
    Refitted: "steps samples=history refitted_at verdict first",
    Descent: "iterate average gradient samples episodes residuals slopes curvatures",
    Verdict: "converged flat",
    History: "features=x.array rewards=y weights=weight blocks=arm count",
    ActionSummary: "actions=x.array mass risk changed",
    Signs: "regression working_set",
    Regression: "theta metrics wear=rounding",
    WorkingSet: "features=x.array rewards=y weights=weight curvatures=curvature size certificate",
    Certificate: "anchor gram metric radius",
}


def children(node: Any) -> dict[str, Any] | None:
    """The parts of a node by their stored names, or None for a leaf."""
    if isinstance(node, FitState):  # A linear estimate's parts are stored beside the counts.
        linear = isinstance(node.estimate, Estimate)
        fit = (children(node.estimate) or {}) if linear else {"training": node.estimate}
        return fit | {"pulls": node.pulls, "horizon": node.horizon}
    if type(node) in _SCHEMA:
        pairs = (entry.partition("=") for entry in _SCHEMA[type(node)].split())
        return {name: attrgetter(attribute or name)(node) for name, _, attribute in pairs}
    parts = jax.tree.leaves_with_path(node, is_leaf=lambda part: part is not node)
    if parts and not parts[0][0]:
        return None
    # In a user's own state, the names are those of its fields, keys and positions.
    return {
        jax.tree_util.keystr(path, simple=True).replace("/", "//"): part for path, part in parts
    }


def leaf_names(state: Any) -> list[str]:
    """In the order of `jax.tree.leaves`."""
    leaves, structure = jax.tree.flatten(state)
    numbered = jax.tree.unflatten(structure, range(len(leaves)))
    names = {number: name for name, number in named_leaves(numbered)}
    return [names[number] for number in range(len(leaves))]


def named_leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if (parts := children(node)) is None:
        yield prefix or "state", node
    for name, part in (parts or {}).items():
        yield from named_leaves(part, joined(prefix, name))


def joined(prefix: str, name: str) -> str:
    return f"{prefix}/{name}" if prefix else name
