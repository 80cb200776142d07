"""Refusing the gradients that a risk measure of the runs' outcomes would make wrong."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.derivatives import refuse
from jaxbandit._core.edits import fresh_jit
from jaxbandit._numerics.resampling import tail_share
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk

_PROBES = 4096  # Points on the path along which a measure is tried.


def guard_measure(measure: Loss | Risk, gains: Array, scores: Array) -> None:
    """`scores` moves the runs' weights, and `gains` their outcomes."""
    share, name = tail_share(measure), type(measure).__name__
    if not checks.is_traced(share) and share * len(gains) < 2:
        refuse(f"{len(gains)} runs leave fewer than two for this measure. Use more", scores)
    if isinstance(measure, Loss):  # Its minimiser is continuous in the samples and the weights.
        return
    # Whether it has steps does not depend on the values of its parameters.
    known = jax.tree.map(lambda leaf: 0.5 if checks.is_traced(leaf) else leaf, measure)

    def shows(flaw: int) -> bool:
        with jax.ensure_compile_time_eval():
            found = _flaws(known)[flaw]
            return not checks.is_traced(found) and bool(found)

    in_weights = (
        f"{name} jumps with the weights of the runs, as a quantile does. Use risks.CVaR, or a loss "
        "such as losses.Expectile"
    )
    in_samples = f"{name} is a step function of the outcomes, which this parameter moves. Smooth it"
    refuse(in_weights, scores, only_if=partial(shows, 0))
    refuse(in_samples, gains, only_if=partial(shows, 1))


@fresh_jit
def _flaws(measure: Risk) -> tuple[Array, Array]:
    """Whether it jumps as weight passes from one sample to another, and is flat in the samples."""
    # The ends are close together, so that a thin tail is no jump.
    shares = (1 - jnp.cos(jnp.linspace(0, jnp.pi, _PROBES))) / 2
    samples, weights = jnp.array([1.0, 2.0]), jnp.stack([shares, 1 - shares], axis=1)
    changes = jnp.abs(jnp.diff(jax.vmap(measure, (None, 0))(samples, weights)))
    beside = jnp.maximum(jnp.append(changes[1:], 0), jnp.append(0, changes[:-1]))
    jumps = jnp.any(changes > 10 * beside + 1e-3 * jnp.sum(changes) + 1e-5)
    spread = jnp.sinh(jnp.linspace(-20, 20, 64))
    slopes = jax.grad(lambda x: jnp.asarray(measure(x, jnp.full(64, 1 / 64)), float))(spread)
    return jumps, jnp.all(slopes == 0)
