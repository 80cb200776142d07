"""A round must not cost more in a longer run. These read programs and count calls, not seconds."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from benchmarks import compiled
from benchmarks.families import ENVS, POLICIES, job_of
from jaxbandit._engine import program
from jaxbandit._engine.job import Outcome
from jaxbandit._engine.strategy import Strategy, compile_program
from jaxbandit.estimators._history import History

HORIZON = 64_000
ON_CPU = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a CPU's compiler")
# Those that keep a buffer as long as the horizon, and seldom read all of it.
IN_CI = "CVaRUCB", "Replay-shuffle", "Supervised-shuffle", "AutoBandit-discount"
OTHERS = "UUCB", "Dirichlet-upper", "Lazy", "Exact", "AutoBandit-CVaR", "Adversarial", "Scripted"
OTHERS += "SquareCB-network", "AutoBandit", "Thompson"
CASES = [
    *IN_CI,
    *(pytest.param(name, marks=pytest.mark.validate) for name in OTHERS),
]


def usual_writes(computations, body):
    """With those of every loop that always turns, and of the cheapest way of each branch."""
    sizes = [op.bytes for op in compiled.writes(computations, body)]
    for op in body:
        ways = [usual_writes(computations, computations[name]) for name in op.branches]
        sizes += min(ways, key=sum, default=[])
        if op.kind == "while" and "known_trip_count" in op.rest:
            sizes += usual_writes(computations, computations[op.calls("body")[0]])
    return sizes


def largest_write(policy, env, lockstep):
    """In bytes for each run."""
    job = job_of(policy, env, HORIZON)
    computations = compiled.parse(compile_program(Strategy(lockstep, 2), job).call.as_text())
    body = computations[compiled.loop_over_rounds(computations).calls("body")[0]]
    return max(usual_writes(computations, body)) / (2 if lockstep else 1)


@ON_CPU
@pytest.mark.full_size
@pytest.mark.parametrize("lockstep", [False, True], ids=["in_turn", "lockstep"])
@pytest.mark.parametrize("name", CASES)
def test_a_usual_round_copies_no_buffer_that_follows_the_horizon(name, lockstep):
    case = POLICIES[name]() if name in POLICIES else (jb.Uniform(), ENVS[name](HORIZON))
    assert largest_write(*case, lockstep) < HORIZON


class Shifting(jb.Uniform):
    """It moves its whole history in every round."""

    def start(self, spec):
        return jnp.zeros(spec.horizon)

    def learn(self, state, features, choice, reward):
        return jnp.append(reward, state[:-1])

    def faults(self, state):
        return {"negative": state[-1] < 0}


@ON_CPU
@pytest.mark.full_size
def test_that_check_sees_such_a_copy():
    assert largest_write(Shifting(), jb.envs.Bernoulli([0.1, 0.2]), False) >= 4 * HORIZON


@pytest.mark.parametrize("overhead", [0.001, 0.2, 0.6])
def test_a_long_run_ends_however_much_a_call_costs_and_can_still_be_stopped(overhead, monkeypatch):
    """On a pretended clock, ten million rounds take a microsecond each."""
    job, calls = job_of(jb.Uniform(), jb.envs.Bernoulli([0.1, 0.2]), 10**7), []

    def call(job, span, saved):
        calls.append(overhead + 1e-6 * int(span.end - span.begin))
        assert len(calls) < 1000
        return saved, Outcome({"regret": np.zeros((1, 10))}, {}, {})

    monkeypatch.setattr(program, "time", types.SimpleNamespace(perf_counter=lambda: sum(calls)))
    program.Program(call, [], 1, 10, lockstep=False).play(job, range(1), cancelled=lambda: False)
    assert sum(calls) < 3 * 10
    assert max(calls) < 2


def test_labels_that_would_need_a_huge_table_are_refused():
    labels = np.arange(100_000).astype(str)
    with pytest.raises(ValueError, match=r"100,000 classes .* 80 GB"):
        jb.envs.Supervised.from_labels(np.zeros((len(labels), 1)), labels)


@pytest.mark.slow
def test_earlier_results_of_a_removed_arm_share_one_record_of_the_arms_on_offer():
    agent = jb.Agent(jb.UCB(), arms=list("abc"))
    agent.remove_arm("c")
    agent.learn_from(pd.DataFrame({"arm": ["c"] * 20, "reward": 1.0}), arm="arm", reward="reward")
    assert len({id(offer) for offer in agent._mirror._ledger.offers}) == 1
    assert set(agent.choose(4).arm) == {"a", "b"}


@pytest.mark.parametrize("discount", [None, 0.999])
@pytest.mark.parametrize(("lockstep", "count"), [(False, 30_000), (True, 50_001), (True, 700)])
def test_a_pass_over_a_long_history_counts_each_sample_once(discount, lockstep, count):
    """Tiles are skipped, alone and in groups, and in lockstep the last overlaps its neighbour."""
    history = History.start(jb.Spec(1, 1, 50_001, lockstep=lockstep))
    y, places = np.random.default_rng(0).integers(3, size=len(history.y)), np.arange(len(history.y))
    samples = {"y": np.float32(y), "arm": np.where(places < count, 0, -1), "count": count}
    history = dataclasses.replace(history, **samples, discount=discount)

    def term(x, y, weight, used):
        return jnp.sum(jnp.where(used, weight * y, 0))

    total, repeats = jax.jit(lambda h: (h.total(term, None, 0.0), h.repeats()))(history)
    weights = float(np.float32(discount or 1)) ** (count - 1 - places[:count])
    np.testing.assert_allclose(total, weights @ y[:count], rtol=1e-4)
    if discount is None:
        assert repeats == np.sum(np.diff(y[:count]) == 0)
