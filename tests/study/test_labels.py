"""Users' labels stay theirs, whatever names they collide with."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxbandit as jb

ENV = jb.envs.Bernoulli([0.2, 0.7])


def sweep(grid, **options):
    return jb.sweep(
        lambda **_: ({"a": jb.Uniform(), "b": jb.Uniform()}, ENV), grid, 5, 4, **options
    )


@pytest.mark.parametrize(
    "key", ["mean", "q25", "diff", "quantile", "kg/ha", "N (kg ha⁻¹)", "drop", "finished", ".", ""]
)
def test_a_key_of_the_grid_works_in_every_report_and_on_disk(key, tmp_path):
    results = sweep({key: [1, 2]}, out=tmp_path / "out")
    table = jb.summary(results)
    assert table.index.names == ["policy", key]
    np.testing.assert_allclose(table["mean"], results.regret[..., -1].mean("run").values.ravel())
    assert jb.best_point(results).iloc[0, 0] == 1
    jb.plot_heatmap(results, key, "policy", Figure().subplots())
    assert len(jb.plot_facets(results, key).axes) == 2
    jb.save(results, tmp_path / "results.nc")
    assert jb.load(tmp_path / "results.nc").equals(results)
    assert jb.load(tmp_path / "out").identical(results)


def test_a_record_may_have_a_slash_and_may_not_take_a_key_of_the_grid(tmp_path):
    record = {"t/ha": lambda _, env: env.theta}
    results = sweep({"a": [1]}, record=record)
    jb.save(results, tmp_path / "results.nc")
    assert jb.load(tmp_path / "results.nc").equals(results)
    with pytest.raises(ValueError, match="t/ha_axis0"):
        sweep({"t/ha_axis0": [1]}, record=record, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.1, 0.3], np.float32),
        jnp.array([0.1, 0.3]),
        list(jnp.array([0.1, 0.3])),
        pd.Series([0.1, 0.3], dtype="float32"),
        [np.float32(0.1), 0.3],
    ],
    ids=lambda values: type(values).__name__,
)
def test_a_float32_grid_is_selected_by_the_number_that_was_typed(values, tmp_path):
    for results in (sweep({"a": values}, out=tmp_path), jb.load(tmp_path)):
        assert results.sel(a=0.1).equals(results.isel(a=0))


def test_a_label_holds_no_address():
    assert "0x" not in sweep({"f": [functools.partial(sweep, 1)]}).f.item()


@pytest.mark.parametrize("context", [0, [0]])
def test_a_tables_columns_may_be_numbered(context):
    frame = pd.DataFrame([["wet", "a", 1.0], ["wet", "b", 2.0], ["dry", "a", 3.0]])
    table = jb.envs.Table.from_frame(frame, arm=1, reward=2, context=context, loss=jb.losses.Mean())
    assert table.contexts == ("dry", "wet")
    assert table.values.tolist() == [[3, 0], [1, 2]]
