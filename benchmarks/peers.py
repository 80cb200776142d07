"""Other people's loops, and the loops that a user would write. Drawing a tape is not timed."""

import itertools

import jax
import numpy as np

from benchmarks import problems, yardstick
from benchmarks.harness import Timing, timed
from benchmarks.problems import HORIZON, Tape


def plain_jax(tape: Tape) -> Timing:
    arrays, play = jax.device_put(tape), jax.jit(jax.vmap(yardstick.final_regret))
    return timed(lambda: play(*arrays), tape[1][..., 0].size, repeats=2)


def numpy_loop(tape: Tape) -> Timing:
    return timed(lambda: list(map(_numpy_run, *tape)), tape[1][..., 0].size, repeats=1)


def _numpy_run(features: np.ndarray, rewards: np.ndarray, values: np.ndarray) -> float:
    """The yardstick's algorithm."""
    y = yardstick
    horizon, arms, dim = features.shape
    xs, ys, theta, hessian = np.zeros((horizon, dim)), np.zeros(horizon), np.zeros(dim), 0
    ridge, regret = y.KAPPA * y.REG, 0.0
    for t, actions in enumerate(features):
        metric = hessian + ridge * np.eye(dim)
        gain = np.linalg.slogdet(metric / ridge)[1] - 2 * np.log(y.DELTA)
        width = np.sqrt(np.sum(actions @ np.linalg.inv(metric) * actions, axis=1))
        scores = actions @ theta + 2 * (y.KAPPA * y.SIGMA * gain**0.5 + ridge**0.5) * width
        arm = t % arms if t < y.WARMUP * arms else scores.argmax()
        xs[t], ys[t] = actions[arm], rewards[t, arm]
        regret += values[t].max() - values[t, arm]
        seen, paid = xs[: t + 1], ys[: t + 1]
        for _ in range(20):
            above = paid >= seen @ theta
            weighted = seen.T * np.where(above, 2 * y.P, 2 - 2 * y.P)
            hessian = weighted @ seen
            theta = np.linalg.solve(hessian + y.REG * np.eye(dim), weighted @ paid)
            if np.array_equal(above, paid >= seen @ theta):
                break
    return regret


def vowpal_wabbit(tape: Tape, tuning_runs: int = 4) -> Timing:
    """Expectile SquareCB, tuned over 12 settings on the first runs, and measured on the rest."""
    runs = list(zip(*tape, strict=True))
    tuning, measured = runs[:tuning_runs], runs[tuning_runs:]
    grid = itertools.product((0.1, 1, 10, 100), (0.03, 0.3, 3))
    best = min(grid, key=lambda point: sum(_vowpal_wabbit_run(*run, *point) for run in tuning))
    rounds = len(measured) * tape[1].shape[1]
    return timed(lambda: [_vowpal_wabbit_run(*run, *best) for run in measured], rounds, repeats=0)


def _vowpal_wabbit_run(
    features: np.ndarray, rewards: np.ndarray, values: np.ndarray, gamma: float, rate: float
) -> float:
    from vowpalwabbit import Workspace

    model = Workspace(
        "--cb_explore_adf --squarecb --loss_function expectile --expectile_q 0.1 --noconstant "
        f"--gamma_scale {gamma} --gamma_exponent 0.5 --learning_rate {rate} --quiet"
    )
    rng, regret = np.random.default_rng(0), 0.0
    for actions, reward, value in zip(features.tolist(), rewards, values, strict=True):
        lines = ["| " + " ".join(f"{i}:{v:.5f}" for i, v in enumerate(x) if v) for x in actions]
        odds = np.array(model.predict(lines))
        arm = np.searchsorted(odds.cumsum(), rng.random() * odds.sum())
        lines[arm] = f"0:{-reward[arm]}:{odds[arm]} {lines[arm]}"
        model.learn(lines)
        regret += value.max() - value[arm]
    model.finish()
    return regret


def pymab_linucb(runs: int) -> Timing:
    """pymab's own compiled loop, which draws its contexts."""
    import pymab
    from pymab.policies import LinUCBPolicy

    contexts = pymab.GaussianContextProvider(10, 10, std=problems.CONTEXT_SCALE)
    env = pymab.LinearContextualEnvironment(problems.ARM_THETAS, contexts)
    return _pymab_experiment(env, LinUCBPolicy(n_arms=10, n_features=10), runs)


def pymab_ucb(runs: int) -> Timing:
    """With c = 4 its bonus is 2√(ln t / n), where ours has the horizon in place of t."""
    import pymab
    from pymab.policies import UCBPolicy

    env = pymab.BanditEnvironment(problems.ARM_MEANS, pymab.BernoulliReward())
    return _pymab_experiment(env, UCBPolicy(n_arms=10, c=4), runs)


def _pymab_experiment(env: object, policy: object, runs: int) -> Timing:
    import pymab

    config = pymab.ExperimentConfig(horizon=HORIZON, n_replicates=runs, seed=0, backend="rust")
    experiment = pymab.Experiment(environment=env, policies={"peer": policy}, config=config)
    return timed(lambda: experiment.run().regret.sum(axis=1), runs * HORIZON)


def pymab_linucb_on_tape(tape: Tape) -> Timing:
    """pymab's policy, driven from Python, which is how it takes contexts that it did not draw."""
    from pymab.policies import LinUCBPolicy

    features, rewards, values = (array[0].astype(float) for array in tape)

    def play() -> float:
        policy, rng, arms = LinUCBPolicy(n_arms=10, n_features=10), np.random.default_rng(0), []
        for context, reward in zip(features, rewards.tolist(), strict=True):
            arms.append(policy.select_action(context=context, rng=rng))
            policy.update(action=arms[-1], reward=reward[arms[-1]], context=context)
        return np.sum(values.max(axis=1) - values[np.arange(len(arms)), arms])

    return timed(play, len(features), repeats=10)
