"""Policies that hand their calls to another."""

from typing import Any

from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.overrides import overridden
from jaxbandit._core.pytrees import Real
from jaxbandit._core.spec import Spec
from jaxbandit._core.traces import reaching
from jaxbandit._core.wrapping import Wrapper, unwrapped
from jaxbandit._policies.asking import (
    final_faults_of,
    finished_of,
    layers,
    recommendation_of,
    wanted,
)
from jaxbandit._policies.base import IndexPolicy, Policy, RandomisedPolicy, estimates_of
from jaxbandit._policies.choice import Choice, best_of
from jaxbandit._policies.declaration import CHOOSING, Declaration
from jaxbandit.actions import Ellipsoid


class PolicyWrapper(Wrapper, Policy):
    """Behaves as another policy in every way. Subclass it, and override only what is to differ.

    It forwards every method and attribute, with the warnings and shortcuts that follow from them.
    If you override `scores`, `candidates` or `probabilities`, it chooses by yours. An override
    drops the claims of the inner policy's `Declaration` that it could make false.

    Its state is that of the inner policy. To keep more, override `start` and `inner_state`.

    Args:
        inner: The policy to wrap.

    Examples:
        This wrapper keeps wild rewards from any policy.

        >>> import jaxbandit as jb
        >>> import jax.numpy as jnp
        >>> class Clipped(jb.PolicyWrapper):
        ...     def learn(self, state, features, choice, reward, **extras):
        ...         reward = jnp.clip(reward, 0, 1)
        ...         return super().learn(state, features, choice, reward, **extras)
        >>> env = jb.envs.Gaussian([0.2, 0.8])
        >>> results = jb.simulate(Clipped(jb.KLUCB()), env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 100  # Random play has 150.
        True

    References:
        It follows the `Wrapper` of Gymnasium.
    """

    inner: Policy

    def __check_init__(self) -> None:
        checks.instance("inner", self.inner, Policy, "LinUCB()")
        if (rule := self._own_rule()) is None or "choose" in self._overrides():
            return
        # Choosing by its own rule, it must leave out no part of the inner policy's choice.
        if rule is IndexPolicy:
            whole = plays_scores(self.inner) and type(unwrapped(self)).choose is IndexPolicy.choose
        else:
            changes = (overridden(type(each), "undifferentiable") for each in layers(self.inner))
            whole = not any("choose" in each for each in changes)
        if not whole:
            raise TypeError(
                f"{type(self).__name__} would choose by its own scores or probabilities, and skip "
                f"the `choose` of {type(self.inner).__name__}. Override `choose` too"
            )

    def start(self, spec: Spec, **extras: Array) -> Any:
        return self.inner.start(spec, **wanted(self.inner, "start", **extras))

    def choose(self, state: Any, key: Array, features: Array, mask: Array) -> Choice:
        choice = self.inner.choose(self.inner_state(state), key, features, mask)
        if (rule := self._own_rule()) is None:
            return choice
        return rule.choose(self, state, key, features, mask)._replace(memo=choice.memo)

    def scores(self, state: Any, features: Array) -> Array:
        """Those of the inner policy, if it is an `IndexPolicy`."""
        return self._forward("scores", state, features)

    def candidates(self, state: Any, mask: Array) -> Array:
        """Those of the inner policy, if it is an `IndexPolicy`."""
        return self._forward("candidates", state, mask)

    def probabilities(self, state: Any, features: Array, mask: Array) -> Array:
        """Those of the inner policy, if it is a `RandomisedPolicy`."""
        return self._forward("probabilities", state, features, mask)

    def choose_action(self, state: Any, key: Array, actions: Ellipsoid) -> Array:
        if "choose_action" not in self._overrides():
            check_rule_is_kept(self, PolicyWrapper)
        return self._forward("choose_action", state, key, actions)

    def commit(self, state: Any, features: Array, choice: Choice) -> Any:
        return self._with_inner(state, self._forward("commit", state, features, choice))

    def learn(
        self, state: Any, features: Array, choice: Choice, reward: Array, **extras: Array
    ) -> Any:
        extras = wanted(self.inner, "learn", **extras)
        learnt = self.inner.learn(self.inner_state(state), features, choice, reward, **extras)
        return self._with_inner(state, learnt)

    def faults(self, state: Any) -> dict[str, Array]:
        return self._forward("faults", state)

    def final_faults(
        self, state: Any, features: Array, mask: Array, slack: Real = 0
    ) -> dict[str, Array]:
        if self._overrides() & CHOOSING:  # The inner policy's doubts are about its own choices.
            return {}
        return final_faults_of(self.inner, self.inner_state(state), features, mask, slack)

    def estimates(self, state: Any, features: Array) -> Array | None:
        return estimates_of(self.inner, self.inner_state(state), features)

    def recommend(self, state: Any, features: Array, mask: Array | None = None) -> Array | None:
        if (
            "estimates" in self._overrides()
            and (own := estimates_of(self, state, features)) is not None
        ):
            return best_of(own, mask)
        return recommendation_of(self.inner, self.inner_state(state), features, mask)

    def finished(self, state: Any) -> Array | None:
        return finished_of(self.inner, self.inner_state(state))

    def undifferentiable(self, state: Any, key: Array, features: Array, mask: Array) -> Any:
        if "choose" in self._overrides():
            return reaching(lambda: self.choose(state, key, features, mask))
        if (rule := self._own_rule()) is not None:
            return rule.undifferentiable(self, state, key, features, mask)
        return self._forward("undifferentiable", state, key, features, mask)

    def declare(self) -> Declaration:
        declared = self.inner.declaration()
        if (radius := declared.radius) is None:
            return declared
        return declared._replace(radius=lambda state: radius(self.inner_state(state)))

    def _inner(self) -> Policy:
        return self.inner

    def _overrides(self) -> set[str]:
        return overridden(type(self), since=PolicyWrapper)

    def _own_rule(self) -> Any:
        if "probabilities" in self._overrides():
            return RandomisedPolicy
        return IndexPolicy if self._overrides() & {"scores", "candidates"} else None


def plays_scores(policy: Any) -> bool:
    """Whether it is an `IndexPolicy`, or a wrapper that chooses as one."""
    if not isinstance(policy, PolicyWrapper):
        return isinstance(policy, IndexPolicy)
    own = policy._overrides() & CHOOSING
    return own == {"scores"} or (not own and plays_scores(policy.inner))


def check_rule_is_kept(policy: Policy, since: type) -> None:
    """On an infinite set, the rule of the class `since` is solved for, and not an override."""
    if own := sorted(overridden(type(policy), since) & CHOOSING):
        raise TypeError(
            f"{type(policy).__name__} has its own {own[-1]}, which cannot rank infinitely many "
            "actions. Give it a choose_action too"
        )
