"""The risk of independent runs, with the bootstrap replicates that give its standard error."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxbandit._core.edits import fresh_jit
from jaxbandit._numerics.risk import risk_of_sorted
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

_REPLICATES = 400  # A standard error is then right to about 4%.


def with_replicates(measure: Loss | Risk, samples: np.ndarray) -> np.ndarray:
    """The risk of the samples, followed by that of each resample.

    Samples of one length are resampled alike, so replicates of paired runs can be subtracted.
    """
    if not np.isfinite(samples).all():
        return np.full(1 + _REPLICATES, np.nan)
    with jax.enable_x64(True):
        order = np.argsort(samples)
        rising, counts = np.asarray(samples, float)[order], _counts(len(order))[:, order]
        return np.asarray(_replicates(measure, rising, counts))


def tail_share(measure: Loss | Risk) -> Any:
    """The share of the samples that lies below the measure's quantile, or 1 if it has none."""
    reduction = measure._traits().reduction
    return 1 if reduction is None or reduction.quantile is None else reduction.quantile


def standard_error(replicates: np.ndarray) -> np.ndarray:
    """Along the last axis of what `with_replicates` gave."""
    return np.std(replicates[..., 1:], axis=-1, ddof=1)


@functools.lru_cache(maxsize=1)
def _counts(size: int) -> np.ndarray:
    """How often each sample is in each resample, after a row of ones."""
    rng, counts = np.random.default_rng(0), np.ones((1 + _REPLICATES, size), np.uint8)
    for row in counts[1:]:
        row[:] = np.bincount(rng.integers(size, size=size), minlength=size)
    return counts


@fresh_jit
def _replicates(measure: Loss | Risk, rising: Array, counts: Array) -> Array:
    return lax.map(lambda row: risk_of_sorted(measure, rising, row.astype(float)), counts)
