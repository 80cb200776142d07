import dataclasses
import json
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import catalogue
import jaxbandit as jb
import released
from helpers import quick_only
from released import FOLDER, POLICIES

SPEC = jb.Spec(4, 3, 300)
NAMES = json.loads((FOLDER.parent / "format2" / "state_names.json").read_text())


def saved(tmp_path, name):
    jb.save_state(tmp_path / "state", POLICIES[name], POLICIES[name].start(SPEC))
    return tmp_path / "state"


@pytest.mark.parametrize("name", quick_only(NAMES, "linucb", "exact", "auto", "ucb"))
def test_the_stored_names_are_those_of_format_2(name, tmp_path):
    policy = catalogue.POLICIES[name]
    spec = released.spec(name) if name in POLICIES else jb.Spec(3, 3, 40)
    jb.save_state(tmp_path / "state", policy, policy.start(spec))
    assert set(NAMES[name]) <= set(np.load(tmp_path / "state").files)


@pytest.mark.parametrize(
    ("name", "policy", "spec", "message"),
    [
        ("exact", {"reg": 0.2}, {}, r"policy\.reg was 0.1, and is now 0.2"),
        ("exact", {"loss": jb.losses.Expectile(0.3)}, {}, r"policy\.loss\.p was 0.2"),
        ("exact", {"loss": jb.losses.Mean()}, {}, "was Expectile, and is now Mean"),
        ("linucb", {"theta_prior": 1}, {}, "theta_prior was None"),
        ("linucb", {}, {"dim": 2}, r"theta has shape \(3,\)"),
        ("ucb", {}, {"horizon": 400}, "horizon was 300, and is now 400"),
        ("auto", {}, {"horizon": 900}, "horizon give"),
        ("exact_entropic", {}, {"fixed_actions": True}, "fixed_actions"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, name, policy, spec, message):
    others = dataclasses.replace(POLICIES[name], **policy), dataclasses.replace(SPEC, **spec)
    with pytest.raises(ValueError, match=message):
        jb.load_state(saved(tmp_path, name), *others)


def test_another_policy_another_dtype_and_a_damaged_file_are_refused(tmp_path):
    path, policy = saved(tmp_path, "exp3"), POLICIES["exp3"]
    with pytest.raises(ValueError, match="was Exp3, and is now TsallisINF"):
        jb.load_state(path, POLICIES["tsallis"], SPEC)
    with jax.enable_x64(True), pytest.raises(ValueError, match="was float32, and is now float64"):
        jb.load_state(path, policy, jb.Spec(4, 3, 300))
    for content in (path.read_bytes()[:-30], b"arm,reward\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jb.load_state(path, policy, SPEC)


@pytest.mark.parametrize(
    ("stored", "name"), [("exact", "linucb"), ("linucb", "exact"), ("ucb", "ogd"), ("ogd", "ucb")]
)
def test_a_state_of_format_1_from_another_policy_is_refused(stored, name):
    with pytest.raises(ValueError, match="other settings"):
        jb.load_state(FOLDER / "states" / f"{stored}.eqx", POLICIES[name], SPEC)


def test_the_released_way_of_saving_still_works_within_a_version(tmp_path):
    for policy in POLICIES["exact"], POLICIES["auto"], POLICIES["exp3"]:
        eqx.tree_serialise_leaves(tmp_path / "state.eqx", state := policy.start(SPEC))
        assert eqx.tree_equal(eqx.tree_deserialise_leaves(tmp_path / "state.eqx", state), state)
        assert eqx.tree_equal(jb.load_state(tmp_path / "state.eqx", policy, SPEC), state)


def test_a_users_policy_and_state_may_gain_fields(tmp_path):
    class State(NamedTuple):
        key: jax.Array
        net: eqx.nn.MLP
        total: float

    class Mine(jb.Uniform):
        def start(self, spec, key):
            return State(key, eqx.nn.MLP(2, 1, 3, 1, key=key), 0.0)

    old = Mine().start(SPEC, jax.random.key(5))._replace(total=jnp.array(2.5))
    jb.save_state(tmp_path / "state", Mine(), old)

    class Mine(jb.Uniform):
        patience: int = 3

        def start(self, spec, key):
            return {
                "added": jnp.ones(2),
                **State(key, eqx.nn.MLP(2, 1, 3, 1, key=key), 0.0)._asdict(),
            }

    new = jb.load_state(tmp_path / "state", Mine(), SPEC)
    assert (new["total"], new["added"].tolist(), new["key"]) == (2.5, [1, 1], old.key)
    assert new["net"](jnp.ones(2)) == old.net(jnp.ones(2))
    with pytest.raises(ValueError, match="patience was not set, and is now 4"):
        jb.load_state(tmp_path / "state", Mine(patience=4), SPEC)


def test_a_plain_tuple_that_has_grown_is_refused(tmp_path):
    def policy(entries):
        class Mine(jb.Uniform):
            def start(self, spec):
                return {"sums": tuple(jnp.full(2, i) for i in range(entries))}

        return Mine()

    jb.save_state(tmp_path / "state", policy(2), policy(2).start(SPEC))
    with pytest.raises(ValueError, match="gained entry sums/2"):
        jb.load_state(tmp_path / "state", policy(3), SPEC)
