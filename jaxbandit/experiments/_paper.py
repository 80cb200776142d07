"""The experiments of Saux and Maillard, Risk-aware linear bandits with convex loss (2023)."""

from dataclasses import dataclass
from typing import Any

from jaxbandit import envs
from jaxbandit._core import checks
from jaxbandit._policies.base import Policy
from jaxbandit._policies.convex_linucb import ConvexLinUCB
from jaxbandit._policies.linucb import LinUCB
from jaxbandit._policies.linucb_ogd import LinUCBOGD
from jaxbandit.losses import Entropic, Expectile
from jaxbandit.projections import Ball

# Read from the paper's vector figures, for LinUCB, convex LinUCB and LinUCB-OGD.
_PUBLISHED = {
    "gaussian_expectile": ((1482, 1495, 1495), (52, 83, 126), (48, 167, 1270)),
    "bernoulli_entropic": ((345, 347, 348), (77, 88, 101), (35, 86, 285)),
    "linear_expectile": ((966, 1353, 1440), (165, 204, 237), (128, 299, 860)),
}

PAPER = tuple(_PUBLISHED)
"""The names of the experiments, in the paper's order."""


@dataclass(frozen=True)
class Experiment:
    """The setting of a published experiment, and its published result. `paper` returns one.

    Args:
        env: The environment.
        policies: The policies with their settings, by name, as `simulate` takes them.
        published: For each policy's name, the lower quartile, the median and the upper quartile of
            its final regret, as read from the paper's figure.
        horizon: The number of rounds in a run.
        runs: The number of runs.
    """

    env: envs.Env
    policies: dict[str, Policy]
    published: dict[str, tuple[int, int, int]]
    horizon: int = 1500
    runs: int = 500


def paper(name: str) -> Experiment:
    """The setting of one of Saux and Maillard's three experiments.

    Each has two arms, and the one with the better mean has the worse risk. It compares "LinUCB",
    which aims at the mean, with "ConvexLinUCB" and "LinUCBOGD", which aim at the risk. Nothing is
    run until you call `simulate(setting.policies, setting.env, setting.horizon, setting.runs)`.

    Args:
        name: One of `PAPER`: "gaussian_expectile", "bernoulli_entropic" or "linear_expectile". The
            function of that name in `envs` describes the arms.

    Returns:
        An `Experiment`, with the environment, the policies and the published regrets.

    Examples:
        >>> import jaxbandit as jb
        >>> setting = jb.experiments.paper("gaussian_expectile")
        >>> list(setting.policies), setting.horizon, setting.runs
        (['LinUCB', 'ConvexLinUCB', 'LinUCBOGD'], 1500, 500)
        >>> setting.published["ConvexLinUCB"]  # The quartiles of its final regret.
        (52, 83, 126)

    References:
        Saux and Maillard, Risk-aware linear bandits with convex loss, AISTATS, 2023.
    """
    checks.one_of("name", name, PAPER)
    entropic = name == "bernoulli_entropic"
    loss, sigma, kappa = (Entropic(1), 1.0, 1.0) if entropic else (Expectile(0.1), 0.1, None)
    per_arm = name == "linear_expectile"
    shared: dict[str, Any] = {"reg": 0.1, "sigma": sigma, "warmup": 5, "per_arm": per_arm}
    policies: dict[str, Policy] = {
        "LinUCB": LinUCB(**shared),
        "ConvexLinUCB": ConvexLinUCB(loss, kappa=kappa, **shared),
        "LinUCBOGD": LinUCBOGD(loss, kappa=kappa, projection=Ball(2), **shared),
    }
    published = dict(zip(policies, _PUBLISHED[name], strict=True))
    return Experiment(getattr(envs, name)(), policies, published)
