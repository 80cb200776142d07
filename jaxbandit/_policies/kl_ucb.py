"""kl-UCB (Garivier and Cappé, The KL-UCB algorithm for bounded stochastic bandits, 2011)."""

import jax.numpy as jnp
from jax import Array

from jaxbandit._numerics.linalg import safe_sqrt
from jaxbandit._numerics.padding import computed_padded
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class KLUCB(MultiArmedPolicy, IndexPolicy):
    """Upper confidence bounds that are tight for clicks, for arms without features.

    It plays each arm once, and then the one whose mean could plausibly be the highest. In round t,
    an arm that has n rewards of mean μ̂ scores the largest q with::

        n kl(μ̂, q) ≤ ln t

    Here kl is the Kullback–Leibler divergence between coins with those two means.

    Choose it for the mean of rewards that are 0 or 1, when you want a policy with nothing to tune.
    Rare clicks vary little, so on those it explores far less than `UCB`.

    Args:
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.01, 0.1])
        >>> policy = jb.KLUCB()
        >>> results = jb.simulate(policy, env, horizon=2000, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 30  # Random play has 90.
        True

    References:
        Garivier and Cappé, *The KL-UCB algorithm for bounded stochastic bandits and beyond*, COLT
        2011.
    """

    def scores(self, state: ArmState, features: Array) -> Array:
        totals, learnt = state.totals.value, state.pulls.learnt
        pulls, t = (n.astype(totals.dtype) for n in (jnp.maximum(learnt, 1), 1 + jnp.sum(learnt)))
        bounds = computed_padded(_upper_bound, totals / pulls, jnp.log(t) / pulls, filler=0.5)
        return jnp.where(learnt > 0, bounds, 1)

    def candidates(self, state: ArmState, mask: Array) -> Array:
        return state.pulls.warm_up(1, mask)


def _upper_bound(mean: Array, budget: Array) -> Array:
    """The q ≥ mean at which kl(mean, q) = budget.

    In u = log((1 − mean)/(1 − q)) the divergence is convex and has no pole, so Newton's steps
    descend to the root from any bound above it.
    """
    finfo = jnp.finfo(mean.dtype)
    p, c = jnp.clip(mean, finfo.eps**2, 1 - finfo.epsneg), jnp.maximum(budget, finfo.eps**2)
    # Two bounds on q − p, from kl ≥ (q − p)²/(2q) and kl ≥ (q − p)²/(2(1 − p)), and one on u.
    rise = jnp.minimum(c + safe_sqrt(c * (c + 2 * p)), safe_sqrt(2 * c * (1 - p)))
    share = jnp.minimum(rise / (1 - p), 1 - finfo.epsneg)
    u = jnp.minimum(share / jnp.sqrt(1 - share), 1 + c / (1 - p))
    # Each step about doubles the right digits, so float64 needs a few more. The count is fixed, so
    # that the steps are unrolled.
    for _ in range(3 if finfo.bits == 32 else 5):
        rise = -(1 - p) * jnp.expm1(-u)
        u -= ((1 - p) * u - p * jnp.log1p(rise / p) - c) * (p + rise) / rise
    return jnp.maximum(p - (1 - p) * jnp.expm1(-u), mean)
