"""A mask, an index or sparseness is honoured or refused, and never dropped."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import jaxbandit as jb

MEAN = jb.losses.Mean()
RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(6, 2)), RNG.random(6)
Y = X @ [3.0, -1.0] + RNG.normal(size=6)


def ridge(rows=slice(None)):
    x, y, w = X[rows], Y[rows], WEIGHTS[rows]
    return pytest.approx(np.linalg.solve(x.T * w @ x + np.eye(2), x.T @ (w * y)), rel=1e-4)


def with_masked_row(array, junk):
    """One more row, second in order, whose first cell is masked."""
    array = np.ma.array(np.insert(array, 1, 5.0, axis=0))
    cell = (1, 0)[: array.ndim]
    array[cell] = junk
    array[cell] = np.ma.masked
    return array


@pytest.mark.parametrize("junk", [-9999, np.nan, np.inf])
@pytest.mark.parametrize("masked", ["X", "y", "weights"])
def test_what_is_masked_never_matters(masked, junk):
    given = {"X": X, "y": Y, "weights": WEIGHTS}
    given = {
        name: with_masked_row(array, junk) if name == masked else np.insert(array, 1, 5.0, axis=0)
        for name, array in given.items()
    }
    assert np.array(jb.fit(MEAN, **given).theta) == ridge()
    if masked == "X":
        assert np.array(jb.fit(MEAN, list(given.pop("X")), **given).theta) == ridge()
    else:
        value = jb.risk(jb.risks.CVaR(1.0), given["y"], given["weights"])
        assert value == pytest.approx(np.average(Y, weights=WEIGHTS), rel=1e-5)


def test_masked_samples_with_traced_weights_and_with_nothing_left():
    samples = np.ma.masked_equal([3.0, -9999, 5], -9999)
    slopes = jax.jit(jax.grad(lambda w: jb.risk(jb.risks.CVaR(1.0), samples, w)))(np.ones(3))
    np.testing.assert_allclose(slopes, [-0.5, 0, 0.5], atol=1e-6)
    with pytest.raises(ValueError, match="every sample is masked"):
        jb.risk(MEAN, np.ma.masked_all(3))
    with pytest.raises(ValueError, match=r"got nan at \[2\]"):
        jb.risk(MEAN, np.ma.masked_equal([-9999, 1, np.nan], -9999))


class Own(jb.Uniform):
    table: np.ndarray


HOLED = np.ma.masked_equal([0.5, 0.25], 0.25)
SPEC = jb.Spec(2, 2, 5)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("means", lambda: jb.envs.Gaussian(HOLED)),
        ("theta_prior", lambda: jb.LinUCB(theta_prior=HOLED)),
        ("start", lambda: jb.fit(MEAN, X, Y, start=HOLED)),
        ("goal", lambda: jb.risks.from_function(lambda *_, goal: 0.0, goal=HOLED)),
        ("table", lambda: jb.simulate(Own(HOLED), jb.envs.Bernoulli([0.1, 0.9]), 5, 1)),
        ("grid", lambda: jb.sweep(lambda a: None, {"a": HOLED}, 5, 1)),
        ("scale", lambda: jb.tune(lambda scale: None, {"scale": HOLED}, None, 5, 1)),
    ],
)
def test_elsewhere_a_masked_cell_is_refused_by_name(name, call):
    with pytest.raises(ValueError, match=f"{name}.* is a masked array"):
        call()


def test_a_mask_that_hides_nothing_is_no_obstacle():
    assert jb.LinUCB(theta_prior=np.ma.array([1.0, 2.0])).theta_prior.tolist() == [1, 2]


@pytest.mark.parametrize("kind", [pd.Series, lambda s: xr.DataArray(s, dims="row")])
def test_indexes_that_differ_are_refused(kind):
    frame, y, weights = pd.DataFrame(X, columns=["a", "b"]), pd.Series(Y), pd.Series(WEIGHTS)
    assert np.array(jb.fit(MEAN, frame, kind(y), weights=kind(weights)).theta) == ridge()
    for names, call in {
        "X and y": lambda: jb.fit(MEAN, frame, kind(y[::-1])),
        "X and weights": lambda: jb.fit(MEAN, frame, Y, weights=kind(weights[::-1])),
        "samples and weights": lambda: jb.risk(MEAN, y, kind(weights[::-1])),
        "start and the columns of X": lambda: jb.fit(
            MEAN, frame, y, start=kind(pd.Series({"b": 0.0, "a": 1.0}))
        ),
    }.items():
        with pytest.raises(ValueError, match=f"{names} have different indexes"):
            call()


def test_a_missing_value_of_pandas_is_refused_by_name():
    frame = pd.DataFrame(X).astype("Float64")
    frame.iloc[2, 1] = pd.NA
    with pytest.raises(ValueError, match=r"X must be finite.* at \[2, 1\]"):
        jb.fit(MEAN, frame, Y)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
def test_a_sparse_matrix_is_taken(kind):
    assert np.array(jb.fit(MEAN, kind(X), Y, weights=WEIGHTS).theta) == ridge()
    assert jb.envs.Linear([1.0, 0], kind(np.eye(2)), lambda *_: 0.0).actions.shape == (2, 2)


def test_an_environment_refuses_labels_in_different_orders():
    means = pd.Series({"rye": 1.0, "oats": 2.0})
    table = pd.DataFrame(np.eye(2), columns=["oats", "rye"])
    for build in (
        lambda given: jb.envs.Gaussian(given, scale=means[::-1]),
        lambda given: jb.envs.Discrete(given, table),
        lambda given: jb.envs.Clicks(given, table),
    ):
        build(means[::-1])
        with pytest.raises(ValueError, match="the same labels in different orders"):
            build(means)


def test_a_masked_reward_is_refused_by_an_estimator():
    ridge = jb.estimators.Ridge()
    with pytest.raises(ValueError, match="the reward is a masked array"):
        ridge.update(ridge.start(jb.Spec(1, 1, 1)), [1.0], np.ma.array(-9999.0, mask=True))
