"""All readers of a frame agree on which cells are the same label."""

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb

CLEAN = pd.DataFrame({"arm": ["caf\u00e9", "rye"] * 40, "y": np.arange(80) % 7.0, "soil": "sand"})
MESSY = CLEAN.copy()
MESSY.loc[[0, 1], "arm"], MESSY.loc[2, "soil"] = ["cafe\u0301", "rye "], " sand"
COLUMNS = {"arm": "arm", "reward": "y"}
READERS = {
    "compare": lambda f: jb.compare(f, **COLUMNS, risk=jb.losses.Mean())["mean"].to_dict(),
    "evaluate": lambda f: jb.evaluate(f, **COLUMNS, propensity=0.5, target={"rye": 1}),
    "table": lambda f: jb.envs.Table.from_frame(
        f, **COLUMNS, loss=jb.losses.Mean(), context="soil"
    ).values.tolist(),
    "replay": lambda f: jb.envs.Replay(
        f, **COLUMNS, propensity=0.5, context="soil"
    ).logged.tolist(),
    "supervised": lambda f: jb.envs.Supervised.from_labels(f[["soil"]], f.arm).rewards.tolist(),
}


@pytest.mark.parametrize("name", READERS)
def test_spaces_and_encodings_make_no_new_label(name):
    assert READERS[name](MESSY) == READERS[name](CLEAN)


@pytest.mark.filterwarnings("error:.*only in case")
@pytest.mark.parametrize("name", READERS)
def test_labels_that_differ_in_case_are_doubted_unless_they_are_a_category(name):
    cased = CLEAN.replace({"caf\u00e9": "Rye"})
    with pytest.raises((UserWarning, ValueError), match="only in case"):
        READERS[name](cased)
    READERS[name](cased.astype({"arm": "category"}))
