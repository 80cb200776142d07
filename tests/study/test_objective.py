"""Gradients of risks and through declared draws, beside exact values or differences."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.stats import bernoulli, norm
from scipy import integrate, optimize, special, stats

import jaxbandit as jb
from helpers import finite_differences, keys
from jaxbandit.losses import Entropic, Expectile, Mean
from jaxbandit.risks import CVaR, MeanVariance, Quantile

pytestmark = pytest.mark.usefixtures("x64")
KEY, COINS = jax.random.key(0), jb.envs.Bernoulli([0.8, 0.3])


def assert_gradient(estimate, point, exact):
    """Within three standard errors, which are too small to let a gradient of 0 pass."""
    differentiate = jax.jit(jax.value_and_grad(estimate))
    values, gradients = zip(*(differentiate(point, key) for key in keys(60)), strict=True)
    assert np.mean(values) == pytest.approx(exact(point), rel=0.01)
    for name, truth in finite_differences(exact, point).items():
        found = np.array([gradient[name] for gradient in gradients])
        assert abs(found.mean() - truth) < 3 * stats.sem(found) < abs(truth) / 2, name


def law_of_soft_elim(point, of, horizon=5):
    """The outcome and the probability of every path."""
    means, outcomes, chances = np.array([point["mean"], 0.4]), [], []
    for later in itertools.product([0, 1], repeat=horizon - 2):
        for rewards in itertools.product([0, 1], repeat=horizon):
            arms, chance = np.array([0, 1, *later]), 1.0
            for t in range(2, horizon):
                counts = np.bincount(arms[:t])
                seen = np.bincount(arms[:t], rewards[:t]) / counts
                logits = -2 * (seen.max() - seen) ** 2 * counts / point["w"] ** 2
                chance *= special.softmax(logits)[arms[t]]
            chances.append(chance * np.prod(stats.bernoulli.pmf(rewards, means[arms])))
            outcomes.append(sum(rewards) if of == "reward" else np.sum(means[0] - means[arms]))
    return np.array(outcomes, float), np.array(chances)


def expectile(x, p, level=0.2):
    return optimize.brentq(lambda z: p @ (abs(level - (x < z)) * (x - z)), -9, 9, xtol=1e-14)


MEASURES = {
    "mean": (None, lambda x, p: p @ x),
    "entropic": (Entropic(-0.5), lambda x, p: np.log(p @ np.exp(-0.5 * x)) / -0.5),
    "expectile": (Expectile(0.2), expectile),
    "cvar": (CVaR(0.3), lambda x, p: max(q - p @ np.maximum(q - x, 0) / 0.3 for q in x)),
    "mean-variance": (MeanVariance(0.5), lambda x, p: p @ x - 0.5 * p @ (x - p @ x) ** 2),
}
IN_CI = ("reward", "mean"), ("reward", "cvar"), ("regret", "entropic")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("of", "name"),
    [
        *IN_CI,
        *(
            pytest.param(*case, marks=pytest.mark.validate)
            for case in itertools.product(["reward", "regret"], MEASURES)
            if case not in IN_CI
        ),
    ],
)
def test_the_gradient_of_a_risk_matches_enumeration(of, name):
    (risk, formula), sign = MEASURES[name], 1 if of == "reward" else -1

    def estimate(point, key):
        game = jb.SoftElim(point["w"]), jb.envs.Bernoulli([point["mean"], 0.4])
        return jb.objective(*game, key, 5, 4000, of, risk)

    def exact(point):
        outcomes, chances = law_of_soft_elim(point, of)
        return sign * formula(sign * outcomes, chances)

    assert_gradient(estimate, {"w": 1.0, "mean": 0.8}, exact)


def thompson_regret(chance_of_first, means, horizon=3):
    """Over every path on two coins. The chance is a function of the plays and the heads."""

    def from_here(plays, heads):
        if plays.sum() == horizon:
            return 0
        first, total = chance_of_first(plays, heads), 0
        for arm, chance in zip(np.eye(2), (first, 1 - first), strict=True):
            mean = arm @ means
            after = [from_here(plays + arm, heads + reward * arm) for reward in (0, 1)]
            total += chance * (max(means) - mean + np.dot([1 - mean, mean], after))
        return total

    return from_here(np.zeros(2), np.zeros(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda sigma, reg: jb.Thompson(Mean(), sigma=sigma, reg=reg),
        pytest.param(
            lambda sigma, reg: jb.Sampling(jb.estimators.Ridge(reg=reg, per_arm=True), sigma),
            marks=pytest.mark.validate,
        ),
    ],
)
def test_gaussian_thompson_sampling_needs_no_softmax(build):
    def estimate(point, key):
        env = jb.envs.Bernoulli([point["mean"], 0.1])
        return jb.objective(build(point["sigma"], point["reg"]), env, key, 3, 16_000)

    def exact(point):
        def chance(plays, heads):
            size = plays + point["reg"]
            lead = heads[0] / size[0] - heads[1] / size[1]
            return special.ndtr(lead / point["sigma"] / np.sqrt(np.sum(1 / size)))

        return thompson_regret(chance, np.array([point["mean"], 0.1]))

    assert_gradient(estimate, {"sigma": 0.4, "reg": 0.5, "mean": 0.8}, exact)


@pytest.mark.slow
def test_beta_thompsons_prior_can_be_tuned_and_its_problem_attacked():
    def estimate(point, key):
        policy = jb.BetaThompson(prior=jnp.array([[point["a"], 1], [1.5, point["b"]]]))
        return jb.objective(policy, jb.envs.Bernoulli([point["mean"], 0.1]), key, 2, 4000)

    def exact(point):
        def chance(plays, heads):
            first, second = map(
                stats.beta, np.add(heads, [point["a"], 1.5]), np.add(plays - heads, [1, point["b"]])
            )
            return integrate.quad(lambda x: first.pdf(x) * second.cdf(x), 0, 1, epsabs=1e-12)[0]

        return thompson_regret(chance, np.array([point["mean"], 0.1]), horizon=2)

    assert_gradient(estimate, {"a": 1.2, "b": 2.0, "mean": 0.8}, exact)


def toss(key, chance):
    return jb.with_density(jax.random.bernoulli(key, chance), lambda x: bernoulli.logpmf(x, chance))


class Noisy(jb.Policy):
    """It declares one draw when it starts, one in each choice, and one when it learns."""

    first: float
    shift: float
    later: float

    def start(self, spec, key):
        return toss(key, self.first)

    def choose(self, state, key, features, mask):
        @jax.jit
        def draw(mean):
            return jb.with_density(mean + jax.random.normal(key), lambda x: norm.logpdf(x, mean))

        return jb.Choice.argmax(key, jnp.array([0, draw(self.shift + state)]), mask)

    def learn(self, state, features, choice, reward, key):
        return toss(key, self.later)


@pytest.mark.slow
def test_a_users_draws_count_wherever_they_are_made():
    def estimate(point, key):
        def prior(key):
            return jnp.where(toss(key, point["weight"]), jnp.array([point["mean"], 0.1]), 0.5)

        policy = jb.PolicyWrapper(Noisy(point["first"], point["shift"], point["later"]))
        return jb.objective(policy, jb.envs.Bernoulli(prior), key, 3, 4000)

    def exact(point):
        low, high = special.ndtr(point["shift"] + np.arange(2))
        mistakes = 3 * low + (high - low) * (point["first"] + 2 * point["later"])
        return point["weight"] * (point["mean"] - 0.1) * mistakes

    point = {"weight": 0.6, "mean": 0.9, "first": 0.3, "shift": -0.5, "later": 0.6}
    assert_gradient(estimate, point, exact)


def slope(build, **goal):
    return jax.eval_shape(jax.grad(lambda x: jb.objective(*build(x), KEY, 4, 40, **goal)), 0.3)


def on_prior(prior):
    return lambda x: (jb.Uniform(), jb.envs.Bernoulli(lambda key: prior(key, x) * jnp.arange(2)))


JUMPING = {
    "bernoulli": jax.random.bernoulli,
    "choice": lambda key, x: jax.random.choice(key, 2, p=jnp.array([x, 1 - x])),
    "categorical": lambda key, x: jax.random.categorical(key, jnp.array([x, 0])),
    "floor": lambda key, x: jnp.floor(jax.random.uniform(key) + x),
    "branch": lambda key, x: lax.cond(jax.random.uniform(key) < x, lambda: x, lambda: 0.5),
}


@pytest.mark.parametrize("name", JUMPING)
def test_a_prior_that_jumps_with_no_density_is_refused(name):
    with pytest.raises(ValueError, match=r"would be wrong.*with_density"):
        slope(on_prior(JUMPING[name]))


def test_a_prior_whose_pieces_may_join_is_doubted():
    with pytest.warns(UserWarning, match="may jump"):
        slope(on_prior(lambda key, x: jnp.where((u := jax.random.uniform(key)) > x, u, 0)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "prior",
    [
        lambda key, x: jax.random.beta(key, x, 2),
        lambda key, x: jnp.clip(x + jax.random.normal(key), 0, 1),
        lambda key, x: jnp.where(jax.random.bernoulli(key), x, 0.5),
    ],
)
def test_a_smooth_prior_passes_in_silence(prior):
    assert slope(on_prior(prior)).shape == ()


def chance_of_reaching(samples, weights):
    return weights @ (samples >= 2)


def mean_and_quantile(samples, weights):
    return weights @ samples + Quantile(0.2)(samples, weights)


def by_policy(x):
    return jb.SoftElim(x), COINS


def test_a_measure_is_refused_only_in_the_direction_in_which_it_jumps():
    def by_noise(x):
        return jb.Uniform(), jb.envs.Gaussian([x, 0.5])

    for risk in Quantile(0.2), jb.risks.from_function(mean_and_quantile):
        with pytest.raises(ValueError, match="jumps with the weights"):
            slope(by_policy, risk=risk)
    reaching = {"of": "reward", "risk": jb.risks.from_function(chance_of_reaching)}
    with pytest.raises(ValueError, match="step function"):
        slope(by_noise, **reaching)
    assert slope(by_policy, **reaching).shape == ()
    with pytest.raises(ValueError, match="fewer than two"):
        slope(by_policy, risk=CVaR(0.02))


def test_what_reaches_a_choice_beside_its_draw_is_refused():
    class InBranch(Noisy):
        def choose(self, state, key, features, mask):
            arm = lax.cond(state, lambda: toss(key, self.shift), lambda: jnp.array(True))
            return jb.Choice(arm, jnp.nan, True)

        def undifferentiable(self, state, key, features, mask):
            return ()

    def by_features(x):
        env = jb.envs.Linear([1, 0], x * jnp.eye(2), jb.envs.GaussianNoise(Mean()))
        return jb.Thompson(Mean()), env

    with pytest.raises(ValueError, match="through the features"):
        slope(by_features)
    with pytest.raises(ValueError, match="inside a loop"):
        slope(lambda x: (InBranch(0.5, x, 0.5), COINS))


@pytest.mark.slow
def test_many_parameters_in_reverse_give_what_a_few_give_forward():
    def regret(means):
        return jb.objective(jb.SoftElim(), jb.envs.Bernoulli(means), KEY, 11, 50, risk=CVaR(0.5))

    means = jnp.linspace(0.1, 0.9, 5)
    along = jax.jvp(regret, (means,), (jnp.arange(5.0),))[1]
    assert jax.grad(regret)(means) @ jnp.arange(5.0) == pytest.approx(along)
    assert abs(along) > 0.1


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="of must be one of"):
        jb.objective(jb.Uniform(), COINS, KEY, 4, 4, of="loss")
    with pytest.raises(TypeError, match="risk must be"):
        jb.objective(jb.Uniform(), COINS, KEY, 4, 4, risk=0.1)


class Costly(jb.EnvWrapper):
    def respond(self, state, key, round, arm):
        state, reward = self.inner.respond(state, key, round, arm)
        return state, reward - 0.1

    def undifferentiable(self, state, round):
        return ()


class Sleepy(jb.EnvWrapper):
    awake: float

    def observe(self, state, key, t):
        mask = jnp.array([jax.random.bernoulli(key, self.awake), True])
        return super().observe(state, key, t)._replace(mask=mask)


class StartsByChance(Noisy):
    def start(self, spec, key):
        return jax.random.bernoulli(key, self.first)


class LearnsByChance(Noisy):
    def learn(self, state, features, choice, reward, key):
        return jax.random.bernoulli(key, self.later)


def dropping(key, x):
    draw = x + jax.random.normal(key)
    jb.with_density(draw, lambda draw: norm.logpdf(draw, x))
    return jax.nn.sigmoid(draw)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: (jb.Uniform(), Costly(jb.envs.Bernoulli([x, 0.4]))),
        lambda x: (jb.Uniform(), jb.EnvWrapper(Sleepy(COINS, x))),
        lambda x: (StartsByChance(x, 0.0, 0.5), COINS),
        lambda x: (LearnsByChance(0.5, 0.0, x), COINS),
        on_prior(dropping),
    ],
)
def test_a_draw_whose_jumps_nothing_accounts_for_is_refused(build):
    with pytest.raises(ValueError, match=r"would be wrong.*with_density"):
        slope(build, of="reward")


def test_a_measure_that_ignores_its_weights_is_refused_under_jit_too():
    with pytest.raises(ValueError, match="heed its weights"):
        jax.jit(lambda: jb.risk(jb.risks.from_function(lambda x, _: jnp.mean(x)), [1.0]))()
