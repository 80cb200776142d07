"""Real data to try policies on, as pandas data frames.

The data are not ours, and are not shipped with the package. Each loader gives its credit, and what
we know of its licence. A file is downloaded once from a pinned source, checked against its SHA-256
and cached. To work offline, put the files in a folder and name it in the environment variable
`JAXBANDIT_DATA`. Only `synthetic_crop` is made up, and needs no file.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbandit._core import checks

__all__ = [
    "actg175",
    "broadbalk",
    "broadbalk_modern",
    "king_county",
    "mushroom",
    "open_bandit",
    "restaurant",
    "synthetic_crop",
]


class _Source(NamedTuple):
    url: str
    sha256: str
    name: str | None = None  # The local file's name, if it is not the last part of the address.


_GITHUB = "https://raw.githubusercontent.com"
_BROADBALK = _Source(
    f"{_GITHUB}/kwstat/agridat/5919e3fb126c9c6da48946d0e8648d410dbddc53/data/broadbalk.wheat.txt",
    "7995a88a01b43201e9eac691f1c5a07718c5396ba2894710d56b418b3246651d",
)
_BROADBALK_MODERN = _Source(
    f"{_GITHUB}/Rothamsted-Ecoinformatics/eRA2023/"
    "73133e6439aaefa9ccd8510cd5347a8e410cdeac/metadata/rbk1/YLD6822/01-BKyld6822/yield_data.csv",
    "36c91ed31e3358ff50c7ad8d046934bdfedcc8a2a43a57a2cae0d8017ce5e8b0",
)
_DDOP = f"{_GITHUB}/d3group/ddop/fad8f7f319ad1afb96fe7962cd146cb423d178be/ddop/datasets/data/"
_YAZ_DAYS = _Source(
    _DDOP + "yaz_data.csv", "fc857e32e4338817a7c184d157cd884f63866347d2efc02dd96c8cd2877d75d9"
)
_YAZ_DEMAND = _Source(
    _DDOP + "yaz_target.csv", "961f9202379aacb941ccc480a9ca33d56682646518a70a78e6bdf361e306b657"
)
_MUSHROOM = _Source(
    f"{_GITHUB}/dmlc/xgboost/"
    "4bc59ef7c33061d17820137253d617b051a72d65/demo/CLI/binary_classification/agaricus-lepiota.data",
    "e65d082030501a3ebcbcd7c9f7c71aa9d28fdfff463bf4cf4716a3fe13ac360e",
)
_MUSHROOM_TRAITS = """cap_shape cap_surface cap_colour bruises odour gill_attachment gill_spacing
gill_size gill_colour stalk_shape stalk_root stalk_surface_above stalk_surface_below
stalk_colour_above stalk_colour_below veil_type veil_colour ring_number ring_type spore_colour
population habitat"""
_KING_COUNTY = _Source(
    f"{_GITHUB}/mlr-org/mlr3data/"
    "85e5790c5fd54aa68a64eb4ee931b75c5b7bcb2f/data-raw/kc_housing.csv.bz2",
    "a191c107519a60b2c270210953d8ff72f03663625fad702cb226e76bb7180340",
)
_ACTG175 = _Source(
    f"{_GITHUB}/cran/speff2trial/9fa954e262daa0dd8d078d8a843537467f7603df/data/ACTG175.txt",
    "7b52e6b3701a1f24090ef0388f1c148d5286450f97276d9c8fbe611ce0c76779",
)
_OBD = f"{_GITHUB}/st-tech/zr-obp/8cbd5fa4558b7ad2ba4781546d6604e4cc3e07c4/obd/"
_OPEN_BANDIT = {
    "bts": _Source(
        _OBD + "bts/men/men.csv",
        "db6d1f7ed2d591ba521533e45286d4c1fba7fe57a8ad2e80342210335f43c527",
        "obd_bts_men.csv",
    ),
    "random": _Source(
        _OBD + "random/men/men.csv",
        "ede6d08c6877f99cd3770f7d09e26c738e6aa6de4445ccccfb1356ba5d06b1eb",
        "obd_random_men.csv",
    ),
}


def broadbalk(price: float) -> pd.DataFrame:
    """Wheat at four rates of nitrogen on Broadbalk field, over the 74 harvests of 1852–1925.

    Use it with `envs.Table` or `compare`, with `nitrogen` as the arm and `profit` as the reward.

    The strips were not randomised, and the price is your assumption: the mean and the 0.1-expectile
    prefer different rates only at prices of 5.5–6.5 and 10.4–12.9. This is an example for bandit
    algorithms, and no farming advice.

    Args:
        price: The price of a kg of nitrogen, in kg of grain.

    Returns:
        A row for each year and plot, with `year`, `plot`, `nitrogen` (kg/ha), `grain` (t/ha) and
        `profit`, which is grain − price × nitrogen / 1000.

    Examples:
        >>> import jaxbandit as jb
        >>> frame = jb.datasets.broadbalk(price=12)
        >>> len(frame), list(frame)
        (296, ['year', 'plot', 'nitrogen', 'grain', 'profit'])

    References:
        The data are Rothamsted Research's, as printed in Andrews and Herzberg, Data (1985), by way
        of K. Wright's agridat (MIT).
    """
    rates = pd.DataFrame({"plot": ["P05", "P06", "P07", "P08"], "nitrogen": [0, 48, 96, 144]})
    frame = pd.read_csv(_fetch(_BROADBALK), sep="\t").merge(rates)
    return _with_profit(frame[["year", "plot", "nitrogen", "grain"]], price)


def broadbalk_modern(price: float) -> pd.DataFrame:
    """Winter wheat at seven rates of nitrogen on Broadbalk field, 1985–2022.

    It has four cropping systems, which can serve as the context of an `envs.Table`. One plot-year
    that has no yield is left out.

    The strips were not randomised, and the price is your assumption. This is an example for bandit
    algorithms, and no farming advice.

    Args:
        price: The price of a kg of nitrogen, in kg of grain.

    Returns:
        A row for each year and plot, with `year`, `plot`, `system`, `nitrogen` (kg/ha), `grain`
        (t/ha) and `profit`, which is grain − price × nitrogen / 1000. The system is "no herbicide",
        "continuous wheat", "first wheat" of a rotation, or "later wheat".

    Examples:
        >>> import jaxbandit as jb
        >>> frame = jb.datasets.broadbalk_modern(price=3)
        >>> len(frame), list(frame)
        (1959, ['year', 'plot', 'system', 'nitrogen', 'grain', 'profit'])

    References:
        The data are from Rothamsted Research (2023), doi:10.23637/rbk1-yld6822-01, under CC BY 4.0.
    """
    raw = pd.read_csv(
        _fetch(_BROADBALK_MODERN), na_values="*", dtype={"strip": str}, low_memory=False
    )
    strips = raw["strip"].isin(["5", "6", "7", "8", "9", "15", "16"])
    raw = raw[strips & (raw["cropping"] == "winter wheat") & (raw["harvest_year"] >= 1985)]
    raw = raw.dropna(subset="grain").reset_index(drop=True)
    systems = {
        "no herbicide": raw["section"] == 8,
        "continuous wheat": raw["section"].isin([0, 1, 6, 9]),
        "first wheat": raw["year_of_wheat"] == 1,
    }
    columns = {
        "year": raw["harvest_year"],
        "plot": raw["plot"],
        "system": np.select(list(systems.values()), list(systems), "later wheat"),
        "nitrogen": raw["total_fertilizer_n_amount"].astype(int),
        "grain": raw["grain"],
    }
    return _with_profit(pd.DataFrame(columns), price)


def restaurant() -> pd.DataFrame:
    """What seven sizes of order would have earned, on each of 760 days at the Yaz restaurant.

    A large order earns more on a busy day, and loses on a quiet one. Use it with `envs.Table`, with
    `order` as the arm, `profit` as the reward, and perhaps `weekday` as the context.

    The demand for chicken is real. The orders, and the profit min(order, demand) − order/2, are our
    construction.

    Returns:
        A row for each day and order, with `date`, `weekday`, `demand`, `order` and `profit`.

    Examples:
        >>> import jaxbandit as jb
        >>> frame = jb.datasets.restaurant()
        >>> len(frame), list(frame)
        (5320, ['date', 'weekday', 'demand', 'order', 'profit'])

    References:
        The data are from Philippi, Buttler and Stein's ddop, under BSD-3-Clause.
    """
    days = pd.read_csv(_fetch(_YAZ_DAYS)).assign(demand=pd.read_csv(_fetch(_YAZ_DEMAND))["chicken"])
    days = days.loc[days["is_closed"] == 0, ["date", "weekday", "demand"]]
    frame = days.merge(pd.DataFrame({"order": [15, 19, 24, 29, 35, 42, 52]}), how="cross")
    return frame.assign(profit=np.minimum(frame["order"], frame["demand"]) - frame["order"] / 2)


def mushroom() -> pd.DataFrame:
    """8,124 descriptions of mushrooms, each marked as edible or not.

    `envs.mushroom` makes a bandit problem of them. They are no guide to what is safe to eat.

    Returns:
        A row for each mushroom, with `edible`, which is true or false, and 22 traits, each coded as
        a letter.

    Examples:
        >>> import jaxbandit as jb
        >>> frame = jb.datasets.mushroom()
        >>> frame.shape, list(frame)[:3]
        ((8124, 23), ['edible', 'cap_shape', 'cap_surface'])

    References:
        The data are UCI Mushroom, donated by J. Schlimmer, as kept in the XGBoost repository. We
        have not checked their licence.
    """
    frame = pd.read_csv(_fetch(_MUSHROOM), names=["edible", *_MUSHROOM_TRAITS.split()])
    return frame.assign(edible=frame["edible"] == "e")


def king_county() -> pd.DataFrame:
    """21,613 sales of houses in King County, Washington, in 2014 and 2015.

    `envs.king_county` makes a pricing problem of them.

    Returns:
        A row for each sale, with `id`, `date`, `price` in dollars, and 18 numbers that describe the
        house.

    Examples:
        >>> import jaxbandit as jb
        >>> frame = jb.datasets.king_county()
        >>> frame.shape, list(frame)[:3]
        ((21613, 21), ['id', 'date', 'price'])

    References:
        The data are King County house sales, by way of mlr3data. That package is under the LGPL-3,
        and we have not checked the licence of the data itself.
    """
    return pd.read_csv(_fetch(_KING_COUNTY), parse_dates=["date"])


def actg175() -> pd.DataFrame:
    """2,139 patients of a randomised trial of four HIV treatments.

    Use it as a log for `evaluate` or `envs.Replay`. It is an example of the arithmetic, and no
    medical finding.

    Returns:
        A row for each patient, with the published columns. Among them are the treatment `arms`, the
        `age`, and `cd420`, the CD4 count after 20 weeks. We add `propensity`, the probability of
        being given that treatment, which is 1/4.

    Examples:
        >>> import jaxbandit as jb
        >>> log = jb.datasets.actg175()
        >>> log[["age", "arms", "cd420", "propensity"]].shape
        (2139, 4)

    References:
        The data are from AIDS Clinical Trials Group study 175, by way of speff2trial. That package
        is under the GPL-2, and we have not checked the licence of the data itself.
    """
    return pd.read_csv(_fetch(_ACTG175), sep=" ").assign(propensity=0.25)


def open_bandit(logger: str = "bts") -> pd.DataFrame:
    """10,000 recommendations of 34 men's fashion items, and whether each was clicked.

    Use it as a log for `evaluate` or `envs.Replay`.

    Args:
        logger: The policy that made the log: "bts", which is Thompson sampling, or "random".

    Returns:
        A row for each recommendation, with the published columns. Among them are the arm `item_id`,
        its `position`, the reward `click`, and `propensity_score`, the probability of that choice.

    Examples:
        >>> import jaxbandit as jb
        >>> log = jb.datasets.open_bandit("random")
        >>> log[["item_id", "position", "click", "propensity_score"]].shape
        (10000, 4)

    References:
        The data are the sample of ZOZO's Open Bandit Dataset (Saito et al.). Its repository is
        under Apache-2.0, and we have not checked the licence of the data itself.
    """
    checks.one_of("logger", logger, _OPEN_BANDIT)
    return pd.read_csv(_fetch(_OPEN_BANDIT[logger]), index_col=0)


def synthetic_crop(price: float = 10.0, *, years: int = 200, seed: int = 0) -> pd.DataFrame:
    """A synthetic trial of five rates of nitrogen on two soils.

    The yields are made up, describe no real crop, and need no download. Yield saturates with
    nitrogen, up to a ceiling that the year's water sets. So fertiliser pays in good years and is
    lost in droughts, which hit the sandy soil harder.

    Args:
        price: The price of a kg of nitrogen, in kg of grain.
        years: The number of harvests of each rate on each soil.
        seed: The seed of the weather and of the noise in the yields.

    Returns:
        A row for each year, soil and rate, with `year`, `soil` ("clay" or "sand"), `nitrogen`
        (kg/ha), `grain` (t/ha) and `profit`, which is grain − price × nitrogen / 1000.

    Examples:
        >>> import jaxbandit as jb
        >>> frame = jb.datasets.synthetic_crop(years=20)
        >>> len(frame), list(frame)
        (200, ['year', 'soil', 'nitrogen', 'grain', 'profit'])
    """
    checks.integer("years", years, minimum=1)
    levels = {"year": range(years), "soil": ["clay", "sand"], "nitrogen": range(0, 250, 50)}
    frame = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    rng = np.random.default_rng(seed % 2**64)
    water = rng.beta(3, 1.5, years)[frame["year"]]
    ceiling = 10 * water ** np.where(frame["soil"] == "sand", 1.5, 0.7)
    response = 9 - 6 * np.exp(-frame["nitrogen"] / 100)
    frame["grain"] = np.minimum(response, ceiling) * rng.lognormal(0, 0.05, len(frame))
    return _with_profit(frame, price)


def _with_profit(frame: pd.DataFrame, price: float) -> pd.DataFrame:
    checks.non_negative("price", price)
    return frame.assign(profit=frame["grain"] - price * frame["nitrogen"] / 1000)


def _fetch(source: _Source) -> Path:
    import pooch  # Importing it can warn in a notebook, so only those who load data do.

    name = source.name or source.url.rpartition("/")[2]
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
