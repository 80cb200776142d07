"""A change of mind plays only what changed, and loses nothing that was stored."""

import json
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot as plt

import jaxbandit as jb

RUNS = 4


class Counting(ThreadPoolExecutor):
    """Counts the runs that it is given. After `most` chunks, it stops the sweep as Ctrl-C does."""

    def __init__(self, most=np.inf):
        super().__init__(1)
        self.runs, self.left = 0, most

    def submit(self, *args):
        self.runs += sum(len(piece.runs) for arg in args for piece in getattr(arg, "pieces", ()))
        if not self.left:
            raise KeyboardInterrupt
        self.left -= 1
        return super().submit(*args)


def sweep(out, gaps=(0.2, 0.4), policies=None, horizon=20, most=np.inf, **options):
    """The results, and how many policies at a point were played."""
    policies = {"a": 0.5, "b": 1.0} if policies is None else policies
    policies = {n: jb.UCB(exploration=p) if np.isscalar(p) else p for n, p in policies.items()}

    def build(gap):
        return policies, jb.envs.Bernoulli([1.0, 1 - abs(gap)])

    with Counting(most) as executor:
        results = jb.sweep(
            build, {"gap": gaps}, horizon, RUNS, 0, out, executor=executor, **options
        )
    return results, executor.runs / RUNS


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_what_is_dropped_stays_in_the_folder(tmp_path):
    whole, _ = sweep(tmp_path)
    part, played = sweep(tmp_path, [0.4], {"b": 1.0})
    assert played == 0
    assert part.equals(whole.sel(policy=["b"], gap=[0.4]))
    assert jb.load(tmp_path).identical(part)
    assert sweep(tmp_path, [0.6], {"c": 2.0})[1] == 1
    again, played = sweep(tmp_path)
    assert played == 0
    assert again.identical(whole)


@pytest.mark.parametrize(
    ("coarse", "fine", "shared"),
    [
        (np.linspace(0.1, 1, 4), np.linspace(0.1, 1, 10), 4),
        (np.float32([0.1, 0.7]), np.float32([0.1, 0.5, 0.70000005]), 2),
        ([0, 0.1], np.linspace(-0.3, 0.4, 8), 2),
        ([1e-20, 0.3, 1], [1e-19, 0.3, 0.1 + 0.2, 1], 2),
    ],
)
def test_a_refined_grid_plays_only_its_new_points(coarse, fine, shared, tmp_path):
    assert len(set(coarse) & set(fine)) < len(coarse)
    first, _ = sweep(tmp_path, coarse, {"a": 0.5})
    refined, played = sweep(tmp_path, fine, {"a": 0.5})
    assert played == len(fine) - shared
    np.testing.assert_array_equal(refined.gap, fine)
    xr.testing.assert_allclose(refined, sweep(None, fine, {"a": 0.5})[0])
    assert sweep(tmp_path, fine, {"a": 0.5})[1] == 0
    again, played = sweep(tmp_path, coarse, {"a": 0.5})
    assert played == 0
    assert again.identical(first)


def test_a_label_that_differs_by_rounding_is_built_as_it_was(tmp_path):
    """In float64, the last digit would make another policy."""
    built = []

    def build(gap):
        built.append(gap)
        return jb.UCB(exploration=0.5), jb.envs.Bernoulli([1.0, 1 - gap])

    for gap in (0.3, 0.1 + 0.2):
        jb.sweep(build, {"gap": [gap]}, 20, RUNS, out=tmp_path)
    assert built == [0.3, 0.3]


def test_redo_plays_an_edited_policy_and_keeps_its_old_runs(tmp_path):
    old, _ = sweep(tmp_path)
    before, edited = contents(tmp_path), {"a": 0.5, "b": 9.0}
    with pytest.raises(ValueError, match=r"exploration was 1.0, and is now 9.0.*redo=\['b'\]"):
        sweep(tmp_path, policies=edited)
    with pytest.raises(ValueError, match=r"redo=\['b'\]"):
        sweep(tmp_path, policies=edited, redo=["a"])
    with pytest.raises(ValueError, match=r"redo names \['c'\]"):
        sweep(tmp_path, policies=edited, redo=["c"])
    assert contents(tmp_path) == before

    new, played = sweep(tmp_path, policies=edited, redo=["b"])
    assert played == 2
    assert new.identical(sweep(None, policies=edited)[0])
    assert jb.load(tmp_path).identical(new)
    assert jb.load(*tmp_path.glob("replaced-*")).regret.sel(policy="b").equals(old.regret[1])
    assert sweep(tmp_path, policies=edited)[1] == 0
    assert sweep(tmp_path, policies=edited, redo="a")[1] == 2


def test_a_dropped_point_cannot_bring_an_old_policy_back(tmp_path):
    sweep(tmp_path)
    sweep(tmp_path, [0.2], {"b": 9.0}, redo=["b"])
    with pytest.raises(ValueError, match=r"'gap': 0.4.*redo=\['b'\]"):
        sweep(tmp_path, policies={"b": 9.0})


@pytest.mark.slow
def test_redo_serves_an_edit_to_code(tmp_path):
    def policies(sign):
        class Mine(jb.IndexPolicy):
            def start(self, spec):
                return ()

            def scores(self, state, features):
                return sign * jnp.arange(2.0)

            def learn(self, state, features, choice, reward):
                return state

        return {"a": 0.5, "mine": Mine()}

    sweep(tmp_path, policies=policies(1))
    with pytest.raises(ValueError, match=r"The policy has changed.*redo=\['mine'\]"):
        sweep(tmp_path, policies=policies(-1))
    new, played = sweep(tmp_path, policies=policies(-1), redo=["mine"])
    assert played == 2
    assert not new.regret.sel(policy="mine").any()


@pytest.mark.parametrize("change", [{"gaps": [0.2, 0.4, 0.6]}, {"gaps": [0.9]}, {"redo": ["a"]}])
def test_a_call_that_is_stopped_before_it_plays_changes_nothing(change, tmp_path):
    sweep(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, most=0, **change)
    assert contents(tmp_path) == before


def test_an_extension_that_is_stopped_midway_leaves_the_reports_working(tmp_path):
    first, _ = sweep(tmp_path)
    sweep(tmp_path, [0.1, 0.2, 0.4])
    unplayed = json.loads((tmp_path / "sweep.json").read_text())["jobs"][3]["id"]
    for path in tmp_path.glob(f"job{unplayed}-*"):
        path.unlink()
    half = jb.load(tmp_path)
    assert half.finished.any("run").values.tolist() == [[1, 1, 1], [0, 1, 1]]
    assert jb.summary(half).equals(jb.summary(first))
    with pytest.warns(UserWarning, match="edge|easiest"):
        assert jb.held_out(half, "gap").regret.equals(jb.held_out(first, "gap").regret)
    assert [ax.get_title() for ax in jb.plot_facets(half, "gap").axes] == ["gap = 0.2", "gap = 0.4"]
    plt.close()
    again, played = sweep(tmp_path)
    assert played == 0
    assert again.identical(first)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"record": "reward"}, "hold the regret, but record= now asks for the regret, 'reward'"),
        ({"horizon": [20]}, r"horizon was one number, 20, and is now a list, \[20\]"),
    ],
)
def test_what_cannot_be_kept_is_said_in_plain_words(change, words, tmp_path):
    sweep(tmp_path)
    with pytest.raises(ValueError, match=words):
        sweep(tmp_path, **change)


@pytest.mark.slow
def test_a_warning_names_the_points_that_had_the_fault(tmp_path):
    def build(mean, reg):
        return {"linear": jb.LinUCB(reg=reg)}, jb.envs.Gaussian([mean, mean + 1])

    points = r"linear at \(mean=100, reg=1\), \(mean=100, reg=2\): in \d runs, it was locked in"
    with pytest.warns(RuntimeWarning, match=points):
        jb.sweep(build, {"mean": [0, 100], "reg": [1, 2]}, 200, RUNS, out=tmp_path)
    with pytest.warns(RuntimeWarning, match=points):
        jb.load(tmp_path)
