"""Loaders of real trial data, which is not ours and is not shipped with the package.

A file is downloaded once from a pinned source, checked against its SHA-256 and cached. If the
environment variable `JAXBANDIT_DATA` names a folder, the file is read from there.
"""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxbandit import _checks

__all__ = ["broadbalk"]


class _Source(NamedTuple):
    url: str
    sha256: str


_BROADBALK = _Source(
    "https://raw.githubusercontent.com/kwstat/agridat/"
    "5919e3fb126c9c6da48946d0e8648d410dbddc53/data/broadbalk.wheat.txt",
    "7995a88a01b43201e9eac691f1c5a07718c5396ba2894710d56b418b3246651d",
)


def broadbalk(price: float) -> pd.DataFrame:
    """Wheat at four rates of nitrogen on Broadbalk field, over the 74 harvests of 1852–1925.

    The strips were not randomised, and the price is your assumption: the mean and the
    0.1-expectile prefer different rates only at prices of 5.5–6.5 and 10.4–12.9. This is an
    example for bandit algorithms, and no farming advice.

    Data: Rothamsted Research (2021), doi:10.23637/rbk1-1796346264-1, CC BY 4.0, by way of
    K. Wright's agridat (MIT).

    Args:
        price: Of a kg of nitrogen, in kg of grain.

    Returns:
        `year`, `plot`, `nitrogen` (kg/ha), `grain` (t/ha) and `profit`, which is
        grain − price × nitrogen / 1000.
    """
    _checks.non_negative("price", price)
    rates = pd.DataFrame({"plot": ["P05", "P06", "P07", "P08"], "nitrogen": [0, 48, 96, 144]})
    frame = pd.read_csv(_fetch(_BROADBALK), sep="\t").merge(rates)
    frame["profit"] = frame["grain"] - price * frame["nitrogen"] / 1000
    return frame[["year", "plot", "nitrogen", "grain", "profit"]]


def _fetch(source: _Source) -> Path:
    import pooch  # Importing it can warn in a notebook, so only those who load data do.

    name = source.url.rpartition("/")[2]
    if folder := os.environ.get("JAXBANDIT_DATA"):
        path = Path(folder, name)
        if not path.is_file():
            raise FileNotFoundError(
                f"JAXBANDIT_DATA is set, but {path} is missing: get {source.url}"
            )
        if pooch.file_hash(str(path)) != source.sha256:
            raise ValueError(f"{path} differs from the published file (SHA-256): get {source.url}")
        return path
    try:
        return Path(pooch.retrieve(source.url, source.sha256, name, pooch.os_cache("jaxbandit")))
    except OSError as error:
        raise OSError(
            f"could not download {source.url}. To work offline, put that file in a folder and "
            "set JAXBANDIT_DATA to the folder"
        ) from error
