"""Cutting the runs that are still to be played into chunks."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit._engine import strategy as strategies
from jaxbandit._engine.jax_settings import default_devices
from jaxbandit._engine.job import Job, structure_of
from jaxbandit._engine.lockstep import scheduling_leaves
from jaxbandit._engine.strategy import Strategy


class Piece(NamedTuple):
    job: int  # Its index in the list of jobs.
    runs: range


class Chunk(NamedTuple):
    """What is handed to a thread or a worker. Only in lockstep can it have runs of several jobs."""

    pieces: list[Piece]
    strategy: Strategy


def plan_chunks(jobs: list[Job], missing: np.ndarray, local: bool = True) -> list[Chunk]:
    """Cut up the runs that are true in `missing`, which has a row for each job.

    Unless they are played on `local` devices, jobs stay apart, so that every worker gets some.
    """
    devices, waiting = default_devices(), np.flatnonzero(missing.any(axis=1)).tolist()
    together = local and strategies.in_lockstep(devices[0])
    by_team, narrow = [], []
    for team in _teams(jobs, waiting) if together else ([index] for index in waiting):
        runs, leader = len(team) * missing.shape[1], jobs[team[0]]
        strategy = strategies.choose_strategy(leader, runs, devices, _varied(jobs, team))
        count = int(missing[team].sum()) if together else runs
        size = strategies.chunk_size(strategy, count, devices)
        pieces = (Piece(index, runs) for index in team for runs in _stretches(missing[index]))
        by_team.append([Chunk(part, strategy) for part in _packed(pieces, size, together)])
        narrow.append(together and strategies.is_too_narrow(leader, runs))
    if narrow and all(narrow):
        warnings.warn(
            "These runs are too few for an accelerator to pay off. A CPU is likely to be faster: "
            'make the call inside `with jax.default_device("cpu"):`',
            stacklevel=5,
        )
    # Interleaved, so that the threads compile different jobs at the same time.
    return [chunk for turn in itertools.zip_longest(*by_team) for chunk in turn if chunk]


def _teams(jobs: list[Job], indices: list[int]) -> Iterator[list[int]]:
    """The groups of jobs that one program can play side by side."""
    for alike in _grouped(indices, lambda index: structure_of(jobs[index])):
        shared = list(_varied(jobs, alike))
        with strategies.shortcut():
            shared = scheduling_leaves(jobs[alike[0]], shared)

        def schedule(index: int, shared: list[int] = shared) -> tuple[bytes, ...]:
            return tuple(jax.tree.leaves(jobs[index])[leaf].tobytes() for leaf in shared)

        yield from _grouped(alike, schedule)


def _grouped(indices: list[int], key: Callable[[int], Any]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[key(index)].append(index)
    return groups.values()


def _varied(jobs: list[Job], team: list[int]) -> tuple[int, ...]:
    """The leaves in which these jobs differ. The device holds one copy of each of the others."""
    columns = zip(*(jax.tree.leaves(jobs[index]) for index in team), strict=True)
    return tuple(
        place
        for place, (first, *rest) in enumerate(columns)
        if any(leaf is not first and leaf.tobytes() != first.tobytes() for leaf in rest)
    )


def _stretches(missing: np.ndarray) -> Iterator[range]:
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
    return itertools.starmap(range, edges.reshape(-1, 2).tolist())


def _packed(pieces: Iterable[Piece], size: int, together: bool) -> list[list[Piece]]:
    """Groups of at most `size` runs. Unless `together`, each is a single piece."""
    groups: list[list[Piece]] = []
    room = 0
    for job, runs in pieces:
        while runs:
            if not (room and together):
                groups.append([])
                room = size
            groups[-1].append(Piece(job, runs[:room]))
            runs, room = runs[room:], max(room - len(runs), 0)
    return groups
