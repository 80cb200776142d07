"""Environments: the bandit problems that policies play.

In each round an environment offers K actions, each a vector of d features, and pays a reward for
the one that is played. It also knows the true value of every action, which a policy never sees,
and regret is counted in those values. A value is a mean, or a risk: one number that sums up the
law of a reward, such as its CVaR. Higher is always better.

Start with `Bernoulli` or `Gaussian` for plain arms, `Linear` for actions with features, and `Table`
for observations of your own. To write a new problem, subclass `Env`.
"""

from jaxbandit.envs._adversarial import (
    Adversarial,
    Corrupted,
    StochasticallyConstrained,
    against_ucb,
)
from jaxbandit.envs._base import Env, Round, Status
from jaxbandit.envs._discrete import Discrete, random_discrete
from jaxbandit.envs._drifting import Drifting
from jaxbandit.envs._linear import Linear, optimism_trap, random_linear
from jaxbandit.envs._linked import Clicks, Counts
from jaxbandit.envs._multi_armed import Bernoulli, Gaussian
from jaxbandit.envs._noise import AsymmetricNoise, DiscreteNoise, GaussianNoise
from jaxbandit.envs._published import bernoulli_entropic, gaussian_expectile, linear_expectile
from jaxbandit.envs._replay import Replay
from jaxbandit.envs._scripted import Scripted
from jaxbandit.envs._supervised import Supervised, king_county, mushroom
from jaxbandit.envs._table import Table, synthetic_crop

__all__ = [
    "Adversarial",
    "AsymmetricNoise",
    "Bernoulli",
    "Clicks",
    "Corrupted",
    "Counts",
    "Discrete",
    "DiscreteNoise",
    "Drifting",
    "Env",
    "Gaussian",
    "GaussianNoise",
    "Linear",
    "Replay",
    "Round",
    "Scripted",
    "Status",
    "StochasticallyConstrained",
    "Supervised",
    "Table",
    "against_ucb",
    "bernoulli_entropic",
    "gaussian_expectile",
    "king_county",
    "linear_expectile",
    "mushroom",
    "optimism_trap",
    "random_discrete",
    "random_linear",
    "synthetic_crop",
]
