"""What can go wrong inside compiled code, where it is counted, and how the host reports it."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

UNCONVERGED = "unconverged"
NO_CURVATURE = "no_curvature"
HISTORY_FULL = "history_full"
ACTIONS_CHANGED = "actions_changed"
BAD_CHOICE = "bad_choice"
BAD_FEEDBACK = "bad_feedback"
REJECTED = "rejected_feedback"
EMPTY_MASK = "empty_mask"
OUT_OF_RANGE = "out_of_range"
OUT_OF_BOUNDS = "out_of_bounds"
ABOVE_UPPER = "above_upper"
OFF_SUPPORT = "off_support"
LOG_ENDED = "log_ended"
DIVERGED = "diverged"
LOCKED_IN = "locked_in"
SAME_ROWS = "same_rows"
_OF_WHOLE_RUNS = LOCKED_IN, SAME_ROWS  # Looked for once, at the end.
ALIKE_ROUNDS = 8  # So many rounds of the same rows are no coincidence.

_EXPLANATIONS = {
    UNCONVERGED: "the fit did not converge. Rescale rewards and features to about 1 and centre "
    "the features, raise `reg`, or turn on jax_enable_x64. If your own loss has a kink, round it",
    NO_CURVATURE: "the loss had no curvature, which the fit and the widths need. Round its kink: "
    "for the pinball loss, with r = y - xi, use p * r + width * jax.nn.softplus(-r / width)",
    HISTORY_FULL: "the policy was given more rewards than its horizon. Start it with a longer one",
    ACTIONS_CHANGED: "an arm's features had changed, although the spec promised fixed_actions. "
    "Start the estimator with dataclasses.replace(spec, fixed_actions=False)",
    BAD_CHOICE: "a score was not finite (NaN, or an overflow in our formulas), the probabilities "
    "of the available arms were negative or did not sum to 1, the chosen arm was not "
    "available, or the action lay outside its set. "
    "Look for NaN in the features of available arms. Against overflow, rescale rewards "
    "and features to about 1, or turn on jax_enable_x64",
    BAD_FEEDBACK: "a reward or a true value was not finite. Check the environment: a probability "
    "must stay from 0 to 1, Counts takes the logarithms of its rates, and a table of rounds "
    "must be as long as the horizon",
    REJECTED: "it had left out a sample whose arm did not exist, or whose reward, features or "
    "weight were not valid numbers. losses.Logistic() takes rewards from 0 to 1, and "
    "losses.Poisson() counts that are not negative",
    OUT_OF_RANGE: "it had met a reward outside the policy's range, and clipped it. Set "
    "reward_range=(low, high)",
    OUT_OF_BOUNDS: "it had met a reward outside `bounds`, and clipped it. Widen bounds=",
    ABOVE_UPPER: "it had met a reward above `upper`, and clipped it. Raise upper=, or leave it out",
    OFF_SUPPORT: "it had met a reward that is not in its support, and taken the nearest that is. "
    "Add the value to support=, or leave that out",
    EMPTY_MASK: "no arm was available, and no regret was counted. Keep one arm in every mask",
    LOG_ENDED: "the log had run out, and the rewards meant nothing. Keep the horizon within "
    "env.safe_horizon",
    DIVERGED: "the loss of its model was no longer finite. Lower the learning rate, or rescale "
    "rewards and features to about 1",
    SAME_ROWS: "every arm showed the same features, so one model for all arms could not tell "
    "them apart. Set per_arm=True",
    LOCKED_IN: "it was locked in: the rewards lie far from its prior, which is 0 by default, so "
    "it gave up on arms that may be the best. Set theta_prior= to a rough guess of theta. For "
    "plain arms that is a typical reward, such as theta_prior=100 for rewards near 100, or "
    "loss.link(100) for a loss with a link. If you have set it, raise it, or add warmup=1. "
    "An estimator calls it prior=",
}


def explained(fault: str) -> str:
    return _EXPLANATIONS.get(fault, fault)


def warn(counts: Mapping[tuple[str, str], int], stacklevel: int) -> None:
    """Warn once, about every (policy, fault) that was counted."""
    lines = [
        f"{policy}: in {count:,} {'runs' if fault in _OF_WHOLE_RUNS else 'rounds'}, "
        f"{explained(fault)}."
        for (policy, fault), count in counts.items()
        if count
    ]
    if lines:
        heading = "Some runs cannot be trusted; `results.faults` shows which."
        warnings.warn("\n".join([heading, *lines]), RuntimeWarning, stacklevel=stacklevel)


def flags_in(state: Any) -> dict[str, Array]:
    """The flags of every part of a state that has a method `fault_flags`."""

    def has_flags(node: Any) -> bool:
        return callable(getattr(type(node), "fault_flags", None))

    flags: dict[str, Array] = {}
    for part in filter(has_flags, jax.tree.leaves(state, is_leaf=has_flags)):
        for kind, flag in part.fault_flags().items():
            flags[kind] = jnp.any(jnp.asarray(flag)) | flags.get(kind, False)
    return flags
