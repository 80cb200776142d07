"""The agent: its probabilities, its refusals, and its log through crashes."""

import contextlib
import gc
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from helpers import EXPECTILE, ROOT, quick_only
from jaxbandit._agent.recipe import built, recipe_of
from jaxbandit.losses import Mean
from jaxbandit.risks import CVaR

ARMS = ["a", "b", "c"]
POLICIES = {
    "ucb": jb.UCB(exploration=0.2),
    "exp3": jb.Exp3(),
    "beta": jb.BetaThompson(prior=(1, 2)),
    "dirichlet": jb.DirichletThompson(CVaR(0.5), support=np.arange(5) / 4),
    "ogd": jb.LinUCBOGD(EXPECTILE, sigma=0.05, kappa=1, projection=jb.projections.Ball(3)),
    "softmax": jb.Softmax(jb.ConvexLinUCB(EXPECTILE, sigma=0.05, bonus="global"), 0.05),
    "auto": jb.AutoBandit(EXPECTILE),
}


def season(agent, rng, size=20, **context):
    """Its rewards come in another order, and a tenth of them never."""
    came = agent.choose(size, context or None).sample(frac=0.9, random_state=rng)
    means = came.arm.map({"a": 0.1, "b": 0.8, "c": 0.2, "d": 0.3})
    agent.learn(came.id, rng.binomial(4, means) / 4)


def without_times(log):
    return log.drop(columns="chosen_at")


@pytest.mark.parametrize("name", quick_only(POLICIES, "exp3", validate=["ucb", "beta", "softmax"]))
def test_it_learns_and_goes_on_from_its_file_as_if_unbroken(name, tmp_path):
    def play(agent, reopened):
        rng = np.random.default_rng(0)
        for number in range(14):
            if number == 3:
                agent.add_arm("d")
            if number == 5:
                agent.remove_arm("a")
            season(agent := reopened(agent), rng)
        return agent.log

    policy, path = POLICIES[name], tmp_path / "log.db"
    unbroken = play(jb.Agent(policy, ARMS, horizon=300), lambda agent: agent)
    broken = play(jb.Agent(policy, ARMS, path, horizon=300), lambda _: jb.Agent.open(path))
    pd.testing.assert_frame_equal(without_times(broken), without_times(unbroken))
    assert (unbroken.arm[200:] == "b").mean() > 0.6
    assert "d" not in set(unbroken.arm[:60])
    assert "d" in set(unbroken.arm[60:])
    assert "a" not in set(unbroken.arm[100:])


def test_it_scores_as_numpy_does_and_outlives_its_horizon():
    agent, rng = jb.Agent(jb.UCB(exploration=0.5), ARMS, horizon=16), np.random.default_rng(0)
    totals, pulls = np.zeros(3), np.zeros(3)
    for t in range(32):
        chosen = agent.choose().iloc[0]
        scores = totals / np.maximum(pulls, 1) + 0.5 * np.sqrt(
            np.log(16 if t < 16 else 32) / np.maximum(pulls, 1)
        )
        arm = t if t < 3 else scores.argmax()
        assert chosen.tolist() == [t, ARMS[arm], 1]
        agent.learn(chosen.id, reward := rng.random())
        totals[arm], pulls[arm] = totals[arm] + reward, pulls[arm] + 1
    np.testing.assert_allclose(agent.estimates()[["n", "mean"]], np.c_[pulls, totals / pulls])


@pytest.mark.slow
def test_an_estimated_probability_is_the_true_one():
    agent = jb.Agent(jb.BetaThompson(), ["a", "b"])
    agent.learn_from(pd.DataFrame({"arm": [*"aab"], "y": [1, 1, 0]}), arm="arm", reward="y")
    chosen = agent.choose(3000)  # Beta(3, 1) exceeds Beta(1, 2) with probability 0.9.
    assert stats.binomtest(int((chosen.arm == "a").sum()), 3000, 0.9).pvalue > 0.001
    assert chosen.probability[chosen.arm == "a"].mean() == pytest.approx(0.9, abs=0.003)
    weights = (chosen.arm == "b") / chosen.probability
    assert abs(stats.ttest_1samp(weights, 1).statistic) < 3.5


def test_the_same_history_given_twice_is_pointed_out():
    agent, history = (
        jb.Agent(jb.BetaThompson(), ["a", "b"]),
        pd.DataFrame({"arm": [*"ab"] * 5, "y": 1}),
    )
    agent.learn_from(history, arm="arm", reward="y")
    with pytest.warns(UserWarning, match="count twice"):
        agent.learn_from(history, arm="arm", reward="y")


class Experts(jb.Policy):
    """Its memo names the expert that chose, which `learn` checks against the arm."""

    def start(self, spec):
        return {"wrong": jnp.array(False)}

    def choose(self, state, key, features, mask):
        expert = jax.random.randint(key, (), 0, 6)
        return jb.Choice(expert % 3, jnp.nan, True, memo={"expert": expert})

    def learn(self, state, features, choice, reward):
        return {"wrong": state["wrong"] | (choice.memo["expert"] % 3 != choice.arm) | (reward > 1)}

    def faults(self, state):
        return state


def test_a_users_policy_keeps_its_memos_and_reports_its_faults(tmp_path):
    season(jb.Agent(Experts(), ARMS, tmp_path / "log.db"), np.random.default_rng(0))
    with pytest.raises(ValueError, match="your own code"):
        jb.Agent.open(tmp_path / "log.db")
    agent = jb.Agent.open(tmp_path / "log.db", Experts())
    first, second = agent.log.id[agent.log.reward.isna()]
    agent.learn(first, 0)
    with pytest.warns(RuntimeWarning, match="cannot be trusted: wrong"):
        agent.learn(second, 2)
    assert agent.log.reward[second] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        jb.AutoBandit(Mean()),
        jb.Softmax(jb.LinUCB(sigma=0.3), 0.05),
        jb.SquareCB(
            Mean(),
            model=lambda key: eqx.nn.MLP(5, "scalar", 32, 1, key=key),
            optimizer=optax.adam(0.02),
        ),
    ],
    ids=["auto", "wrapped", "neural"],
)
def test_it_learns_an_arm_for_each_context(policy):
    agent, rng = jb.Agent(policy, [0, 48]), np.random.default_rng(0)
    for _ in range(10):
        fields = pd.DataFrame(
            {"soil": ["clay", "sand"] * 15, "rain": rng.normal(size=30)}, range(100, 130)
        )
        chosen = fields.join(agent.choose(context=fields))
        right = (chosen.soil == "clay") == (chosen.arm == 48)
        agent.learn(chosen.id, right + rng.normal(0, 0.1, 30))
    assert right.mean() > 0.85
    assert agent.log.rain.tail(30).tolist() == fields.rain.tolist()
    if not isinstance(policy, jb.Softmax):
        fitted = agent.estimates({"rain": 0, "soil": "clay"}).fitted
        np.testing.assert_allclose(fitted, [0, 1], atol=0.25)


@pytest.mark.slow
def test_a_prior_that_locks_it_in_is_reported():
    agent = jb.Agent(jb.LinUCB(), ARMS)
    with pytest.warns(RuntimeWarning, match="locked in"):
        [agent.learn(agent.choose().id, 100.0) for _ in range(40)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.learn(9, 1), "no choice has the id 9"),
        (lambda agent: agent.learn(-1, 1), "no choice has the id -1"),
        (lambda agent: agent.learn([1, 0], [1, 1]), "choice 0 already has a reward"),
        (lambda agent: agent.learn([1, 1], [1, 1]), "choice 1 already has a reward"),
        (lambda agent: agent.learn([1, 2], [1, np.nan]), "reward of choice 2 must be finite"),
        (lambda agent: agent.learn([1, 2], 1), "one reward for each id"),
        (lambda agent: agent.learn([1, 2], [1, 5]), "outside reward_range"),
        (lambda agent: agent.choose(context={"rain": 1}), "columns of the first"),
        (lambda agent: agent.choose(context={"id": 1}), "Rename or drop 'id'"),
        (lambda agent: agent.choose(context={"rain": np.nan}), "text or a finite number"),
        (lambda agent: agent.add_arm("a"), "already has the arm"),
        (lambda agent: agent.remove_arm("z"), "has no arm 'z'"),
        (lambda agent: agent.learn_from(agent.log.head(1), arm="id", reward="reward"), "no arms"),
        (
            lambda agent: agent.learn_from(agent.log.head(1), arm="arm", reward="reward"),
            "needs the probability",
        ),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    agents = [jb.Agent(POLICIES["exp3"], ARMS, horizon=300) for _ in range(2)]
    for agent in agents:
        agent.learn(agent.choose(3).id[0], 0.5)
    with pytest.raises(ValueError, match=message):
        call(agents[0])
    for agent in agents:
        agent.learn([1, 2], [0, 1])
        agent.choose(3)
    pd.testing.assert_frame_equal(*(without_times(agent.log) for agent in agents))


def test_nothing_compiles_after_the_first_choice_and_reward():
    agent, compiled = jb.Agent(jb.Exp3(), ARMS, horizon=300), []
    agent.learn(agent.choose().id, 1)

    def listen(event, *_, **__):
        compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    for size, reward in enumerate([0, 0.5, True, np.float32(0.25)] * 5, 1):
        agent.learn(agent.choose(size).id, [reward] * size)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert compiled == []


def test_a_file_is_never_taken_over(tmp_path):
    path = tmp_path / "log.db"
    with pytest.raises(FileNotFoundError):
        jb.Agent.open(path)
    with jb.Agent(jb.UCB(), [("a", 1), 2.5], path) as agent:
        agent.add_arm("é")
    assert jb.Agent(jb.UCB(), [("a", 1), 2.5], path).arms == [("a", 1), 2.5, "é"]
    with pytest.raises(ValueError, match=r"policy\.exploration was 2\.0, and is now 1\.0"):
        jb.Agent(jb.UCB(exploration=1), [("a", 1), 2.5], path)
    with pytest.raises(ValueError, match="another agent: arms"):
        jb.Agent(jb.UCB(), ARMS, path)
    (tmp_path / "a.csv").write_text("arm,y\n" * 99)
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE sales (y)")
    for other in (tmp_path / "a.csv", tmp_path / "other.db"):
        before = other.read_bytes()
        with pytest.raises(ValueError, match="not an agent's log"):
            jb.Agent(jb.UCB(), ARMS, other)
        assert other.read_bytes() == before


def test_each_of_our_policies_is_stored_whole():
    others = [jb.CVaRUCB(0.1, reward_range=(-1, 3)), jb.LinUCB(window=9, theta_prior=[1, 0.1])]
    others += [jb.Uniform(), jb.ExploreThenCommit(), jb.SquareCB(jb.losses.Entropic(-1 / 3))]
    for policy in [*POLICIES.values(), *others]:
        assert eqx.tree_equal(built(recipe_of(policy)), policy)
    assert recipe_of(jb.AutoBandit(jb.losses.from_function(lambda y, xi: (y - xi) ** 4))) is None


@pytest.mark.slow
def test_a_log_of_the_first_format_opens(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "log.db")) as database:
        database.executescript((ROOT / "tests" / "format2" / "agent.sql").read_text())
    agent = jb.Agent.open(tmp_path / "log.db")
    assert eqx.tree_equal(agent.policy, jb.LinUCB(reg=2))
    assert agent.arms == [("b", 2), 48]
    assert agent.log.reward.fillna(-1).tolist() == [3, 8, -1]
    # Ridge on the one row x = (2, 1, 1) predicts y |x|² / (|x|² + 2) there.
    assert agent.estimates({"rain": 2, "soil": "clay"}).fitted.tolist() == pytest.approx([6, 0])


WORKER = """
import sys, jaxbandit as jb
agent = jb.Agent(jb.UCB(), ["a", "b"], sys.argv[1])
for _ in range(int(sys.argv[2])):
    (id,) = agent.choose().id
    print("chose", id, flush=True)
    agent.learn(id, id % 2)
    print("learnt", id, flush=True)
"""


def worker(path, rounds):
    command = [sys.executable, "-c", WORKER, path, str(rounds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def acknowledged(printed, kind):
    return [int(line.split()[1]) for line in printed.split("\n")[:-1] if line.startswith(kind)]


@pytest.mark.slow
def test_no_acknowledged_call_is_lost_to_a_kill(tmp_path):
    printed = ""
    for delay in (0, 0.137, 0.311):
        with (
            worker(tmp_path / "log.db", 10**6) as first,
            worker(tmp_path / "log.db", 10**6) as other,
        ):
            printed += first.stdout.readline()
            time.sleep(delay)
            first.kill()
            other.kill()
            printed += "".join(
                each.stdout.read().rpartition("\n")[0] + "\n" for each in (first, other)
            )
    log = jb.Agent.open(tmp_path / "log.db").log
    chosen, learnt = acknowledged(printed, "chose"), acknowledged(printed, "learnt")
    assert len(learnt) > 2
    assert len(set(chosen)) == len(chosen)
    assert set(chosen) <= set(log.id)
    assert log.reward[learnt].tolist() == [id % 2 for id in learnt]


@pytest.mark.slow
def test_two_processes_on_one_file_lose_nothing(tmp_path):
    workers = [worker(tmp_path / "log.db", 300) for _ in range(2)]
    printed = "".join(each.communicate()[0] for each in workers)
    assert sorted(acknowledged(printed, "learnt")) == list(range(600))
    assert jb.Agent.open(tmp_path / "log.db").log.reward.tolist() == [0, 1] * 300


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it counts Linux's memory maps")
def test_an_agent_that_keeps_gaining_arms_lets_go_of_its_old_programs():
    agent, maps = jb.Agent(jb.UCB(), [0]), []
    for arm in range(1, 17):
        agent.add_arm(arm)
        agent.choose()
        if arm in (10, 16):
            gc.collect()
            maps.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    assert maps[1] - maps[0] < 500  # Kept, each set of programs would add over 200.
