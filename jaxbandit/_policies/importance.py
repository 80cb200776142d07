"""The importance-weighted losses that Exp3 and Tsallis-INF follow."""

import jax.numpy as jnp
from jax import Array

from jaxbandit._core import feedback
from jaxbandit._core.pytrees import select
from jaxbandit._numerics.summation import Sum
from jaxbandit._policies.choice import Choice
from jaxbandit._policies.multi_armed import ArmState, add_to_arm


def add_losses(state: ArmState, choice: Choice, y: Array, sound: Array) -> tuple[Sum, Array]:
    """Add an unbiased estimate of every available arm's loss, 1 − y, to the totals.

    An absent arm, as the choice's memo shows it, is charged what the learner lost. So it comes
    back level with the learner (Freund, Schapire, Singer and Warmuth, 1997).
    """
    log_prob, known = feedback.finite("the choice's log_prob", choice.log_prob, (), y.dtype)
    loss, sound = 1 - y, sound & known
    totals = add_to_arm(state.totals, choice.arm, loss * jnp.exp(-log_prob), sound)
    if choice.memo is not None:
        totals = select(~jnp.asarray(choice.memo, bool) & sound, totals.plus(loss), totals)
    return totals, sound
