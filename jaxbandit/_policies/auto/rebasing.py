"""Counting a column afresh, if a wild value came first and set its units.

Counted from far away, the column would be the intercept's twin to within rounding.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbandit._core.pytrees import select
from jaxbandit._numerics.columns import DenseColumns
from jaxbandit._policies.auto.units import Units
from jaxbandit.estimators import Estimate
from jaxbandit.estimators._two_step import OneStep

EARLY = 32  # Within so many rewards, a wild first value has shown itself for what it is.


def rebased(
    estimator: OneStep,
    units: Units,
    early: Float[Array, "rows d"],
    estimate: Estimate,
    x: Float[Array, " d"],
) -> tuple[Units, Array, Estimate]:
    """The units, the first rows and the estimate, ready for a sample with the features `x`.

    Units change only just before a refit, which measures all else again. The counts of what was
    tried are left alone, since their few rows look ordinary in the new units.
    """
    fit, count = estimate.fit, estimate.fit.history.count

    def rebase(units: Units, early: Array, stored: Array, thetas: Any) -> tuple[Any, ...]:
        early = early.at[count].set(x)
        tamed = units.tamed()
        moved = estimator.will_refit(fit) & jnp.any(
            (tamed.origin != units.origin) | (tamed.step != units.step)
        )
        new = tamed, tamed.convert(early).T, jax.tree.map(jnp.zeros_like, thetas)
        return early, *select(moved, new, (units, stored, thetas))

    def keep(units: Units, early: Array, stored: Array, thetas: Any) -> tuple[Any, ...]:
        return early, units, stored, thetas

    history, thetas = fit.history.x.array, (fit.steps.theta, fit.first and fit.first.theta)
    parts = units, early, history[:, : len(early)], thetas
    early, units, stored, (theta, first) = lax.cond(count < len(early), rebase, keep, *parts)
    columns = DenseColumns(lax.dynamic_update_slice(history, stored, (0, 0)))
    fit = fit._replace(
        history=replace(fit.history, x=columns),
        steps=fit.steps._replace(theta=theta),
        first=fit.first and fit.first._replace(theta=first),
    )
    return units, early, estimate._replace(fit=fit)
