import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

import jaxbandit as jb
import reference
from jaxbandit import theory
from jaxbandit.losses import Expectile, Mean

pytestmark = pytest.mark.usefixtures("x64")
LOSS = Expectile(0.25)
# ∂ℒ is M-Lipschitz in Gaussian noise of scale s, so it is Ms-sub-Gaussian. With s = 0.5,
# m = 0.5 and M = 1.5, the global bonus needs σ√M ≥ Ms, and the martingale σ√m ≥ Ms.
VALID = {
    "linucb": (jb.LinUCB(sigma=0.5, delta=0.1), Mean()),
    "global": (jb.ConvexLinUCB(LOSS, sigma=0.75 / 0.5**0.5, delta=0.1, bonus="global"), LOSS),
}


@pytest.mark.parametrize(("policy", "loss"), VALID.values(), ids=VALID)
@pytest.mark.slow
def test_a_valid_sigma_keeps_every_statement_and_a_tiny_one_does_not(policy, loss):
    env = jb.envs.random_linear(loss, dim=3, arms=5, noise_scale=0.5)
    policy = dataclasses.replace(policy, reg=0.05)
    report = theory.diagnose(policy, env, 300, 100)
    assert report.covered.mean() >= 0.9
    assert report.martingale_holds.mean() >= 0.9
    assert (report.potential <= report.potential_bound).all()
    assert (report.regret <= theory.linear_bound(policy, arms=5, dim=3)(report.t)).all()
    overconfident = theory.diagnose(dataclasses.replace(policy, sigma=0.01), env, 300, 100)
    assert overconfident.covered.mean() < 0.2
    assert overconfident.martingale_holds.mean() < 0.2


@pytest.mark.parametrize("per_arm", [False, True])
@pytest.mark.slow
def test_diagnostics_equal_their_definitions(per_arm):
    loss, env = reference.Expectile(0.1), jb.envs.linear_expectile()
    policy = jb.ConvexLinUCB(Expectile(0.1), reg=0.3, sigma=0.2, warmup=9, per_arm=per_arm)
    last = theory.diagnose(policy, env, 60, 1).isel(run=0, t=-1, checkpoint=-1)
    run = jb.simulate(policy, env, 60, 1, record=("features", "reward", "action")).squeeze()
    X, y, truth = run.features.values, run.reward.values, env.theta
    if per_arm:
        X, truth = (
            np.hstack([X * (run.action.values == k)[:, None] for k in (0, 1)]),
            np.tile(truth, 2),
        )
    theta, eye = reference.fit(loss, X, y, 0.3), np.eye(len(truth))

    def H(theta):
        return (X.T * loss.curvature(y - X @ theta)) @ X

    error, S = theta - truth, X.T @ loss.slope(y - X @ truth)
    average = np.mean([H(truth + u * error) for u in (np.arange(4000) + 0.5) / 4000], axis=0)
    expected = {
        "distance": np.sqrt(error @ (H(theta) + 9 * 0.3 * eye) @ error),
        "martingale": S @ np.linalg.solve(H(truth) + 0.3 * eye, S),
        "martingale_bound": 0.04 * np.log(400 * np.linalg.det(H(truth) / 0.3 + eye)),
        "potential": sum(
            x @ np.linalg.solve(X[:t].T @ X[:t] + 0.3 * eye, x) for t, x in enumerate(X)
        ),
        "potential_bound": len(eye) * (1 / 0.3 + np.log(1 + 60 / (0.3 * len(eye)))),
        "kappa": max(
            np.linalg.eigvals(np.linalg.solve(average, H(end))).real.max() for end in (theta, truth)
        ),
    }
    for name, value in expected.items():
        assert last[name].item() == pytest.approx(value, rel=1e-3 if name == "kappa" else 1e-7), (
            name
        )


def test_the_least_kappa_is_one_for_the_mean_and_unknown_before_the_actions_span():
    kappa = theory.diagnose(jb.LinUCB(warmup=1), jb.envs.Gaussian([0, 1]), 50, 2).kappa
    assert kappa.sel(checkpoint=1).isnull().all()
    np.testing.assert_allclose(kappa.sel(checkpoint=slice(2, None)), 1, rtol=1e-6)


def test_bounds_equal_values_worked_out_by_hand():
    assert theory.ucb_pulls_bound(gaps=[0, 0.5], horizon=100).tolist() == pytest.approx(
        [np.inf, 295.731], 1e-5
    )
    assert theory.ucb_bound(gaps=[0, 0.5], horizon=100)(100) == pytest.approx(151.865, 1e-5)
    assert theory.ucb_bound(arms=2, horizon=100)(100) == pytest.approx(248.788, 1e-5)
    assert theory.exp3_bound(arms=2, horizon=100)(100) == pytest.approx(16.6511, 1e-5)
    assert theory.tsallis_inf_bound(arms=4)(100) == 81
    # With d = 1 and t = e − 1, the gain is 1, B = 2, and β = √(1 + 8) + 1.
    policy, t = jb.LinUCB(delta=np.exp(-4)), np.e - 1
    assert theory.linear_bound(policy, arms=2, dim=1)(t) == pytest.approx(8 * np.sqrt(2 * t))
    assert theory.linear_bound(policy, arms=2, dim=1, gap=0.5)(t) == pytest.approx(256)


def test_bounds_are_refused_where_they_do_not_hold():
    with pytest.raises(ValueError, match='bonus="global"'):
        theory.linear_bound(jb.ConvexLinUCB(LOSS), arms=2, dim=2)
    with pytest.raises(ValueError, match="least of the gaps"):
        theory.ucb_bound(gaps=[0.1, 0.2], horizon=10)
    with pytest.raises(ValueError, match="no `theta`"):
        theory.diagnose(jb.LinUCB(), jb.envs.Adversarial(np.ones((5, 2))), 5, 1)


def test_plot_regret_overlays_bounds_and_can_show_the_mean():
    results = jb.simulate(jb.Exp3(), jb.envs.Bernoulli([0.2, 0.8]), 50, 9)
    bound = theory.exp3_bound(arms=2, horizon=50)
    ax = jb.plot_regret(results, Figure().subplots(), bounds={"bound": bound}, centre="mean")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), results.regret[0].mean("run"))
    np.testing.assert_allclose(ax.lines[1].get_ydata(), bound(np.arange(1, 51)))


@pytest.mark.slow
def test_the_ellipses_are_the_edges_of_the_confidence_sets():
    env = jb.envs.random_linear(LOSS, dim=2, arms=3, noise_scale=0.5)
    policy = VALID["global"][0]
    ax = theory.plot_confidence_sets(policy, env, 80, ax=Figure().subplots())
    local, edge, centre, truth = (line.get_xydata() for line in ax.lines)
    X = jb.simulate(policy, env, 80, 1, record="features").features.values[0, 0]
    A = X.T @ X + 2 * np.eye(2)
    radius = policy.sigma * 1.5**0.5 / 0.5 * np.sqrt(np.log(100 * np.linalg.det(A / 2))) + 2**0.5
    np.testing.assert_allclose(np.sum((edge - centre) @ A * (edge - centre), axis=1), radius**2)
    assert Path(local).contains_point(truth[0])
    assert not np.allclose(local, edge)
