"""Tsallis-INF, which is near optimal on stochastic and adversarial arms alike."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.importance import add_losses
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class TsallisINF(MultiArmedPolicy, RandomisedPolicy):
    """A policy that is near optimal both on arms with fixed laws and against an adversary.

    It ignores features. In round t it plays an arm with the probability below, where x is the one
    number under every L̂ that makes the probabilities add up to 1::

        t/(L̂ − x)²

    An arm's L̂ estimates its total loss, where a loss is 1 − reward. Each time that the arm is
    played, L̂ grows by its loss divided by the probability that it had. While an arm is not
    available, it is charged what the policy itself loses, so it gains nothing by being absent. The
    rule is to follow the leader, regularised by −2 Σ √p over the probabilities p, at the rate 1/√t.

    Choose it when you do not know whether the rewards follow fixed laws, or when some may have been
    corrupted. It has nothing to tune. Over T rounds, its regret grows as ln T in the first case,
    and at worst as √T.

    Args:
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> policy = jb.TsallisINF()
        >>> results = jb.simulate(policy, env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has 150.
        True

    References:
        Zimmert and Seldin, *Tsallis-INF: an optimal algorithm for stochastic and adversarial
        bandits*, Journal of Machine Learning Research, 2021.

        Haipeng Luo, CSCI 659, lecture 7, 2022.
    """

    def probabilities(self, state: ArmState, features: Array, mask: Array) -> Array:
        losses, mask = state.totals.value, jnp.asarray(mask, bool)
        t = (1 + jnp.sum(state.pulls.learnt)).astype(losses.dtype)
        gaps = (losses - jnp.min(jnp.where(mask, losses, jnp.inf))) * lax.rsqrt(t)
        gaps = jnp.where(mask, gaps, 0)
        weights = jnp.where(mask, (gaps + _normaliser(gaps, mask)) ** -2, 0)
        return weights / jnp.sum(weights)

    def choose(self, state: ArmState, key: Array, features: Array, mask: Array) -> Choice:
        return super().choose(state, key, features, mask)._replace(memo=jnp.asarray(mask, bool))

    _add = staticmethod(add_losses)  # The totals are estimated losses, in place of rewards.


def _normaliser(gaps: Array, mask: Array) -> Array:
    """The z in [1, √K] with s(z) = Σ (gap + z)⁻² = 1, given that the least gap is 0.

    1/√s is increasing, concave and nearly straight, so Newton's method on it climbs from z = 1
    to the root in a few steps and never overshoots.
    """

    def newton(gaps: Array, z: Array) -> Array:
        inverse = jnp.where(mask, 1 / (gaps + z), 0)
        total = jnp.sum(inverse**2)
        return z + total * (jnp.sqrt(total) - 1) / jnp.sum(inverse**3)

    fixed, one = lax.stop_gradient(gaps), jnp.ones((), gaps.dtype)
    closeness = 1 + float(jnp.finfo(gaps.dtype).eps) ** 0.5
    _, z = lax.while_loop(
        lambda pair: pair[1] > closeness * pair[0],
        lambda pair: (pair[1], newton(fixed, pair[1])),
        (0 * one, one),
    )
    # One more step polishes the root, and gives it its implicit derivative.
    return newton(gaps, z)
