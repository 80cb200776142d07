"""Evidence that a risk lies above or below each point of a grid, by betting against it.

A gambler who doubts that the risk is at most z stakes a share of their wealth on each reward. If
they are wrong, the wealth is a supermartingale, and so ever reaches 1/δ with a chance of at most δ
(Waudby-Smith and Ramdas, 2024; Casgrain, Larsson and Ziegel, 2022). A first axis of 2 holds the bet
that the risk lies above z, and then the bet that it lies below.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbandit._numerics.risk import risk
from jaxbandit.losses import Loss
from jaxbandit.risks import CVaR, Quantile, Risk

# The wealth is split among gamblers who stake these shares. The last few serve only very long
# streams, so they start with less.
_SHARES = 0.9 * 0.5 ** np.arange(12)
_STAKES = np.where(np.arange(12) < 8, 1, 0.25) / 9
_PROBES = 65  # At so many rewards between the bounds, a loss's steepest slope is looked for.


class Wealth(NamedTuple):
    split: Float[Array, "shares 2 grid"]  # Among the gamblers. It sums to 1.
    log: Float[Array, "2 grid"]

    @classmethod
    def start(cls, points: int, dtype: Any) -> "Wealth":
        split = jnp.broadcast_to(jnp.asarray(_STAKES, dtype)[:, None, None], (12, 2, points))
        return cls(split, jnp.zeros((2, points), dtype))

    def after(self, gains: Float[Array, "2 grid"]) -> "Wealth":
        """Settle one round, whose gain for a unit staked is at least −1."""
        shares = jnp.asarray(_SHARES, gains.dtype)[:, None, None]
        # Written out, these sums vectorise on a CPU.
        total, staked = sum(self.split), sum(self.split * shares)
        split = self.split * (1 + shares * gains[None]) * (1 / (total + gains * staked))[None]
        return Wealth(split, self.log + jnp.log1p(gains * staked / total))


class Shortfalls(NamedTuple):
    """For each x of a grid, sums of W = w (x − y)₊ over the rewards y, which have weights w ≤ 1."""

    of_weights: Float[Array, " 2"]  # Σ w and Σ w².
    of_shortfalls: Float[Array, "3 grid"]  # Σ W, Σ w W and Σ W².

    @classmethod
    def start(cls, points: int, dtype: Any) -> "Shortfalls":
        return cls(jnp.zeros(2, dtype), jnp.zeros((3, points), dtype))

    def after(self, grid: Array, reward: Array, weight: Array) -> "Shortfalls":
        short = weight * jnp.maximum(grid - reward, 0)
        terms = jnp.stack([short, weight * short, short**2])
        return Shortfalls(
            self.of_weights + jnp.stack([weight, weight**2]), self.of_shortfalls + terms
        )

    def most_cvar(self, alpha: Any, grid: Array, evidence: Array) -> Float[Array, ""]:
        """The CVaR above which the log wealth would be at least `evidence`.

        CVaR is the greatest, over x, of x − E(x − y)₊/α, so a bet must be won against every x. By
        Fan's inequality, log(1 + cv) ≥ cv − ψ(c)v², which gives the least E(x − y)₊ as the root of
        a quadratic. The grid must span the bounds.
        """
        (weights, squares), sums, least = self.of_weights, self.of_shortfalls, jnp.zeros_like(grid)
        for c, stake in zip(_SHARES.tolist(), _STAKES.tolist(), strict=True):
            psi = -math.log1p(-c) - c
            linear = c * sums[0] + 2 * psi * sums[1]
            constant = c * weights + psi * squares + evidence - math.log(stake)
            room = linear**2 - 4 * psi * constant * sums[2]
            root = (linear + jnp.sqrt(jnp.abs(room))) * (0.5 / constant)
            least = jnp.maximum(least, jnp.where(room > 0, root, 0))
        return jnp.max(grid[1:] - least[:-1] / alpha)


def check_has_bets(name: str, measure: Loss | Risk) -> None:
    if not (isinstance(measure, Loss) or tail_level(measure) is not None):
        raise ValueError(
            f"{name} must be a loss, a Quantile or a CVaR, since no confidence sequence is known "
            f"for {measure!r}"
        )


def tail_level(measure: Loss | Risk) -> Any:
    """The level of a quantile or a CVaR. It is None for a subclass with a formula of its own."""
    known = isinstance(measure, CVaR | Quantile) and measure._traits().reduction is not None
    return measure.alpha if known else None  # type: ignore[union-attr]


def span(measure: Loss | Risk, bounds: Array) -> Float[Array, " 2"]:
    """The least and the greatest risk of rewards within finite bounds."""
    if measure._traits().residual_only and measure._traits().scales:
        return bounds
    return jnp.sort(jnp.stack([risk(measure, bounds[:1]), risk(measure, bounds[1:])]))


def worst_losses(measure: Loss | Risk, grid: Array, bounds: Array) -> Float[Array, "2 grid"] | None:
    """For a loss, the most that each bet can lose by a reward within the finite `bounds`."""
    if not isinstance(measure, Loss):
        return None
    rewards = jnp.linspace(bounds[0], bounds[1], 2 if _is_monotone(measure) else _PROBES)
    slopes = measure.slope(rewards[:, None, None], grid[None])
    return jnp.stack([jnp.max(slopes[:, 0], axis=0), jnp.max(-slopes[:, 1], axis=0)])


def gains(
    measure: Loss | Risk,
    grid: Array,
    rewards: Array,
    worst: Array | None,
    edge: Array,
    floor: Array,
) -> Float[Array, "2 grid"]:
    """What a unit staked gains. Each bet has its own row of `grid`, and its own of the `rewards`.

    CVaR's first bet needs the least possible reward, `floor`, and a guess of the quantile from the
    past, `edge`. Its second is never placed: see `Shortfalls`.
    """
    if isinstance(measure, Loss):
        assert worst is not None
        slopes = measure.slope(rewards[:, None], grid)
        return _for_each_unit(jnp.stack([-slopes[0], slopes[1]]), worst)
    alpha = tail_level(measure)
    if isinstance(measure, Quantile):
        above = _for_each_unit(alpha - (rewards[0] <= grid[0]), 1 - alpha)
        return jnp.stack([above, (rewards[1] < grid[1]) / alpha - 1])
    pseudo, least = (edge - jnp.maximum(edge - y, 0) / alpha for y in (rewards[0], floor))
    return jnp.stack([_for_each_unit(pseudo - grid[0], grid[0] - least), jnp.zeros_like(grid[1])])


def _is_monotone(loss: Loss) -> bool:
    """Whether its slope falls as the reward rises, as that of any convex loss of y − ξ does."""
    return loss._traits().residual_only


def _for_each_unit(gain: Array, worst: Array) -> Array:
    """A bet that cannot be lost is staked as if it could, by a millionth of what it gains."""
    unit = jnp.maximum(worst, 1e-6 * jnp.abs(gain))
    return jnp.where((unit > 0) & (unit < jnp.inf), gain / unit, 0)
