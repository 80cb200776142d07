"""A JAX simulator for risk-aware bandits."""

from jaxbandit import (
    actions,
    datasets,
    envs,
    estimators,
    experiments,
    losses,
    projections,
    risks,
    theory,
)
from jaxbandit._agent.agent import Agent
from jaxbandit._core.densities import with_density
from jaxbandit._core.spec import Spec
from jaxbandit._engine.rollout import Trajectory, rollout
from jaxbandit._numerics.fit import Fit, fit
from jaxbandit._numerics.risk import risk
from jaxbandit._policies.auto.policy import AutoBandit
from jaxbandit._policies.base import IndexPolicy, Policy, RandomisedPolicy
from jaxbandit._policies.beta_thompson import BetaThompson
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.convex_linucb import ConvexLinUCB
from jaxbandit._policies.cvar_ucb import UUCB, CVaRUCB
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.dirichlet_thompson import DirichletThompson
from jaxbandit._policies.exp3 import Exp3
from jaxbandit._policies.explore_then_commit import ExploreThenCommit
from jaxbandit._policies.fitted import Thompson
from jaxbandit._policies.inverse_gap import InverseGap
from jaxbandit._policies.kl_ucb import KLUCB
from jaxbandit._policies.linucb import LinUCB
from jaxbandit._policies.linucb_ogd import LinUCBOGD
from jaxbandit._policies.optimism import Optimism
from jaxbandit._policies.sampling import Sampling
from jaxbandit._policies.soft_elim import SoftElim
from jaxbandit._policies.softmax import Softmax
from jaxbandit._policies.square_cb import SquareCB
from jaxbandit._policies.successive_halving import SuccessiveHalving
from jaxbandit._policies.top_two import TopTwo
from jaxbandit._policies.track_and_stop import TrackAndStop
from jaxbandit._policies.tsallis_inf import TsallisINF
from jaxbandit._policies.ucb import UCB
from jaxbandit._policies.uniform import Uniform
from jaxbandit._policies.wrapper import PolicyWrapper
from jaxbandit._reports.grids import plot_facets, plot_heatmap
from jaxbandit._reports.panels import plot_panels
from jaxbandit._reports.plots import plot_final_regret, plot_regret
from jaxbandit._reports.rewards import reward_summary
from jaxbandit._reports.stopping import stopping_summary
from jaxbandit._reports.summary import summary
from jaxbandit._reports.table import regret_table
from jaxbandit._reports.tuning import best_point, held_out
from jaxbandit._storage.netcdf import save
from jaxbandit._storage.states import load_state, save_state
from jaxbandit._study.load import load
from jaxbandit._study.objective import expected_regret, objective
from jaxbandit._study.simulate import simulate
from jaxbandit._study.sweep import sweep
from jaxbandit._study.tune import Tuned, tune
from jaxbandit._trials.compare import compare
from jaxbandit._trials.evaluate import Evaluation, evaluate
from jaxbandit._trials.plan import plan
from jaxbandit._trials.rehearse import Rehearsal, rehearse
from jaxbandit._trials.sequence import confidence_sequence
from jaxbandit._version import __version__
from jaxbandit.envs import Env, Round
from jaxbandit.envs._wrapper import EnvWrapper

__all__ = [
    "KLUCB",
    "UCB",
    "UUCB",
    "Agent",
    "AutoBandit",
    "BetaThompson",
    "CVaRUCB",
    "Choice",
    "ConvexLinUCB",
    "Declaration",
    "DirichletThompson",
    "Env",
    "EnvWrapper",
    "Evaluation",
    "Exp3",
    "ExploreThenCommit",
    "Fit",
    "IndexPolicy",
    "InverseGap",
    "LinUCB",
    "LinUCBOGD",
    "Optimism",
    "Policy",
    "PolicyWrapper",
    "RandomisedPolicy",
    "Rehearsal",
    "Round",
    "Sampling",
    "SoftElim",
    "Softmax",
    "Spec",
    "SquareCB",
    "SuccessiveHalving",
    "Thompson",
    "TopTwo",
    "TrackAndStop",
    "Trajectory",
    "TsallisINF",
    "Tuned",
    "Uniform",
    "__version__",
    "actions",
    "best_point",
    "compare",
    "confidence_sequence",
    "datasets",
    "envs",
    "estimators",
    "evaluate",
    "expected_regret",
    "experiments",
    "fit",
    "held_out",
    "load",
    "load_state",
    "losses",
    "objective",
    "plan",
    "plot_facets",
    "plot_final_regret",
    "plot_heatmap",
    "plot_panels",
    "plot_regret",
    "projections",
    "regret_table",
    "rehearse",
    "reward_summary",
    "risk",
    "risks",
    "rollout",
    "save",
    "save_state",
    "simulate",
    "stopping_summary",
    "summary",
    "sweep",
    "theory",
    "tune",
    "with_density",
]
