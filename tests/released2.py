"""Cases that pin what release 2b35c1a played and stored. They use only names that it offered.

The catalogue takes its shapes from here, so that one compiled program serves a pin and a contract.
To write the files in `format2` again, run this file with that commit first on PYTHONPATH.
"""

import contextlib
import shutil
import sqlite3
import tempfile
import zipfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jaxbandit as jb
import released
from jaxbandit import envs, estimators
from jaxbandit.losses import Entropic, Logistic, Mean, Poisson, from_function
from jaxbandit.risks import CVaR, MeanVariance, Quantile
from released import LOSS, pseudo_huber

FOLDER = Path(__file__).parent / "format2"
ARMS, DIM, HORIZON, RUNS = 3, 3, 900, 3
MEANS, QUARTERS = np.array([0.1, 0.85, 0.2]), np.arange(5) / 4
TAUGHT, FOLLOWING = 280, 12  # Past the first tile of a history, which is 256.
DRAWS = 600


def network(key):
    return eqx.nn.MLP(DIM, "scalar", width_size=4, depth=1, key=key)


def fixed_network():
    """Its weights are among the stored settings, so they must not depend on how a draw rounds."""
    rng = np.random.default_rng(0)

    def filled(leaf):
        return (
            leaf
            if callable(leaf)
            else jnp.asarray(np.float32(rng.integers(-4, 9, leaf.shape) / 16))
        )

    return jax.tree.map(filled, eqx.filter_eval_shape(lambda: network(jax.random.key(0))))


class Bolder(jb.LinUCB):
    """A user's subclass, with a field and a radius of its own."""

    boost: float = 1.5

    def radius(self, state):
        return self.boost * super().radius(state)


class Halving(jb.Policy):
    """A user's wrapper, which halves the rewards and counts them."""

    inner: jb.Policy

    def start(self, spec):
        return {"inner": self.inner.start(spec), "seen": jnp.int32(0)}

    def choose(self, state, key, features, mask):
        return self.inner.choose(state["inner"], key, features, mask)

    def commit(self, state, features, choice):
        return state | {"inner": self.inner.commit(state["inner"], features, choice)}

    def learn(self, state, features, choice, reward):
        inner = self.inner.learn(state["inner"], features, choice, reward / 2)
        return {"inner": inner, "seen": state["seen"] + 1}

    def faults(self, state):
        return self.inner.faults(state["inner"])


ADDED = {
    "u_ucb": jb.UUCB(0.8),
    "cvar_ucb": jb.CVaRUCB(0.8),
    "dirichlet": jb.DirichletThompson(Quantile(0.4)),
    "dirichlet_upper": jb.DirichletThompson(CVaR(0.5), upper=1),
    "dirichlet_support": jb.DirichletThompson(MeanVariance(0.5), support=QUARTERS),
    "kl_ucb": jb.KLUCB(),
    "beta_prior": jb.BetaThompson(prior=(0.5, 2)),
    "ucb_discount": jb.UCB(exploration=0.3, discount=0.995),
    "ucb_window": jb.UCB(exploration=0.3, window=200),
    "linucb_discount": jb.LinUCB(sigma=0.2, discount=0.995),
    "linucb_window": jb.LinUCB(sigma=0.2, window=200, per_arm=True),
    "convex_discount": jb.ConvexLinUCB(LOSS, sigma=0.05, kappa=1, discount=0.995),
    "convex_logistic": jb.ConvexLinUCB(Logistic(), sigma=0.1),
    "ogd_poisson_prior": jb.LinUCBOGD(Poisson(), sigma=0.1, theta_bound=2, theta_prior=-0.5),
    "thompson_logistic": jb.Thompson(Logistic(), refit_growth=1.2),
    "auto_cvar_discount": jb.AutoBandit(CVaR(0.5), discount=0.995),
    "auto_poisson": jb.AutoBandit(Poisson()),
    "neural": jb.SquareCB(Mean(), model=network, optimizer=optax.adam(0.02)),
    "own_wrapper": Halving(Bolder(sigma=0.1, theta_prior=[0.2, 0.1, 0.3])),
}
POLICIES = released.POLICIES | ADDED


def tape(varied=False, masked_cells=0.0):
    """Rewards in quarters, which suit every policy. The features are one-hot unless `varied`."""
    rng = np.random.default_rng(0)
    rewards = rng.binomial(4, MEANS, (HORIZON, ARMS)) / 4
    mask = rng.random((HORIZON, ARMS)) < 0.7
    mask[np.arange(HORIZON), rng.integers(ARMS, size=HORIZON)] = True
    features, values = np.eye(ARMS), MEANS
    if varied:
        features = rng.integers(-8, 9, (HORIZON, ARMS, DIM)) / 16 + np.eye(ARMS) / 2
        values = np.clip(features @ [0.4, 0.7, 0.5], 0.05, 0.95)
        rewards = rng.binomial(4, values) / 4
    features = np.where(mask[..., None], features, masked_cells)
    rewards, values = (np.where(mask, each, masked_cells) for each in (rewards, values))
    return envs.Scripted(features, rewards, values, mask)


def table():
    """Twelve cells, enough for the one-hot shortcut. Arms tie, and one cell is empty."""
    rng, cells = np.random.default_rng(0), np.repeat(np.arange(1, 4 * ARMS), 12)
    rewards = rng.binomial(4, rng.uniform(0.2, 0.8, 4 * ARMS)[cells])
    frame = pd.DataFrame({"context": cells // ARMS, "arm": cells % ARMS, "reward": rewards})
    return envs.Table.from_frame(frame, arm="arm", reward="reward", loss=LOSS, context="context")


def replay():
    rng = np.random.default_rng(0)
    arms = rng.integers(ARMS, size=5 * HORIZON)
    log = pd.DataFrame({"arm": arms, "reward": rng.binomial(4, MEANS[arms]) / 4})
    return envs.Replay(log, arm="arm", reward="reward", propensity=1 / ARMS)


def supervised():
    rows = np.random.default_rng(0).random((40, DIM))
    return envs.Supervised.from_labels(rows, rows.argmax(axis=1))


def fresh_actions(key):
    return jax.random.uniform(key, (ARMS, DIM), minval=-1) / 2


THETA = np.array([0.6, -0.3, 0.5])
ENVS = {
    "tape": tape(),
    "varied_tape": tape(varied=True),
    "table": table(),
    "replay": replay(),
    "supervised": supervised(),
    "drifting": envs.Drifting(envs.Bernoulli(MEANS), {300: MEANS[[1, 0, 2]]}),
    "discrete": envs.random_discrete(CVaR(0.5), arms=ARMS, outcomes=QUARTERS),
    "clicks": envs.Clicks(3 * THETA, fresh_actions),
    "counts": envs.Counts(THETA, fresh_actions),
    "ball": envs.Linear(THETA, jb.actions.Ball(DIM), envs.GaussianNoise(LOSS, 0.3)),
    "ellipsoid": envs.Linear(THETA, jb.actions.Ellipsoid([1, 2, 0.5]), envs.GaussianNoise(Mean())),
}
PLAYS = [
    *((name, env) for name in ADDED for env in ("tape", "varied_tape")),
    ("exact", "table"),
    ("auto", "table"),
    ("linucb_window", "supervised"),
    ("kl_ucb", "replay"),
    ("ucb_window", "drifting"),
    ("cvar_ucb", "discrete"),
    ("convex_logistic", "clicks"),
    ("ogd_poisson_prior", "counts"),
    ("ogd", "ball"),
    ("linucb_discount", "ellipsoid"),
]


def simulate(policy, env, runs=RUNS):
    with jax.enable_x64(True):
        return jb.simulate(policy, env, HORIZON, runs, record="action", feedback_every=2)


def play(name, env):
    """The arms, and the regret of every 100th round, which is all that shows the play on a ball."""
    results = simulate(POLICIES[name], ENVS[env]).isel(policy=0)
    return results.action.values.astype(np.int8), results.regret.values[:, 99::100]


def spec(name="", dtype=np.float64):
    # With fixed actions, the entropic loss keeps a summary in place of a history.
    return jb.Spec(ARMS, DIM, 300, dtype, fixed_actions=name == "exact_entropic")


def start(name):
    policy = POLICIES[name]
    return policy.start(spec(name), *[jax.random.key(0)] * (name == "neural"))


def lesson(name, t):
    """The features and each arm's reward in round t."""
    env = ENVS["tape" if spec(name).fixed_actions else "varied_tape"]
    return np.eye(ARMS) if spec(name).fixed_actions else env.features[t], env.rewards[t]


@eqx.filter_jit
def _taught(policy, state, features, arm, reward, committed):
    choice = jb.Choice(arm, -1.0, True)
    state = jax.lax.cond(committed, lambda: policy.commit(state, features, choice), lambda: state)
    return policy.learn(state, features, choice, reward)


def taught(policy, state, features, arm, reward, committed=True):
    lesson = np.array(arm, np.int32), np.array(reward, float), np.array(committed)
    return _taught(policy, state, features, *lesson)


@eqx.filter_jit
def choices(policy, state, features, mask):
    keys = jax.random.split(jax.random.key(0), DRAWS)
    return jax.lax.map(lambda key: policy.choose(state, key, features, mask), keys)


def go_on(name, state):
    """The last state, and the arms that many keys give in each of the following rounds."""
    arms = []
    for t in range(TAUGHT, TAUGHT + FOLLOWING):
        features, rewards = lesson(name, t)
        arms.append(choices(POLICIES[name], state, features, np.ones(ARMS, bool)).arm[:40])
        state = taught(POLICIES[name], state, features, t % ARMS, rewards[t % ARMS])
    return state, np.array(arms, np.int8)


# These are saved in float32.
ESTIMATORS = {
    "bare_ridge": estimators.Ridge(per_arm=True),
    "bare_exact": estimators.Exact(from_function(pseudo_huber, width=1), reg=0.5),
    "bare_ogd": estimators.OGD(Entropic(-0.5)),
    "bare_network": estimators.Gradient(LOSS, fixed_network(), optax.adam(0.02)),
}


@eqx.filter_jit
def updated(estimator, state, x, y, arm):
    return estimator.update(state, x, y, arm)


def fitted(name, state, rounds):
    """An estimator's state after some rounds, and what it then predicts."""
    for t in rounds:
        (features, rewards), arm = lesson(name, t), np.array(t % ARMS)
        state = updated(ESTIMATORS[name], state, features[arm], np.array(rewards[arm]), arm)
    return state, ESTIMATORS[name].predict(state, jnp.eye(ARMS))


def wide_bonus(state, features):
    return 1.5 * state.metric.widths(features)


def half_sweep(out=None, **options):
    def build(reg):
        own = jb.ConvexLinUCB(Mean(), reg=reg, bonus=wide_bonus)
        return {"own": own, "kl": jb.KLUCB()}, envs.Bernoulli(MEANS)

    options = {"horizon": 60, "runs": 8, "every": "log", "record": "action"} | options
    return jb.sweep(build, {"reg": [0.5, 2]}, out=out, **options)


# Each is a policy, its arms, and whether a choice has a context.
AGENTS = {
    "plain": (jb.Exp3(), ["a", ("b", 2), 48], False),
    "contexts": (jb.Softmax(jb.LinUCB(sigma=0.3), 0.2), ["low", "high"], True),
    "subclass": (Bolder(sigma=0.2), ["low", "high"], True),
}


def season(name, agent, number):
    """Eight choices, of which six get a reward, in another order."""
    rng, context = np.random.default_rng(number), None
    if AGENTS[name][2]:
        soils = rng.permutation(["clay", "sand", "limon argileux", "tourbe acide é"] * 2)
        context = pd.DataFrame({"soil": soils, "rain": rng.integers(-8, 9, 8) / 4})
    chosen = agent.choose(8, context)
    agent.learn(chosen.id.to_numpy()[rng.permutation(8)[:6]], rng.integers(5, size=6) / 4)
    return chosen


def restored_log(name, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((FOLDER / f"agent_{name}.sql").read_text(encoding="utf-8"))
    return path


def write_agents(scratch):
    following = {}
    for name, (policy, arms, _) in AGENTS.items():
        with jb.Agent(policy, arms, scratch / f"{name}.db", seed=5, horizon=100) as agent:
            season(name, agent, 0)
            agent.add_arm("new")
            season(name, agent, 1)
            agent.remove_arm(arms[0])
            season(name, agent, 2)
        with contextlib.closing(sqlite3.connect(scratch / f"{name}.db")) as database:
            lines = list(database.iterdump())
            for pragma in ("application_id", "user_version"):
                (value,) = database.execute(f"PRAGMA {pragma}").fetchone()
                lines.append(f"PRAGMA {pragma} = {value};")
        (FOLDER / f"agent_{name}.sql").write_text("\n".join(lines) + "\n", encoding="utf-8")
        with jb.Agent.open(scratch / f"{name}.db", policy) as agent:
            chosen = pd.concat([season(name, agent, number) for number in (3, 4)])
        following[f"agent_{name}/arms"] = np.array(list(map(str, chosen.arm)))
        following[f"agent_{name}/probabilities"] = chosen.probability.to_numpy(float)
    return following


def write_states(scratch):
    following = {}
    for name, policy in POLICIES.items():
        with jax.enable_x64(True):
            state = start(name)
            for t in range(TAUGHT):
                features, rewards = lesson(name, t)
                state = taught(policy, state, features, t % ARMS, rewards[t % ARMS])
            jb.save_state(scratch / f"{name}.npz", policy, state)
            state, following[f"{name}/arms"] = go_on(name, state)
        if hasattr(state, "theta"):
            following[f"{name}/theta"] = state.theta
    for name, estimator in ESTIMATORS.items():
        state, _ = fitted(name, estimator.start(spec(dtype=np.float32)), range(TAUGHT))
        jb.save_state(scratch / f"{name}.npz", estimator, state)
        following[f"{name}/predicted"] = fitted(name, state, range(TAUGHT, TAUGHT + FOLLOWING))[1]
    with zipfile.ZipFile(FOLDER / "states.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(scratch.glob("*.npz")):
            archive.write(path, path.name)
    return following


def write_sweep():
    shutil.rmtree(FOLDER / "half_sweep", ignore_errors=True)
    half_sweep(FOLDER / "half_sweep", runs=4)
    first_half = set((FOLDER / "half_sweep").glob("*.npz"))
    jb.save(half_sweep(FOLDER / "half_sweep"), FOLDER / "half_sweep.nc")
    for chunk in set((FOLDER / "half_sweep").glob("*.npz")) - first_half:
        chunk.unlink()


def write_plays():
    played = {}
    for name, env in PLAYS:
        played[f"{name}/{env}/arms"], played[f"{name}/{env}/regret"] = play(name, env)
    np.savez_compressed(FOLDER / "play.npz", **played)


def write():
    with tempfile.TemporaryDirectory() as scratch:
        following = write_agents(Path(scratch)) | write_states(Path(scratch))
    np.savez_compressed(FOLDER / "following.npz", **following)
    write_sweep()
    write_plays()


if __name__ == "__main__":
    write()
