"""Drawing the confidence sets of a two-dimensional problem."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.edits import fresh_jit
from jaxbandit._core.pytrees import as_setting
from jaxbandit._core.spec import Spec
from jaxbandit._policies.asking import layers
from jaxbandit._policies.base import Policy, with_field
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.convex_linucb import curvature_bounds
from jaxbandit._reports.style import axes_or_new, plain_legend
from jaxbandit._study.simulate import simulate
from jaxbandit.envs import Env
from jaxbandit.theory._diagnostics import estimate_in, true_theta

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_confidence_sets(
    policy: Policy, env: Env, horizon: int, seed: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """Play one run, and draw the confidence ellipses that its data give.

    An ellipse is where the policy believes the true parameter θ* to be, at the end of the run. The
    plot marks the estimate and θ* too. For a policy with a loss, it shows the ellipses of both the
    local and the global bonus, made of the same data. `LinUCB` has only one ellipse, and a loss
    with no known bounds on its curvature has only the local one.

    Args:
        policy: An optimistic linear policy, such as `LinUCB` or `ConvexLinUCB`, without `per_arm`.
        env: An environment with two features, whose state holds θ* as `theta`.
        horizon: The number of rounds to play.
        seed: The seed of the run.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Gaussian([0.5, 0.0])
        >>> ax = jb.theory.plot_confidence_sets(jb.LinUCB(), env, horizon=50)
        >>> [line.get_label() for line in ax.lines]
        ['confidence set', 'estimate', 'θ*']

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    checks.instance("policy", policy, Policy, "LinUCB() or ConvexLinUCB(loss)")
    if policy.declaration().radius is None:
        raise TypeError(f"{type(policy).__name__} has no radius, as LinUCB() and Optimism have")
    record = "features", "reward", {"truth": true_theta}
    run = simulate(policy, env, horizon, 1, seed, record=record).isel(policy=0, run=0)
    truth = run["truth"].values[0]
    if truth.shape != (2,):
        raise ValueError(f"ellipses need a theta of shape (2,), got {truth.shape}")
    variants = _variants(policy)

    ax, angles = axes_or_new(ax), np.linspace(0, 2 * np.pi, 201)
    circle, lines = np.stack([np.cos(angles), np.sin(angles)], axis=1), []
    for name, variant in variants.items():
        state = _learn_all(variant, run["features"].values, run["reward"].values)
        radius, fit = variant.declaration().radius, estimate_in(state)
        edge = fit.theta + radius(state) * circle @ np.asarray(fit.metric.root.value)
        lines += ax.plot(*np.asarray(edge).T, label=name)
    lines += ax.plot(*fit.theta, "k.", label="estimate") + ax.plot(*truth, "rx", label="θ*")
    ax.set(xlabel="θ₁", ylabel="θ₂")
    ax.set_aspect("equal", adjustable="datalim")
    plain_legend(ax, lines)
    return ax


def _variants(policy: Policy) -> dict[str, Any]:
    if (inner := next((p for p in layers(policy) if hasattr(p, "bonus")), None)) is None:
        return {"confidence set": policy}
    names = ["local", "global"][: 2 if curvature_bounds(inner.loss, inner.reward_range) else 1]
    return {name: with_field(policy, "bonus", as_setting(name)) for name in names}


@fresh_jit
def _learn_all(policy: Policy, features: Array, rewards: Array) -> Any:
    only_arm = Choice(jnp.int32(0), jnp.zeros(()), jnp.array(True))

    def learn(state: Any, sample: tuple[Array, Array]) -> tuple[Any, None]:
        return policy.learn(state, sample[0][None], only_arm, sample[1]), None

    return lax.scan(learn, policy.start(Spec(1, 2, len(rewards))), (features, rewards))[0]
