"""Ten problems that were written before `AutoBandit`'s last change.

They stay fresh only while nothing is decided by their results.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, random

from benchmarks.gauntlet.problems import (
    Gaussian,
    Problem,
    arms,
    contexts,
    normal,
    student,
    uniform,
    with_loss,
)
from jaxbandit import envs
from jaxbandit.losses import Entropic, Expectile, Mean


def skewed_rows(key: Array) -> Array:
    return jnp.exp(random.normal(key, (6, 4))) / 3


def correlated_rows(key: Array) -> Array:
    z = random.normal(key, (12, 7))
    return (0.9 * z[:, :1] + 0.4 * z[:, 1:]) / 2


def tagged_users(key: Array) -> Array:
    return jnp.tile(jnp.append(random.bernoulli(key, 0.2, (6,)), 1.0), (4, 1))


def doses() -> Problem:
    dose = np.linspace(-1, 1, 9)
    return Problem(envs.Linear(normal(3), dose[:, None] ** np.arange(3), Gaussian(Mean(), 0.7)))


FRESH: dict[str, Callable[[], Problem]] = {
    "6 actions, lognormal features": lambda: Problem(
        envs.Linear(normal(4), skewed_rows, Gaussian(Mean(), 0.7))
    ),
    "12 actions, correlated features, 0.25-expectile": lambda: with_loss(
        Expectile(0.25), lambda loss: envs.Linear(normal(6), correlated_rows, Gaussian(loss, 0.4))
    ),
    "4 models, yes/no features": lambda: Problem(
        envs.Linear(normal(4, 7), tagged_users, Gaussian(Mean(), 0.5)), per_arm=True, runs=100
    ),
    "9 doses on a parabola": doses,
    "7 coins near a half": lambda: Problem(
        envs.Bernoulli(uniform(7, low=0.35, high=0.65)), horizon=3000
    ),
    "15 arms, Student's t(5), batches of 25": lambda: Problem(arms(15, student(5, 0.4)), batch=25),
    "2 models, d = 3, 0.15-expectile, odd units": lambda: with_loss(
        Expectile(0.15),
        lambda loss: contexts(2, 3, Gaussian(loss, np.array([0.4, 1]))),
        per_arm=True,
        odd_units=True,
    ),
    "4 arms, entropic −0.5": lambda: with_loss(
        Entropic(-0.5), lambda loss: arms(4, Gaussian(loss, np.array([1, 0.3, 0.8, 0.5])))
    ),
    "5 actions, d = 15, batches of 20": lambda: with_loss(
        Mean(), partial(envs.random_linear, dim=15, arms=5, noise_scale=1), batch=20, runs=100
    ),
    "3 arms, 0.7-expectile, T = 500": lambda: with_loss(
        Expectile(0.7), lambda loss: arms(3, Gaussian(loss, 0.5)), horizon=500, runs=400
    ),
}
