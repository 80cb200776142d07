"""NumPy archives of named arrays, which are read whole or not at all."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit._storage.atomic import replacing


def write(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read(path: Path) -> dict[str, np.ndarray]:
    """`np.load` is not enough: it trusts an array's header before the checksum has been read."""
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = archive.namelist()
            arrays = {n.removesuffix(".npy"): np.load(io.BytesIO(archive.read(n))) for n in names}
    except MemoryError:
        raise
    except Exception as error:  # A damaged zip header raises errors of many kinds.
        raise ValueError(f"{path} is damaged") from error
    # The list of members has no checksum, and damage can cut it short. The last record counts them.
    if int.from_bytes(content[-12:-10], "little") != min(len(arrays), 0xFFFF):
        raise ValueError(f"{path} is damaged")
    return arrays
