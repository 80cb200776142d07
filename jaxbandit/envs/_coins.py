"""Coins with Beta priors beside sure payments: the problems of `theory.bayes_optimum`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.envs._discrete import Discrete


def coins_and_payments(payments: np.ndarray, priors: np.ndarray) -> Discrete:
    """A sure arm has the prior (0, 0)."""
    is_coin = priors[:, :1] > 0
    outcomes = np.where(is_coin, [0.0, 1.0], payments[:, None])
    return Discrete(outcomes, _Biases(np.where(is_coin, priors, 1.0)))


class _Biases(eqx.Module):
    priors: Any

    def __call__(self, key: Array) -> Array:
        a, b = jnp.asarray(self.priors, jnp.float32).T
        heads = jax.random.beta(key, a, b, dtype=jnp.float32)
        return jnp.stack([1 - heads, heads], axis=1)
