"""What a policy may know of its problem before the first round."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from jaxbandit._core import checks
from jaxbandit._core.pytrees import float_dtype


@dataclass(frozen=True)
class Spec:
    """What a policy is told of its problem before the first round.

    `Policy.start` takes one, to size its state. `rollout` and `simulate` read it off the
    environment, so you make one only to drive a policy or an estimator in your own loop. Each
    argument is also an attribute, which your own `start` can read.

    Args:
        arms: The number K of actions shown in a round. It is 1 for an infinite set.
        dim: The number d of features of an action.
        horizon: The most rewards that the policy will learn from. Some policies keep room for so
            many samples, and some take their defaults from it.
        dtype: The floating type of the state. By default float32, or float64 in JAX's x64 mode.
        fixed_actions: A promise that every round shows the same features, which lets some fits take
            a shortcut.
        lockstep: A hint that many runs advance together on an accelerator, where a few large
            operations beat many small ones. It changes the cost, never the result.
        budget: The rounds that were planned, if `horizon` has since been raised to make room.

    Examples:
        >>> import jaxbandit as jb
        >>> spec = jb.Spec(arms=3, dim=2, horizon=100)
        >>> jb.LinUCB().start(spec).theta.shape
        (2,)
        >>> jb.LinUCB(per_arm=True).start(spec).theta.shape
        (3, 2)
    """

    arms: int
    dim: int
    horizon: int
    dtype: Any = field(default_factory=float_dtype)
    _: KW_ONLY
    fixed_actions: bool = False
    lockstep: bool = False
    budget: int | None = None
    _one_hot: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in ("arms", "dim", "horizon"):
            checks.integer(name, getattr(self, name), minimum=1)


class OneHotSpec(Spec):
    """No action has two entries that are not 0. See `Declaration.takes_one_hot`."""

    _one_hot = True
