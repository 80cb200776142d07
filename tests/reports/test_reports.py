import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import jaxbandit as jb

REGRET = np.random.default_rng(0).random((2, 12, 5)).cumsum(axis=-1)
RESULTS = xr.Dataset(
    {"regret": (("policy", "run", "t"), REGRET)},
    coords={"policy": ["_first", r"$\cost$"], "run": range(12), "t": range(1, 6)},
)


def test_summary_agrees_with_scipy():
    row = jb.summary(RESULTS, t=3, confidence=0.9).iloc[1]
    first, second = REGRET[:, :, 2]
    np.testing.assert_allclose(row[["q25", "median", "q75"]], np.percentile(second, [25, 50, 75]))
    alone, paired = stats.ttest_1samp(second, 0), stats.ttest_rel(second, first)
    np.testing.assert_allclose(row[["mean_low", "mean_high"]], alone.confidence_interval(0.9))
    np.testing.assert_allclose(row[["diff_low", "diff_high"]], paired.confidence_interval(0.9))


def test_summary_takes_another_baseline_one_policy_or_one_run():
    gap = (REGRET[0, :, -1] - REGRET[1, :, -1]).mean()
    np.testing.assert_allclose(jb.summary(RESULTS, baseline=r"$\cost$")["diff"], [gap, 0])
    assert jb.summary(RESULTS.sel(policy="_first")).index.tolist() == ["_first"]
    assert jb.summary(RESULTS.isel(run=[0]))["mean_low"].isna().all()
    with pytest.raises(ValueError, match="the nearest is 5"):
        jb.summary(RESULTS, t=8)


def test_plot_regret_draws_medians_and_bands_with_plain_labels():
    ax = Figure().subplots()
    assert jb.plot_regret(RESULTS, ax) is ax
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], np.median(REGRET, axis=1))
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == np.quantile(
        REGRET[0, :, -1], 0.75
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_first", r"$\cost$"]
    ax.figure.draw_without_rendering()  # As a formula, the second label would raise.


def swept(regret):
    coords = {"policy": ["a"], "x": range(regret.shape[0]), "y": [0.5, 2.0], "t": [9]}
    return xr.Dataset(
        {"regret": (("policy", "x", "y", "run", "t"), regret[None, ..., None])}, coords
    )


@pytest.mark.filterwarnings("ignore:The best point lies on the grid")
def test_the_best_point_is_not_flattered_by_its_luck():
    # All points are alike in truth, so the winner's mean is 0, however good it looked.
    noise = np.random.default_rng(0).normal(size=(500, 2, 200))
    best = jb.best_point(swept(noise)).loc["a"]
    chosen = np.unravel_index(noise[..., :100].mean(axis=-1).argmin(), (500, 2))
    assert (best["x"], best["y"]) == (chosen[0], [0.5, 2.0][chosen[1]])
    assert best["mean"] == pytest.approx(noise[chosen][100:].mean())
    assert noise[chosen][:100].mean() < best["mean_low"] < 0 < best["mean_high"]
    by_y = jb.best_point(swept(noise), over="x")
    assert by_y["x"].tolist() == noise[..., :100].mean(axis=-1).argmin(axis=0).tolist()


def test_heat_map_and_facets_put_each_point_in_its_place():
    regret = np.arange(24.0).reshape(3, 2, 4)
    ax = jb.plot_heatmap(swept(regret), x="x", y="y", ax=Figure().subplots())
    np.testing.assert_array_equal(ax.images[0].get_array(), regret.mean(axis=-1).T)
    panel = jb.plot_facets(swept(regret), col="x", row="y").axes[5]
    assert panel.get_title() == "y = 2, x = 2"
    assert panel.lines[0].get_ydata() == np.median(regret[2, 1])
    with pytest.raises(ValueError, match=r"one value of \['y'\]"):
        jb.plot_facets(swept(regret), col="x")


def test_the_summary_of_rewards_is_scipys():
    rewards = np.random.default_rng(0).gamma(2, size=(2, 5, 40)).astype(np.float32)
    results = xr.Dataset({"reward": (("policy", "run", "t"), rewards)}, {"policy": ["a", "b"]})
    table = jb.reward_summary(results, jb.losses.Expectile(0.2), baseline="b", confidence=0.9)
    rewards = rewards.astype(float)
    measures = {
        "mean": rewards.mean(2),
        "risk": np.apply_along_axis(stats.expectile, 2, rewards, 0.2),
    }
    for name, (a, b) in measures.items():
        for column, test in (
            (name, stats.ttest_1samp(a, 0)),
            (f"{name}_diff", stats.ttest_rel(a, b)),
        ):
            low, high = test.confidence_interval(0.9)
            found = table.loc["a", [f"{column}_low", column, f"{column}_high"]]
            np.testing.assert_allclose(found, [low, (low + high) / 2, high], rtol=1e-6)
    assert list(jb.reward_summary(results.sel(policy="a"))) == ["mean", "mean_low", "mean_high"]
    with pytest.raises(ValueError, match="every=1"):
        jb.reward_summary(results.assign_attrs(every=10))
    with pytest.raises(ValueError, match='record="reward"'):
        jb.reward_summary(results.rename(reward="regret"))
