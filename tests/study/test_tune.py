"""What `tune` returns, and what it says of it."""

import jax
import optax
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit.experiments._networks import OnCounts, Recurrent, TossOrNot

KEY, COINS = jax.random.key(0), jb.envs.Bernoulli([0.6, 0.4])
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


def by_mean(mean):
    return jb.Uniform(), jb.envs.Bernoulli([mean, mean])


@pytest.mark.parametrize(("adversary", "end"), [(False, 0.8), (True, 0.2)])
def test_reward_is_raised_unless_by_an_adversary(adversary, end):
    goal = {"of": "reward", "adversary": adversary, "bounds": {"mean": (0.2, 0.8)}}
    with pytest.warns(UserWarning, match="mean is stuck"):
        tuned = jb.tune(by_mean, {"mean": 0.5}, KEY, 4, 256, 40, **goal)
    mean = tuned.params["mean"]
    assert mean == pytest.approx(end, abs=0.03)
    assert list(tuned.curve) == ["reward", "mean"]
    assert tuned.error == pytest.approx(stats.binom(4, mean).std() / 1024**0.5, rel=0.15)
    assert abs(tuned.value - 4 * mean) < 3 * tuned.error
    assert tuned.held_out.index.tolist() == list(range(0, 41, 4))
    assert tuned.signal > 0.9


def test_a_late_collapse_is_reported_and_not_returned():
    turning = optax.sgd(lambda step: jax.numpy.where(step < 10, 0.2, -0.5))
    with pytest.warns(UserWarning, match="went astray.*step 10,"):
        tuned = jb.tune(
            by_mean, {"mean": 0.5}, KEY, 4, 256, 20, turning, {"mean": (0, 1)}, of="reward"
        )
    assert tuned.params["mean"] == pytest.approx(tuned.curve["mean"].max())


def test_a_gradient_that_is_mostly_noise_is_reported():
    def build(w):  # The arms are equal, so w has no effect on the reward.
        return jb.SoftElim(w), jb.envs.Bernoulli([0.5, 0.5])

    with pytest.warns(UserWarning, match="mostly noise"):
        assert jb.tune(build, {"w": 1.0}, KEY, 8, 64, 5, of="reward").signal < 0.5


def uniform_pair(key):
    return jax.random.uniform(key, (2,))


UNKNOWN, KNOWN = (jb.theory.bayes_optimum([0.5, coin], 1).env for coin in ((1, 1), (6e9, 4e9)))
GOALS = {  # How to start, the problem, its horizon, the runs of a step, the risk and the target.
    "gru": (Recurrent.new, jb.envs.Bernoulli(uniform_pair), 60, 256, None, 2.28),
    "counts": (OnCounts.new, jb.envs.Bernoulli(uniform_pair), 60, 1024, None, 1.52),
    "soft_elim": (lambda _: 1.0, COINS, 200, 1024, None, 4.85),
    "entropic": (TossOrNot.new, UNKNOWN, 60, 1024, jb.losses.Entropic(-0.3), 30.65),
    "cvar": (TossOrNot.new, KNOWN, 60, 1024, jb.risks.CVaR(0.1), 30.40),
}


@pytest.mark.full_size
@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=() if (name, seed) == ("gru", 0) else pytest.mark.validate)
        for name in GOALS
        for seed in range(5)
    ],
)
def test_the_default_optimiser_comes_near_the_optimum(name, seed):
    new, env, horizon, runs, risk, target = GOALS[name]
    goal = {"of": "reward", "risk": risk} if risk else {}
    start, training, fresh = jax.random.split(jax.random.key(seed), 3)
    build = (lambda w: (jb.SoftElim(w), env)) if name == "soft_elim" else (lambda it: (it, env))
    tuned = jb.tune(build, new(start), training, horizon, runs, 300, **goal)
    value = float(jb.objective(tuned.policy, env, fresh, horizon, 100_000, **goal))
    print(f"{name}, seed {seed}: {value:.3f}")
    assert value >= target if risk else value <= target
    assert abs(tuned.value - value) < 4 * tuned.error


def test_a_whole_policy_keeps_its_range_of_rewards():
    tuned = jb.tune(lambda it: (it, COINS), jb.SoftElim(2.0), KEY, 30, 256, 8)
    assert tuned.policy.reward_range.tolist() == [0, 1]
    assert tuned.policy.w < 1
