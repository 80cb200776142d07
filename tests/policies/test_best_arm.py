"""The policies that find the best arm, against SciPy, plain NumPy and the published figures."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import jaxbandit as jb
from benchmarks import stopping
from jaxbandit._policies.track_and_stop import improved_weights
from jaxbandit.losses import Expectile, Mean
from jaxbandit.risks import CVaR, MeanVariance
from reference import cvar


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def weights_by_root_finding(means):
    best, others = means[0], np.array(means[1:])

    def pooled(x, other):
        return (best + x * other) / (1 + x)

    def draws(y):
        def evidence(x, other):
            return kl(best, pooled(x, other)) + x * kl(other, pooled(x, other)) - y

        return np.array([optimize.brentq(evidence, 0, 1e6, (each,)) for each in others])

    def excess(y):
        return np.sum(kl(best, pooled(draws(y), others)) / kl(others, pooled(draws(y), others))) - 1

    most = kl(best, others.max())
    x = np.append(1, draws(optimize.brentq(excess, 1e-4 * most, 0.99 * most, xtol=1e-15)))
    return x / x.sum()


@jax.jit
def our_weights(means):
    return jax.lax.fori_loop(0, 5, lambda _, w: improved_weights(w, means), 0 * means + 1)


def test_the_weights_are_the_published_ones_and_those_of_a_root_finder():
    published = {
        (0.5, 0.45, 0.43, 0.4): [0.417, 0.390, 0.136, 0.057],
        (0.3, 0.21, 0.2, 0.19, 0.18): [0.336, 0.251, 0.177, 0.132, 0.104],
    }
    for means, expected in published.items():
        np.testing.assert_allclose(our_weights(np.array(means)), expected, atol=1e-3)
    rng = np.random.default_rng(0)
    for scale in (1, 1, 1, 1, 0.1, 0.01):
        means = scale * np.sort(rng.uniform(0.02, 0.98, 4))[::-1]
        np.testing.assert_allclose(our_weights(means), weights_by_root_finding(means), atol=1e-3)


@pytest.mark.parametrize("threshold", ["proved", pytest.param("heuristic", marks=pytest.mark.slow)])
def test_track_and_stop_stops_when_the_likelihood_ratio_first_passes(threshold):
    policy, env = jb.TrackAndStop(0.05, threshold), jb.envs.Bernoulli([0.3, 0.7, 0.5])
    runs = jb.simulate(policy, env, 3000, 5, record=("action", "reward")).isel(policy=0)
    for _, run in runs.groupby("run"):
        run = run.squeeze()
        played = np.eye(3)[run.action[: int(run.rounds)]]
        counts = played.cumsum(axis=0)[2:]
        totals = (played * run.reward.values[: len(played), None]).cumsum(axis=0)[2:]
        means, t = totals / counts, counts.sum(axis=1)
        lead = np.arange(len(t))[:, None], means.argmax(axis=1)[:, None]
        pooled = (totals[lead] + totals) / (counts[lead] + counts)
        ratios = counts[lead] * kl(means[lead], pooled) + counts * kl(means, pooled)
        ratios[lead] = np.inf
        passed = ratios.min(axis=1) > np.log(
            (4 * t if threshold == "proved" else np.log(t) + 1) / 0.05
        )
        assert np.flatnonzero(passed).tolist() == [len(t) - 1]
        assert run.recommended == means[-1].argmax()
        assert (counts.min(axis=1) >= np.sqrt(t) - 3 / 2 - 1).all()


@pytest.mark.validate
@jax.enable_x64(True)
def test_weights_that_are_equal_by_symmetry_tie_in_every_program():
    policy, env = jb.TrackAndStop(0.1, "heuristic"), jb.envs.Bernoulli(stopping.FOUR)
    rounds = jax.jit(lambda key: jb.rollout(policy, env, key, 40_000).rounds)
    alone = [rounds(jax.random.fold_in(jax.random.key(3), run)) for run in range(60)]
    assert jb.simulate(policy, env, 40_000, 60, 3, every=40_000).rounds.values.tolist() == [alone]


@pytest.mark.full_size
def test_track_and_stop_needs_the_published_draws():
    for coins, published, error in [
        (stopping.FOUR, 4052, 84),
        ((0.3, 0.21, 0.2, 0.19, 0.18), 1406, 34),
    ]:
        policy, env = jb.TrackAndStop(0.1, "heuristic"), jb.envs.Bernoulli(coins)
        runs = jb.simulate(policy, env, 10**6, 500, every=10**6)
        draws = runs.rounds.values
        assert abs(draws.mean() - published) < 3 * np.hypot(draws.std() / 500**0.5, error)
        assert (runs.simple_regret > 0).mean() <= 0.1


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.full_size if "expectile" in n else pytest.mark.validate)
        for n in stopping.MEASURES
    ],
)
def test_top_two_finds_the_best_risk_sooner_than_round_robin(name):
    measure = stopping.MEASURES[name]
    policy, env = jb.TopTwo(measure, 0.05), stopping.bold_and_steady(measure, 10)
    runs = jb.simulate(
        {"ours": policy, "even": stopping.RoundRobin(policy)}, env, 10**5, 40, every=10**5
    )
    assert not runs.cut_short.any()
    assert (runs.recommended[0] == (name != "Mean")).mean() >= 0.95
    assert runs.rounds[0].mean() <= 0.7 * runs.rounds[1].mean()


@pytest.mark.validate
@pytest.mark.parametrize("name", stopping.MEASURES)
def test_top_two_keeps_its_promise_where_a_wrong_arm_is_only_just_too_bad(name):
    measure = stopping.MEASURES[name]
    outcomes = np.append(np.linspace(0, 0.89, 9), np.linspace(0.11, 1, 9))
    env = jb.envs.Discrete(outcomes, np.repeat([[1, 0], [1, 0], [0, 1]], 9, axis=1) / 9, measure)
    runs = jb.simulate(jb.TopTwo(measure, 0.2, epsilon=0.1), env, 10**5, 200, every=10**5)
    assert jb.stopping_summary(runs, epsilon=0.1).wrong.item() <= 0.2


@pytest.mark.slow
def test_an_epsilon_lets_equal_arms_finish_and_a_stray_reward_is_a_fault():
    def played(epsilon, bounds=(0, 1)):
        policy = jb.TopTwo(Mean(), 0.01, bounds, epsilon, cells=32)
        return jb.simulate(policy, jb.envs.Bernoulli([0.5, 0.5]), 3000, 8, every=3000)

    assert not played(0.2).cut_short.any()
    with pytest.warns(UserWarning, match="8 of TopTwo"):
        played(0)
    with pytest.warns(RuntimeWarning, match="outside `bounds`"):
        played(0.2, (0, 0.9))


@pytest.mark.slow
def test_halving_keeps_the_better_half_by_all_its_rewards():
    env = jb.envs.Gaussian(np.linspace(0, 0.3, 5), np.linspace(0.5, 1.5, 5))
    runs = jb.simulate(jb.SuccessiveHalving(CVaR(0.3)), env, 200, 6, record=("action", "reward"))
    for arms, rewards, answer in zip(
        runs.action.values[0], runs.reward.values[0], runs.recommended.values[0], strict=True
    ):
        left, begin = list(range(5)), 0
        for _ in range(3):
            each = 200 // (len(left) * 3)
            end = begin + each * len(left)
            assert sorted(arms[begin:end]) == sorted(left * each)
            left.sort(key=lambda arm: -cvar(rewards[:end][arms[:end] == arm], 0.3))
            left, begin = left[: (len(left) + 1) // 2], end
        assert left == [answer]
        assert (arms[begin:] == -1).all()


@pytest.mark.slow
def test_halving_breaks_ties_by_lot_and_ends_in_time_with_batches():
    policy, env = jb.SuccessiveHalving(MeanVariance(1)), jb.envs.Bernoulli(np.ones(4))
    runs = jb.simulate(policy, env, 50, 400, every=50, feedback_every=22)
    assert not runs.cut_short.any()
    np.testing.assert_allclose(np.bincount(runs.recommended[0]) / 400, 0.25, atol=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        jb.TrackAndStop(0.05),
        pytest.param(jb.TopTwo(Expectile(0.3), 0.05), marks=pytest.mark.validate),
        jb.SuccessiveHalving(Mean()),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_an_agent_runs_them_in_batches_and_says_when_they_have_finished(policy, tmp_path):
    rng, rates = np.random.default_rng(0), {"a": 0.2, "b": 0.9, "c": 0.3}
    agent = jb.Agent(policy, list(rates), tmp_path / "log", horizon=100)
    assert agent.recommend() is None
    for _ in range(20):
        if not agent.finished:
            chosen = agent.choose(30)
            assert chosen.arm.nunique() > 1
            agent.learn(chosen.id, rng.random(30) < chosen.arm.map(rates))
    reopened = jb.Agent.open(tmp_path / "log")
    assert (reopened.finished, reopened.recommend()) == (True, "b")
    with pytest.warns(UserWarning, match="has finished"):
        assert set(reopened.choose(120).arm) == {"b"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the policy has finished")
def test_a_removed_arm_leaves_the_contest():
    agent = jb.Agent(jb.TrackAndStop(0.05), [*"abc"])
    for removed, answer in [("a", "b"), ("b", "c")]:
        chosen = agent.choose(1)
        agent.remove_arm(removed)
        chosen = pd.concat([chosen, agent.choose(60)])
        agent.learn(chosen.id, chosen.arm == "b")
        assert (agent.finished, agent.recommend()) == (True, answer)


@pytest.mark.slow
def test_halving_waits_for_every_arm_when_rewards_come_sorted():
    agent = jb.Agent(jb.SuccessiveHalving(Mean()), [*"abc"], horizon=100)
    rows = pd.DataFrame(
        {"arm": np.repeat([*"abc"], [110, 30, 30]), "y": np.repeat([0, 1, 0.4], [110, 30, 30])}
    )
    for part, finished in [(rows[:140], False), (rows[140:], True)]:
        agent.learn_from(part, arm="arm", reward="y")
        assert (agent.finished, agent.recommend()) == (finished, "b")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jb.TrackAndStop(1.0), "delta must be strictly between"),
        (lambda: jb.TrackAndStop(0.1, "loose"), "threshold must be one of"),
        (lambda: jb.TopTwo(Mean(), 0.0), "delta must be strictly between"),
        (lambda: jb.TopTwo(MeanVariance(1), 0.1), "no confidence sequence"),
        (lambda: jb.TopTwo(Mean(), 0.1, (1, 0)), "bounds"),
        (lambda: jb.TopTwo(Mean(), 0.1, epsilon=-1), "epsilon"),
        (lambda: jb.SuccessiveHalving(Mean()).start(jb.Spec(5, 5, 14)), "horizon of 15"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.validate
def test_the_published_experiments():
    found = jb.experiments.reproduce("exploration").table
    regret, best = (found.loc[name] for name in ("regret a unit", "finds the best"))
    np.testing.assert_allclose(regret.ours, regret.published, atol=0.002)
    assert best.ours["exploration"] >= best.ours["Thompson"] - 2 * np.hypot(*best.error[:2])
    policy = jb.TopTwo(jb.risks.Quantile(0.1), 0.05, (0, 1.05), 0.025)
    assert (
        jb.simulate(policy, stopping.shifted_uniforms(0.1), 10**5, 100, every=10**5).rounds.mean()
        < 9000
    )
