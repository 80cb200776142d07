"""The theorems on seeded runs, with margins that a wrong algorithm would miss."""

import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import theory

pytestmark = pytest.mark.slow
HORIZONS = 10**3, 10**4, 10**5


def mean_regret(policy, env, horizon, runs=100):
    return jb.simulate(policy, env, horizon, runs, every=horizon).regret.mean().item()


def with_gap(gap):
    return jb.envs.Bernoulli([0.5 + gap / 2, 0.5 - gap / 2])


def test_explore_then_commit_pays_t_to_the_two_thirds_on_its_worst_gap(fewer):
    gaps, worst = np.geomspace(0.003, 1, 9), []
    for horizon in HORIZONS:
        regrets = [
            mean_regret(jb.ExploreThenCommit(), with_gap(gap), horizon, 30 // fewer) for gap in gaps
        ]
        bounds = [
            theory.explore_then_commit_bound(gaps=[0, g], horizon=horizon)(horizon) for g in gaps
        ]
        assert np.all(regrets <= np.array(bounds) * (1 + 1e-6))
        worst.append(max(regrets))
    assert 0.62 <= np.polyfit(np.log(HORIZONS), np.log(worst), 1)[0] <= 0.76


def test_explore_then_commit_commits_to_the_right_arm():
    env = jb.envs.Bernoulli([0.4, 0.6])
    results = jb.simulate(jb.ExploreThenCommit(), env, 10**4, 200, every=2000, record="action")
    assert (results.action == 1).all()


def test_ucb_keeps_its_bounds(fewer):
    gaps, horizon = np.array([0.2, 0, 0.4, 0.6]), 20_000
    results = jb.simulate(
        jb.UCB(), jb.envs.Bernoulli(0.8 - gaps), horizon, 100 // fewer, record="action"
    )
    pulls = np.array([np.bincount(actions) for actions in results.action.values[0]])
    assert (pulls <= theory.ucb_pulls_bound(gaps=gaps, horizon=horizon)).all()
    # A UCB that did not explore would keep those bounds in most runs too.
    assert (pulls[:, gaps > 0] > np.log(horizon) / gaps[gaps > 0] ** 2).all()
    regret = results.regret.mean("run").values[0]
    for bound in (
        theory.ucb_bound(gaps=gaps, horizon=horizon),
        theory.ucb_bound(arms=4, horizon=horizon),
    ):
        assert (regret <= bound(results.t.values)).all()


def test_a_table_built_against_ucb_spares_the_randomised_policies():
    horizon = 4000
    env = jb.envs.against_ucb(horizon)
    assert mean_regret(jb.UCB(), env, horizon, 3) > horizon / 2
    assert mean_regret(jb.Exp3(), env, horizon) < theory.exp3_bound(arms=2, horizon=horizon)(
        horizon
    )
    assert mean_regret(jb.TsallisINF(), env, horizon) < theory.tsallis_inf_bound(arms=2)(horizon)


def test_tsallis_inf_is_logarithmic_on_stochastic_arms_where_exp3_is_not(fewer):
    tsallis, exp3 = (
        np.array(
            [
                mean_regret(kind(), with_gap(0.5), horizon, 100 // min(fewer, 5))
                for horizon in HORIZONS
            ]
        )
        for kind in (jb.TsallisINF, jb.Exp3)
    )
    # Each tenfold horizon adds about the same, where √T would add 3.2 times as much.
    first, second = np.diff(tsallis)
    assert second < 1.7 * first
    assert (tsallis < exp3 / 1.5).all()
    np.testing.assert_allclose([tsallis, exp3], [[15, 23, 31], [31, 92, 274]], rtol=0.2)


def test_tsallis_inf_is_not_fooled_by_switching_means():
    env = jb.envs.StochasticallyConstrained([0, 0.125])
    assert mean_regret(jb.TsallisINF(), env, 10**4) < mean_regret(jb.Exp3(), env, 10**4)


def test_tsallis_inf_grows_gently_with_corruption(fewer):
    budgets, horizon = np.array([0, 25, 100, 400, 1600]), 10**4

    def regrets(policy, judged_on):
        envs = [jb.envs.Corrupted([0.75, 0.25], c, judged_on=judged_on) for c in budgets]
        return np.array([mean_regret(policy, env, horizon, 100 // fewer) for env in envs])

    # The theorem's U + √(CU), with the uncorrupted regret as U.
    altered = regrets(jb.TsallisINF(), "rewards")
    assert (altered <= altered[0] + np.sqrt(budgets * altered[0])).all()
    # In true gaps it pays under one unit for each of C, where a policy that commits never recovers.
    true = regrets(jb.TsallisINF(), "means")
    assert (np.diff(true) > 0).all()
    assert (true <= true[0] + budgets).all()
    assert regrets(jb.ExploreThenCommit(), "means")[-1] > 3 * true[-1]


def test_optimism_pays_more_as_the_third_action_nears_the_best(fewer):
    policy = jb.LinUCB(sigma=0.1)
    regrets = [
        mean_regret(policy, jb.envs.optimism_trap(e), 10**5, 20 // min(fewer, 5))
        for e in (0.2, 0.1, 0.05)
    ]
    np.testing.assert_allclose(regrets, [9, 15, 27], rtol=0.2)
