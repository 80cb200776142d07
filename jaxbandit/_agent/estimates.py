"""What an agent knows of each arm, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbandit._agent.ledger import Ledger
from jaxbandit._policies.base import Policy
from jaxbandit.envs._table import cell_risk


def estimates(ledger: Ledger, policy: Policy, fitted: Any) -> pd.DataFrame:
    standing = ledger.standing
    places = [ledger.places[each.arm] for each in standing.values()]
    rewards = pd.Series([ledger.rewards.get(id) for id in standing], dtype=float)
    arms = rewards.groupby(pd.Categorical(places, range(len(ledger.places))), observed=False)
    paid = arms.count()
    table = pd.DataFrame({"n": paid, "pending": arms.size() - paid, "mean": arms.mean()})
    if (measure := policy.declaration().measure) is not None:
        risks = [cell_risk(measure, own.dropna().to_numpy()) for _, own in arms]
        table["risk"] = np.where(table["n"] > 0, risks, np.nan)
    if fitted is not None:
        table["fitted"] = np.asarray(fitted)
    table.index = pd.Index(list(ledger.places), name="arm", tupleize_cols=False)
    return table[ledger.mask(ledger.offered)]
