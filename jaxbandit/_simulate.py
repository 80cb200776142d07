"""Many runs of several policies."""

import contextlib
import itertools
import math
import sys
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import xarray as xr

from jaxbandit import _checks, _faults
from jaxbandit._execution.chunks import Chunk, play_chunks
from jaxbandit._execution.job import Job
from jaxbandit._execution.strategy import choose_strategy, default_devices, thread_count
from jaxbandit._game import Game, Record
from jaxbandit._policies.base import Policy
from jaxbandit._results import Results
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
    for name, value in (("runs", runs), ("every", every)):
        _checks.integer(name, value, minimum=1)
    _checks.integer("seed", seed)
    jobs = [
        Job.of(Game.of(policy, env, horizon, feedback_every, record), seed, every)
        for policy in named.values()
    ]
    results = Results(jobs, {"policy": list(named)}, runs)
    chunks = plan_chunks(jobs, runs)
    with (
        progress_bar(len(jobs) * runs, progress) as bar,
        contextlib.closing(play_chunks(jobs, chunks, executor)) as outcomes,
    ):
        for chunk, outcome in outcomes:
            results.add(chunk, outcome)
            bar.update(len(chunk.runs))
    _faults.warn(results.fault_counts)
    return results.dataset(seed, policies=named, env=env)


def name_policies(policies: Policy | Mapping[str, Policy]) -> dict[str, Policy]:
    if isinstance(policies, Policy):
        return {type(policies).__name__: policies}
    if not isinstance(policies, Mapping) or not policies:
        raise TypeError(
            f"policies must be a policy, such as LinUCB(), or a dict of them, got {policies!r}"
        )
    return dict(policies)


def plan_chunks(jobs: list[Job], runs: int) -> list[Chunk]:
    devices = default_devices()
    share = math.ceil(runs / thread_count(devices))
    by_job = []
    for index, job in enumerate(jobs):
        strategy = choose_strategy(job, runs, devices)
        width = min(share, strategy.width)
        spans = [range(runs)[first : first + width] for first in range(0, runs, width)]
        by_job.append([Chunk(index, span, strategy) for span in spans])
    # Interleaved, so that the threads compile different jobs at the same time.
    return [chunk for turn in itertools.zip_longest(*by_job) for chunk in turn if chunk]


def progress_bar(total: int, progress: bool | None) -> Any:
    from tqdm.auto import tqdm

    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(total=total, unit="run", disable=not progress, leave=False)
