"""The private parts of the engine that the tests of several files drive."""

from jaxbandit._engine.lockstep import compile_in_lockstep
from jaxbandit._study.jobs import JobMaker
from jaxbandit._study.timeline import Timeline


def job_of(policy, env, horizon, every=1, feedback_every=1, seed=0):
    """What `simulate` plays with `record="action"`."""
    maker = JobMaker(Timeline.of(every, horizon), seed, "action", feedback_every)
    return maker.jobs({"": policy}, env)[""]


def play(program, job, runs):
    return program.play(job, runs, cancelled=lambda: False)


def in_lockstep(job, runs):
    """The outcome of a range of runs, played as on an accelerator."""
    return play(compile_in_lockstep(job, len(runs)), job, runs)
