"""What a policy says of itself, and which of its methods decide each claim."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

CHOOSING = frozenset({"choose", "scores", "probabilities"})
_DECIDED_BY = {
    "ignores_features": CHOOSING,
    "scores_rows": CHOOSING,
    "takes_one_hot": CHOOSING | {"start", "commit", "learn"},
    "keeps_to_set": {"choose_action"},
    "proven_radius": CHOOSING | {"start", "learn", "radius", "candidates", "choose_action"},
}


class Declaration(NamedTuple):
    """What a policy says of itself, as its `declare` returns it.

    Every field is optional. Shortcuts, warnings and the `Agent` go by these fields, and never by
    the policy's class. A subclass inherits them, except for the last five, each of which is dropped
    if the subclass overrides a method that could make it false.

    Args:
        measure: The loss or risk measure that it maximises. An `Agent` reports each arm by it.
        estimators: The estimators that it learns by. `theory.diagnose` measures one, and
            `objective` refuses the gradients that they would make wrong.
        per_arm: Whether each arm has a model of its own. An `Agent` then shows all arms one row.
        radius: A function from its state to the radius of its confidence set, for `diagnose`.
        ignores_features: Whether it learns each arm's worth without its features. `simulate` then
            warns if the features decide which arm is best.
        scores_rows: Whether it judges each arm by its row of features, as shown. `simulate` then
            warns if one model meets identical rows, and an `Agent` sets its `per_arm` field.
        takes_one_hot: Whether its estimators get the `Spec` and the features just as it got them.
            On one-hot features, a round then costs them O(d) in place of O(d²).
        keeps_to_set: Whether `choose_action` always gives a point of the set, which saves a check.
        proven_radius: If the linear regret bound is proved for it, the function that gives its
            radius from log det H − d log λ. `theory.linear_bound` needs it.

    Examples:
        >>> import jaxbandit as jb
        >>> jb.LinUCB().declaration().takes_one_hot
        True
        >>> class Squared(jb.LinUCB):
        ...     def learn(self, state, features, choice, reward):
        ...         return super().learn(state, features**2, choice, reward)
        >>> Squared().declaration().takes_one_hot
        False
    """

    measure: Loss | Risk | None = None
    estimators: tuple[Any, ...] = ()
    per_arm: bool = False
    radius: Callable[[Any], Array] | None = None
    ignores_features: bool = False
    scores_rows: bool = False
    takes_one_hot: bool = False
    keeps_to_set: bool = False
    proven_radius: Callable[[Any], Array] | None = None


def surviving(declaration: Declaration, overrides: set[str]) -> Declaration:
    lost = [claim for claim, deciding in _DECIDED_BY.items() if overrides & deciding]
    return declaration._replace(**{claim: Declaration._field_defaults[claim] for claim in lost})
