"""What can go wrong inside compiled code, where it is counted, and how the host reports it."""

import warnings
from collections.abc import Mapping

UNCONVERGED = "unconverged"
HISTORY_FULL = "history_full"
BAD_CHOICE = "bad_choice"
BAD_FEEDBACK = "bad_feedback"
EMPTY_MASK = "empty_mask"
OUT_OF_RANGE = "out_of_range"

_EXPLANATIONS = {
    UNCONVERGED: "the fit did not converge. Rescale rewards and features to about 1, raise `reg`, "
    "or turn on jax_enable_x64",
    HISTORY_FULL: "the policy was given more rewards than its horizon. Start it with a longer one",
    BAD_CHOICE: "a score was not finite, or the chosen arm was not available. Rescale rewards and "
    "features to about 1, or turn on jax_enable_x64",
    BAD_FEEDBACK: "a reward or a true value was not finite. Check the environment",
    OUT_OF_RANGE: "it had met a reward outside the policy's range, and clipped it. Set "
    "reward_range=(low, high)",
    EMPTY_MASK: "no arm was available, and no regret was counted. Keep one arm in every mask",
}


def warn(counts: Mapping[tuple[str, str], int]) -> None:
    """Warn once, about every (policy, fault) that was counted in some rounds."""
    lines = [
        f"{policy}: in {count:,} rounds, {_EXPLANATIONS.get(fault, fault)}."
        for (policy, fault), count in counts.items()
        if count
    ]
    if lines:
        heading = "Some runs cannot be trusted; `results.faults` shows which."
        warnings.warn("\n".join([heading, *lines]), RuntimeWarning, stacklevel=3)
