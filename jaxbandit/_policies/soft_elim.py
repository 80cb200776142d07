"""SoftElim (Boutilier et al., Differentiable meta-learning of bandit policies, 2020)."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import Real, setting
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class SoftElim(MultiArmedPolicy, RandomisedPolicy):
    """Plays an arm less as the evidence against it grows, with one setting to tune by gradient.

    It ignores features, and plays each arm once. After that, an arm with the mean μ̂ over N rewards
    has a probability in proportion to::

        exp(−2 (max μ̂ − μ̂)² N / w²)

    Choose it to fit the amount of exploration to a family of problems with `tune`. Its
    probabilities are smooth, so it needs no `Softmax`.

    Args:
        w: How much it explores. It must be positive. The paper proves logarithmic regret for
            w = √8, and tuning usually finds a value below 1.
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> results = jb.simulate(jb.SoftElim(w=0.6), env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 15  # Random play has 150.
        True

    References:
        Boutilier, Hsu, Kveton, Mladenov, Szepesvári and Zaheer, *Differentiable meta-learning of
        bandit policies*, NeurIPS 2020.
    """

    w: Real = setting(default=1.0)

    def __check_init__(self) -> None:
        checks.positive("w", self.w)

    def probabilities(self, state: ArmState, features: Array, mask: Array) -> Array:
        mask = state.pulls.warm_up(1, mask)
        counts = state.pulls.learnt.astype(state.horizon.dtype)
        means = state.totals.value / jnp.maximum(counts, 1)
        gaps = jnp.max(jnp.where(mask, means, 0)) - means
        return jax.nn.softmax(-2 * gaps**2 * counts / self.w**2, where=mask)
