"""The distinct rewards of every arm, kept in order, with how often each was seen.

All arms share one buffer, and work is done only on the part in use. So memory does not grow with
the number of arms, and a round on a discrete law costs the same however long the run.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._core.pytrees import put, take
from jaxbandit._core.rarely import before_writing, most_of_any_run
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.erm import with_derivatives_of
from jaxbandit._numerics.gamma import exponential, gamma

# Entries are moved and drawn in tiles of this many, so that shapes are fixed and yet the work
# follows the part in use. Larger tiles waste work on few entries, and smaller ones make more turns
# of a loop. Each tile has its own key, so another value would change the draws.
_TILE = 64
# An arm's entries are read through the smallest window that holds them: of 16, 64, 256, … places.
# Each size is compiled, so slower growth would compile more, and faster growth would waste more of
# a window.
LEAST_WINDOW = 16
_WINDOW_GROWTH = 4
# The column of draws is cleared in every round, so its size follows the entries in use too. A place
# is far quicker to clear than to draw, so a few sizes will do.
_LEAST_ROOM = 2048
_ROOM_GROWTH = 64


class Tallies(NamedTuple):
    # The entries of arm 0, then those of arm 1, and so on. The second half of each buffer is spare,
    # so that a window fits wherever an arm starts.
    values: Float[Array, " capacity"]
    counts: Int[Array, " capacity"]
    starts: Int[Array, " K+1"]  # Where each arm's entries start. The last is the number in use.
    full: Bool[Array, ""]  # Whether a reward was ever dropped for lack of room.

    @classmethod
    def start(cls, spec: Spec) -> "Tallies":
        capacity = 2 * _TILE * (spec.horizon // _TILE + 1)
        buffers = jnp.zeros(capacity, spec.dtype), jnp.zeros(capacity, jnp.int32)
        return cls(*buffers, jnp.zeros(spec.arms + 1, jnp.int32), jnp.array(False))

    def add(self, arm: Array, value: Array, wanted: Array) -> "Tallies":
        """Count one more `value` for this arm, if `wanted`. A new value is inserted in order."""
        place, end, used = self._place(arm, value), take(self.starts, arm + 1), self.starts[-1]
        new = (place == end) | (take(self.values, place) != value)
        full = wanted & new & (used == len(self.values) // 2 - 1)
        wanted = wanted & ~full
        new &= wanted
        read = place, new, full, wanted, take(self[:2], place)
        place, new, full, wanted, (old, count) = before_writing(read, arm)
        gap = place, jnp.where(new, used, -1)
        values, counts = _with_gap(lax.stop_gradient(self[:2]), *gap)
        values = with_derivatives_of(_with_gap_at_once, (self.values, *gap), values)
        entry = jnp.where(new, value, old), jnp.where(new, 0, count) + wanted
        starts = self.starts + (new & (jnp.arange(len(self.starts)) > arm))
        return Tallies(*put((values, counts), place, entry), starts, self.full | full)

    def reduce(self, fn: Callable[..., Array], arm: Array, *columns: Array) -> Array:
        """`fn(values, counts, *columns)` on a `window` that holds the arm's entries and one more.

        Its result must not depend on the length of the window.
        """
        most = min(len(buffer) for buffer in (self.values, *columns)) // 2
        lengths = _growing(LEAST_WINDOW, _WINDOW_GROWTH, most)
        fitting = jnp.sum(take(self.sizes, arm) >= jnp.array(lengths), dtype=jnp.int32)
        windows = [lambda n=length: fn(*self.window(arm, n, *columns)) for length in lengths]
        return lax.switch(most_of_any_run(fitting), windows)

    def window(self, arm: Array, length: int, *columns: Array) -> tuple[Array, ...]:
        """The arm's values, counts and entries of the columns, cut or padded to this length.

        In the padding the largest value repeats, and the other arrays are 0.
        """
        first, size = take((self.starts, self.sizes), arm)
        largest = take(self.values, first + jnp.maximum(size - 1, 0))
        own = jnp.arange(length) < size
        values, *rest = (_window(buffer, first, length) for buffer in (*self[:2], *columns))
        return jnp.where(own, values, largest), *(jnp.where(own, a, 0) for a in rest)

    def with_gammas(self, fn: Callable[[Array], Array], key: PRNGKeyArray) -> Array:
        """`fn` of a column that has a draw from Gamma(count, 1) for each entry in use."""

        def draw_tile(tile: Array, draws: Array) -> Array:
            counts, own = _window(self.counts, tile * _TILE, _TILE), jax.random.fold_in(key, tile)
            drawn = lax.cond(
                jnp.any(counts > 1), lambda: gamma(own, counts), lambda: exponential(own, _TILE)
            )
            return lax.dynamic_update_slice(draws, drawn, (tile * _TILE,))

        def with_room(room: int) -> Array:
            tiles, empty = (used + _TILE - 1) // _TILE, jnp.zeros(2 * room, jnp.float32)
            return fn(lax.fori_loop(jnp.int32(0), tiles, draw_tile, empty))

        used = most_of_any_run(self.starts[-1])
        rooms = _growing(_LEAST_ROOM, _ROOM_GROWTH, len(self.values) // 2)
        fitting = most_of_any_run(jnp.sum(used >= jnp.array(rooms), dtype=jnp.int32))
        return lax.switch(fitting, [partial(with_room, room) for room in rooms])

    @property
    def sizes(self) -> Int[Array, " K"]:
        """How many distinct rewards each arm has had."""
        return jnp.diff(self.starts)

    def _place(self, arm: Array, value: Array) -> Int[Array, ""]:
        """The index of the arm's first entry that is not below `value`, by bisection."""
        values, value = lax.stop_gradient((self.values, value))

        def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = bracket[0] + (bracket[1] - bracket[0]) // 2
            below = take(values, middle) < value
            return jnp.where(below, middle + 1, bracket[0]), jnp.where(below, bracket[1], middle)

        bracket = take(self.starts, arm), take(self.starts, arm + 1)
        return lax.while_loop(lambda bracket: bracket[0] < bracket[1], halve, bracket)[0]


def _growing(least: int, factor: int, most: int) -> list[int]:
    sizes = [min(least, most)]
    while sizes[-1] < most:
        sizes.append(min(sizes[-1] * factor, most))
    return sizes


def _window(array: Array, first: Array, length: int) -> Array:
    return lax.dynamic_slice(array, (first,), (length,), allow_negative_indices=False)


def _with_gap(buffers: tuple[Array, ...], place: Array, last: Array) -> tuple[Array, ...]:
    """Move the entries from `place` on up by one, so that they end at `last`."""

    def move_tile(turn: Array, buffers: tuple[Array, ...]) -> tuple[Array, ...]:
        end = last - turn * _TILE
        first = jnp.maximum(end - _TILE, place)
        moves = first + jnp.arange(_TILE) < end
        tiles = [
            jnp.where(moves, _window(a, first, _TILE), _window(a, first + 1, _TILE))
            for a in buffers
        ]
        tiles = before_writing(tiles, first)
        write = partial(lax.dynamic_update_slice, start_indices=(first + 1,))
        return tuple(map(write, buffers, tiles))

    turns = most_of_any_run((last - place + _TILE - 1) // _TILE)
    return lax.fori_loop(jnp.int32(0), turns, move_tile, buffers)


def _with_gap_at_once(_: Array, values: Array, place: Array, last: Array) -> Array:
    """What `_with_gap` does to the values, with no loop, so that it can be differentiated."""
    places = jnp.arange(len(values))
    return jnp.where((places > place) & (places <= last), jnp.roll(values, 1), values)
