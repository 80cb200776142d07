"""One pass over a table in a random order, which is drawn a row at a time (Fisher and Yates).

The entries of `order` from `first` on are the rows that are left.
"""

from jax import Array

from jaxbandit._core.pytrees import put, take
from jaxbandit._core.rarely import before_writing


def row_at(order: Array | None, place: Array) -> Array:
    return place if order is None else before_writing(take(order, place), place)


def passed(order: Array | None, first: Array, place: Array, row: Array) -> Array | None:
    """The order once `row`, which was at `place`, is no longer among those left."""
    if order is None:
        return None
    moved, row = before_writing((take(order, first), row), place)
    return put(put(order, place, moved), first, row)
