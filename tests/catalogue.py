"""One table of policies and one of environments, by name.

Most of a test's time is compilation, and a program is reused only if its shapes, its horizon, its
records and its dtype are the same. So all here have 3 arms and 3 features (but for the table's 12,
and the sets that have no arms), and `simulate` plays them in one way.

The tables start from those of the releases, which must not change. Add new entries here.
"""

import dataclasses

import numpy as np
import pytest

import jaxbandit as jb
import released2
from jaxbandit import envs
from released import LOSS
from released2 import ARMS, DIM, HORIZON, MEANS, RUNS, choices, simulate, spec, tape, taught

__all__ = [
    "ARMS",
    "DIM",
    "ENVS",
    "HORIZON",
    "LINEAR_POLICIES",
    "POLICIES",
    "RUNS",
    "by_policy",
    "choices",
    "simulate",
    "spec",
    "start",
    "tape",
    "taught",
]

# Every policy can play "tape" and "varied_tape", whose rewards lie in [0, 1].
POLICIES = released2.POLICIES | {
    "soft_elim": jb.SoftElim(0.7),
    "track_and_stop": jb.TrackAndStop(0.1, "heuristic"),
    "top_two": jb.TopTwo(jb.risks.CVaR(0.9), 0.1, epsilon=0.1, cells=32),
    "halving": jb.SuccessiveHalving(LOSS, budget=90),
}
ENVS = released2.ENVS | {
    "bernoulli": envs.Bernoulli(MEANS),
    "gaussian": envs.Gaussian(MEANS, scale=0.2),
    "linear": envs.random_linear(LOSS, dim=DIM, arms=ARMS, noise_scale=0.5),
    "adversarial": envs.Adversarial(np.random.default_rng(0).random((HORIZON, ARMS))),
    "constrained": envs.StochasticallyConstrained([0.25, 0, 0.5]),
    "corrupted": envs.Corrupted(MEANS, 20),
}

# One for each estimator, with a shared model and the usual schedule.
LINEAR_POLICIES = {
    "linucb": POLICIES["linucb"],
    "exact": POLICIES["exact"],
    "lazy": dataclasses.replace(POLICIES["exact"], refit_growth=1.1),
    "ogd": jb.LinUCBOGD(LOSS, sigma=0.05, reg=0.1),
}


def start(name):
    return released2.start(name) if name in released2.POLICIES else POLICIES[name].start(spec())


def by_policy(cases, quick=()):
    """Parameters that start with a policy's name. All but the `quick` policies' are slow.

    One policy's tests go to one worker, where they share its programs.
    """
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    assert set(quick) <= {row[0] for row in rows}
    slow = {row[0]: [] if row[0] in quick else [pytest.mark.slow] for row in rows}
    return [pytest.param(*r, marks=[pytest.mark.xdist_group(r[0]), *slow[r[0]]]) for r in rows]
