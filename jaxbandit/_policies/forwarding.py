"""Recognising a wrapper that was written by hand, so that it is treated as the policy inside."""

import operator
from types import SimpleNamespace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxbandit._core.spec import Spec
from jaxbandit._policies.choice import Choice


def only_forwards(wrapper: Any, field: str) -> bool:
    """Whether `choose`, `learn` and `start` hand their arguments to that field, and no more.

    The field is replaced by an echo, which returns what it is given.
    """
    echo = SimpleNamespace(**dict.fromkeys(("choose", "learn", "start"), lambda *given, **_: given))

    def call_each(state: Any, key: Any, features: Any, mask: Any, choice: Any, reward: Any) -> None:
        hollow = eqx.tree_at(operator.attrgetter(field), wrapper, echo)
        calls = [
            (hollow.choose, state, key, features, mask),
            (hollow.learn, state, features, choice, reward),
            (hollow.start, Spec(arms=2, dim=2, horizon=1)),
        ]
        for method, *given in calls:
            if not all(a is b for a, b in zip(method(*given), given, strict=True)):
                raise ValueError("it changed an argument or a result")

    key, choice = jax.eval_shape(jax.random.key, 0), Choice(0, 0.0, True)
    try:
        jax.eval_shape(call_each, 0.0, key, np.eye(2), np.ones(2, bool), choice, 0.0)
    except Exception:  # Any work on an echo fails in some way.
        return False
    return True
