"""An override takes effect, and drops the claims that it could make false."""

import itertools

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from twins import ByHand, EnvByHand, subclass_of

import jaxbandit as jb
from catalogue import ENVS
from helpers import finite_differences

KEY, ROWS, EVERY_ARM = jax.random.key(0), np.eye(3), np.ones(3, bool)
SPEC, ARMS = jb.Spec(3, 3, 10), jb.envs.Gaussian([0.0, 0.5, 0.2])
CLAIMS = "ignores_features", "scores_rows", "takes_one_hot", "keeps_to_set", "proven_radius"


def claims(policy):
    return {claim for claim in CLAIMS if getattr(policy.declaration(), claim)}


@pytest.mark.parametrize(
    ("method", "lost"),
    [
        ("faults", set()),
        ("commit", {"takes_one_hot"}),
        ("learn", {"takes_one_hot", "proven_radius"}),
        ("scores", {"takes_one_hot", "proven_radius", "scores_rows"}),
        ("choose_action", {"keeps_to_set", "proven_radius"}),
    ],
)
def test_an_override_drops_the_claims_that_it_decides(method, lost, monkeypatch):
    policy, own = jb.LinUCB(), {method: lambda self, *_: None}
    kept = set(CLAIMS[1:]) - lost
    assert claims(subclass_of(policy, **own)) == kept
    assert claims(subclass_of(jb.PolicyWrapper(policy), **own)) == kept
    assert claims(jb.PolicyWrapper(subclass_of(policy, **own))) == kept
    assert claims(cloudpickle.loads(cloudpickle.dumps(subclass_of(policy, **own)))) == kept
    monkeypatch.setattr(jb.LinUCB, method, own[method])
    assert claims(policy) == kept


def test_a_users_claims_are_kept_and_dropped_as_ours_are():
    class Clipped(jb.PolicyWrapper):
        def learn(self, state, features, choice, reward, **extras):
            return super().learn(state, features, choice, jnp.clip(reward, 0, 1), **extras)

        def declare(self):
            return super().declare()._replace(proven_radius=None)

    policy = Clipped(jb.LinUCB())
    assert "takes_one_hot" in claims(policy)
    assert "takes_one_hot" not in claims(subclass_of(policy, learn=lambda *_: None))


def test_a_wrapper_by_hand_that_changes_the_features_claims_nothing():
    def learn(self, state, features, choice, reward):
        return self.held.learn(state, features + 1, choice, reward)

    assert claims(ByHand(jb.LinUCB())) == set(CLAIMS[1:])
    assert claims(subclass_of(ByHand(jb.LinUCB()), learn=learn)) == set()


def test_the_bound_is_for_the_proved_rule_alone():
    def bound(policy):
        return float(jb.theory.linear_bound(policy, arms=3, dim=2)(100))

    policy = jb.LinUCB(warmup=1)
    assert bound(subclass_of(policy)) == bound(jb.PolicyWrapper(policy)) == bound(policy)
    quartic = subclass_of(jb.losses.Mean(), __call__=lambda self, y, xi: (y - xi) ** 4)
    for unproved in (
        subclass_of(policy, radius=lambda self, state: 0.0),
        jb.Softmax(policy, 1),
        jb.ConvexLinUCB(quartic, bonus="global"),
        jb.Optimism(jb.estimators.Ridge()),
    ):
        with pytest.raises(ValueError, match="this bound is for LinUCB"):
            bound(unproved)


def test_an_environment_that_shows_other_features_promises_nothing_of_them():
    def observe(self, state, key, t):
        return jb.Round.of(jax.random.normal(key, (3, 3)), state.theta)

    for env in (ARMS, jb.EnvWrapper(ARMS)):
        assert (env.fixed_actions, env.one_hot_actions) == (True, True)
        env = subclass_of(env, observe=observe)
        assert (env.fixed_actions, env.one_hot_actions) == (False, False)
    assert subclass_of(ARMS, observe=observe, fixed_actions=True).fixed_actions


def test_a_wrappers_own_rule_is_the_one_that_plays():
    def arm_of(policy):
        return int(policy.choose(policy.start(SPEC), KEY, ROWS, EVERY_ARM).arm)

    last = {
        "scores": lambda self, state, features: jnp.arange(3.0),
        "candidates": lambda self, state, mask: jnp.arange(3) == 2,
        "probabilities": lambda self, state, features, mask: jnp.array([0, 0, 1.0]),
    }
    policy = jb.PolicyWrapper(jb.LinUCB(theta_prior=[9, 0, 0]))
    assert arm_of(policy) == arm_of(jb.Softmax(policy, 0.01)) == 0
    for name, method in last.items():
        assert arm_of(subclass_of(policy, **{name: method})) == 2
    with pytest.raises(TypeError, match="IndexPolicy"):
        jb.Softmax(subclass_of(policy, choose=lambda *_: None), 1)
    with pytest.raises(TypeError, match="its own scores"):
        jb.simulate(subclass_of(policy, scores=last["scores"]), ENVS["ball"], 2, 1)


def test_an_override_that_the_inner_policy_would_never_call_is_refused():
    class Timid(jb.PolicyWrapper):
        def radius(self, state):
            return 0.0

    with pytest.raises(TypeError, match="LinUCB would go on calling its own `radius`"):
        Timid(jb.LinUCB())


def test_a_wrapper_can_keep_a_state_of_its_own_and_passes_on_keys_and_masks():
    class Needy(jb.Uniform):
        def start(self, spec, key):
            return jax.random.uniform(key)

        def learn(self, state, features, choice, reward, mask):
            return state + mask.sum()

    class Counting(jb.PolicyWrapper):
        def start(self, spec, **extras):
            return super().start(spec, **extras), 0

        def inner_state(self, state):
            return state[0]

        def learn(self, state, features, choice, reward, **extras):
            return super().learn(state, features, choice, reward, **extras)[0], state[1] + 1

    inner, count = jb.rollout(Counting(Needy()), ARMS, KEY, 4).state
    assert count == 4
    assert 12 < inner < 13


def test_a_class_keeps_its_own_meaning_of_a_name_that_the_protocol_took_later():
    class Older(jb.Uniform):
        estimates: jax.Array
        model: float

    class Mine(jb.LinUCB):
        def estimates(self, state):
            return state.theta

    for policy, fits in ((Older(np.zeros(2), 1.0), False), (Mine(), True)):
        agent = jb.Agent(policy, ["a", "b"])
        agent.learn(agent.choose().id, [1.0])
        assert ("fitted" in agent.estimates()) == fits


def slope_of(build):
    return jax.eval_shape(jax.grad(lambda x: jb.expected_regret(*build(x), KEY, 4, 2)), 0.3)


def test_a_gradient_does_not_rest_in_silence_on_what_a_subclass_inherits():
    def coin(self, state, key, round, arm):
        return state, 1.0 * jax.random.bernoulli(key, round.values[arm])

    def rounded(self, state, key, round, arm):
        return state, jnp.round(round.values[arm])

    def greedy(self, state, key, features, mask):
        return jb.Choice.argmax(key, self.probabilities(state, features, mask), mask)

    def arms(x):
        return jb.envs.Gaussian([x, 0.5])

    def kinked(self, y, xi):
        return jb.losses.Expectile(0.1)(y, xi)

    soft = jb.Softmax(jb.UCB(), 1)
    with pytest.warns(UserWarning, match="its own `respond`, but inherits"):
        slope_of(lambda x: (soft, jb.EnvWrapper(subclass_of(arms(x), respond=rounded))))
    with pytest.raises(ValueError, match="no log_likelihood"), pytest.warns(match="inherits"):
        slope_of(lambda x: (soft, jb.EnvWrapper(subclass_of(arms(x), respond=coin))))
    with pytest.warns(UserWarning, match="its own `choose`, but inherits"):
        slope_of(lambda x: (subclass_of(jb.Exp3(learning_rate=x), choose=greedy), ARMS))
    loss = subclass_of(jb.losses.Mean(), __call__=kinked)
    with pytest.warns(UserWarning, match="inherits `smooth_curvature`"):
        slope_of(lambda x: (jb.Softmax(jb.LinUCBOGD(loss, reg=x), 1), ARMS))
    with pytest.raises(ValueError, match="discrete law"):
        slope_of(lambda x: (soft, subclass_of(jb.EnvWrapper(arms(x)), respond=coin)))


@pytest.mark.parametrize("twice", [jax.hessian, lambda f: jax.grad(jax.jit(jax.grad(f)))])
def test_a_second_derivative_is_refused(twice):
    def regret(rate):
        return jb.expected_regret(jb.Exp3(learning_rate=rate), ENVS["bernoulli"], KEY, 2, 2)

    with pytest.raises(ValueError, match="a Hessian is not"):
        jax.eval_shape(twice(regret), 0.3)


class Coin(jb.RandomisedPolicy):
    """Plays arm 1 with a probability that halves after arm 1 has counted."""

    p: float

    def start(self, spec):
        return 1.0

    def probabilities(self, state, features, mask):
        return jnp.array([1 - self.p * state, self.p * state])

    def learn(self, state, features, choice, reward):
        return jnp.where(choice.arm == 1, state / 2, state)


class Picky(jb.Env):
    """Arm 1 costs 1, and is void four times in five."""

    void: float = 0.8

    def start(self, key):
        return jb.envs.Status(void=False)

    def observe(self, state, key, t):
        return jb.Round.of(jnp.eye(2), jnp.array([1.0, 0.0]))

    def respond(self, state, key, round, arm):
        return jb.envs.Status(void=(arm == 1) & jax.random.bernoulli(key, self.void)), 0.0


def regret_on_picky(p, horizon=3):
    total = 0.0
    for path in itertools.product((0, 1), repeat=horizon):
        tried = p / 2.0 ** np.cumsum((0, *path[:-1]))
        counted = 0.2 * tried / (0.2 * tried + 1 - tried)
        total += sum(path) * np.prod(np.where(path, counted, 1 - counted))
    return total


@pytest.mark.parametrize("mode", [jax.grad, pytest.param(jax.jacfwd, marks=pytest.mark.slow)])
def test_the_gradient_counts_the_choices_that_were_void(mode):
    slope = jax.jit(mode(lambda p, key: jb.expected_regret(Coin(p), Picky(), key, 3, 2000)))
    slopes = [slope(0.7, key) for key in jax.random.split(KEY, 10)]
    truth, error = finite_differences(regret_on_picky, np.float64(0.7), 1e-2), np.std(slopes) / 3
    assert abs(np.mean(slopes) - truth) < 4 * error < truth / 5


def test_a_gradient_in_what_makes_a_choice_void_is_refused():
    def undifferentiable(self, state, round):
        return ()

    with pytest.raises(ValueError, match="whether a choice counts"):
        slope_of(lambda x: (Coin(0.5), subclass_of(Picky(x), undifferentiable=undifferentiable)))


def test_an_agents_log_refuses_an_edited_loss(tmp_path):
    def policy(power):
        loss = subclass_of(jb.losses.Mean(), __call__=lambda self, y, xi: (y - xi) ** power)
        return jb.AutoBandit(loss)

    for _ in range(2):
        jb.Agent(policy(2), ["a"], tmp_path / "log").close()
    with pytest.raises(ValueError, match=r"policy\.loss gives other numbers"):
        jb.Agent(policy(4), ["a"], tmp_path / "log")


def test_a_wrappers_rule_never_skips_the_inner_policys_own_choice():
    class Rescored(jb.PolicyWrapper):
        def scores(self, state, features):
            return super().scores(state, features)

    class Reweighted(jb.PolicyWrapper):
        def probabilities(self, state, features, mask):
            return super().probabilities(state, features, mask)

    Reweighted(jb.Exp3())
    own = {"choose": lambda *_: jb.Choice(0, 0.0, True)}
    for wrapper, inner in [
        (Rescored, jb.Thompson(jb.losses.Mean())),
        (Rescored, subclass_of(jb.LinUCB(), **own)),
        (Rescored, subclass_of(jb.PolicyWrapper(jb.LinUCB()), **own)),
        (Reweighted, subclass_of(jb.Exp3(), **own)),
    ]:
        with pytest.raises(TypeError, match="Override `choose` too"):
            wrapper(inner)


@pytest.mark.slow
def test_a_wrapper_that_loses_the_comparator_is_warned_of(recwarn):
    class Rebuilt(jb.EnvWrapper):
        def observe(self, state, key, t):
            offer = super().observe(state, key, t)
            return jb.Round.of(offer.features, offer.values, offer.mask, offer.context)

    for env in (Rebuilt(ENVS["replay"]), jb.EnvWrapper(Rebuilt(ENVS["adversarial"]))):
        with pytest.warns(UserWarning, match="measures regret against each round's best arm"):
            jb.simulate(jb.Uniform(), env, 2, 1)
    named = subclass_of(Rebuilt(ENVS["adversarial"]), comparator_name="each round's best")
    for env in (Rebuilt(ARMS), named, EnvByHand(ENVS["adversarial"])):
        jb.simulate(jb.Uniform(), env, 2, 1)
    assert not recwarn


@pytest.mark.slow
def test_an_agent_serves_a_prior_that_is_sized_for_blocks_of_features():
    agent = jb.Agent(ByHand(jb.LinUCB(theta_prior=[0, 0, 0, 9.0])), ["a", "b"])
    assert agent.choose(context={"x": 0.5}).arm.tolist() == ["b"]


@pytest.mark.slow
def test_the_analysis_sees_through_wrappers_that_keep_a_state():
    def keeping_more(wrapper):
        def start(self, given):
            return {"inner": self.inner.start(given), "more": 0}

        return subclass_of(wrapper, start=start, inner_state=lambda self, state: state["inner"])

    policy, env = jb.LinUCB(), jb.envs.Gaussian([0.5, 0.0])
    wrapped = keeping_more(jb.PolicyWrapper(policy)), keeping_more(jb.EnvWrapper(env))
    ours, theirs = (jb.theory.plot_confidence_sets(*pair, 20) for pair in ((policy, env), wrapped))
    for one, other in zip(ours.lines, theirs.lines, strict=True):
        np.testing.assert_allclose(one.get_xydata(), other.get_xydata(), rtol=1e-5)
    with pytest.raises(TypeError, match="put it around Drifting"):
        jb.envs.Drifting(wrapped[1], {5: [0.0, 1.0]})
