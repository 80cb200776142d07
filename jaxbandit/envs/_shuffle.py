"""One pass over a table in a random order, which is drawn a row at a time (Fisher and Yates).

The entries of `order` from `first` on are the rows that are left.
"""

from jax import Array

from jaxbandit._core.pytrees import computed_once, put, take


def row_at(order: Array | None, place: Array) -> Array:
    # Each read is settled before `passed` writes, or XLA would copy the whole order for it.
    return place if order is None else computed_once(take(order, place), place)


def passed(order: Array | None, first: Array, place: Array, row: Array) -> Array | None:
    """The order once `row`, which was at `place`, is no longer among those left."""
    if order is None:
        return None
    moved, row = computed_once((take(order, first), row), place)
    return put(put(order, place, moved), first, row)
