"""The baseline that never learns."""

from typing import Any

from jax import Array

from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice, choose_uniformly
from jaxbandit._policies.declaration import Declaration
from jaxbandit.actions import Ellipsoid


class Uniform(Policy):
    """Plays each available arm with equal probability, and never learns.

    Choose it as the baseline that any learner should beat, or to collect data as a randomised trial
    would. On an infinite set of actions, it draws a random point of the set.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> results = jb.simulate(jb.Uniform(), env, horizon=500, runs=20, record="action")
        >>> round(float((results.action == 0).mean()), 1)
        0.5

    References:
        This is the standard baseline, which has no single source.
    """

    def start(self, spec: Spec) -> None:
        return None

    def choose(self, state: None, key: Array, features: Array, mask: Array) -> Choice:
        return choose_uniformly(key, mask)

    def choose_action(self, state: None, key: Array, actions: Ellipsoid) -> Array:
        return actions.sample(key)

    def learn(self, state: None, features: Array, choice: Choice, reward: Array) -> None:
        return None

    def undifferentiable(self, state: None, key: Array, features: Array, mask: Array) -> Any:
        return ()

    def declare(self) -> Declaration:
        return super().declare()._replace(keeps_to_set=True)
