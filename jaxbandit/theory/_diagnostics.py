"""Checking the steps of the linear policies' analysis on simulated runs."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import xarray as xr
from jax import Array

from jaxbandit._core import checks
from jaxbandit._policies.linear import LinearPolicy, LinearState
from jaxbandit._study.simulate import simulate
from jaxbandit.envs import Env
from jaxbandit.losses import Loss, Mean
from jaxbandit.theory._bounds import potential_bound

_CHECKPOINTS = 24


def diagnose(policy: LinearPolicy, env: Env, horizon: int, runs: int, seed: int = 0) -> xr.Dataset:
    """Play the runs that `simulate` would, and measure each step of the analysis on them.

    The environment's state must have a `theta`, which is θ* for the policy's loss. The policy's
    `sigma`, `reg` and `delta` are the σ, α and δ below. Memory grows as runs × horizon × d.

    Returns:
        Over (run, t): the `regret`;
        `distance`, ‖θ̄ − θ*‖ in the norm of the confidence set, and the set's `radius`;
        `martingale`, ‖Σ ∂ℒ x‖² in the norm of H^α(θ*)⁻¹, and `martingale_bound`, σ² g(H^α(θ*));
        `potential`, Σ ‖x‖² in the norm of (V^α)⁻¹, and `potential_bound`.
        Over runs: `covered` and `martingale_holds`, true if the inequality held at every t.
        Over (run, checkpoint): `kappa`, the least κ that transports the local metric between θ̄
        and θ* at that round, or NaN before the actions span the space.
    """
    check_linear(policy)
    probes = {"theta": _theta, "truth": true_theta, "distance": _distance}
    record = "action", "reward", "features", probes, {"radius": _Radius(policy)}
    played = simulate(policy, env, horizon, runs, seed, record=record).isel(policy=0, drop=True)
    checkpoints = np.unique(np.geomspace(1, horizon, _CHECKPOINTS).round().astype(int))
    measured = [_measure(policy, played.isel(run=run), checkpoints) for run in range(runs)]

    report = played[["regret", "distance", "radius"]].assign_coords(checkpoint=checkpoints)
    for name in measured[0]:
        dims = "run", "checkpoint" if name == "kappa" else "t"
        report[name] = dims, np.stack([run[name] for run in measured])
    report["covered"] = (report["distance"] <= report["radius"]).all("t")
    report["martingale_holds"] = (report["martingale"] <= report["martingale_bound"]).all("t")
    return report


def check_linear(policy: Any) -> None:
    checks.instance("policy", policy, LinearPolicy, "LinUCB() or ConvexLinUCB(loss)")


def true_theta(state: LinearState, env_state: Any) -> Array:
    """θ*, in the shape of the policy's estimate."""
    if not hasattr(env_state, "theta"):
        raise ValueError("this needs θ*, but the environment's state has no `theta`")
    if env_state.theta.ndim > state.theta.ndim:
        raise ValueError("θ* differs between arms, so the policy needs per_arm=True")
    return jnp.broadcast_to(env_state.theta, state.theta.shape)


def _theta(state: LinearState, env_state: Any) -> Array:
    return state.theta


def _distance(state: LinearState, env_state: Any) -> Array:
    error = state.theta - true_theta(state, env_state)
    return jnp.linalg.norm(jnp.linalg.solve(state.metric.root.value.mT, error[..., None]).ravel())


class _Radius(eqx.Module):
    policy: LinearPolicy

    def __call__(self, state: LinearState, env_state: Any) -> Array:
        return self.policy.radius(state)


def _measure(
    policy: LinearPolicy, run: xr.Dataset, checkpoints: np.ndarray
) -> dict[str, np.ndarray]:
    """In float64, with a per-arm model written out as a shared one."""
    x, y, theta, truth = (
        run[name].values.astype(float) for name in ("features", "reward", "theta", "truth")
    )
    if policy.per_arm:
        x = np.eye(theta.shape[1])[run["action"].values, :, None] * x[:, None, :]
    x, theta, truth = (array.reshape(len(y), -1) for array in (x, theta, truth))
    loss, reg, dim = getattr(policy, "loss", Mean()), float(policy.reg), x.shape[1]
    slope, curvature = _derivatives(loss, y, x @ truth[0])

    outer = x[:, :, None] * x[:, None, :]
    hessians = np.cumsum(curvature[:, None, None] * outer, axis=0) + reg * np.eye(dim)
    gains = np.linalg.slogdet(hessians / reg)[1]
    designs_before = np.cumsum(outer, axis=0) - outer + reg * np.eye(dim)
    rounds, longest = np.arange(1, len(y) + 1), np.linalg.norm(x, axis=1).max()
    return {
        "martingale": _squared_dual_norms(hessians, np.cumsum(slope[:, None] * x, axis=0)),
        "martingale_bound": float(policy.sigma) ** 2 * (gains - 2 * np.log(float(policy.delta))),
        "potential": np.cumsum(_squared_dual_norms(designs_before, x)),
        "potential_bound": potential_bound(rounds, dim, reg, longest),
        "kappa": np.array(
            [least_kappa(loss, x, y, theta[t - 1], truth[0], t) for t in checkpoints]
        ),
    }


def least_kappa(
    loss: Loss, x: np.ndarray, y: np.ndarray, theta: np.ndarray, truth: np.ndarray, t: int
) -> float:
    """The least κ with κH̄ ⪰ H at both ends of the segment from θ to θ*, where H̄ is H's average."""
    if np.linalg.matrix_rank(x[:t]) < x.shape[1]:
        return np.nan
    ends = np.stack([x @ theta, x @ truth])
    slopes, curvatures = _derivatives(loss, y, ends)
    # The average of ∂²ℒ along a segment is the secant of ∂ℒ.
    length = ends[1] - ends[0]
    apart = np.abs(length) > 1e-7 * (np.abs(y) + np.abs(ends[0]))
    average = np.divide(slopes[1] - slopes[0], length, out=curvatures.mean(axis=0), where=apart)
    basis = np.linalg.qr(x[:t])[0]  # The eigenvalues are the same, and better conditioned.
    mean, *at_ends = ((basis.T * weights[:t]) @ basis for weights in (average, *curvatures))
    return max(scipy.linalg.eigvalsh(hessian, mean)[-1] for hessian in at_ends)


def _derivatives(loss: Loss, y: np.ndarray, xi: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(_slope_and_curvature(loss, y, xi))


@jax.jit
def _slope_and_curvature(loss: Loss, y: Array, xi: Array) -> Array:
    return jnp.stack([loss.slope(y, xi), loss.curvature(y, xi)])


def _squared_dual_norms(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.sum(vectors * np.linalg.solve(matrices, vectors[..., None])[..., 0], axis=-1)
