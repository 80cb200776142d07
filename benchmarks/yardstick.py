"""Exact convex LinUCB with the expectile loss, as a competent user would write it in plain JAX.

This is the baseline for speed ratios, so do not tune it.
"""

import jax
import jax.numpy as jnp
import numpy as np

P, REG, KAPPA, SIGMA, DELTA, WARMUP = 0.1, 0.1, 9.0, 0.1, 0.05, 5


def final_regret(features: jax.Array, rewards: jax.Array, values: jax.Array) -> jax.Array:
    """Play one run on features (T, K, d), rewards (T, K) and true expectiles (T, K)."""
    horizon, arms, dim = features.shape
    eye = jnp.eye(dim)

    def play(carry: tuple, inputs: tuple) -> tuple:
        xs, ys, theta, hessian = carry
        t, actions, reward, value = inputs
        metric = hessian + KAPPA * REG * eye
        gain = -2 * np.log(DELTA) + jnp.linalg.slogdet(metric)[1] - dim * np.log(KAPPA * REG)
        radius = 2 * (KAPPA * SIGMA * jnp.sqrt(gain) + np.sqrt(KAPPA * REG))
        width = jnp.sqrt(jnp.sum(actions @ jnp.linalg.inv(metric) * actions, axis=1))
        arm = jnp.where(t < WARMUP * arms, t % arms, jnp.argmax(actions @ theta + radius * width))
        xs, ys = xs.at[t].set(actions[arm]), ys.at[t].set(reward[arm])

        def newton(state: tuple) -> tuple:
            theta, _, _, count = state
            residual = ys - xs @ theta
            weight = jnp.where(residual >= 0, 2 * P, 2 - 2 * P)
            hessian = (xs * weight[:, None]).T @ xs
            gradient = REG * theta - xs.T @ (weight * residual)
            step = jnp.linalg.solve(hessian + REG * eye, gradient)
            return theta - step, hessian, gradient @ step, count + 1

        theta, hessian, _, _ = jax.lax.while_loop(
            lambda state: (state[2] > 1e-5) & (state[3] < 20), newton, (theta, hessian, 1.0, 0)
        )
        return (xs, ys, theta, hessian), value.max() - value[arm]

    start = jnp.zeros((horizon, dim)), jnp.zeros(horizon), jnp.zeros(dim), 0 * eye
    return jax.lax.scan(play, start, (jnp.arange(horizon), features, rewards, values))[1].sum()
