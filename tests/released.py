"""Cases that pin what release 8cd5db6 played and stored. They use only names that it offered.

To write `format1` again, run this file with that commit first on PYTHONPATH.
"""

import shutil
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit.losses import Entropic, Expectile, Mean, from_function

FOLDER = Path(__file__).parent / "format1"
LOSS = Expectile(0.2)
HORIZON, TAUGHT = 300, 280  # Past the first tile of a history, which is 256.


def pseudo_huber(y, xi, width):
    return jnp.sqrt(width**2 + (y - xi) ** 2)


class Counting(jb.LinUCB):
    """A user's subclass, with a radius of its own and a state that wraps ours."""

    boost: float = 2.0

    def start(self, spec):
        return {"rounds": jnp.int32(0), "inner": super().start(spec)}

    def radius(self, state):
        return self.boost * super().radius(state)

    def scores(self, state, features):
        return super().scores(state["inner"], features) * (1 + state["rounds"])

    def candidates(self, state, mask):
        return super().candidates(state["inner"], mask)

    def choose(self, state, key, features, mask):
        arm, log_prob, ok = super().choose(state, key, features, mask)
        return jb.Choice(arm, log_prob, ok)

    def commit(self, state, features, choice):
        return state

    def learn(self, state, features, choice, reward):
        inner = super().learn(state["inner"], features, choice, reward)
        return {"rounds": state["rounds"] + 1, "inner": inner}


UNIT = {"reward_range": (-9, 9)}
POLICIES = {
    "linucb": jb.LinUCB(sigma=0.3),
    "linucb_fixed_per_arm": jb.LinUCB(sigma=0.3, fixed_radius=True, per_arm=True, warmup=1),
    "exact": jb.ConvexLinUCB(LOSS, sigma=0.05, reg=0.1),
    "exact_per_arm": jb.ConvexLinUCB(
        LOSS, sigma=0.05, per_arm=True, projection=jb.projections.Ball(1.5)
    ),
    "exact_mean": jb.ConvexLinUCB(Mean(), sigma=0.2),
    "exact_mean_kappa": jb.ConvexLinUCB(Mean(), sigma=0.2, kappa=2, refit_growth=1.2),
    "exact_entropic": jb.ConvexLinUCB(Entropic(-0.5), sigma=0.2, kappa=1),
    "exact_own_loss": jb.ConvexLinUCB(from_function(pseudo_huber, width=1), sigma=0.2, kappa=1),
    "exact_lbfgs_global": jb.ConvexLinUCB(LOSS, sigma=0.05, bonus="global", solver="lbfgs"),
    "lazy": jb.ConvexLinUCB(LOSS, sigma=0.05, refit_growth=1.1, per_arm=True),
    "ogd": jb.LinUCBOGD(LOSS, sigma=0.05, reg=0.1, episode_length=3),
    "thompson": jb.Thompson(LOSS),
    "thompson_mean": jb.Thompson(Mean(), per_arm=True),
    "squarecb_lazy": jb.SquareCB(LOSS, refit_growth=1.1, warmup=1),
    "auto": jb.AutoBandit(LOSS),
    "auto_mean": jb.AutoBandit(Mean()),
    "softmax": jb.Softmax(jb.LinUCB(sigma=0.3), 0.1),
    "subclass": Counting(sigma=0.1),
    "ucb": jb.UCB(exploration=0.1, **UNIT),
    "explore_then_commit": jb.ExploreThenCommit(pulls=9, **UNIT),
    "exp3": jb.Exp3(**UNIT),
    "tsallis": jb.TsallisINF(**UNIT),
    "beta_thompson": jb.BetaThompson(**UNIT),
    "uniform": jb.Uniform(),
}

# Each problem is (environment, feedback_every).
PROBLEMS = {
    "fresh": (jb.envs.random_linear(LOSS, dim=3, arms=4, noise_scale=0.5), 1),
    "fixed": (jb.envs.gaussian_expectile(0.2, theta=(0.5, 0.3, 0), scales=(0.3, 1, 1.5)), 7),
}


def play(name, problem):
    env, feedback_every = PROBLEMS[problem]
    with jax.enable_x64(True):
        results = jb.simulate(
            POLICIES[name], env, HORIZON, 8, 11, record="action", feedback_every=feedback_every
        )
    return results.action.values[0].astype(np.int8)


def spec(name):
    # With fixed actions, the entropic loss keeps a summary in place of a history.
    return jb.Spec(4, 3, HORIZON, fixed_actions=name == "exact_entropic")


def tape(name):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(HORIZON, 4, 3)) / 2
    if spec(name).fixed_actions:
        features[:] = features[0]
    rewards = features @ [0.5, -0.2, 0.3] + rng.normal(size=(HORIZON, 4)) / 2
    return jnp.asarray(features, float), jnp.asarray(rewards, float)


def drive(name, state, rounds):
    """Play some rounds of the tape as a live user would. Return the state and the arms."""
    policy, (features, rewards) = POLICIES[name], tape(name)

    def step(state, t):
        choice = policy.choose(state, jax.random.key(t), features[t], jnp.ones(4, bool))
        state = policy.commit(state, features[t], choice)
        return policy.learn(state, features[t], choice, rewards[t, choice.arm]), choice.arm

    return jax.lax.scan(step, state, jnp.array(rounds, jnp.int32))


def half_sweep(out=None, **options):
    def build(sigma):
        policies = {"exact": jb.ConvexLinUCB(LOSS, sigma=sigma), "ucb": jb.UCB(**UNIT)}
        return policies, PROBLEMS["fixed"][0]

    options = {"horizon": HORIZON, "runs": 8, "every": 100, "record": "action"} | options
    return jb.sweep(build, {"sigma": [0.05, 0.2]}, out=out, **options)


def write():
    (FOLDER / "states").mkdir(exist_ok=True)
    following = {}
    for name, policy in POLICIES.items():
        state, _ = drive(name, policy.start(spec(name)), range(TAUGHT))
        eqx.tree_serialise_leaves(FOLDER / "states" / f"{name}.eqx", state)
        state, following[f"{name}/arms"] = drive(name, state, range(TAUGHT, HORIZON))
        if hasattr(state, "theta"):
            following[f"{name}/theta"] = state.theta
    np.savez_compressed(FOLDER / "following.npz", **following)

    shutil.rmtree(FOLDER / "half_sweep", ignore_errors=True)
    jb.save(half_sweep(FOLDER / "half_sweep"), FOLDER / "half_sweep.nc")
    for chunk in sorted((FOLDER / "half_sweep").glob("*.npz"))[1::2]:
        chunk.unlink()

    actions = {f"{name}/{on}": play(name, on) for name in POLICIES for on in PROBLEMS}
    np.savez_compressed(FOLDER / "actions.npz", **actions)


if __name__ == "__main__":
    write()
