"""Drawing the confidence sets of a two-dimensional problem."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core.spec import Spec
from jaxbandit._policies.base import Choice
from jaxbandit._policies.linear import LinearPolicy, LinearState
from jaxbandit._policies.risk_aware import RiskAwarePolicy
from jaxbandit._reports.plots import axes_or_new, plain_legend
from jaxbandit._study.simulate import simulate
from jaxbandit.envs import Env
from jaxbandit.theory._diagnostics import check_linear, true_theta

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_confidence_sets(
    policy: LinearPolicy, env: Env, horizon: int, seed: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """Play one run, and draw the local and the global confidence ellipse that its data give.

    LinUCB has only one ellipse. The problem must have d = 2 and a shared parameter.
    """
    check_linear(policy)
    record = "features", "reward", {"truth": true_theta}
    run = simulate(policy, env, horizon, 1, seed, record=record).isel(policy=0, run=0)
    truth = run["truth"].values[0]
    if truth.shape != (2,):
        raise ValueError(f"ellipses need a theta of shape (2,), got {truth.shape}")
    variants: dict[str, LinearPolicy] = {"confidence set": policy}
    if isinstance(policy, RiskAwarePolicy):
        variants = {name: dataclasses.replace(policy, bonus=name) for name in ("local", "global")}

    ax, angles = axes_or_new(ax), np.linspace(0, 2 * np.pi, 201)
    circle, lines = np.stack([np.cos(angles), np.sin(angles)], axis=1), []
    for name, variant in variants.items():
        state = _learn_all(variant, run["features"].values, run["reward"].values)
        edge = state.theta + variant.radius(state) * circle @ np.asarray(state.metric.root.value)
        lines += ax.plot(*np.asarray(edge).T, label=name)
    lines += ax.plot(*state.theta, "k.", label="estimate") + ax.plot(*truth, "rx", label="θ*")
    ax.set(xlabel="θ₁", ylabel="θ₂")
    ax.set_aspect("equal", adjustable="datalim")
    plain_legend(ax, lines)
    return ax


@jax.jit
def _learn_all(policy: LinearPolicy, features: Array, rewards: Array) -> LinearState:
    only_arm = Choice(jnp.int32(0), jnp.zeros(()), jnp.array(True))

    def learn(state: LinearState, sample: tuple[Array, Array]) -> tuple[LinearState, None]:
        return policy.learn(state, sample[0][None], only_arm, sample[1]), None

    return lax.scan(learn, policy.start(Spec(1, 2, len(rewards))), (features, rewards))[0]
