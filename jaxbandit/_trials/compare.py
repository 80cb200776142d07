"""Each arm's mean and risk, with intervals, and how likely it is to be the best."""

import warnings
from collections.abc import Hashable
from typing import Any

import pandas as pd

from jaxbandit._core import checks
from jaxbandit._frames.columns import caveats_of_header
from jaxbandit._trials.comparison import Comparison
from jaxbandit._trials.observations import Observations
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk


def compare(
    frame: pd.DataFrame,
    *,
    arm: Any,
    reward: Hashable,
    risk: Loss | Risk,
    block: Any = None,
    minimise: bool = False,
    baseline: Any = None,
    seed: int = 0,
    cluster: Any = None,
    bounds: tuple[float | None, float | None] = (None, None),
) -> pd.DataFrame:
    """Compare the arms of a trial by their mean and their risk, and say how sure that is.

    Two arms are compared by a studentised permutation test, and their means in blocks by the
    additive model. To beat a narrower arm, one must also pass a bootstrap-t test. The leader is the
    winner if it beats each other arm. The rows must be a fair sample, and looked at once. For a
    running experiment use `Agent.verdict`, and for the log of a policy that looked at contexts,
    `evaluate`.

    Args:
        frame: The results so far, one observation a row. A row that lacks a value in a column in
            use is left out, with a warning.
        arm: The column of treatments, or a list of columns whose combinations are the arms.
        reward: The column of results.
        risk: The risk measure: one from `risks`, such as `risks.CVaR(0.25)`, or a loss, such as
            `losses.Expectile(0.1)` or `losses.Mean()`.
        block: A column, or a list of them, of what rows share, such as the year and the site. Arms
            are then compared within blocks, and whole blocks are resampled.
        minimise: If true, lower results are better, and the risk looks at the high ones.
        baseline: The arm from which differences are taken. By default, the first in sorted order.
            If you name one, the verdict says which arms beat it.
        seed: It has no effect. The same rows always give the same table.
        cluster: A column, or a list of them, of what makes rows depend on each other, such as the
            year where sites share their weather, or the clinic where a whole clinic gets one arm.
            The clusters are then the units of evidence. Like blocks, they count equally, however
            many rows they have, so an arm's mean can differ from the average of its rows.
        bounds: The least and the greatest reward that can be. Either may be None. Rewards that are
            all 0 or 1 are taken for yes or no.

    Returns:
        A frame with a row for each arm. `mean` and `risk` have 95% intervals, from `_low` to
        `_high`, and so do their differences from the baseline, `mean_diff` and `risk_diff`.
        `p_best` and `p_best_mean` are the probabilities that the arm has the best risk, and the
        best mean. `n` counts its rows, and so do `blocks` and `clusters` if there are any.
        `too_few` marks an arm that has too few for its own intervals to be trusted, which also
        brings a warning. `table.attrs["winner"]` is the arm with the best risk, or None if the data
        cannot tell. `table.attrs["verdict"]` says all this in words.

    Examples:
        The new seed yields more on average, but less in the worst quarter of its plots.

        >>> import jaxbandit as jb
        >>> import pandas as pd
        >>> crop = pd.DataFrame({"seed": ["old", "new"] * 20, "tonnes": [4, 2, 5, 9] * 10})
        >>> table = jb.compare(crop, arm="seed", reward="tonnes", risk=jb.risks.CVaR(0.25))
        >>> table[["mean", "risk"]].round(3).to_dict("index")
        {'new': {'mean': 5.5, 'risk': 2.0}, 'old': {'mean': 4.5, 'risk': 4.0}}
    """
    checks.integer("seed", seed)
    comparison = Comparison(
        Observations.of(frame, arm, reward, block, cluster), risk, minimise, bounds
    )
    comparison.caveats += caveats_of_header(frame)
    table = comparison.table(baseline)
    for caveat in comparison.caveats:
        warnings.warn(caveat, stacklevel=2)
    return table
