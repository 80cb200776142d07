"""The problems. `AutoBandit`'s constants were chosen on `TUNING`, and `HELD_OUT` only judges."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

import jaxbandit as jb
from jaxbandit import datasets, envs
from jaxbandit.losses import Entropic, Expectile, Loss, Mean


class Problem(NamedTuple):
    env: jb.Env
    loss: Loss = Mean()
    horizon: int = 2000
    per_arm: bool = False
    batch: int = 1
    odd_units: bool = False  # For AutoBandit alone. Its rivals get the features and rewards as is.
    scale: float = 1.0  # The size of the rewards, around which the rivals' grids lie.
    prior: float = 0.0  # The rivals' guess of θ.
    runs: int = 200

    def as_given(self) -> jb.Env:
        return InOddUnits(self.env) if self.odd_units else self.env


class InOddUnits(jb.Env):
    """Columns scaled by 0.001 to 1,000, the first a year; rewards in cents, plus a fee."""

    inner: jb.Env

    def start(self, key: Array) -> Any:
        return self.inner.start(key)

    def observe(self, state: Any, key: Array, t: Array) -> jb.Round:
        round = self.inner.observe(state, key, t)
        columns = np.arange(round.features.shape[1])
        scales, offsets = 10.0 ** ((3 + 2 * columns) % 7 - 3), 2020 * (columns == 0)
        return round._replace(features=round.features * scales + offsets, context=round)

    def respond(self, state: Any, key: Array, round: jb.Round, arm: Array) -> tuple[Any, Array]:
        state, reward = self.inner.respond(state, key, round.context, arm)
        return state, 100 * reward + 2500


def uniform(*shape: int, low: float = 0, high: float = 1) -> Callable[[Array], Array]:
    return partial(random.uniform, shape=shape, minval=low, maxval=high)


def normal(*shape: int) -> Callable[[Array], Array]:
    return lambda key: random.normal(key, shape) / shape[-1] ** 0.5


def arms(count: int, noise: Any, high: float = 1) -> jb.Env:
    """Their risks are drawn for each run, so that no rival can be tuned to know the best."""
    return envs.Linear(uniform(count, high=high), np.eye(count), noise)


def contexts(count: int, dim: int, noise: Any) -> jb.Env:
    """Every arm shows the same row, whose last entry is 1, and has a θ of its own."""

    def rows(key: Array) -> Array:
        return jnp.tile(jnp.append(random.normal(key, (dim - 1,)), 1), (count, 1))

    return envs.Linear(normal(count, dim), rows, noise)


def student(freedom: int, scale: float) -> Callable[..., Array]:
    def noise(key: Array, action: Array, arm: Array) -> Array:
        z = random.normal(key, (1 + freedom,))
        return scale * z[0] / jnp.sqrt(jnp.mean(z[1:] ** 2))

    return noise


def table(frame: Any, horizon: int, p: float = 0.1, **columns: str) -> Problem:
    env = envs.Table.from_frame(frame, reward="profit", loss=Expectile(p), **columns)
    rewards = frame["profit"]
    return Problem(env, Expectile(p), horizon, scale=rewards.std(), prior=rewards.mean(), runs=100)


def published(name: str) -> Problem:
    experiment = jb.experiments.paper(name)
    return Problem(experiment.env, experiment.policies["ConvexLinUCB"].loss, 1500, runs=400)


def lotteries() -> Problem:
    """One arm is all but safe, and the others pay a prize now and then."""
    odds = np.array([0.5, 0.3, 0.2, 0.1])
    prizes = np.transpose([[0.05, 1.5, 2, 4], np.zeros(4)])
    noise = envs.DiscreteNoise(Mean(), prizes, np.transpose([odds, 1 - odds]))
    return Problem(arms(4, noise, high=0.5), runs=400)


def rare_losses() -> Problem:
    odds, loss = np.array([0.02, 0.05, 0.1, 0.3]), Expectile(0.1)
    losses = np.transpose([[-6, -4, -2, -0.5], np.zeros(4)])
    noise = envs.DiscreteNoise(loss, losses, np.transpose([odds, 1 - odds]))
    return Problem(arms(4, noise), loss, runs=400)


def skewed() -> Problem:
    loss, z = Expectile(0.9), jax.scipy.stats.norm.ppf((np.arange(200) + 0.5) / 200)
    outcomes = np.exp(np.outer([0.3, 0.5, 0.7, 0.9, 0.4, 0.6], z)) / 2
    return Problem(arms(6, envs.DiscreteNoise(loss, outcomes, 0 * outcomes + 1 / 200)), loss, 3000)


def ruinous_arm() -> Problem:
    def means(key: Array) -> Array:
        return jnp.append(random.uniform(key, (5,)), -20)

    return Problem(envs.Gaussian(means, scale=[0.5] * 5 + [5]), horizon=5000)


def house_grades() -> Problem:
    """Tell the cheapest, middle and dearest third of the houses apart."""
    frame = datasets.king_county()
    facts = frame[["sqft_living", "grade", "lat", "long", "yr_built", "view", "condition"]]
    facts = ((facts - facts.mean()) / facts.std()).assign(constant=1)
    thirds = (3 * frame["price"].rank(method="first") - 1) // len(frame)
    env = envs.Supervised.from_labels(facts, thirds.to_numpy(int))
    return Problem(env, per_arm=True, odd_units=True, runs=100)


def pseudo_huber(y: Array, xi: Array) -> Array:
    return jnp.sqrt(1 + (y - xi) ** 2)


def with_loss(loss: Loss, make: Callable[[Loss], jb.Env], **options: Any) -> Problem:
    return Problem(make(loss), loss, **options)


Gaussian = envs.GaussianNoise

TUNING: dict[str, Callable[[], Problem]] = {
    "`gaussian_expectile`": partial(published, "gaussian_expectile"),
    "`bernoulli_entropic`": partial(published, "bernoulli_entropic"),
    "`linear_expectile`": partial(published, "linear_expectile"),
    "Mushroom (real)": lambda: Problem(envs.mushroom(), per_arm=True, scale=10, runs=40),
    "Broadbalk (real)": lambda: table(datasets.broadbalk(12), 5000, arm="nitrogen"),
    "`synthetic_crop`": lambda: table(
        datasets.synthetic_crop(), 1500, arm="nitrogen", context="soil"
    ),
    "20 actions, d = 10, odd units": lambda: Problem(
        envs.random_linear(Mean(), dim=10, arms=20, noise_scale=0.5), odd_units=True, runs=100
    ),
    "10 arms, batches of 50": lambda: Problem(arms(10, Gaussian(Mean(), 0.5)), batch=50),
    "20 quiet arms": lambda: Problem(arms(20, Gaussian(Mean(), 0.1))),
    "5 arms, rare clicks": lambda: Problem(
        envs.Bernoulli(uniform(5, high=0.1)), horizon=5000, scale=0.3
    ),
    "4 lotteries": lotteries,
    "5 noisy arms, T = 20,000": lambda: Problem(arms(5, Gaussian(Mean(), 1)), horizon=20_000),
    "8 arms, 0.2-expectile": lambda: with_loss(
        Expectile(0.2), lambda loss: arms(8, Gaussian(loss, 0.7)), runs=400
    ),
    "10 actions, d = 5, Student's t(3)": lambda: Problem(
        envs.Linear(normal(5), normal(10, 5), student(3, 0.5))
    ),
    "5 models, d = 5, 0.3-expectile": lambda: with_loss(
        Expectile(0.3),
        lambda loss: contexts(5, 5, Gaussian(loss, np.geomspace(0.2, 2, 5))),
        per_arm=True,
        runs=100,
    ),
}

HELD_OUT: dict[str, Callable[[], Problem]] = {
    "Restaurant by weekday (real)": lambda: table(
        datasets.restaurant(), 5000, arm="order", context="weekday"
    ),
    "Modern Broadbalk (real)": lambda: table(datasets.broadbalk_modern(3), 5000, arm="nitrogen"),
    "House prices in thirds (real), odd units": house_grades,
    "5 arms of unequal noise, 0.05-expectile": lambda: with_loss(
        Expectile(0.05), lambda loss: arms(5, Gaussian(loss, np.geomspace(0.2, 2, 5))), runs=400
    ),
    "50 actions, d = 30, 0.2-expectile": lambda: with_loss(
        Expectile(0.2), partial(envs.random_linear, dim=30, arms=50, noise_scale=0.3), runs=40
    ),
    "8 actions, d = 4, entropic −1": lambda: with_loss(
        Entropic(-1),
        partial(envs.random_linear, dim=4, arms=8, noise_scale=lambda x: 0.2 + jnp.abs(x[0])),
    ),
    "4 arms, rare losses, 0.1-expectile": rare_losses,
    "50 coins": lambda: Problem(envs.Bernoulli(uniform(50)), horizon=5000, runs=100),
    "100 fixed actions, d = 8, batches of 100": lambda: Problem(
        envs.Linear(normal(8), np.random.default_rng(0).normal(size=(100, 8)), Gaussian(Mean(), 2)),
        batch=100,
        scale=2,
    ),
    "6 skewed arms, 0.9-expectile": skewed,
    "10 actions, d = 3, Cauchy, pseudo-Huber": lambda: Problem(
        envs.Linear(normal(3), normal(10, 3), student(1, 0.3)),
        jb.losses.from_function(pseudo_huber),
    ),
    "3 models, d = 12, odd units": lambda: Problem(
        contexts(3, 12, Gaussian(Mean(), 0.5)), per_arm=True, odd_units=True, runs=100
    ),
    "6 arms, one ruinous": ruinous_arm,
    "3 arms, Student's t(4), T = 20,000": lambda: Problem(arms(3, student(4, 1)), horizon=20_000),
    "12 arms, entropic 1, batches of 10": lambda: with_loss(
        Entropic(1), lambda loss: arms(12, Gaussian(loss, np.linspace(0.2, 0.8, 12))), batch=10
    ),
}
