"""What a container means beyond its numbers: a mask, an index, or zeros that are not stored.

`np.asarray` drops a mask and an index without a word, so users' arrays pass through here first.
"""

import itertools
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import xarray as xr


class Aligned(eqx.Module):
    """Refuses pandas arguments that hold the same labels in different orders.

    Its fields become arrays, which would pair them by position.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        frames = [a for a in (*args, *kwargs.values()) if isinstance(a, pd.Series | pd.DataFrame)]
        for pair in itertools.combinations(frames, 2):
            for one, other in itertools.product(pair[0].axes, pair[1].axes):
                if set(one) == set(other) and len(one) == len(other) and not one.equals(other):
                    raise ValueError(
                        f"two arguments of {cls.__name__} have the same labels in different "
                        "orders. Align them with .reindex, or pair them by position with .values"
                    )
        return super().__new__(cls)


def plain(name: str, value: Any) -> Any:
    """`value`, once it is safe to convert: a sparse matrix is made dense, and a mask is refused."""
    if _has_mask(value):
        raise ValueError(
            f"{name} is a masked array, whose masked cells have no value that could be used. "
            "Leave them out, or fill them in with .filled(value)"
        )
    if isinstance(value, pd.DataFrame) and value.isna().any(axis=None):
        return value.to_numpy(float, na_value=np.nan)  # NumPy cannot convert pandas' own NA.
    return value.todense() if hasattr(value, "todense") else value


def unmasked(value: Any) -> tuple[Any, Any]:
    """`value` with 1, which every check accepts, in its masked cells. Also which rows have any."""
    if not _has_mask(value):
        return value, False
    value = np.ma.atleast_1d(np.ma.asarray(value))
    return value.filled(1), np.ma.getmaskarray(value).reshape(len(value), -1).any(axis=1)


def check_aligned(**arrays: Any) -> None:
    """Of arrays whose rows belong together, those that label their rows must do so alike."""
    indexes = {name: index for name, a in arrays.items() if (index := _index(a)) is not None}
    for first, second in itertools.pairwise(indexes):
        if not indexes[first].equals(indexes[second]):
            raise ValueError(
                f"{first} and {second} have different indexes. To go by label, align them first, "
                "as with .reindex. To go by position, pass .values"
            )


def _has_mask(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    return any(isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf) for leaf in leaves)


def _index(value: Any) -> pd.Index | None:
    if isinstance(value, xr.DataArray) and value.ndim:
        return value.indexes.get(value.dims[0])
    return value.index if isinstance(value, pd.Series | pd.DataFrame) else None
