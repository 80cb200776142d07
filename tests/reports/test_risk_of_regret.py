import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb

TAIL = jb.risks.CVaR(0.1)


def results(regrets):
    names = [f"p{i}" for i in range(len(regrets))]
    return xr.Dataset(
        {"regret": (("policy", "run", "t"), regrets[..., None])}, {"policy": names, "t": [9]}
    )


def test_the_tables_show_the_mean_of_the_worst_tenth_and_its_paired_difference():
    first = np.random.default_rng(0).exponential(size=200)
    both = results(np.stack([first, first + 0.01]))
    table = jb.summary(both, risk=TAIL)
    assert table["risk"]["p0"] == pytest.approx(np.sort(first)[-20:].mean())
    np.testing.assert_allclose(table.loc["p1", ["risk_diff_low", "risk_diff_high"]], 0.01)
    text = jb.regret_table(both, format="markdown", risk=TAIL)
    assert f"| p0 | **{table['risk']['p0']:.2f}** ± " in text
    assert text.count("**") == 2
    assert jb.regret_table(both, risk=TAIL).startswith("% CVaR of the regret")


@pytest.mark.slow
def test_the_interval_covers_or_is_left_out():
    regrets = np.random.default_rng(1).exponential(size=(300, 200))
    table, truth = jb.summary(results(regrets), risk=TAIL), 1 + np.log(10)
    assert 0.88 < np.mean((table["risk_low"] < truth) & (truth < table["risk_high"])) < 0.99
    few = jb.summary(results(regrets[:1, :50]), risk=TAIL)
    assert few["risk"].notna().all()
    assert few["risk_low"].isna().all()
