"""What a policy may know of its problem before the first round."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from jaxbandit._core import checks
from jaxbandit._core.pytrees import float_dtype


@dataclass(frozen=True)
class Spec:
    """The sizes that `Policy.start` needs. `rollout` and `simulate` read them off the environment.

    Attributes:
        arms: The number of actions shown in a round.
        dim: The number of features of an action.
        horizon: The most rewards that the policy will learn from.
        dtype: The floating type of the state.
        fixed_actions: A promise that every round shows the same features.
        lockstep: A hint that many runs advance together on an accelerator, where a few large
            operations beat many small ones. It changes the cost, never the result.
    """

    arms: int
    dim: int
    horizon: int
    dtype: Any = field(default_factory=float_dtype)
    _: KW_ONLY
    fixed_actions: bool = False
    lockstep: bool = False
    _one_hot: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in ("arms", "dim", "horizon"):
            checks.integer(name, getattr(self, name), minimum=1)


class OneHotSpec(Spec):
    """No action has two entries that are not 0. Only our own policies are told so, since another
    may change the features on their way to its estimator.
    """

    _one_hot = True
