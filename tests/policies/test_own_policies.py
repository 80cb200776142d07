"""What the author of a policy needs, through public names alone."""

import pickle
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
from helpers import ROOT, keys, quick_only

KEY, LOSS, ENV = jax.random.key(0), jb.losses.Expectile(0.1), jb.envs.Gaussian([0, 0.5, 0.2])
PAGE = (ROOT / "docs" / "extending.md").read_text()
(ENSEMBLE,) = (c for c in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "class Ensemble" in c)


def ensemble(estimator, **options):
    names = {"__name__": __name__}
    exec(ENSEMBLE, names)
    return names["Ensemble"](estimator, **options)


# Without XLA's optimisations, the features that are recorded and those that are played round apart.
@pytest.mark.full_size
def test_the_manuals_ensemble_is_short_public_and_estimates_what_fit_does():
    assert len(ENSEMBLE.splitlines()) <= 25
    assert not re.search(r"\._[a-z]", ENSEMBLE)
    policy = ensemble(jb.estimators.Exact(LOSS, reg=0.1), sigma=0.5)
    env = jb.envs.random_linear(LOSS, dim=3, arms=5, noise_scale=0.3)
    with jax.enable_x64(True):
        run = jb.rollout(policy, env, KEY, 400, record="features")
        expected = jb.fit(LOSS, run.records["features"], run.reward, reg=0.1).theta
    np.testing.assert_allclose(run.state[0].theta, expected, rtol=1e-9)
    assert np.array(run.regret)[-1] < 400 * 0.7 / 10  # Uniform play loses about 0.7 a round.


class Witness(jb.Policy):
    """Keeps what it is given."""

    def start(self, spec, key):
        return {"start": jax.random.normal(key), "learn": 0.0, "memo": 0.0, "mask": 0}

    def choose(self, state, key, features, mask):
        return jb.Choice(0, 0.0, True, memo={"drawn": jax.random.normal(key)})

    def learn(self, state, features, choice, reward, key, mask):
        seen = {"learn": jax.random.normal(key), "memo": choice.memo["drawn"], "mask": mask.sum()}
        return state | {name: state[name] + value for name, value in seen.items()}


def test_keys_memos_and_masks_reach_a_policy_however_late_its_rewards_come():
    record = (
        "reward",
        {name: lambda s, _, n=name: s[n] for name in ("start", "learn", "memo", "mask")},
    )
    at_once, late = (
        jb.simulate(Witness(), ENV, 10, 2000, record=record, feedback_every=n).isel(policy=0)
        for n in (1, 4)
    )
    for name in ("start", "learn", "memo", "mask"):
        np.testing.assert_allclose(late[name][:, -1], at_once[name][:, -1], atol=1e-5)
    assert (at_once.mask[:, -1] == 30).all()
    draws = np.stack([at_once[name][:, 0] for name in ("start", "learn", "memo", "reward")])
    np.testing.assert_allclose(np.cov(draws), np.eye(4), atol=0.12)
    run = jb.rollout(Witness(), ENV, keys(2)[1], 10)
    assert run.state["learn"] == pytest.approx(at_once["learn"][1, -1].item(), abs=1e-5)


def test_a_choice_is_still_three_fields():
    choice = jb.Choice(1, 0.0, True, memo=np.ones(2))
    arm, _, ok = choice
    assert (arm, ok, len(choice), choice._fields) == (1, True, 3, ("arm", "log_prob", "ok"))
    for copy in (
        choice._replace(arm=2),
        pickle.loads(pickle.dumps(choice)),
        jax.jit(lambda c: c)(choice),
    ):
        assert copy.memo.tolist() == [1, 1]
    assert jax.tree.leaves(jb.Choice(*choice)) == [1, 0.0, True]


class Neural(jb.RandomisedPolicy):
    net: eqx.nn.MLP

    def start(self, spec):
        return self.net

    def probabilities(self, net, features, mask):
        return jax.nn.softmax(jax.vmap(net)(features), where=mask)

    def learn(self, net, features, choice, reward):
        slope = eqx.filter_grad(lambda net: (net(features[choice.arm]) - reward) ** 2)(net)
        return eqx.apply_updates(net, optax.tree.scale(-0.01, slope))


NET = eqx.nn.MLP(3, "scalar", 8, 1, key=KEY)


def test_a_stock_mlp_can_be_a_field_and_a_state(tmp_path):
    env = jb.envs.Gaussian([0, 5, 1], scale=0.1)
    results = jb.sweep(lambda: (Neural(NET), env), {}, 500, 4, out=tmp_path, record="action")
    assert (results.action[..., 400:] == 1).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("bare", [False, True])
def test_tune_moves_a_network(bare):
    def build(net):
        return Neural(net), ENV

    tuned = jb.tune(build, NET if bare else {"net": NET}, KEY, 3, 64, 60)
    net = tuned.params if bare else tuned.params["net"]
    assert jax.nn.softmax(jax.vmap(net)(jnp.eye(3)))[1] > 0.9
    assert not tuned.stuck


@pytest.mark.slow
def test_tune_moves_a_policy_and_keeps_it_valid():
    start = jb.Softmax(jb.UCB(exploration=3, reward_range=(-9, 9)), 1.0)
    bounds = {"temperature": (0.5, None)}
    with pytest.warns(UserWarning, match="stuck"):
        tuned = jb.tune(lambda policy: (policy, ENV), start, KEY, 30, 256, 40, bounds=bounds)
    assert 0 < tuned.policy.policy.exploration < 3
    assert tuned.policy.temperature > 0.5
    assert "policy.exploration" in tuned.curve


STUCK = {
    "sign": (-0.5, None, "its bound of 0"),
    "bound": (0.1, {"mean": (None, 0.3)}, "its bound of 0.3"),
    "free": (0.1, {"mean": (None, None)}, None),
}


@pytest.mark.parametrize("case", quick_only(STUCK))
def test_tune_says_when_a_parameter_is_stuck(case, recwarn):
    start, bounds, limit = STUCK[case]

    def build(mean):  # The regret is least where the two means are equal.
        return jb.Uniform(), jb.envs.Gaussian([mean, 1.0])

    policy, _, _ = tuned = jb.tune(build, {"mean": start}, KEY, 4, 8, 40, bounds=bounds)
    assert policy == jb.Uniform()
    assert tuned.stuck == ({"mean": limit} if limit else {})
    assert any(f"mean is stuck against {limit}" in str(w.message) for w in recwarn) == bool(limit)


def test_a_record_may_apply_to_some_policies_only():
    policies = {"linear": jb.LinUCB(), "uniform": jb.Uniform()}
    record = {"theta": lambda state, _: state.theta, "one": {"uniform": lambda *_: 1}}
    results = jb.simulate(policies, ENV, 5, 2, record=record)
    assert results.theta.notnull().all(["run", "t", "theta_axis0"]).values.tolist() == [True, False]
    np.testing.assert_array_equal(results.one[:, 0, 0], [np.nan, 1])
    with pytest.raises(AttributeError, match="thetta"):
        jb.simulate(policies, ENV, 5, 2, record={"theta": lambda state, _: state.thetta})
    with pytest.raises(ValueError, match="must name some of the policies"):
        jb.simulate(policies, ENV, 5, 2, record={"one": {"linaer": lambda *_: 1}})


class OwnUCB(jb.IndexPolicy):
    estimator: jb.estimators.Estimator
    samples: int = eqx.field(default=1, static=True)

    def start(self, spec):
        return {"estimate": self.estimator.start(spec)}

    def radius(self, state):
        return jnp.sqrt(state["estimate"].metric.information_gain() + 2 * jnp.log(20)) + 1

    def scores(self, state, features):
        widths = self.estimator.widths(state["estimate"], features)
        return self.estimator.predict(state["estimate"], features) + self.radius(state) * widths

    def learn(self, state, features, choice, reward):
        estimate = state["estimate"]
        for _ in range(self.samples):
            estimate = self.estimator.update(estimate, features[choice.arm], reward)
        return {"estimate": estimate}


@pytest.mark.slow
def test_diagnose_measures_a_users_policy_as_it_does_ours():
    env = jb.envs.random_linear(jb.losses.Mean(), dim=3, arms=4)
    with jax.enable_x64(True):
        own, ours = (
            jb.theory.diagnose(p, env, 40, 3) for p in (OwnUCB(jb.estimators.Ridge()), jb.LinUCB())
        )
        sampled = jb.theory.diagnose(ensemble(jb.estimators.Ridge()), env, 40, 3, delta=0.1)
    for name in ours:
        np.testing.assert_allclose(own[name], ours[name], rtol=1e-9)
    assert set(sampled) == set(ours) - {"radius", "covered"}
    with pytest.raises(TypeError, match="UCB is no linear policy"):
        jb.theory.diagnose(jb.UCB(), env, 40, 3)


@pytest.mark.slow
def test_the_faults_and_the_guards_of_an_estimator_hold_in_a_users_policy():
    with pytest.warns(RuntimeWarning, match="more rewards than its horizon"):
        jb.simulate(OwnUCB(jb.estimators.Exact(LOSS), samples=2), ENV, 10, 1)

    def regret(reg, metric):
        policy = jb.Softmax(OwnUCB(jb.estimators.Exact(LOSS, reg, metric=metric)), 1)
        return jb.expected_regret(policy, ENV, KEY, 4, 2)

    with pytest.raises(ValueError, match='metric="global"'):
        jax.eval_shape(jax.grad(lambda reg: regret(reg, "local")), 1.0)
    assert jax.eval_shape(jax.grad(lambda reg: regret(reg, "global")), 1.0).shape == ()


@pytest.mark.parametrize(
    ("learnt", "message"),
    [(None, "laid out as `start` gave it"), ({"n": 0.5}, r"state\['n'\] is float32\[\]")],
)
def test_a_state_that_changes_its_layout_is_refused_by_name(learnt, message):
    class Forgetful(jb.Uniform):
        def start(self, spec):
            return {"n": 0}

        def learn(self, state, features, choice, reward):
            return learnt

    with pytest.raises(TypeError, match=message):
        jb.simulate(Forgetful(), ENV, 5, 1)


def test_a_record_that_fails_is_named():
    with pytest.raises(TypeError, match=r"In record\['count'\]"):
        jb.simulate(jb.UCB(), ENV, 5, 1, record={"count": lambda state, _: state["count"]})


def test_diagnose_refuses_a_batch_of_estimates():
    class Batched(jb.Uniform):
        estimator: jb.estimators.Estimator

        def start(self, spec):
            return jax.vmap(lambda _: self.estimator.start(spec))(jnp.arange(4))

        def learn(self, state, features, choice, reward):
            return state

    with pytest.raises(ValueError, match="a batch of estimates"):
        jb.theory.diagnose(Batched(jb.estimators.Ridge()), ENV, 5, 1)
