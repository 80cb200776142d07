"""Running estimates of θ. Each is a pytree of state whose `update` returns the next state."""

from jaxbandit._core.pytrees import Real, repeat
from jaxbandit._core.spec import Spec
from jaxbandit._estimators.action_summary import ActionSummary
from jaxbandit._estimators.base import Estimator
from jaxbandit._estimators.exact import Exact
from jaxbandit._estimators.history import History
from jaxbandit._estimators.lazy import Lazy
from jaxbandit._estimators.recursive import Recursive
from jaxbandit._estimators.working_set import WorkingSet, pays_off
from jaxbandit._numerics.erm import Problem
from jaxbandit.losses import Entropic, Expectile, Mean


def start_estimator(
    problem: Problem, spec: Spec, blocks: int | None, refit_growth: Real | None
) -> Estimator:
    """The cheapest way to follow the empirical risk minimiser. Only `Lazy` approximates it."""
    # The exact type decides, since a subclass may be another loss.
    kind = type(problem.loss)
    if kind is Mean:
        return Recursive.start(problem, spec, blocks)
    if refit_growth is not None:
        return Lazy.start(problem, spec, blocks, refit_growth)
    if kind is Entropic and spec.fixed_actions:
        return Exact.start(ActionSummary.start(spec), spec, blocks)
    working_sets = None
    if kind is Expectile and pays_off(spec):
        working_sets = repeat(WorkingSet.start(problem, spec), blocks)
    return Exact.start(History.start(spec), spec, blocks, working_sets)
