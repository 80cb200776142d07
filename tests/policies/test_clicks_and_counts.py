"""kl-UCB, Beta priors, and the losses with a link, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import jaxbandit as jb
from helpers import drawn_arms, keys, one_hot_tape, quick_only, random_tape
from jaxbandit.losses import Logistic, Poisson
from reference import link_fit

pytestmark = pytest.mark.usefixtures("x64")
LOSSES = {"logistic": Logistic(), "poisson": Poisson()}
ENVS = {"logistic": jb.envs.Clicks, "poisson": jb.envs.Counts}


def kl_index(mean, budget):
    def excess(q):
        return special.rel_entr(mean, q) + special.rel_entr(1 - mean, 1 - q) - budget

    top = np.nextafter(1, 0)
    return 1 if mean == 1 or excess(top) <= 0 else optimize.brentq(excess, mean, top, xtol=1e-15)


def test_kl_ucb_chooses_as_numpy_does():
    rewards = np.random.default_rng(0).beta([0.2, 0.3, 2, 1], [2, 2, 3, 2], (400, 4))
    mask = random_tape(0, 400, 4)[2]
    totals, pulls, expected = np.zeros(4), np.zeros(4), []
    for t in range(400):
        index = [
            kl_index(s / n, np.log(t + 1) / n) if n else np.inf
            for s, n in zip(totals, pulls, strict=True)
        ]
        expected.append(np.where(mask[t], index, -np.inf).argmax())
        totals[expected[-1]] += rewards[t, expected[-1]]
        pulls[expected[-1]] += 1
    run = jb.rollout(jb.KLUCB(), one_hot_tape(rewards, mask), keys(1)[0], 400)
    np.testing.assert_array_equal(run.action, expected)


@pytest.mark.parametrize("double", [False, True])
@given(seed=st.integers(0, 10**6))
def test_its_index_matches_a_bracketed_root_for_any_counts(double, seed):
    rng = np.random.default_rng(seed)
    pulls = np.round(10 ** rng.uniform(0, 7, 40))
    share = np.concatenate([[0, 0, 1, 1], 10 ** rng.uniform(-7, 0, 36)])
    clicks = np.round(pulls * np.where(np.arange(40) % 3, share, 1 - share))
    with jax.enable_x64(double):
        state = jb.KLUCB().start(jb.Spec(40, 1, 9))
        state = state._replace(
            totals=state.totals._replace(value=jnp.asarray(clicks, float)),
            pulls=state.pulls._replace(learnt=jnp.asarray(pulls, jnp.int32)),
        )
        ours = jax.jit(jb.KLUCB.scores)(jb.KLUCB(), state, None)
    expected = np.vectorize(kl_index, [float])(clicks / pulls, np.log(1 + pulls.sum()) / pulls)
    np.testing.assert_allclose(ours, expected, rtol=1e-8 if double else 1e-5)


PRIORS = [(1, 1), (0.3, 0.5), ((2, 9), (0.5, 3), (1, 1), (1, 1))]


@pytest.mark.parametrize("prior", quick_only(PRIORS, (1, 1)))
def test_beta_thompson_plays_an_arm_as_often_as_its_posterior_is_highest(prior):
    policy = jb.BetaThompson() if prior == (1, 1) else jb.BetaThompson(prior=prior)
    state, learn = policy.start(jb.Spec(4, 4, 9)), jax.jit(jb.BetaThompson.learn)
    for arm, reward in [(0, 1.0), (0, 1.0), (0, 0.0), (1, 0.25), (1, 1.0), (3, 1.0)]:
        state = learn(policy, state, None, jb.Choice(arm, np.nan, True), reward)
    laws = stats.beta(*(np.array(prior) + np.array([[2, 1], [1.25, 0.75], [0, 0], [1, 0]]))[:3].T)

    def beats_the_others(u):
        return laws.cdf(laws.ppf(u)[:, None]).prod(axis=1) / u

    counts = np.bincount(drawn_arms(policy, state, None, np.arange(4) < 3, draws=50_000))
    odds = integrate.quad_vec(beats_the_others, 0, 1, epsabs=1e-4)[0]
    np.testing.assert_allclose(counts / 50_000, odds, atol=0.012)
    assert stats.chisquare(counts, 50_000 * odds / odds.sum()).pvalue > 1e-4


def linked_tape(name, horizon=80):
    features, _, mask = random_tape(3, horizon)
    rng, xi = np.random.default_rng(3), features @ [0.5, -0.3, 0.6]
    rewards = rng.binomial(1, special.expit(xi)) if name == "logistic" else rng.poisson(np.exp(xi))
    return features, rewards.astype(float), mask


@pytest.mark.parametrize("name", quick_only(LOSSES, "logistic"))
def test_fit_and_risk_are_those_of_the_generalised_linear_model(name):
    features, rewards, _ = linked_tape(name)
    loss, X, y = LOSSES[name], features[:, 0], rewards[:, 0]
    np.testing.assert_allclose(jb.fit(loss, X, y, 0.3).theta, link_fit(name, X, y, 0.3)[0], 1e-7)
    link = special.logit if name == "logistic" else np.log
    assert jb.risk(loss, y) == pytest.approx(link(y.mean()))
    assert loss.link(0.2) == pytest.approx(link(0.2))
    assert loss.inverse_link(link(0.2)) == pytest.approx(0.2)


def test_the_logistic_curvature_survives_a_sure_click():
    with jax.enable_x64(False):
        assert Logistic().curvature(1.0, 30.0) == pytest.approx(np.exp(-30), rel=1e-5, abs=0)


@pytest.mark.parametrize("name", quick_only(LOSSES))
def test_convex_linucb_chooses_as_numpy_does(name):
    features, rewards, mask = linked_tape(name)
    X, y, expected = np.zeros((0, 3)), np.zeros(0), []
    for t, rows in enumerate(features):
        theta, H = link_fit(name, X, y, 0.5)
        gain = np.linalg.slogdet(H / 0.5)[1]
        radius = 2 * (0.2 * np.sqrt(2 * np.log(20) + gain) + np.sqrt(0.5))
        scores = rows @ theta + radius * np.sqrt(np.sum(rows @ np.linalg.inv(H) * rows, axis=1))
        expected.append(np.where(mask[t], scores, -np.inf).argmax())
        X, y = np.vstack([X, rows[expected[-1]]]), np.append(y, rewards[t, expected[-1]])
    policy = jb.ConvexLinUCB(LOSSES[name], reg=0.5, sigma=0.2)
    run = jb.rollout(policy, jb.envs.Scripted(features, rewards, mask=mask), keys(1)[0], 80)
    np.testing.assert_array_equal(run.action, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_thompson_samples_from_the_laplace_approximation(name):
    features, rewards, mask = linked_tape(name, 12)
    policy, rows = (
        jb.Thompson(LOSSES[name]),
        np.array([[0.0, 1, 1], [1, 0.5, 0], [0, 0, 0], [0] * 3]),
    )
    run = jb.rollout(policy, jb.envs.Scripted(features, rewards, mask=mask), keys(1)[0], 12)
    theta, H = link_fit(name, features[np.arange(12), run.action], np.array(run.reward), 1)
    gap, two = rows[1] - rows[0], np.arange(4) < 2
    arms = drawn_arms(policy, run.state, rows, two)
    expected = stats.norm.cdf(gap @ theta / np.sqrt(gap @ np.linalg.solve(H, gap)))
    assert arms.mean() == pytest.approx(expected, abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize("name", quick_only(LOSSES, validate=["poisson"]))
def test_every_linear_policy_learns_along_the_link(name):
    loss = LOSSES[name]
    policies = {
        "uniform": jb.Uniform(),
        "lazy": jb.ConvexLinUCB(loss, sigma=0.1, refit_growth=1.2),
        "ogd": jb.LinUCBOGD(loss, sigma=0.1, theta_bound=2),
        "squarecb": jb.SquareCB(loss, refit_growth=1.2),
    }
    env = ENVS[name]([1.0, -1.0], lambda key: jax.random.uniform(key, (5, 2), minval=-1) / 2)
    uniform, *others = jb.simulate(policies, env, 3000, 6).regret[..., -1].mean("run").values
    assert max(others) < uniform / 3, (uniform, others)


def test_auto_bandit_learns_rates_of_10_20_and_40(fewer):
    policy, env = jb.AutoBandit(Poisson()), jb.envs.Counts(np.log([10, 20, 40]), np.eye(3))
    record = {"rates": lambda state, _: policy.estimates(state, np.eye(3))}
    with jax.enable_x64(False):
        results = jb.simulate(policy, env, 2000, 50 // min(fewer, 5), record=record, every=2000)
    assert results.regret.mean() < 2000 * (30 + 20) / 3 / 40  # A fortieth of uniform play's.
    np.testing.assert_allclose(np.median(results.rates[0, :, -1], axis=0), [10, 20, 40], rtol=0.1)


@pytest.mark.parametrize("rate", [0.3, 40, 2900, 3100, 1e6])
def test_counts_are_poisson_and_regret_is_in_their_mean(rate):
    with jax.enable_x64(False):
        env = jb.envs.Counts(np.log([rate, rate / 2]), np.eye(2))
        results = jb.simulate(jb.Uniform(), env, 40_000, 1, record=("action", "reward"))
    counts, law = results.reward.values[results.action == 0], stats.poisson(rate)
    edges = np.unique(law.ppf(np.linspace(0.01, 0.99, 12)))
    expected = len(counts) * np.diff(law.cdf(edges), prepend=0, append=1)
    assert stats.chisquare(np.bincount(np.searchsorted(edges, counts)), expected).pvalue > 1e-3
    assert results.regret[0, 0, -1] == pytest.approx(rate / 2 * (40_000 - len(counts)), rel=1e-5)


def test_clicks_follow_the_logistic_curve_and_regret_is_in_their_probability():
    run = jb.rollout(jb.Uniform(), jb.envs.Clicks([2.0], [[1.0], [-0.5]]), keys(1)[0], 20_000)
    odds = special.expit([2, -1])
    clicks = np.bincount(run.action, run.reward) / np.bincount(run.action)
    np.testing.assert_allclose(clicks, odds, atol=0.015)
    assert run.regret[-1] == pytest.approx((odds[0] - odds[1]) * run.action.sum())


@pytest.mark.parametrize(
    ("name", "reward", "message"), [("poisson", -1.0, "a count"), ("logistic", 2.0, "from 0 to 1")]
)
@pytest.mark.parametrize("kind", quick_only([jb.Thompson, jb.AutoBandit, jb.DirichletThompson]))
def test_a_reward_that_the_link_cannot_give_is_refused_or_flagged(kind, name, reward, message):
    policy = kind(LOSSES[name])
    lesson = policy.start(jb.Spec(2, 2, 9)), np.eye(2), jb.Choice(0, 0.0, True), reward
    with pytest.raises(ValueError, match=message):
        policy.learn(*lesson)
    assert policy.faults(jax.jit(kind.learn)(policy, *lesson))["rejected_feedback"]
