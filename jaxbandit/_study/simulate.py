"""Many runs of several policies."""

from collections.abc import Mapping
from concurrent.futures import Executor

import xarray as xr

from jaxbandit._core import checks
from jaxbandit._engine.records import Record
from jaxbandit._policies.base import Policy
from jaxbandit._storage.settings import describe
from jaxbandit._study.jobs import JobMaker, playing, record_shapes
from jaxbandit._study.labels import as_labels
from jaxbandit._study.results import Results, attributes, comparator_of, provenance
from jaxbandit._study.timeline import Every, Timeline
from jaxbandit.envs import Env


def simulate(
    policies: Policy | Mapping[str, Policy],
    env: Env,
    horizon: int,
    runs: int,
    seed: int = 0,
    *,
    record: Record = (),
    every: Every = 1,
    feedback_every: int = 1,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """Play each policy for `runs` runs, on every local core or accelerator.

    In a given run all policies meet the same θ*, actions and noise, so comparisons are paired.

    Args:
        policies: One policy, or a dict from names to policies.
        env: The problem to play, such as one from `envs`.
        horizon: The number of rounds in a run.
        runs: The number of independent runs of each policy.
        seed: Any integer. Run i has the key `jax.random.fold_in(jax.random.key(seed), i)`.
        record: What to keep besides the regret: names among "action", "reward", "log_prob" and
            "features" (of the played action), a dict of functions
            `(policy_state, env_state) -> array`, or a tuple of both. A function is NaN for the
            policies whose state lacks what it reads. In its place, a dict from the names of
            policies to functions chooses them yourself.
        every: Which rounds to keep, besides the last. An integer n keeps each n-th round. "log"
            keeps twenty to a decade, for a logarithmic axis. A list keeps the rounds in it.
        feedback_every: This many choices are made before any of their rewards is learnt.
        progress: Show a progress bar. By default, only in terminals and notebooks.
        executor: Where to play the chunks of runs, in place of local threads.

    Returns:
        The cumulative `regret` and the records, over (policy, run, t) with t from 1, and
        `faults`, which counts what went wrong in each run. Any fault also gives a warning.
        If a policy recommends an arm, each run also has its `rounds`, the arm `recommended`, and
        that arm's `simple_regret`. If one can finish, `cut_short` marks the runs that did not.

    Raises:
        MemoryError: Before anything is played, if the job cannot fit.

    Examples:
        >>> import jaxbandit as jb
        >>> results = jb.simulate(jb.UCB(), jb.envs.Bernoulli([0.2, 0.8]), horizon=100, runs=8)
        >>> dict(results.regret.sizes)
        {'policy': 1, 'run': 8, 't': 100}
        >>> bool(results.regret.sel(t=100).mean() < 30)  # Uniform play would lose 30.
        True
    """
    checks.integer("runs", runs, minimum=1)
    if isinstance(env, Mapping | list | tuple) or isinstance(horizon, list | tuple):
        raise TypeError("simulate takes one env and one horizon. For several, use sweep")
    timeline = Timeline.of(every, horizon)
    named = JobMaker(timeline, seed, record, feedback_every).jobs(policies, env)
    jobs = list(named.values())
    results = Results(record_shapes(jobs), {"policy": as_labels("policies", named)}, runs, timeline)
    with playing(jobs, results.missing, progress, executor) as outcomes:
        for outcome in outcomes:
            results.add(*outcome)
    results.warn()

    given = policies if isinstance(policies, Mapping) else dict.fromkeys(named, policies)
    described = describe({"policies": given, "env": env})
    attrs = attributes(timeline, runs, seed, jobs[0].game.feedback_every, **described)
    return results.dataset(attrs | provenance(), comparator_of(jobs))
