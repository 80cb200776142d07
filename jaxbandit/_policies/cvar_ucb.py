"""Upper confidence bounds on CVaR, as Baudry, Gautron, Kaufmann and Maillard (2021) state them."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks, faults
from jaxbandit._core.pytrees import Real, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.multi_armed import out_of_range
from jaxbandit._policies.pulls import most_played
from jaxbandit._policies.tallied import TallyState
from jaxbandit.risks import CVaR


class _BoundedCVaR(IndexPolicy):
    """What `UUCB` and `CVaRUCB` share: tallies of bounded rewards, and their CVaR."""

    alpha: Real = setting()
    _: KW_ONLY
    reward_range: Any = setting(default=(0.0, 1.0))

    def __check_init__(self) -> None:
        checks.share("alpha", self.alpha)
        checks.interval("reward_range", self.reward_range)

    def start(self, spec: Spec) -> TallyState:
        return TallyState.start(spec, faults.OUT_OF_RANGE)

    def candidates(self, state: TallyState, mask: Array) -> Array:
        return state.pulls.warm_up(1, mask)

    def commit(self, state: TallyState, features: Array, choice: Choice) -> TallyState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(
        self, state: TallyState, features: Array, choice: Choice, reward: Array
    ) -> TallyState:
        return state.learn(choice.arm, reward, self._allowed, self._risk)

    def recommend(self, state: Any, features: Array, mask: Array | None = None) -> Array | None:
        """The arm that it has played most."""
        return most_played(state, mask)

    def declare(self) -> Declaration:
        return super().declare()._replace(measure=CVaR(self.alpha), ignores_features=True)

    def _allowed(self, reward: Array) -> tuple[Array, Array]:
        low, high = self.reward_range
        return jnp.clip(reward, low, high), out_of_range((reward - low) / (high - low))

    @abc.abstractmethod
    def _risk(self, state: TallyState, arm: Array) -> Array:
        """The part of the arm's score that changes only when the arm pays."""

    def _cvar(self, state: TallyState, arm: Array, moved: Real) -> Array:
        """The arm's CVaR, once the lowest share `moved` of its rewards is put at the top."""
        high, pulls = self.reward_range[1], _pulls(state, arm)

        def of_window(values: Array, counts: Array) -> Array:
            below = jnp.cumsum(counts).astype(values.dtype) / pulls
            steps = jnp.append(values[1:], high) - values
            return high - jnp.sum(steps * jnp.clip(below - moved, 0, self.alpha)) / self.alpha

        return state.tallies.reduce(of_window, arm)


class UUCB(_BoundedCVaR):
    """Upper confidence bounds on CVaR by a plain bonus, for arms without features.

    An arm's CVaR is the mean of the worst share α of its rewards. The policy plays each arm once,
    and then the one with the highest score. In round t, with B the width of `reward_range`, an arm
    that has n rewards scores::

        the CVaR of those rewards + (B/α) √(ln t / n)

    Choose it as a baseline from the literature. It explores far more than `DirichletThompson`,
    which is the one to use in earnest. It keeps up to `horizon` distinct rewards.

    Args:
        alpha: The share α of the worst rewards that the CVaR averages, above 0 and at most 1. A
            smaller one is more cautious.
        reward_range: (low, high), the least and the greatest reward. One outside it is clipped, and
            reported as a fault.

    Examples:
        Arm 0 always pays 0.4. Arm 1 has the better mean, but pays nothing three times in ten.

        >>> import jaxbandit as jb
        >>> cvar = jb.risks.CVaR(0.25)
        >>> env = jb.envs.Discrete([0.0, 0.4, 1.0], [[0, 1, 0], [0.3, 0, 0.7]], cvar)
        >>> policy = jb.UUCB(0.25)
        >>> results = jb.simulate(policy, env, horizon=3000, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 300  # Always playing arm 1 has 1200.
        True

    References:
        Cassel, Mannor and Zeevi, *A general approach to multi-armed bandits under risk criteria*,
        COLT 2018.

        Baudry, Gautron, Kaufmann and Maillard, *Optimal Thompson sampling strategies for
        support-aware CVaR bandits*, ICML 2021, for the form that is used here.
    """

    def scores(self, state: TallyState, features: Array) -> Array:
        low, high = self.reward_range
        t = (1 + jnp.sum(state.pulls.learnt)).astype(state.risks.dtype)
        bonus = (high - low) / self.alpha * jnp.sqrt(jnp.log(t) / _pulls(state))
        return jnp.where(state.pulls.learnt > 0, state.risks, high) + bonus

    def _risk(self, state: TallyState, arm: Array) -> Array:
        return self._cvar(state, arm, 0.0)


class CVaRUCB(_BoundedCVaR):
    """Optimism about CVaR by doubting each arm's worst rewards, for arms without features.

    An arm's CVaR is the mean of the worst share α of its rewards. The policy plays each arm once,
    and then the one with the highest score. The score is the CVaR of the arm's n rewards, once the
    lowest of them are moved to the top of `reward_range`. For the horizon T, the share that is
    moved is::

        √(ln(2T²)/(2n))

    Choose it as a baseline from the literature. It explores far more than `DirichletThompson`,
    which is the one to use in earnest. It keeps up to `horizon` distinct rewards.

    Args:
        alpha: The share α of the worst rewards that the CVaR averages, above 0 and at most 1. A
            smaller one is more cautious.
        reward_range: (low, high), the least and the greatest reward. One outside it is clipped, and
            reported as a fault.

    Examples:
        Arm 0 always pays 0.4. Arm 1 has the better mean, but pays nothing three times in ten.

        >>> import jaxbandit as jb
        >>> cvar = jb.risks.CVaR(0.25)
        >>> env = jb.envs.Discrete([0.0, 0.4, 1.0], [[0, 1, 0], [0.3, 0, 0.7]], cvar)
        >>> policy = jb.CVaRUCB(0.25)
        >>> results = jb.simulate(policy, env, horizon=3000, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 300  # Always playing arm 1 has 1200.
        True

    References:
        Tamkin, Keramati, Dann and Brunskill, *Distributionally-aware exploration for CVaR bandits*,
        NeurIPS 2019 workshop on safety and robustness in decision making.

        Baudry, Gautron, Kaufmann and Maillard, *Optimal Thompson sampling strategies for
        support-aware CVaR bandits*, ICML 2021, for the form that is used here.
    """

    def scores(self, state: TallyState, features: Array) -> Array:
        return jnp.where(state.pulls.learnt > 0, state.risks, self.reward_range[1])

    def _risk(self, state: TallyState, arm: Array) -> Array:
        moved = jnp.sqrt(jnp.log(2 * state.horizon**2) / (2 * _pulls(state, arm)))
        return self._cvar(state, arm, moved)


def _pulls(state: TallyState, arm: Array | None = None) -> Array:
    return jnp.maximum(take(state.pulls.learnt, arm), 1).astype(state.risks.dtype)
