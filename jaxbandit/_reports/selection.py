"""Picking out of results what a report is about."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

Several: TypeAlias = xr.Dataset | Mapping[Any, xr.Dataset]
"""The results of several problems: a sweep, or a dict from names to results."""


def runs_of(results: xr.Dataset, name: str) -> xr.DataArray:
    """The regret or a record, with its policy dimension even after `results.sel(policy=name)`."""
    if not isinstance(results, xr.Dataset):
        raise TypeError(
            f"results must be a whole dataset from `simulate`, got a {type(results).__name__}"
        )
    if name not in results.data_vars and "regret" in results:
        raise ValueError(f"variable must be one of {list(results.data_vars)}, got {name!r}")
    if name not in results or "run" not in results[name].dims:
        raise TypeError(
            f"results must be a dataset from `simulate`, with a {name} for each run. "
            "To keep a single run, select it as run=[0]"
        )
    values = finished_part(results)[name]
    if "t" in values.dims and (kept := kept_rounds(results)) is not None:
        values = values.sel(t=kept["t"])
    return values if "policy" in values.dims else values.expand_dims("policy")


def finished_part(results: xr.Dataset) -> xr.Dataset:
    """Of a half-finished sweep, the runs that every cell has, so that they stay paired.

    If there are none, the policy or the value of the grid with the fewest runs is left out first.
    """
    while "finished" in results.data_vars and "t" not in results["finished"].dims:
        finished = results["finished"]
        axes = [dim for dim in finished.dims if dim != "run"]
        if (everywhere := finished.all(axes).values).any():
            return results.isel(run=everywhere)
        shares = {
            dim: finished.mean(set(finished.dims) - {dim}).values
            for dim in axes
            if finished.sizes[dim] > 1
        }
        if not shares:
            raise ValueError("no run is finished at this point of the sweep")
        dim = min(shares, key=lambda dim: shares[dim].min())
        results = results.isel({dim: np.arange(len(shares[dim])) != shares[dim].argmin()})
    return results


def kept_rounds(results: xr.Dataset) -> xr.DataArray | None:
    """Which rounds each horizon of a sweep has, without those that none has. Otherwise None."""
    kept = finished_part(results).data_vars.get("kept")
    if kept is None or "run" in kept.dims or "t" not in kept.dims:
        return None
    return kept.isel(t=kept.any([dim for dim in kept.dims if dim != "t"]).values)


def varies_horizon(results: xr.Dataset) -> bool:
    return "horizon" in results.dims and kept_rounds(results) is not None


def regret_at(results: xr.Dataset, t: int | None = None, variable: str = "regret") -> xr.DataArray:
    """By default at the last round, which in a sweep over horizons is each horizon's own."""
    regret = runs_of(results, variable)
    ending = (
        variable.rstrip("_") in ("rounds", "recommended", "simple_regret")
        and f"{variable}_" not in results
    )
    if "t" not in (regret.dims if ending else regret.coords):
        if t is not None:
            raise ValueError(f"{variable} is one number for each run, so leave out t")
        if ending:
            _warn_if_cut_short(results, variable)
        return regret.astype(float)
    if t is None and (kept := kept_rounds(results)) is not None:
        last = kept.cumsum("t").argmax("t")
        return regret.isel(t=last).drop_vars("t").astype(float)
    if "t" not in regret.dims:
        regret = regret.expand_dims("t")
    rounds = regret["t"].values
    if t is not None and t not in rounds:
        raise ValueError(
            f"round {t} was not kept; the nearest is {rounds[np.abs(rounds - t).argmin()]}"
        )
    if t is not None and varies_horizon(results):
        horizons = results["horizon"]
        if lacking := horizons[(horizons >= t) & ~results["kept"].sel(t=t)].values.tolist():
            raise ValueError(f"round {t} was not kept at the horizons {lacking}; list it in every=")
    return regret.sel(t=rounds[-1] if t is None else t, drop=True).astype(float)


def cut_short(results: xr.Dataset) -> xr.DataArray:
    """Which runs met the horizon before they had finished."""
    return (
        ending_of(results, "cut_short") > 0
        if has_ending(results, "cut_short")
        else xr.DataArray(False)
    )


def has_ending(results: xr.Dataset, name: str) -> bool:
    return any(
        each in results.data_vars and "t" not in results[each].dims for each in (name, f"{name}_")
    )


def ending_of(results: xr.Dataset, name: str) -> xr.DataArray:
    """It ends in an underscore if a record or a key of the grid had its name."""
    return runs_of(results, f"{name}_" if f"{name}_" in results.data_vars else name)


def _warn_if_cut_short(results: xr.Dataset, variable: str) -> None:
    if count := int(cut_short(results).sum()):
        warnings.warn(
            f"{count:,} runs met the horizon before they finished, and count here with the "
            f"{variable} that they had then. stopping_summary shows whose they are",
            stacklevel=4,
        )


def named(variable: Any, stage: str) -> str:
    """For an axis, which takes text between dollars for mathematics."""
    return f"{stage} regret" if variable == "regret" else str(variable).replace("$", r"\$")


def grid_of(regret: xr.DataArray) -> list[str]:
    return [str(dim) for dim in regret.dims if dim not in ("policy", "run", "t")]


def keeping(regret: xr.DataArray, *dims: str, also: tuple[str, ...] = ()) -> xr.DataArray:
    """Drop the other dimensions, each of which must have one value."""
    if not set(dims) <= set(regret.dims) or len(set(dims)) < len(dims):
        raise ValueError(f"choose distinct dimensions among {regret.dims}, got {dims}")
    others = [dim for dim in regret.dims if dim not in (*dims, *also)]
    if several := [dim for dim in others if regret.sizes[dim] > 1]:
        raise ValueError(
            f"first choose one value of {several}, with results.sel. For a setting of the "
            "policies, held_out chooses the best. For problems, plot_panels draws them all"
        )
    return regret.squeeze(others)


def problems_of(results: Several, by: str | None) -> dict[str, xr.Dataset]:
    """The results of each problem, under its title."""
    return _split(results, by) if isinstance(results, xr.Dataset) else _named(results, by)


def _named(results: Mapping[Any, xr.Dataset], by: str | None) -> dict[str, xr.Dataset]:
    if not isinstance(results, Mapping) or not results:
        raise TypeError(
            "results must be a dataset from `sweep`, or a dict from names to datasets, "
            f"got {results!r:.100}"
        )
    if by is not None:
        raise ValueError("by= is for a sweep: the keys of a dict already name its problems")
    return {str(name): each for name, each in results.items()}


def _split(results: xr.Dataset, by: str | None) -> dict[str, xr.Dataset]:
    regret = runs_of(results, "regret")
    grid = grid_of(regret)
    if by is None:
        several = [dim for dim in grid if regret.sizes[dim] > 1]
        if not several:
            return {"": results}
        if len(several) > 1 and varies_horizon(results):
            several = [dim for dim in several if dim != "horizon"]
        if len(several) > 1:
            raise ValueError(
                f"say with by= which of {several} tells the problems apart. "
                "To tune a setting of the policies first, use held_out"
            )
        (by,) = several
    if by not in grid:
        raise ValueError(f"by must be a dimension of the sweep's grid, {grid}, got {by!r}")
    results = finished_part(results)
    return {
        title: results.isel({by: i}) for i, title in enumerate(titles_of(by, results[by].values))
    }


def titles_of(dim: str, values: np.ndarray) -> list[str]:
    """A name speaks for itself, but a number needs its dimension."""
    labels = labels_of(values)
    return labels if values.dtype.kind in "OUT" else [f"{dim} = {label}" for label in labels]


def labels_of(values: np.ndarray) -> list[str]:
    """Short labels: numbers get three digits, unless that would make two of them alike."""
    short = [f"{v:.3g}" if values.dtype.kind == "f" else str(v) for v in values]
    return short if len(set(short)) == len(short) else list(map(str, values))
