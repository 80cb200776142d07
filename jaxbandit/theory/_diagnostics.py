"""Checking the steps of the linear policies' analysis on simulated runs."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
import xarray as xr
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.edits import fresh_jit
from jaxbandit._core.pytrees import children, nodes_of
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._policies.asking import layers
from jaxbandit._policies.base import Policy
from jaxbandit._study.simulate import simulate
from jaxbandit.envs import Env
from jaxbandit.estimators import Estimate, Estimator
from jaxbandit.losses import Loss
from jaxbandit.theory._bounds import potential_bound

_CHECKPOINTS = 24
_FORGETTING = "discount", "window"


class _Model(NamedTuple):
    loss: Loss
    reg: float
    sigma: float
    delta: float


def diagnose(
    policy: Policy,
    env: Env,
    horizon: int,
    runs: int,
    seed: int = 0,
    *,
    sigma: float | None = None,
    delta: float | None = None,
) -> xr.Dataset:
    """Measure each step of a linear policy's regret proof, on simulated runs.

    Use it to see whether a confidence set holds the true parameter θ*, or how much slack each
    inequality has. It plays the same runs that `simulate` would. Memory grows as runs × horizon ×
    d, for d features.

    Below, θ̄ is the policy's estimate, α its `reg`, and x the played action. ∂ℒ and ∂²ℒ are the
    slope and the curvature of its loss at θ*, and sums are over the rounds so far::

        V = Σ x xᵀ + αI,   without the current round
        H = Σ ∂²ℒ x xᵀ + αI
        g = 2 log(1/δ) + log det H − d log α

    Args:
        policy: A linear policy that does not forget. It can be your own, if it has one estimator
            among its fields and that estimator's state in its state. Without an estimator, it needs
            the fields `loss` and `reg`, and a state with a `theta`.
        env: An environment whose state has a `theta`, which is θ* for the policy's loss.
        horizon: The number of rounds in a run.
        runs: The number of runs.
        seed: The seed of the runs.
        sigma: The σ of the martingale's bound. By default the policy's `sigma`, or else 1.
        delta: The probability δ with which that bound may fail. By default the policy's `delta`, or
            else 0.05.

    Returns:
        An xarray dataset. These variables have a value for each `run` and round `t`.

        - `regret` is the regret so far.
        - `distance` is ‖θ̄ − θ*‖ in the norm of the state's `metric`, if it has one.
        - `radius` is that of the confidence set, if the policy has a method `radius(state)`.
        - `martingale` is ‖Σ ∂ℒ x‖² in the norm of H⁻¹, and `martingale_bound` is σ²g.
        - `potential` is Σ ‖x‖² in the norm of V⁻¹, and `potential_bound` is its bound.

        These have one for each `run`, which is true if the inequality held in every round.

        - `covered` is for `distance` ≤ `radius`, if there are both.
        - `martingale_holds` is for `martingale` ≤ `martingale_bound`.

        `kappa` has one for each `run` and `checkpoint`, which is one of up to 24 rounds. It is the
        least κ such that κ times the loss's average Hessian between θ̄ and θ* is at least its
        Hessian at either end. It is NaN until the actions span the space.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Gaussian([0.5, 0.0])
        >>> report = jb.theory.diagnose(jb.LinUCB(), env, horizon=50, runs=2)
        >>> report["covered"].dims, report["distance"].dims
        (('run',), ('run', 't'))
        >>> bool((report["potential"] <= report["potential_bound"]).all())
        True

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    model = _model(policy, sigma, delta)
    probes = {"theta": _theta, "truth": true_theta, "distance": _distance}
    if policy.declaration().radius is not None:
        probes["radius"] = _Radius(policy)
    record = "action", "reward", "features", probes
    played = simulate(policy, env, horizon, runs, seed, record=record).isel(policy=0, drop=True)
    checkpoints = np.unique(np.geomspace(1, horizon, _CHECKPOINTS).round().astype(int))
    measured = [_measure(model, played.isel(run=run), checkpoints) for run in range(runs)]

    # A distance of −1 stands for a state with no metric.
    played = played.drop_vars(["distance"] if (played["distance"] < 0).all() else [])
    kept = [name for name in ("regret", "distance", "radius") if name in played]
    report = played[kept].assign_coords(checkpoint=checkpoints)
    for name in measured[0]:
        dims = "run", "checkpoint" if name == "kappa" else "t"
        report[name] = dims, np.stack([run[name] for run in measured])
    if len(kept) == 3:
        report["covered"] = (report["distance"] <= report["radius"]).all("t")
    report["martingale_holds"] = (report["martingale"] <= report["martingale_bound"]).all("t")
    return report


def _model(policy: Any, sigma: float | None, delta: float | None) -> _Model:
    checks.instance("policy", policy, Policy, "LinUCB() or ConvexLinUCB(loss)")
    estimators = nodes_of(Estimator, policy.declaration().estimators)
    source = estimators[0] if len(estimators) == 1 else policy
    if not (hasattr(source, "loss") and hasattr(source, "reg")):
        raise TypeError(
            f"{type(policy).__name__} is no linear policy: it needs one field from "
            "jaxbandit.estimators, or the fields loss and reg"
        )
    if any(getattr(each, name, None) is not None for each in estimators for name in _FORGETTING):
        raise ValueError("this analysis is of a fixed θ*, so leave out discount and window")
    # A wrapper such as Softmax has its policy's.
    holders = [*layers(policy), *nodes_of(Policy, children(policy))]

    def setting(name: str, given: float | None, default: float) -> float:
        own = next((getattr(each, name) for each in holders if hasattr(each, name)), default)
        return float(own if given is None else given)

    model = _Model(
        source.loss, float(source.reg), setting("sigma", sigma, 1), setting("delta", delta, 0.05)
    )
    checks.non_negative("sigma", model.sigma)
    checks.open_unit_interval("delta", model.delta)
    return model


def estimate_in(state: Any) -> Any:
    found = [state] if hasattr(state, "theta") else nodes_of(Estimate, state)
    if len(found) != 1:
        raise ValueError("the policy's state must have a `theta`, or hold one estimator's state")
    if np.ndim(getattr(found[0], "rejected", False)):
        raise ValueError("the policy's state holds a batch of estimates, and this needs just one")
    return found[0]


def true_theta(state: Any, env_state: Any) -> Array:
    """θ*, in the shape of the policy's estimate."""
    parts = jax.tree.leaves(env_state, is_leaf=lambda part: hasattr(part, "theta"))
    env_state, *others = [part for part in parts if hasattr(part, "theta")] or [None]
    if env_state is None or others:  # A wrapper may keep it in a state of its own.
        raise ValueError("this needs θ*, but the environment's state has no `theta`")
    estimate = estimate_in(state).theta
    if env_state.theta.ndim > estimate.ndim:
        raise ValueError("θ* differs between arms, so the policy needs per_arm=True")
    if env_state.theta.shape[-1] != estimate.shape[-1]:
        raise ValueError(f"θ* has shape {env_state.theta.shape}, but the estimate {estimate.shape}")
    return jnp.broadcast_to(env_state.theta, estimate.shape)


def _theta(state: Any, env_state: Any) -> Array:
    return estimate_in(state).theta


def _distance(state: Any, env_state: Any) -> Array:
    estimate = estimate_in(state)
    if not isinstance(getattr(estimate, "metric", None), AnyMetric):
        return jnp.array(-1.0)
    error = estimate.theta - true_theta(state, env_state)
    root = estimate.metric.root.value
    return jnp.linalg.norm(jnp.linalg.solve(root.mT, error[..., None]).ravel())


class _Radius(eqx.Module):
    policy: Any

    def __call__(self, state: Any, env_state: Any) -> Array:
        return self.policy.declaration().radius(state)


def _measure(model: _Model, run: xr.Dataset, checkpoints: np.ndarray) -> dict[str, np.ndarray]:
    """In float64, with a per-arm model written out as a shared one."""
    x, y, theta, truth = (
        run[name].values.astype(float) for name in ("features", "reward", "theta", "truth")
    )
    if theta.ndim == 3:
        x = np.eye(theta.shape[1])[run["action"].values, :, None] * x[:, None, :]
    x, theta, truth = (array.reshape(len(y), -1) for array in (x, theta, truth))
    (loss, reg, sigma, delta), dim = model, x.shape[1]
    slope, curvature = _derivatives(loss, y, x @ truth[0])

    outer = x[:, :, None] * x[:, None, :]
    hessians = np.cumsum(curvature[:, None, None] * outer, axis=0) + reg * np.eye(dim)
    gains = np.linalg.slogdet(hessians / reg)[1]
    designs_before = np.cumsum(outer, axis=0) - outer + reg * np.eye(dim)
    rounds, longest = np.arange(1, len(y) + 1), np.linalg.norm(x, axis=1).max()
    return {
        "martingale": _squared_dual_norms(hessians, np.cumsum(slope[:, None] * x, axis=0)),
        "martingale_bound": sigma**2 * (gains - 2 * np.log(delta)),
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


@fresh_jit
def _slope_and_curvature(loss: Loss, y: Array, xi: Array) -> Array:
    return jnp.stack([loss.slope(y, xi), loss.curvature(y, xi)])


def _squared_dual_norms(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.sum(vectors * np.linalg.solve(matrices, vectors[..., None])[..., 0], axis=-1)
