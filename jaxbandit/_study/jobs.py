"""Making the jobs of a simulation or a sweep, and playing them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxbandit._core import checks
from jaxbandit._core.edits import UNTRACEABLE, may_be_edited
from jaxbandit._core.fingerprint import checksum
from jaxbandit._core.progress import progress_bar
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine import records
from jaxbandit._engine.behaviour import with_code_digest
from jaxbandit._engine.chunks import play_chunks
from jaxbandit._engine.game import Game
from jaxbandit._engine.job import Job, Outcome, Seed, structure_of
from jaxbandit._engine.planning import plan_chunks
from jaxbandit._policies.base import Policy
from jaxbandit._study.mismatches import warn_of_mismatches
from jaxbandit._study.timeline import Timeline
from jaxbandit.envs import Env

_WORTH_SHARING = 4096  # Bytes.


class JobMaker:
    """Its jobs share whatever they have in common: large arrays, functions and traces."""

    def __init__(
        self, timeline: Timeline, seed: int, record: records.Record, feedback_every: int
    ) -> None:
        checks.integer("seed", seed)
        self.timeline, self._feedback_every = timeline, feedback_every
        self._seed, self._record = Seed.of(seed), records.as_entries(record)
        self._shared: dict[Any, Any] = {}
        self._checked: set[Any] = set()
        self._traced: dict[Any, Game] = {}

    def jobs(
        self, policies: Policy | Mapping[str, Policy], env: Env, horizon: int | None = None
    ) -> dict[Any, Job]:
        """`horizon` is needed only if the timeline has several."""
        horizon = horizon or self.timeline.horizons[0]
        if isinstance(policies, Policy):
            policies = {type(policies).__name__: policies}
        if not isinstance(policies, Mapping) or not policies:
            raise TypeError(
                f"policies must be a policy, such as LinUCB(), or a dict of them, got {policies!r}"
            )
        jobs = {
            name: self._job(policy, env, horizon, records.for_policy(self._record, name, policies))
            for name, policy in policies.items()
        }
        games = {name: job.game for name, job in jobs.items()}
        if (structure := structure_of(list(games.values()))) not in self._checked:
            self._checked.add(structure)
            warn_of_mismatches(games)
        return jobs

    def check_code_is_unchanged(self) -> None:
        """Jobs are compiled after all are made, so making one must not alter the others."""
        for game in self._traced.values():
            if (
                UNTRACEABLE not in game.code_digest
                and with_code_digest(game).code_digest != game.code_digest
            ):
                raise ValueError(
                    "build changes something, such as a global, that the functions of other "
                    "points read. Give them the value as a field, or with jax.tree_util.Partial"
                )

    def _job(self, policy: Policy, env: Env, horizon: int, record: records.Record) -> Job:
        game = Game.of(policy, env, horizon, self._feedback_every, record, strict=False)
        game = cast_floats(game, np.asarray).with_shortcut()
        game = jax.tree.map(self._share, game, is_leaf=lambda node: isinstance(node, Partial))
        if (structure := structure_of(game)) in self._traced:
            game = dataclasses.replace(game, code_digest=self._traced[structure].code_digest)
        elif may_be_edited(game):
            game = self._traced[structure] = _first_traced(game)
        job = Job(game, self._seed, self.timeline.every_at(horizon))
        job.shapes(lockstep=False)
        return job

    def _share(self, node: Any) -> Any:
        if isinstance(node, np.ndarray) and node.nbytes > _WORTH_SHARING:
            return self._shared.setdefault(checksum(node), node)
        if not isinstance(node, Partial):
            return node
        # A lambda inside `build` is a new object at every point, which would compile anew.
        fn = node.func
        if isinstance(fn, FunctionType) and not (
            fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__
        ):
            fn = self._shared.setdefault((fn.__code__, id(fn.__globals__)), fn)
        args, keywords = jax.tree.map(self._share, (node.args, node.keywords))
        return Partial(fn, *args, **keywords) if args or keywords or fn is not node.func else node


def _first_traced(game: Game) -> Game:
    """JAX's own advice on these mistakes is about `jit`, which the user never called."""
    try:
        return with_code_digest(game)
    except TypeError as error:
        if "trace" in str(error).lower():
            error.add_note(
                "In compiled code, the numbers in fields and states have no value yet. Declare a "
                "size as `size: int = eqx.field(static=True)`, and write `jnp.where` for `if`."
            )
        raise


def record_shapes(jobs: list[Job]) -> list[dict[str, Any]]:
    """A probe need not apply to every policy, but one that applies to none is a mistake."""
    shapes = [job.shapes(lockstep=False)[1].records for job in jobs]
    recorded = set().union(*shapes)
    for job in jobs:
        if unused := {k: v for k, v in job.game.probes.items() if k not in recorded}:
            game = dataclasses.replace(job.game, probes=unused, strict=True)
            dataclasses.replace(job, game=game).shapes(lockstep=False)
    return shapes


@contextlib.contextmanager
def playing(
    jobs: list[Job], wanted: np.ndarray, progress: bool | None, executor: Executor | None
) -> Iterator[Iterator[tuple[int, range, Outcome]]]:
    """Yield the outcomes of the runs that are true in `wanted`. Leaving cancels the rest."""
    chunks = plan_chunks(jobs, wanted, local=executor is None)
    with (
        progress_bar(int(wanted.sum()), "run", progress) as bar,
        contextlib.closing(play_chunks(jobs, chunks, executor)) as outcomes,
    ):

        def counted() -> Iterator[tuple[int, range, Outcome]]:
            for piece, outcome in outcomes:
                yield *piece, outcome
                bar.update(len(piece.runs))

        yield counted()
