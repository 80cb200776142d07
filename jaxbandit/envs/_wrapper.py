"""An environment that hands its calls to another."""

from typing import Any

from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.overrides import overridden
from jaxbandit._core.wrapping import Wrapper
from jaxbandit.envs._base import Env, Round


class EnvWrapper(Wrapper, Env):
    """Behaves as another environment in every way. Subclass it, and override what is to differ.

    It forwards every method and attribute. If you override `observe`, it no longer promises
    `fixed_actions` or `one_hot_actions`. If you override `respond`, gradients in the environment
    are refused until you also write `undifferentiable`, and for discrete rewards `log_likelihood`.

    The inner environment pays by the round that `observe` returned. So new `values` move both the
    regret and the rewards, while a change in `respond` moves only the rewards.

    Its state is that of the inner environment. To keep more, override `start` and `inner_state`.

    Args:
        inner: The environment to wrap.

    Examples:
        This wrapper gives every arm one more feature, which is always 1.

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> class WithIntercept(jb.EnvWrapper):
        ...     def observe(self, state, key, t):
        ...         offer = super().observe(state, key, t)
        ...         return offer._replace(features=jnp.insert(offer.features, 0, 1, axis=1))
        >>> env = WithIntercept(jb.envs.Bernoulli([0.9, 0.1]))
        >>> jb.rollout(jb.LinUCB(), env, jax.random.key(0), horizon=5).state.theta.shape
        (3,)
    """

    inner: Env

    def __check_init__(self) -> None:
        checks.instance("inner", self.inner, Env, "envs.Bernoulli([0.2, 0.8])")

    def start(self, key: Array) -> Any:
        return self.inner.start(key)

    def observe(self, state: Any, key: Array, t: Array) -> Round:
        return self._forward("observe", state, key, t)

    def respond(self, state: Any, key: Array, round: Round, arm: Array) -> tuple[Any, Array]:
        after, reward = self._forward("respond", state, key, round, arm)
        return self._with_inner(state, after), reward

    def log_likelihood(self, state: Any, round: Round, arm: Array, reward: Array) -> Array:
        if self._pays_otherwise():
            return super().log_likelihood(state, round, arm, reward)
        return self._forward("log_likelihood", state, round, arm, reward)

    def undifferentiable(self, state: Any, round: Round) -> Any:
        if self._pays_otherwise():
            return super().undifferentiable(state, round)
        return self._forward("undifferentiable", state, round)

    @property
    def comparator_name(self) -> str:
        return self.inner.comparator_name

    @property
    def fixed_actions(self) -> bool:
        return self.inner.fixed_actions

    @property
    def one_hot_actions(self) -> bool:
        return self.inner.one_hot_actions

    @property
    def max_horizon(self) -> int | None:
        return self.inner.max_horizon

    def _pays_otherwise(self) -> bool:
        return "respond" in overridden(type(self), since=EnvWrapper)
