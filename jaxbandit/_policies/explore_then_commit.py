"""Explore-then-commit."""

from dataclasses import KW_ONLY

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class ExploreThenCommit(MultiArmedPolicy, IndexPolicy):
    """Plays each arm n times, and then for good the arm with the best mean over those pulls.

    It ignores features, and learns nothing from the later rewards. Choose it as the baseline that
    stands for an A/B test of fixed size. Its regret grows about as T to the power 2/3 at worst, for
    the horizon T, where that of `UCB` grows about as √T.

    Args:
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.
        pulls: n. By default ⌈(T/K)^(2/3) (ln T)^(1/3)⌉, for K arms.

    Examples:
        Fifty pulls of the worse arm cost 0.6 each, and there is no regret after those.

        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> results = jb.simulate(jb.ExploreThenCommit(pulls=50), env, horizon=500, runs=20)
        >>> round(float(results.regret.isel(t=-1).median()), 1)
        30.0

    References:
        Haipeng Luo, CSCI 659, lecture 7, 2022.
    """

    _: KW_ONLY
    pulls: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if self.pulls is not None:
            checks.integer("pulls", self.pulls, minimum=1)

    def scores(self, state: ArmState, features: Array) -> Array:
        return self._explored_means(state)

    def candidates(self, state: ArmState, mask: Array) -> Array:
        mask = state.pulls.warm_up(self._exploration(state), mask)
        # Among arms with equal means, keep to the one that was chosen most, so that a tie is broken
        # once and not in every round.
        means, chosen = self._explored_means(state), state.pulls.chosen
        best = mask & (means == jnp.max(jnp.where(mask, means, -jnp.inf)))
        return mask & ~(best & (chosen < jnp.max(jnp.where(best, chosen, 0))))

    def _add(self, state: ArmState, choice: Choice, y: Array, sound: Array) -> tuple[Sum, Array]:
        exploring = state.pulls.learnt[choice.arm] < self._exploration(state)
        return super()._add(state, choice, jnp.where(exploring, y, 0), sound)

    def _explored_means(self, state: ArmState) -> Array:
        return state.totals.value / jnp.clip(state.pulls.learnt, 1, self._exploration(state))

    def _exploration(self, state: ArmState) -> Array | int:
        """n, the number of times that each arm is explored."""
        return self.pulls or default_pulls(state.horizon, len(state.totals.value))


def default_pulls(horizon: Array | int, arms: int) -> Array:
    pulls = (horizon / arms) ** (2 / 3) * jnp.log(horizon) ** (1 / 3)
    return jnp.maximum(1, jnp.ceil(pulls)).astype(jnp.int32)
