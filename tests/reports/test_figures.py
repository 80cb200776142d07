"""Figures and tables for a paper, from made-up results whose truth is known."""

import itertools
import shutil
import subprocess
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxbandit as jb

HOSTILE = ["_a_b", r"$\cost$", "[5%] & #1", "σ̂ ≤ x̄", "a|b --c <d> ^~{", "*new*"]


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


def results_of(regret, **axes):
    """`regret` is over the axes, run and t."""
    runs, rounds = np.shape(regret)[-2:]
    coords = axes | {"run": np.arange(runs), "t": np.arange(1, rounds + 1)}
    return xr.Dataset({"regret": (list(coords), np.asarray(regret, float))}, coords)


def growing(*shape, seed=0):
    return np.random.default_rng(seed).random(shape).cumsum(axis=-1)


def test_the_interval_band_is_scipys_at_each_round():
    regret = growing(1, 9, 4)
    ax = jb.plot_regret(results_of(regret, policy=["a"]), band="interval", confidence=0.8)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), regret[0].mean(axis=0))
    (band,) = ax.collections
    x, y = band.get_paths()[0].vertices.T
    drawn = [(y[x == t].min(), y[x == t].max()) for t in range(1, 5)]
    expected = stats.ttest_1samp(regret[0], 0).confidence_interval(0.8)
    np.testing.assert_allclose(drawn, np.transpose(expected))
    assert not jb.plot_regret(results_of(regret, policy=["a"]), band=None).collections
    with pytest.raises(ValueError, match="interval on the mean"):
        jb.plot_regret(results_of(regret, policy=["a"]), band="interval", centre="median")


def test_the_distribution_of_final_regret_is_scipys_ecdf():
    regret = growing(2, 7, 3)
    ax = jb.plot_final_regret(results_of(regret, policy=["a", "b"]), t=2)
    for line, finals in zip(ax.lines, regret[..., 1], strict=True):
        cdf = stats.ecdf(finals).cdf
        np.testing.assert_allclose(line.get_xydata()[1::2].T, [cdf.quantiles, cdf.probabilities])
    (first,), (second,) = (line.get_markevery() for line in ax.lines)  # More would hide the curves.
    assert first != second


@pytest.mark.parametrize("log", [None, "x", "xy"])
@pytest.mark.parametrize("count", [2, 6, 30])
def test_lines_differ_in_greyscale_and_keep_clear_of_the_legend(count, log):
    # Curves that rise at once would pass through the upper left corner.
    regret = np.linspace(1, 2, count)[:, None, None] * np.tanh(np.arange(1, 200) / 3)
    names = [f"a policy with a long name, {i}" for i in range(count)]
    ax = jb.plot_regret(results_of(regret, policy=names), log=log)
    looks = {(str(line._unscaled_dash_pattern), line.get_marker()) for line in ax.lines}
    assert len(looks) == count
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert not any(
        box.count_contains(ax.transData.transform(each.get_xydata())) for each in ax.lines
    )


@pytest.mark.parametrize(("show", "log"), [("curves", None), ("final", None), ("final", "x")])
@pytest.mark.parametrize(("width", "count"), [(3.3, 3), (3.3, 5), (6.75, 3)])
def test_panels_fit_their_printed_size_with_no_text_on_other_text(width, count, show, log):
    envs = ["gaussian_expectile", "a rather long name for a panel", r"$\x$", "d", "e"][:count]
    results = results_of(4 * growing(6, count, 5, 1500), policy=HOSTILE, env=envs)
    figure = jb.plot_panels(results, width=width, show=show, log=log)
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert figure.get_figwidth() == width
    assert [text.get_text() for text in legend.get_texts()] == HOSTILE
    assert not any(ax.get_legend() for ax in figure.axes)

    texts = list(legend.get_texts())
    for ax in figure.axes:
        texts += [ax.title, ax.xaxis.label, ax.yaxis.label]
        texts += [tick.label1 for axis in (ax.xaxis, ax.yaxis) for tick in axis._update_ticks()]
    texts = [text for text in texts if text.get_text()]
    assert min(text.get_fontsize() for text in texts) >= 7
    boxes = [text.get_window_extent() for text in texts]
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert not any(legend.get_window_extent().overlaps(ax.bbox) for ax in figure.axes)


@pytest.mark.parametrize("factor", [1.3, 5, 30, 500, 1e6])
def test_a_logarithmic_axis_has_labels_to_be_read_by(factor):
    regret = np.broadcast_to(np.geomspace(2.5, 2.5 * factor, 9)[:, None], (1, 3, 9, 1))
    results = results_of(regret, policy=["a"], env=list("xyz"))
    figure = jb.plot_panels(results, width=3.3, show="final", log="x")
    figure.draw_without_rendering()
    labels = [tick.label1 for tick in figure.axes[0].xaxis._update_ticks()]
    boxes = [label.get_window_extent() for label in labels if label.get_text()]
    assert len(boxes) >= 2
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_policy_looks_the_same_in_every_panel_that_has_it():
    first = results_of(growing(2, 3, 5), policy=["a", "b"])
    second = results_of(growing(2, 4, 9, seed=1), policy=["c", "a"])
    figure = jb.plot_panels({"one": first, "two": second})
    looks = [
        {v.get_label(): (v.get_color(), v.get_marker()) for v in ax.lines} for ax in figure.axes
    ]
    assert looks[0]["a"] == looks[1]["a"]
    assert len({*looks[0].values(), *looks[1].values()}) == len(figure.legends[0].get_texts()) == 3
    np.testing.assert_allclose(figure.axes[1].lines[1].get_ydata(), second.regret[1].median("run"))


def test_panels_ask_about_a_dimension_that_is_left_over():
    results = results_of(growing(1, 2, 2, 3, 4), policy=["a"], env=["x", "y"], sigma=[1.0, 2.0])
    with pytest.raises(ValueError, match=r"by= which of \['env', 'sigma'\]"):
        jb.plot_panels(results)
    with pytest.raises(ValueError, match=r"\['sigma'\].*held_out"):
        jb.plot_panels(results, "env")
    close = results.assign_coords(sigma=[0.9991, 0.9992]).sel(env="x")
    assert [ax.get_title() for ax in jb.plot_panels(close).axes] == [
        "sigma = 0.9991",
        "sigma = 0.9992",
    ]


def test_held_out_runs_are_those_that_had_no_part_in_the_choice(tmp_path):
    regret = growing(2, 3, 4, 2, 10, 5)
    axes = {"policy": ["a", "b"], "x": list("pqr"), "env": list("efgh"), "y": list("uv")}
    results = results_of(regret, **axes)
    results["faults"] = results.regret.isel(t=0, drop=True) * 2
    tuned = jb.held_out(results, ["x", "y"])
    assert tuned.regret.dims == ("policy", "env", "run", "t")
    for policy, env in np.ndindex(2, 4):
        x, y = np.unravel_index(regret[policy, :, env, :, :5, -1].mean(-1).argmin(), (3, 2))
        np.testing.assert_array_equal(tuned.regret[policy, env], regret[policy, x, env, y, 5:])
        np.testing.assert_array_equal(
            tuned.faults[policy, env], 2 * regret[policy, x, env, y, 5:, 0]
        )
        assert (tuned.x[policy, env], tuned.y[policy, env]) == ("pqr"[x], "uv"[y])
    np.testing.assert_allclose(
        jb.summary(tuned)["mean"], jb.best_point(results, ["x", "y"])["mean"]
    )
    alone = jb.held_out(results.sel(policy="b"), ["x", "y"])
    np.testing.assert_array_equal(alone.regret, tuned.regret[1])
    assert len(jb.plot_panels(tuned).axes) == 4
    jb.save(tuned, tmp_path / "tuned.nc")
    assert jb.load(tmp_path / "tuned.nc").equals(tuned)


def test_a_best_point_on_the_edge_is_named_unless_the_setting_is_ignored():
    finals = {"inside": [1, 2, 3], "low": [2, 3, 1], "high": [2, 1, 3], "ignores": [1, 1, 1]}
    regret = np.array(list(finals.values()))[..., None, None] * np.ones((4, 1))
    results = results_of(regret, policy=list(finals), sigma=[1.0, 10.0, 0.1])
    for choose in jb.held_out, jb.best_point:
        with pytest.warns(UserWarning, match="edge") as caught:
            choose(results, "sigma")
        assert caught[0].filename == __file__
        assert str(caught[0].message).splitlines()[1:] == [
            "  low: sigma = 0.1, the lowest",
            "  high: sigma = 10.0, the highest",
        ]
    with warnings.catch_warnings(action="error"):
        jb.held_out(results.sel(policy=["inside", "ignores"]), "sigma")
        jb.held_out(results.assign_coords(sigma=list("abc")), "sigma")


@pytest.mark.parametrize("count", [2, 70])
def test_a_best_point_among_environments_is_warned_of(count):
    def build(name, gap):
        return jb.Uniform(), jb.envs.Bernoulli([1, 1 - gap])

    results = jb.sweep(build, {"name": ["a", "b"], "gap": np.linspace(0.1, 1, count)}, 5, 4)
    with pytest.warns(UserWarning, match=r"edge|changes with \['gap'\]") as caught:
        jb.best_point(results)
    assert "changes with" in str(caught[-1].message)
    with warnings.catch_warnings(action="error"):
        jb.best_point(results, over="name")
        jb.best_point(results.sel(gap=1))


def two_runs(mean, margin):
    """With this mean, and this half-width of the 95% interval."""
    return mean + np.array([[-1], [1]]) * margin / stats.t.ppf(0.975, 1)


@pytest.mark.parametrize(
    ("mean", "margin", "shown"),
    [
        (123.456, 4.321, "123.5 ± 4.3"),
        (12345.6, 789, "12350 ± 790"),
        (0.012345, 0.00099, "0.01235 ± 0.00099"),
        (52.34, 9.97, "52 ± 10"),
        (-0.01, 3, "0.0 ± 3.0"),
        (1495.04, 1e-9, "1495 ± 0"),
        (0, 0, "0 ± 0"),
        (np.nan, 1, "–"),
    ],
)
def test_a_tables_digits_follow_its_interval(mean, margin, shown):
    table = jb.regret_table(
        results_of([two_runs(mean * (1 + 1e-9), margin)], policy=["a"]), format="markdown"
    )
    assert table.splitlines() == ["| Policy | Regret |", "| :--- | ---: |", f"| a | {shown} |"]


def test_bold_marks_what_a_paired_test_cannot_tell_from_the_best():
    rng = np.random.default_rng(0)
    best = 100 * rng.random(30)
    noise = rng.normal(size=30)
    regret = np.array([best + 1, best, best + 0.1 + noise - noise.mean()])
    assert stats.ttest_rel(regret[2], best).pvalue > 0.05
    results = results_of(regret[..., None], policy=["a", "b", "c"])
    rows = jb.regret_table(results, format="markdown").splitlines()[2:]
    assert ["**" in row for row in rows] == [False, True, True]
    assert "mathbf" not in jb.regret_table(results, bold=False)


def test_a_table_has_each_cell_in_its_place():
    means = np.arange(1, 9).reshape(2, 2, 2) * 10
    regret = means[..., None, None] + two_runs(0, 1.5)
    results = results_of(regret, policy=["a", "b"], env=["x", "y"], sigma=[0.5, 2.0])
    lines = jb.regret_table(results, "env", bold=False).splitlines()
    assert lines[3] == r"Policy & x & y \\"
    assert lines[6] == r"a, sigma = 2 & $20.0 \pm 1.5$ & $40.0 \pm 1.5$ \\"
    point = results.sel(env="x", sigma=0.5)
    ragged = {"both": point, "one run": point.isel(policy=[1], run=[0])}
    assert jb.regret_table(ragged, format="markdown").splitlines()[2:] == [
        "| a | **10.0** ± 1.5 | – |",
        "| b | 50.0 ± 1.5 | 49.88 |",
    ]


def test_labels_are_escaped():
    results = results_of(growing(6, 3, 1), policy=HOSTILE)
    rows = jb.regret_table(results, format="markdown").splitlines()[2:]
    assert rows[1].startswith(r"| \$\\cost\$ |")
    assert rows[4].startswith(r"| a\|b --c \<d\> ^\~{ |")
    rows = jb.regret_table(results).splitlines()[5:]
    assert rows[2].startswith(r"{[}5\%] \& \#1 & ")
    assert rows[3].startswith(r"\ensuremath{\hat{\ensuremath{\sigma}}} \ensuremath{\leq} ")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("labels", [HOSTILE, ["Łąka «Þ»", "ℝ ≤ θ̂"], ["Пшеница ё 5%", "Ґрунт"]])
def test_the_latex_table_compiles_with_the_packages_that_it_names(tmp_path, labels):
    count = len(labels)
    table = jb.regret_table(results_of(growing(count, count, 3, 1), policy=labels, env=labels))
    packages = table.splitlines()[0].partition("Needs ")[2].rstrip(".")
    start = rf"\documentclass{{article}}{packages}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(start + table + r"\end{document}", encoding="utf-8")
    command = "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
