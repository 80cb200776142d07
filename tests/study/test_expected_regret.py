import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

import jaxbandit as jb
from helpers import finite_differences, keys, quick_only
from jaxbandit.losses import Entropic, Expectile, Mean

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


def test_softmax_is_valid_at_any_temperature_and_keeps_the_warm_up():
    features, mask = np.array([[1e4], [-1e4], [2e4], [1.0]]), np.array([1, 1, 0, 1], bool)
    inner, spec = jb.LinUCB(sigma=0, theta_bound=0), jb.Spec(4, 1, 9)
    state = inner.start(spec)._replace(theta=jnp.ones(1))
    probabilities = jax.jit(jb.Softmax.probabilities)
    for temperature in (1e-6, 1, 1e4):
        odds = probabilities(jb.Softmax(inner, temperature), state, features, mask)
        np.testing.assert_allclose(
            odds, special.softmax(np.where(mask, features[:, 0], -np.inf) / temperature)
        )
    assert (
        probabilities(jb.Softmax(inner, 1), inner.start(jb.Spec(1, 1, 9)), features[:1], mask[:1])
        == 1
    )
    warming = jb.Softmax(jb.LinUCB(warmup=2), 100)
    run = jb.rollout(warming, jb.envs.gaussian_expectile(), KEY, 4, record="log_prob")
    assert run.action.tolist() == [0, 1, 0, 1]
    assert not run.records["log_prob"].any()


def enumerated_regret(point, feedback_every, horizon=4):
    """Softmax LinUCB on two Bernoulli arms, summed over every path, in NumPy."""
    means, reg, total = point["means"], point["reg"], 0.0
    for path in itertools.product([(0, 0), (0, 1), (1, 0), (1, 1)], repeat=horizon):
        probability = 1.0
        for t, (arm, reward) in enumerate(path):
            arms, rewards = np.array(path, int)[: t - t % feedback_every].T
            design = np.bincount(arms, minlength=2) + reg
            radius = point["sigma"] * np.sqrt(np.log(400 * design.prod() / reg**2)) + np.sqrt(reg)
            scores = np.bincount(arms, rewards, 2) / design + radius / np.sqrt(design)
            probability *= special.softmax(scores / point["temperature"])[arm]
            probability *= means[arm] if reward else 1 - means[arm]
        total += probability * sum(means.max() - means[arm] for arm, _ in path)
    return total


def mean_and_error(samples):
    return np.mean(samples, axis=0), np.std(samples, axis=0, ddof=1) / len(samples) ** 0.5


@pytest.mark.parametrize("feedback_every", [pytest.param(1, marks=pytest.mark.validate), 2])
@pytest.mark.full_size
def test_the_gradient_matches_exact_enumeration(feedback_every):
    @jax.jit
    @jax.value_and_grad
    def estimate(point, key):
        policy = jb.Softmax(jb.LinUCB(sigma=point["sigma"], reg=point["reg"]), point["temperature"])
        return jb.expected_regret(
            policy, jb.envs.Bernoulli(point["means"]), key, 4, 20_000, feedback_every
        )

    point = {"sigma": 0.2, "reg": 0.5, "temperature": 0.3, "means": np.array([0.8, 0.3])}
    values, gradients = zip(*(estimate(point, key) for key in keys(30)), strict=True)
    assert np.mean(values) == pytest.approx(enumerated_regret(point, feedback_every), rel=0.005)
    truths = finite_differences(lambda point: enumerated_regret(point, feedback_every), point)
    for name, truth in truths.items():
        mean, error = mean_and_error([gradient[name] for gradient in gradients])
        assert np.all(np.abs(mean - truth) < 4 * error), name
        assert np.all(error < 0.1 * np.abs(truth)), name


def linear_expectile(bonus, **changes):
    v = {
        "sigma": 0.1, "delta": 0.05, "temperature": 0.3, "theta_bound": 1.0, "kappa": 2.0,
        "reg": 0.5, "p": 0.2, "env_p": 0.2, "scale": 0.5, "jitter": 0.1, "theta": 0.9,
    } | changes  # fmt: skip
    settings = {name: v[name] for name in ("sigma", "delta", "theta_bound", "kappa", "reg")}
    policy = jb.ConvexLinUCB(Expectile(v["p"]), bonus=bonus, per_arm=True, warmup=1, **settings)
    theta, scales = [v["theta"], 0, 0.1], [v["scale"], 1.5]
    env = jb.envs.linear_expectile(v["env_p"], theta=theta, scales=scales, jitter=v["jitter"])
    return jb.Softmax(policy, v["temperature"]), env


ACCEPTED = {
    "local": {"sigma": 0.1, "delta": 0.05, "temperature": 0.3, "theta_bound": 1.0, "kappa": 2.0},
    "global": {
        "delta": 0.05,
        "temperature": 0.3,
        "theta_bound": 1.0,
        "sigma": 0.1,
        "reg": 0.5,
        "p": 0.2,
        "env_p": 0.2,
        "scale": 0.8,
        "jitter": 0.3,
        "theta": 0.9,
    },
}


@pytest.mark.parametrize(
    ("bonus", "compared"),
    [
        pytest.param("global", ["reg", "p", "env_p"], id="through the fit"),
        *(
            pytest.param(b, point, id=b, marks=pytest.mark.validate)
            for b, point in ACCEPTED.items()
        ),
    ],
)
@pytest.mark.full_size
def test_the_gradient_matches_finite_differences_on_a_published_experiment(bonus, compared):
    point, horizon, runs = ACCEPTED[bonus], 12, 20_000

    def regret(point, key):
        return jb.expected_regret(*linear_expectile(bonus, **point), key, horizon, runs // 20)

    differentiate = jax.jit(jax.grad(regret))
    gradients = [differentiate(point, key) for key in keys(20, seed=1)]
    for name in compared:
        value = point[name]
        step = 1.0 if name == "delta" else 0.2  # In the logarithm, where δ acts almost linearly.
        moved = [point | {name: value * np.exp(h)} for h in (-step, step)]
        ends = [linear_expectile(bonus, **each) for each in moved]
        low, high = (jb.simulate(*end, horizon, 3 * runs, every=horizon).regret for end in ends)
        truth, truth_error = mean_and_error((high - low).values.ravel() / (2 * step * value))
        mean, error = mean_and_error([gradient[name] for gradient in gradients])
        tolerance = 4 * np.hypot(error, truth_error)
        assert abs(mean - truth) < tolerance < abs(truth), name  # So a gradient of 0 fails.


@pytest.mark.slow
def test_the_value_is_the_mean_of_simulate_or_nan_after_a_fault():
    policy, env = jb.Exp3(), jb.envs.Bernoulli([0.2, 0.7])
    simulated = jb.simulate(policy, env, 20, 6).regret[..., -1].mean()
    assert jb.expected_regret(policy, env, KEY, 20, 6) == pytest.approx(simulated.item())
    assert np.isnan(jb.expected_regret(policy, jb.envs.Gaussian([0, 9]), KEY, 20, 6))


class Coins(jb.Env):
    """A user's environment, which says nothing of its gradients."""

    bias: float

    def start(self, key):
        return ()

    def observe(self, state, key, t):
        return jb.Round.of(jnp.eye(2), jnp.array([0.5, 0.4]))

    def respond(self, state, key, round, arm):
        return state, jax.random.bernoulli(key, self.bias) * 1.0


def soft(policy):
    return jb.Softmax(policy, 0.5)


GAUSSIAN, LOSS = jb.envs.gaussian_expectile(), Expectile(0.2)
REFUSED = {
    "argmax": ("Softmax", lambda x: (jb.LinUCB(sigma=x), GAUSSIAN)),
    "argmax, env": ("Softmax", lambda x: (jb.LinUCB(), jb.envs.gaussian_expectile(x))),
    "argmax, closure": (
        "Softmax",
        lambda x: (jb.LinUCBOGD(Mean(), bonus=lambda s, f: x * f[:, 0]), GAUSSIAN),
    ),
    "thompson": (
        "probabilities",
        lambda x: (jb.DirichletThompson(Mean()), jb.envs.Gaussian([x, 0])),
    ),
    "squarecb": ("continuous", lambda x: (jb.SquareCB(Mean(), reg=x), GAUSSIAN)),
    "local, reg": ('bonus="global"', lambda x: (soft(jb.ConvexLinUCB(LOSS, reg=x)), GAUSSIAN)),
    "local, p": ('bonus="global"', lambda x: (soft(jb.ConvexLinUCB(Expectile(x))), GAUSSIAN)),
    "local, env": (
        'bonus="global"',
        lambda x: (soft(jb.ConvexLinUCB(LOSS)), jb.envs.gaussian_expectile(x)),
    ),
    "local, ogd": ('bonus="global"', lambda x: (soft(jb.LinUCBOGD(LOSS, step_size=x)), GAUSSIAN)),
    "lazy": (
        "refit_growth",
        lambda x: (soft(jb.ConvexLinUCB(LOSS, reg=x, bonus="global", refit_growth=2)), GAUSSIAN),
    ),
    "discrete": (
        "discrete law",
        lambda x: (soft(jb.LinUCB()), jb.envs.bernoulli_entropic(probabilities=[[x, 1 - x]] * 2)),
    ),
    "corrupted": ("discrete law", lambda x: (jb.Exp3(), jb.envs.Corrupted([x, 0.1], 2))),
    "own env": ("log_likelihood", lambda x: (jb.Exp3(), Coins(x))),
    "own noise": (
        "discrete law",
        lambda x: (
            soft(jb.LinUCB()),
            jb.envs.Linear([1, 0], np.eye(2), lambda k, *_: jax.random.bernoulli(k, x) * 1.0),
        ),
    ),
}


@pytest.mark.parametrize("name", quick_only(REFUSED, "argmax", "thompson", "local, reg", "own env"))
def test_wrong_gradients_are_refused_with_the_remedy(name):
    remedy, build = REFUSED[name]

    def regret(x):
        return jb.expected_regret(*build(x), KEY, 6, 2)

    assert jax.eval_shape(regret, 0.3).shape == ()
    for differentiated in (jax.grad(regret), jax.jacfwd(jax.jit(regret))):
        with pytest.raises(ValueError, match=f"would be wrong.*{remedy}"):
            jax.eval_shape(differentiated, 0.3)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: (soft(jb.LinUCBOGD(Entropic(x), kappa=1, reg=x)), jb.envs.bernoulli_entropic(x)),
        lambda x: (jb.Exp3(learning_rate=x), Coins(0.5)),
        lambda x: (jb.TsallisINF(), jb.envs.Bernoulli([x, 0.9])),
        lambda x: (jb.Uniform(), jb.envs.Gaussian([x, 0.9])),
    ],
)
@pytest.mark.slow
def test_safe_gradients_pass_the_guards(build):
    gradient = jax.grad(lambda x: jb.expected_regret(*build(x), KEY, 9, 8))(0.3)
    assert np.isfinite(gradient)
    assert gradient != 0


def test_tune_comes_within_15_percent_of_a_fine_grid(fewer):
    env, horizon = jb.envs.random_linear(Mean(), dim=3, arms=8), 300

    def build(sigma):
        return jb.Softmax(jb.LinUCB(sigma=sigma, theta_bound=0), 0.05), env

    tuned = jb.tune(build, {"sigma": 10.0}, KEY, horizon, runs=64, steps=60)
    sigmas = [*np.geomspace(0.01, 10, 25 if fewer == 1 else 7), tuned.params["sigma"]]
    results = jb.sweep(
        build, {"sigma": sigmas}, horizon, 1000 // min(fewer, 5), seed=1, every=horizon
    )
    *grid, ours = results.regret.mean("run").values.ravel()
    assert grid[-1] > 2 * min(grid)
    assert ours < 1.15 * min(grid)
    assert tuned.policy.policy.sigma == tuned.params["sigma"]
    assert tuned.curve["sigma"][0] == pytest.approx(10)
    assert tuned.curve["regret"][-10:].mean() < tuned.curve["regret"][0] / 1.5


@pytest.mark.parametrize(("bounds", "limit"), [(None, 1), ({"mean": (0.2, 0.7)}, 0.7)])
def test_tune_keeps_parameters_valid_under_wild_steps(bounds, limit):
    # Raising the worse mean lowers the regret until it passes the better one, which is 1.
    def build(mean):
        return jb.Uniform(), jb.envs.Bernoulli([mean, 1.0])

    with pytest.warns(UserWarning, match="mean is stuck"):
        tuned = jb.tune(build, {"mean": 0.5}, KEY, 4, 8, 6, optax.sgd(5.0), bounds)
    assert (tuned.curve["mean"] <= limit).all()
    assert 0.9 * limit < tuned.params["mean"] <= limit
