"""The empirical risk minimiser, by the cheapest path that the loss allows."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array

from jaxbandit._core import checks
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric
from jaxbandit._numerics.erm import SOLVERS
from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._ridge import Ridge
from jaxbandit.estimators._sample import Sample
from jaxbandit.estimators._solving import FollowingSigns, Solving


class Exact(Estimator):
    """The estimate of `fit` on all samples so far, by the cheapest path that the loss allows.

    It takes the arguments of `Estimator`, and `solver`, which is "newton" or "lbfgs".

    >>> from jaxbandit.losses import Expectile
    >>> exact = Exact(Expectile(0.1), reg=1e-6)
    >>> state = exact.start(Spec(arms=1, dim=1, horizon=9))
    >>> for reward in (0.0, 10.0):
    ...     state = exact.update(state, x=[1.0], y=reward)
    >>> round(float(exact.predict(state, [[1.0]])[0]), 4)
    1.0
    """

    _: KW_ONLY
    solver: str = eqx.field(default="newton", static=True)

    def __check_init__(self) -> None:
        checks.one_of("solver", self.solver, SOLVERS)

    def _start(self, spec: Spec, prior: Array) -> tuple[Array, Any]:
        return self._path()._start(spec, prior)

    def _fit(self, state: Estimate, sample: Sample) -> tuple[Array, Any]:
        return self._path()._fit(state, sample)

    def _update(self, state: Estimate, sample: Sample) -> tuple[Array, AnyMetric, Any]:
        return self._path()._update(state, sample)

    def _path(self) -> Estimator:
        traits = self.loss._traits()
        kind = (
            Ridge if traits.quadratic else FollowingSigns if traits.quadratic_by_sign else Solving
        )
        return kind(**{each.name: getattr(self, each.name) for each in dataclasses.fields(kind)})
