"""Thompson sampling with Beta posteriors."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betaln

from jaxbandit._core import checks
from jaxbandit._core.densities import with_density
from jaxbandit._core.overrides import added_setting
from jaxbandit._core.pytrees import setting
from jaxbandit._numerics.gamma import gamma, log_gamma
from jaxbandit._policies.choice import Choice, intractable
from jaxbandit._policies.multi_armed import ArmState, MultiArmedPolicy


class BetaThompson(MultiArmedPolicy):
    """Thompson sampling for clicks, on arms without features.

    Each round it draws a plausible mean for every arm, and plays the highest. The draw is from::

        Beta(a + successes, b + failures)

    A reward r between 0 and 1 counts as r successes and 1 − r failures.

    Choose it for the mean of rewards that are 0 or 1, above all when you know roughly what rate to
    expect. On rare clicks it explores far less than `UCB`. The probability of a choice has no
    formula, so `log_prob` is NaN.

    Args:
        reward_range: (low, high), the least and the greatest reward, which are rescaled to 0 and 1.
            A reward outside it is clipped, and reported as a fault.
        prior: (a, b), or an array of shape (K, 2) with a row for each arm. By default (1, 1), which
            is flat. (2, 98) expects 2% of clicks, as firmly as after 100 views.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Bernoulli([0.01, 0.1])
        >>> policy = jb.BetaThompson(prior=(1, 19))
        >>> results = jb.simulate(policy, env, horizon=2000, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 30  # Random play has 90.
        True

    References:
        Thompson, *On the likelihood that one unknown probability exceeds another in view of the
        evidence of two samples*, Biometrika, 1933.
    """

    _: KW_ONLY
    prior: Any = setting(default=None)

    def __check_init__(self) -> None:
        if (prior := added_setting(self, BetaThompson, "prior")) is None:
            return
        if np.ndim(prior) not in (1, 2) or np.shape(prior)[-1] != 2:
            raise ValueError(f"prior must be (a, b), or one such row for each arm, got {prior}")
        checks.entries("prior", prior, "positive and finite", lambda p: np.isfinite(p) & (p > 0))

    def choose(self, state: ArmState, key: Array, features: Array, mask: Array) -> Choice:
        successes, mask = state.totals.value, jnp.asarray(mask, bool)
        counts, arms = jnp.concatenate([successes, state.pulls.learnt - successes]), len(mask)
        # A Beta draw is g/(g + h) for two gamma draws. Rank by its odds g/h, which do not round to
        # a tie near 1. A prior may have shapes below 1, whose draws underflow, so it takes logs.
        if (prior := added_setting(self, BetaThompson, "prior")) is None:
            shapes = 1 + counts
            draws = gamma(key, lax.stop_gradient(shapes))
            odds = with_density(
                draws[:arms] / draws[arms:], lambda x: _of_logit(shapes, jnp.log(x))
            )
        else:
            if np.shape(prior)[:-1] not in ((), (arms,)):
                raise ValueError(f"prior has rows for {len(prior)} arms, but there are {arms}")
            shapes = jnp.broadcast_to(prior, (arms, 2)).T.ravel() + jax.nn.relu(counts)
            draws = log_gamma(key, lax.stop_gradient(shapes))
            odds = with_density(draws[:arms] - draws[arms:], partial(_of_logit, shapes))
        arm = jnp.argmax(jnp.where(mask, odds, -jnp.inf)).astype(jnp.int32)
        ok = jnp.any(mask) & jnp.all(jnp.isfinite(odds))
        return Choice(arm, intractable(), ok)


def _of_logit(shapes: Array, logits: Array) -> Array:
    """The log-density of the log-odds of Beta draws, whose a's come before their b's."""
    (a, b), logits = jnp.split(shapes, 2), logits.astype(shapes.dtype)
    return a * jax.nn.log_sigmoid(logits) + b * jax.nn.log_sigmoid(-logits) - betaln(a, b)
