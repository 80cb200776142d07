"""Making an index policy stochastic, so that its regret has a gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import Choice, IndexPolicy, RandomisedPolicy, checked_scores


class Softmax(RandomisedPolicy):
    """Plays an arm with probability ∝ exp(score / temperature). A warm-up stays deterministic."""

    policy: IndexPolicy
    temperature: Real = setting()

    def __check_init__(self) -> None:
        checks.instance("policy", self.policy, IndexPolicy, "LinUCB() or UCB()")
        checks.positive("temperature", self.temperature)

    def probabilities(self, state: Any, features: Array, mask: Array) -> Array:
        scores, mask = checked_scores(self.policy, state, features, mask)
        return jax.nn.softmax(jnp.where(mask, scores, 0) / self.temperature, where=mask)

    def start(self, spec: Spec) -> Any:
        return self.policy.start(spec)

    def commit(self, state: Any, features: Array, choice: Choice) -> Any:
        return self.policy.commit(state, features, choice)

    def learn(self, state: Any, features: Array, choice: Choice, reward: Array) -> Any:
        return self.policy.learn(state, features, choice, reward)

    def faults(self, state: Any) -> dict[str, Array]:
        return self.policy.faults(state)
