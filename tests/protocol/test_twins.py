"""An empty subclass and a plain wrapper of every policy and environment equal the original.

They must trace to the very same programs. That proves the same play, faults and states on every
input, and compiles nothing. The tests after that play the cases that once went wrong.
"""

import inspect
import warnings

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from twins import ByHand, EnvByHand, twins_of

import jaxbandit as jb
from catalogue import ENVS, POLICIES
from jaxbandit._agent.calls import Calls, Sizes
from jaxbandit._core.fingerprint import fingerprint
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine.behaviour import trace_in_full
from jaxbandit._study.jobs import JobMaker
from jaxbandit._study.timeline import Timeline

KEY, RIDGE = jax.random.key(0), jb.estimators.Ridge()
RULES = [jb.Optimism(RIDGE), jb.Sampling(RIDGE), jb.InverseGap(RIDGE)]
PLAIN_SOFTMAX = jb.Softmax(jb.UCB(reward_range=(-9, 9)), 0.3)


def one_of_each_class(parts):
    return {type(part).__name__: part for part in reversed(parts)}


CASES = one_of_each_class([*POLICIES.values(), *RULES, *ENVS.values()])
CASES = {name: part for name, part in CASES.items() if name in {*jb.__all__, *jb.envs.__all__}}
CASES |= {"neural": POLICIES["neural"], "ball": ENVS["ball"]}
QUICK = "LinUCB", "Replay"


def test_every_public_policy_and_environment_is_a_case():
    public = [*vars(jb).values(), *vars(jb.envs).values()]
    kinds = {k for k in public if inspect.isclass(k) and issubclass(k, jb.Policy | jb.Env)}
    concrete = {kind.__name__ for kind in kinds if not inspect.isabstract(kind)}
    assert concrete - set(CASES) == {"PolicyWrapper", "EnvWrapper"}


def digest(fn, *args):
    found = fingerprint(fn, *cast_floats(args))[0].digest
    assert found
    return found


def in_a_simulation(policy, env):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job = JobMaker(Timeline.of(1, 8), 0, "log_prob", 2).jobs({"": policy}, env)[""]
    position, outcome = job.shapes(lockstep=False)
    return {
        "play": trace_in_full(job.game)["round"].digest,
        "faults": sorted(outcome.faults),
        "warnings": [str(each.message) for each in caught],
        "state": jax.tree.flatten(position),
        "limits": (env.max_horizon, env.comparator_name),
    }


def in_an_agent(policy):
    calls = Calls.of(policy, 0, Sizes(arms=2, context=1, horizon=8))
    return {"measure": policy.declaration().measure, "calls": digest(Calls._exercise, calls)}


def in_a_gradient(policy, env):
    """The derivative in all settings at once, or if that is refused, the value."""

    def slope(*parts):
        moving, fixed = eqx.partition(parts, eqx.is_inexact_array)

        def regret(moving):
            return jb.expected_regret(*eqx.combine(moving, fixed), KEY, 4, 2)

        return jax.jvp(regret, (moving,), (moving,))

    try:
        return digest(slope, policy, env)
    except ValueError as error:
        assert "would be wrong" in str(error)  # noqa: PT017
        return digest(lambda *parts: jb.expected_regret(*parts, KEY, 4, 2), policy, env), "refused"


def behaviour(part):
    if isinstance(part, jb.Env):
        infinite = isinstance(getattr(part, "actions", None), jb.actions.Ellipsoid)
        gradient = in_a_gradient(jb.Uniform() if infinite else PLAIN_SOFTMAX, part)
        return in_a_simulation(jb.LinUCB(), part), gradient
    # The table has the one-hot shortcut, and features that decide the best arm.
    env = ENVS["table" if getattr(part, "model", None) is None else "linear"]
    return in_a_simulation(part, env), in_an_agent(part), in_a_gradient(part, ENVS["gaussian"])


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_an_empty_subclass_and_a_plain_wrapper_equal_the_original(name):
    expected = behaviour(CASES[name])
    for twin in twins_of(CASES[name]):
        assert behaviour(twin) == expected, type(twin).__name__


def test_a_wrapper_written_by_hand_keeps_the_shortcut_and_the_agents_features():
    policy = ByHand(jb.LinUCB())
    assert (
        in_a_simulation(policy, ENVS["table"])["state"]
        == in_a_simulation(policy.held, ENVS["table"])["state"]
    )
    for twin in (policy, *twins_of(policy.held)):
        calls = Calls.of(twin, 0, Sizes(arms=10, context=20, horizon=8))
        assert calls.features(np.zeros(20)).shape == (10, 21)


SAME_ROWS = jb.envs.Linear([[1.0], [0.0]], [[1.0], [1.0]], jb.envs.GaussianNoise(jb.losses.Mean()))
WARNED = {
    "same features": (jb.LinUCB(), SAME_ROWS),
    "locked in": (jb.LinUCB(), jb.envs.Gaussian([100, 110])),
    "outside the policy's range": (jb.UCB(), jb.envs.Gaussian([100, 110])),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", WARNED)
def test_every_twin_is_warned_of_as_the_original_is(cause):
    policy, env = WARNED[cause]
    policies = dict(zip("abcd", (policy, ByHand(policy), *twins_of(policy)), strict=True))
    with pytest.warns(RuntimeWarning) as caught:
        results = jb.simulate(policies, env, 200, 2)
    lines = str(caught[0].message).splitlines()[1:]
    assert [line[0] for line in lines if cause in line] == list("abcd")
    assert (results.faults == results.faults[0]).all()
    assert (results.regret == results.regret[0]).all()


def clicks(rows):
    rng = np.random.default_rng(0)
    arms = rng.integers(2, size=rows)
    log = pd.DataFrame({"arm": arms, "click": rng.binomial(1, np.array([0.1, 0.9])[arms])})
    return jb.envs.Replay(log, arm="arm", reward="click", propensity=0.5)


def test_no_wrapper_changes_which_rows_of_a_replay_count():
    policy, env = jb.UCB(exploration=0.5), clicks(800)
    expected = jb.simulate(policy, env, 300, 4).regret
    assert expected[..., -1].mean() < 10  # If every row counted, it would be about 120.
    assert jb.simulate(policy, EnvByHand(env), 300, 4).regret.equals(expected)
    value = jb.expected_regret(policy, EnvByHand(env), KEY, 300, 4)
    assert value == pytest.approx(expected[..., -1].mean().item(), abs=1e-4)


SHORT = {
    "replay": (clicks(8), "the log had run out"),
    "adversarial": (jb.envs.Adversarial(np.eye(8, 2)), "as long as the horizon"),
    "scripted": (jb.envs.Scripted(np.ones((8, 2, 1)), np.eye(8, 2)), "as long as the horizon"),
    "one pass": (jb.envs.Supervised(np.eye(8), np.eye(8), order="given"), "as long as the horizon"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT)
def test_no_wrapper_plays_past_the_end_in_silence(name):
    env, cause = SHORT[name]
    with pytest.warns(RuntimeWarning, match=cause):
        jb.simulate(jb.Uniform(), EnvByHand(env), 9, 2)
