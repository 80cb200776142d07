from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import jaxbandit as jb
from helpers import needs_data
from jaxbandit.envs import Supervised
from jaxbandit.losses import Expectile, Mean

ROWS = np.arange(6.0)[:, None]
PAYS = np.column_stack([ROWS, 3 - ROWS])


def played(env, horizon, runs=4):
    results = jb.simulate(jb.Uniform(), env, horizon, runs, record=("features", "action", "reward"))
    return results.isel(policy=0)


@pytest.mark.parametrize(
    "order", ["draw", *(pytest.param(o, marks=pytest.mark.slow) for o in ("shuffle", "given"))]
)
def test_rewards_and_regret_are_those_of_the_row_shown(order):
    results = played(Supervised(ROWS, PAYS, order=order, arm_features=[[10], [20]]), 6)
    rows, arms = results.features.values[..., 0].astype(int), results.action.values
    np.testing.assert_array_equal(results.features[..., 1], 10 + 10 * arms)
    np.testing.assert_array_equal(results.reward, PAYS[rows, arms])
    gaps = PAYS.max(axis=1)[rows] - PAYS[rows, arms]
    np.testing.assert_array_equal(results.regret, gaps.cumsum(axis=1))
    assert np.array_equal(np.sort(rows), [range(6)] * 4) == (order != "draw")
    assert np.array_equal(rows, [range(6)] * 4) == (order == "given")


@pytest.mark.slow
def test_every_shuffle_is_as_likely_as_another_and_one_pass_is_the_limit():
    env = Supervised(ROWS[:4], PAYS[:4], order="shuffle")
    _, counts = np.unique(played(env, 4, 4800).features[..., 0], axis=0, return_counts=True)
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 1e-3
    with pytest.raises(ValueError, match="has only 4 rounds"):
        played(env, 5)


@pytest.mark.slow
def test_outcomes_are_equally_likely_and_judged_by_the_loss():
    outcomes = [[[2, 2], [0, 10]]]
    np.testing.assert_allclose(Supervised([[1]], outcomes).values, [[2, 5]])
    results = played(Supervised([[1]], outcomes, loss=Expectile(0.1)), 4000, 1)
    risky = results.reward.values[results.action.values == 1]
    assert np.mean(risky == 10) == pytest.approx(0.5, abs=0.04)
    assert results.regret[0, -1] == pytest.approx(len(risky) * (2 - 1), rel=1e-5)


def test_a_frame_is_encoded():
    frame = pd.DataFrame(
        {
            "soil": ["sand", None, "clay"],
            "zone": pd.Categorical([7, 2, 7]),
            "wet": [True, False, True],
            "rain": pd.array([3, 4, 5], "Int64"),
        }
    )
    env = Supervised(frame, pd.DataFrame({"oats": [1, 2, 3], "rye": [4, 5, 6]}))
    assert env.columns == ("soil=clay", "soil=sand", "soil=nan", "zone=2", "zone=7", "wet", "rain")
    assert env.features.tolist() == [
        [0, 1, 0, 0, 1, 1, 3],
        [0, 0, 1, 1, 0, 0, 4],
        [1, 0, 0, 0, 1, 1, 5],
    ]
    assert (env.arms, env.rewards.tolist()) == (("oats", "rye"), [[1, 4], [2, 5], [3, 6]])


def test_stray_spaces_and_unicode_forms_make_no_new_level():
    names = ["pré", " pré ", "pre\u0301", "bois"]
    env = Supervised.from_labels(pd.DataFrame({"x": names}), names)
    assert (env.columns, env.arms) == (("x=bois", "x=pré"), ("bois", "pré"))


def test_frames_are_matched_by_name():
    frame = pd.DataFrame({"x": [Decimal("1.5")], "a": [2], "b": [3]})
    env = Supervised(frame, frame[["a", "b"]], arm_features=pd.Series({"b": 20, "a": 10}))
    assert (env.features.tolist(), env.arm_features.tolist()) == ([[1.5]], [[10], [20]])


def test_the_right_class_pays_and_is_never_a_feature():
    frame = pd.DataFrame({"size": [1, 2, 3], "kind": ["b", "a", "b"]}, index=[9, 4, 7])
    for features, labels in [
        (frame, "kind"),
        (frame, frame["kind"]),
        (frame, frame[["kind"]]),
        (frame[["size"]], ["b", "a", "b"]),
        (frame[["size"]].to_numpy(), frame["kind"]),
    ]:
        env = Supervised.from_labels(features, labels)
        assert (env.arms, env.features.tolist()) == (("a", "b"), [[1], [2], [3]])
        assert env.rewards.tolist() == [[0, 1], [1, 0], [0, 1]]


def column(values):
    return lambda: Supervised(pd.DataFrame({"x": values}), np.ones((len(values), 2)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (column([1, np.nan]), "'x' is missing or infinite in 1 rows, first at index 1"),
        (column(["1.5", "2", "?"]), r"as text: one cell is '\?'"),
        (column(["1,5", "2,25"]), "as text: one cell is '1,5'"),
        (column(pd.date_range("2020", periods=2)), "dates or times"),
        (column(["2020-01-31", "2020-02-01"]), "dates or times"),
        (column(pd.Categorical(range(1001))), "1,001 different values"),
        (column([f"{i} kg" for i in range(30)]), "30 different values in 30 rows"),
        (column(["sand", "clay", "Sand"]), r"only in case, among \['sand', 'Sand'\]"),
        (column([[1, 2], [3, 4]]), "'x' holds lists"),
        (column([1_700_000_000, 1_700_000_059]), "'x' is too far from 0 for float32"),
        (lambda: Supervised(np.ma.masked_equal(ROWS, 2), PAYS), r"got nan at \[2, 0\]"),
        (lambda: Supervised(ROWS.astype(int).astype("datetime64[D]"), PAYS), "dates or times"),
        (lambda: Supervised(ROWS, PAYS, arm_features=pd.Series([1, 2], ["a", "b"])), "the arms"),
        (lambda: Supervised(ROWS, PAYS[:5]), r"shape \(n=6, K\), got \(5, 2\)"),
        (lambda: Supervised([["a"]], [[1]]), "features must be a data frame or an array of num"),
        (lambda: Supervised([[1]], pd.DataFrame({"a": ["x"]})), "'a' must hold numbers"),
        (lambda: Supervised(pd.DataFrame(ROWS), pd.DataFrame(PAYS)[::-1]), "different indexes"),
        (lambda: Supervised(ROWS, PAYS, arm_features=[[1]]), r"\(K=2, e\)"),
        (lambda: Supervised(ROWS, PAYS, order="random"), "'draw', 'shuffle', 'given'"),
        (lambda: Supervised.from_labels(pd.DataFrame({"x": [1]}), "y"), r"columns \['x'\]"),
        (lambda: Supervised.from_labels([[1], [2]], ["a", None]), "missing in 1 rows"),
        (lambda: Supervised.from_labels(ROWS, ROWS[:, 0] / 7), "measurements"),
    ],
)
def test_what_would_be_misread_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


SHARED = {
    "auto": jb.AutoBandit,
    "thompson": jb.Thompson,
    "squarecb": jb.SquareCB,
    "softmax": lambda loss, **options: jb.Softmax(jb.ConvexLinUCB(loss, **options), 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", SHARED.values(), ids=SHARED)
def test_a_shared_model_that_sees_one_row_is_told_of_per_arm(make):
    with pytest.warns(RuntimeWarning, match="in 3 runs, every arm showed the same.*per_arm=True"):
        jb.simulate(make(Mean()), Supervised(ROWS, PAYS), 50, 3)
    assert not jb.simulate(make(Mean(), per_arm=True), Supervised(ROWS, PAYS), 50, 3).faults.any()
    # Arms that pay alike need not be told apart.
    assert not jb.simulate(make(Mean()), Supervised(ROWS, PAYS * 0), 50, 3).faults.any()


@needs_data
@pytest.mark.slow
def test_the_mushroom_problem_is_the_published_one():
    env = jb.envs.mushroom()
    assert env.features.shape == (8124, 117)
    assert (env.features.sum(axis=1) == 22).all()
    values, counts = np.unique(env.values.round(9), axis=0, return_counts=True)
    assert (values.tolist(), counts.tolist()) == ([[0, -15], [0, 5]], [3916, 4208])


@needs_data
def test_the_king_county_problem_is_the_published_one():
    env = jb.envs.king_county()
    assert (env.features.shape, env.max_horizon) == ((20148, 18), 20148)
    constants = env.rewards.mean(axis=0)
    assert (env.arms[constants.argmax()], constants.max().round(4)) == (0.34, 0.2006)
