"""The unit of work, and how one run of it advances through a span of rounds."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core.pytrees import is_key, put, repeat, restored_key
from jaxbandit._engine.game import Game, Position, round_key
from jaxbandit._engine.jax_settings import JaxSettings
from jaxbandit._engine.stopping import until_over

Saved: TypeAlias = list[Any]
"""A position between two calls of a program, as plain arrays."""


class Outcome(NamedTuple):
    """What is kept of a run, or with a leading axis, of a chunk of runs."""

    records: dict[str, Any]
    faults: dict[str, Any]
    ending: dict[str, Any]  # See `Game.ending`.


class Span(NamedTuple):
    """What one call of a program plays. Play can be cancelled only between spans.

    It is the rounds from `begin` up to `end`, of the first `count` of the `runs`.
    """

    runs: Any  # Their numbers, padded to the width of the program.
    count: Any
    begin: Any
    end: Any

    @classmethod
    def of(cls, runs: Sequence[int], width: int, begin: int = 0, end: int = 1) -> "Span":
        padded = np.zeros(width, np.int32)
        padded[: len(runs)] = runs
        return cls(padded, *map(np.int32, (len(runs), begin, end)))


class Seed(eqx.Module):
    """`jax.random.key(seed)`, held on the host, so that it can be sent to any device or worker."""

    words: Any
    generator: str = eqx.field(static=True)

    @classmethod
    def of(cls, seed: int) -> "Seed":
        return cls._under(int(seed), JaxSettings.current().flags)

    @classmethod
    @functools.lru_cache(maxsize=64)
    def _under(cls, seed: int, settings: Any) -> "Seed":
        """`settings` is not read. It is in the key of the cache, since it changes the generator."""
        with contextlib.suppress(OverflowError):
            key = jax.random.key(seed)
            return cls(np.asarray(jax.random.key_data(key)), str(jax.random.key_impl(key)))
        # Too large for JAX, but any integer is a seed here.
        return cls(np.array(divmod(seed % 2**64, 2**32), np.uint32), "threefry2x32")

    def key(self) -> Array:
        return jax.random.wrap_key_data(self.words, impl=self.generator)


class Job(eqx.Module):
    """A game to be played many times. Jobs of the same structure share a compiled program."""

    game: Game
    seed: Seed
    every: int | tuple[int, ...] = eqx.field(static=True)  # A step, or the rounds to keep.

    @property
    def ends(self) -> Sequence[int]:
        return ends_of_rows(self.every, self.game.horizon)

    @property
    def kept(self) -> int:
        """The number of rows of records in a run."""
        return len(self.ends)

    @property
    def can_finish(self) -> bool:
        return self.shapes(lockstep=False)[0].over is not None

    def shapes(self, lockstep: bool) -> tuple[Position, Outcome]:
        """The shapes of one run's position and outcome. Tracing them finds most mistakes."""
        return _shapes_of(structure_of(self), lockstep, JaxSettings.current().flags)

    def advance(
        self, key: Array, span: Span, saved: Saved | None, rows: int, lockstep: bool, loop: Any
    ) -> tuple[Saved, Outcome]:
        """Play a span of one run. Its records start in row 0, and must fit in `rows`.

        `loop` is `plain_loop`, or something that gives the same result.
        """
        position, rounds_key = self.game.start(key, lockstep)
        if saved is not None:
            position = _resumed(span.begin > 0, saved, position)
        first_row = self._row(span.begin)

        def keep(kept: Any, t: Array, seen: Any) -> Any:
            # Each round overwrites the one before in its row, so the last of the row stays.
            return put(kept, self._row(t) - first_row, seen)

        records = self.shapes(lockstep)[1].records
        start = position, jax.tree.map(lambda a: jnp.zeros((rows, *a.shape[1:]), a.dtype), records)
        play = self.game.play if lockstep else self.game.play_on
        position, kept = loop(play, keep, rounds_key, start, span.begin, span.end)
        return as_saved(position), _outcome(self.game, kept, rounds_key, position)

    def _row(self, t: Array) -> Array:
        """The row of the records in which round `t` falls."""
        if isinstance(self.every, int):
            return lax.div(jnp.int32(t), jnp.int32(self.every))
        ends = np.array(self.every, np.int32)
        return jnp.searchsorted(ends, jnp.int32(t), side="right", method="scan_unrolled")


def ends_of_rows(every: int | tuple[int, ...], horizon: int) -> Sequence[int]:
    """After how many rounds each row of records is complete. The last may pass the horizon."""
    return range(every, horizon + every, every) if isinstance(every, int) else every


def plain_loop(
    play: Callable[..., Any], keep: Callable[..., Any], key: Array, carry: Any, begin: Any, end: Any
) -> Any:
    """Play the rounds from `begin` up to `end`. The carry is the position and the records."""

    def step(t: Array, carry: Any) -> Any:
        position, seen = play(round_key(key, t), carry[0], jnp.int32(t))
        return position, keep(carry[1], t, seen)

    return until_over(begin, end, step, carry)


def _outcome(game: Game, records: Any, rounds_key: Array, position: Position) -> Outcome:
    return Outcome(
        records, game.final_faults(rounds_key, position), game.ending(rounds_key, position)
    )


def as_saved(position: Position) -> Saved:
    return [jax.random.key_data(a) if is_key(a) else a for a in jax.tree.leaves(position)]


def structure_of(tree: Any) -> Any:
    """What decides whether two jobs can share a program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _resumed(going_on: Array, saved: Saved, fresh: Position) -> Position:
    """The saved position if the run is `going_on`, and otherwise the fresh one."""
    leaves, structure = jax.tree.flatten(fresh)
    arrays = lax.cond(going_on, lambda: saved, lambda: as_saved(fresh))
    return jax.tree.unflatten(structure, map(restored_key, arrays, leaves))


@functools.lru_cache(maxsize=1024)
def _shapes_of(structure: Any, lockstep: bool, settings: Any) -> tuple[Position, Outcome]:
    """`settings` is not read. It keeps the cache from mixing shapes with and without x64, say."""

    def one_round(job: Job) -> tuple[Position, Outcome]:
        position, key = job.game.start(job.seed.key(), lockstep)
        after, seen = job.game.play(key, position, jnp.int32(0))
        return position, _outcome(job.game, repeat(seen, job.kept), key, after)

    leaves = [jax.ShapeDtypeStruct(*leaf) for leaf in structure[1]]
    # Trace under the settings that the threads will use, so that they hit JAX's cache of traces.
    with JaxSettings.current().entered(), jax.disable_jit(False):
        return jax.eval_shape(one_round, jax.tree.unflatten(structure[0], leaves))
