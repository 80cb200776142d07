"""Making an index policy stochastic, so that its regret has a gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.asking import final_faults_of, wanted
from jaxbandit._policies.base import IndexPolicy, Policy, RandomisedPolicy, checked_scores
from jaxbandit._policies.choice import Choice, best_arms
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.wrapper import plays_scores

_REACH = 7  # An arm this many temperatures behind is played once in a thousand rounds.


class Softmax(RandomisedPolicy):
    """Makes an index policy random, so that its expected regret has a gradient.

    An index policy plays its highest score, and a small change of a setting seldom changes which
    that is. This wrapper plays an arm with a probability in proportion to::

        exp(score / temperature)

    Choose it to tune a policy by gradient, with `tune` or `objective`. It keeps the state of
    the policy inside, and learns as that does. A warm-up stays deterministic. At a fixed
    temperature it never wholly stops playing the worse arms.

    Args:
        policy: Any `IndexPolicy`, such as `LinUCB`, `ConvexLinUCB` or `UCB`.
        temperature: A positive number, in the units of the scores. Near 0 it plays as `policy`
            does, and a large one plays almost uniformly.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> policy = jb.Softmax(jb.UCB(exploration=0.5), temperature=0.05)
        >>> results = jb.simulate(policy, env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has 150.
        True

    References:
        This is the standard softmax, or Boltzmann, rule. We claim no regret bound for it.
    """

    policy: IndexPolicy
    temperature: Real = setting()

    def __check_init__(self) -> None:
        if not plays_scores(self.policy):
            checks.instance("policy", self.policy, IndexPolicy, "LinUCB() or UCB()")
        checks.positive("temperature", self.temperature)

    def probabilities(self, state: Any, features: Array, mask: Array) -> Array:
        mask = jnp.asarray(mask, bool)
        # A NaN under the mask would reach every gradient.
        features = jnp.where(mask[:, None] | jnp.isfinite(jnp.asarray(features)), features, 0)
        scores, mask = checked_scores(self.policy, state, features, mask)
        # If the best score is infinite, the arms that have it share all the probability.
        infinite = mask & jnp.isinf(scores)
        tied = best_arms(scores, mask) & infinite
        mask = jnp.where(jnp.any(tied), tied | (mask & jnp.isnan(scores)), mask & ~infinite)
        logits = jnp.where(mask & ~infinite, scores, 0)
        logits -= lax.stop_gradient(
            jnp.max(logits, where=mask, initial=jnp.finfo(logits.dtype).min)
        )
        return jax.nn.softmax(jnp.where(mask, logits, 0) / self.temperature, where=mask)

    def start(self, spec: Spec, key: Array | None = None) -> Any:
        return self.policy.start(spec, **wanted(self.policy, "start", key=key))

    def commit(self, state: Any, features: Array, choice: Choice) -> Any:
        return self.policy.commit(state, features, choice)

    def learn(
        self,
        state: Any,
        features: Array,
        choice: Choice,
        reward: Array,
        key: Array | None = None,
        mask: Array | None = None,
    ) -> Any:
        extras = wanted(self.policy, "learn", key=key, mask=mask)
        return self.policy.learn(state, features, choice, reward, **extras)

    def faults(self, state: Any) -> dict[str, Array]:
        return self.policy.faults(state)

    def final_faults(
        self, state: Any, features: Array, mask: Array, slack: Real = 0
    ) -> dict[str, Array]:
        slack += _REACH * self.temperature
        return final_faults_of(self.policy, state, features, mask, slack)

    def declare(self) -> Declaration:
        return self.policy.declaration()._replace(keeps_to_set=False, proven_radius=None)

    def _inner(self) -> Policy:
        return self.policy
