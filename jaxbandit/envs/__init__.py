"""Environments. Each gives the true risk value of every action, which policies never see."""

from jaxbandit.envs._base import Env, Round
from jaxbandit.envs._linear import Linear, random_linear
from jaxbandit.envs._noise import AsymmetricNoise, DiscreteNoise, GaussianNoise
from jaxbandit.envs._published import bernoulli_entropic, gaussian_expectile, linear_expectile
from jaxbandit.envs._scripted import Scripted
from jaxbandit.envs._table import Table

__all__ = [
    "AsymmetricNoise",
    "DiscreteNoise",
    "Env",
    "GaussianNoise",
    "Linear",
    "Round",
    "Scripted",
    "Table",
    "bernoulli_entropic",
    "gaussian_expectile",
    "linear_expectile",
    "random_linear",
]
