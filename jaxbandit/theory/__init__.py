"""Regret bounds, and checks of the theory on simulated runs.

A regret bound is returned as a function of the round, which `plot_regret(results, bounds=...)` can
draw over the regret that you measured. For linear policies, `diagnose` measures each step of the
proof on simulated runs, and `plot_confidence_sets` draws where the policy believes the true
parameter to be. `bayes_optimum` solves small problems exactly, as a yardstick for learnt policies.
"""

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
from jaxbandit.theory._optimum import BayesOptimum, bayes_optimum

__all__ = [
    "BayesOptimum",
    "bayes_optimum",
    "diagnose",
    "exp3_bound",
    "explore_then_commit_bound",
    "linear_bound",
    "plot_confidence_sets",
    "tsallis_inf_bound",
    "ucb_bound",
    "ucb_pulls_bound",
]
