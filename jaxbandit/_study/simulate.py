"""Many runs of several policies."""

import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import Executor

import xarray as xr

from jaxbandit._core import checks, faults
from jaxbandit._core.progress import progress_bar
from jaxbandit._engine.chunks import plan_chunks, play_chunks
from jaxbandit._engine.game import Game, Record
from jaxbandit._engine.job import Job, Outcome
from jaxbandit._policies.base import Policy
from jaxbandit._storage.settings import describe
from jaxbandit._study.results import Results, as_labels
from jaxbandit.envs import Env


def simulate(
    policies: Policy | Mapping[str, Policy],
    env: Env,
    horizon: int,
    runs: int,
    seed: int = 0,
    *,
    record: Record = (),
    every: int = 1,
    feedback_every: int = 1,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """Play each policy for `runs` runs, on every local core or accelerator.

    In a given run all policies meet the same θ*, actions and noise, so comparisons are paired.

    Args:
        policies: One policy, or a dict from names to policies.
        seed: Any integer.
        record: What to keep besides the regret: names among "action", "reward", "log_prob" and
            "features" (of the played action), a dict of functions
            `(policy_state, env_state) -> array`, or a tuple of both.
        every: Keep each n-th round and the last.
        feedback_every: This many choices are made before any of their rewards is learnt.
        progress: Show a progress bar. By default, only in terminals and notebooks.
        executor: Where to play the chunks of runs, in place of local threads.

    Returns:
        The cumulative `regret` and the records, over (policy, run, t) with t from 1, and
        `faults`, which counts what went wrong in each run. Any fault also gives a warning.

    Raises:
        MemoryError: Before anything is played, if the job cannot fit.
    """
    named = name_policies(policies)
    check_counts(runs, every, seed)
    jobs = [
        Job.of(Game.of(policy, env, horizon, feedback_every, record), seed, every)
        for policy in named.values()
    ]
    results = Results(jobs, {"policy": as_labels("policies", named)}, runs)
    described = describe({"policies": named, "env": env})
    play_missing(results, progress, executor)
    faults.warn(results.fault_counts())
    return results.dataset(seed, **described)


def check_counts(runs: int, every: int, seed: int) -> None:
    checks.integer("runs", runs, minimum=1)
    checks.integer("every", every, minimum=1)
    checks.integer("seed", seed)


def name_policies(policies: Policy | Mapping[str, Policy]) -> dict[str, Policy]:
    if isinstance(policies, Policy):
        return {type(policies).__name__: policies}
    if not isinstance(policies, Mapping) or not policies:
        raise TypeError(
            f"policies must be a policy, such as LinUCB(), or a dict of them, got {policies!r}"
        )
    return dict(policies)


def play_missing(
    results: Results,
    progress: bool | None,
    executor: Executor | None,
    on_finish: Callable[[int, range, Outcome], None] | None = None,
) -> None:
    chunks = plan_chunks(results.jobs, results.missing)
    with (
        progress_bar(int(results.missing.sum()), "run", progress) as bar,
        contextlib.closing(play_chunks(results.jobs, chunks, executor)) as outcomes,
    ):
        for chunk, outcome in outcomes:
            if on_finish:
                on_finish(chunk.job, chunk.runs, outcome)
            results.add(chunk.job, chunk.runs, outcome)
            bar.update(len(chunk.runs))
