"""The theorems as things to check: regret bounds to overlay on a plot, and diagnostics of runs."""

from jaxbandit.theory._bounds import (
    exp3_bound,
    explore_then_commit_bound,
    linear_bound,
    tsallis_inf_bound,
    ucb_bound,
    ucb_pulls_bound,
)
from jaxbandit.theory._diagnostics import diagnose
from jaxbandit.theory._ellipses import plot_confidence_sets

__all__ = [
    "diagnose",
    "exp3_bound",
    "explore_then_commit_bound",
    "linear_bound",
    "plot_confidence_sets",
    "tsallis_inf_bound",
    "ucb_bound",
    "ucb_pulls_bound",
]
