"""The few samples whose residuals may change sign, so that a round need not look at the others.

Fix an anchor θ₀ and a matrix A, and call |y − ⟨θ₀, x⟩| / ‖x‖_{A⁻¹} a sample's margin. By
Cauchy-Schwarz, its residual keeps its sign while ‖θ − θ₀‖_A is at most that margin. So a set that
holds every sample with a margin below `radius` certifies any θ within `radius` of the anchor.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core.pytrees import Real, pick, put
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, Gram, times
from jaxbandit._numerics.columns import Columns
from jaxbandit._numerics.linalg import dot
from jaxbandit.estimators._history import History
from jaxbandit.estimators._layout import empty_columns
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss


class Certificate(NamedTuple):
    """The region ‖θ − anchor‖_A ≤ radius, in which no sample outside the set changes sign."""

    anchor: Float[Array, " d"]
    gram: Gram  # A, without its ridge.
    metric: AnyMetric  # A, with its ridge, factorised.
    radius: Float[Array, ""]


class WorkingSet(NamedTuple):
    """The first `size` places hold the members, and the next one holds the newest sample."""

    x: Columns
    y: Float[Array, " capacity"]
    weight: Float[Array, " capacity"]
    curvature: Float[Array, " capacity"]  # The w ∂²ℒ that the regression now gives each one.
    size: Int[Array, ""]
    certificate: Certificate | None  # None if there is room for every sample.

    @classmethod
    def start(cls, spec: Spec, theta: Array, metric: AnyMetric) -> "WorkingSet":
        # A round costs O(capacity d), and a rebuild O(horizon d²) once in about (capacity/d)²
        # rounds. The two balance at a capacity near d horizon^⅓.
        capacity = 16 * max(2, round(1.1 * spec.dim * spec.horizon ** (1 / 3) / 16))
        certificate = None
        if 2 * capacity <= spec.horizon:
            gram, unbounded = empty_columns(spec, 1).no_gram(), jnp.array(jnp.inf, spec.dtype)
            certificate = Certificate(theta, gram, metric, unbounded)
        else:
            capacity = 16 * math.ceil((spec.horizon + 1) / 16)
        zeros = jnp.zeros(capacity, spec.dtype)
        return cls(empty_columns(spec, capacity), zeros, zeros, zeros, jnp.int32(0), certificate)

    def with_newest(self, sample: Sample) -> "WorkingSet":
        entry = sample.y, sample.weight, jnp.zeros_like(sample.y)
        y, weight, curvature = put((self.y, self.weight, self.curvature), self.size, entry)
        x = self.x.with_column(self.size, sample.x)
        return self._replace(x=x, y=y, weight=weight, curvature=curvature)

    def admit(self, sample: Sample) -> "WorkingSet":
        """Keep the newest sample if its margin is below the radius.

        If there is no room for it, shrink the radius to that margin instead.
        """
        room = self.size < len(self.y) - 1
        if (certificate := self.certificate) is None:
            return self._replace(size=self.size + room.astype(jnp.int32))
        residual = sample.y - dot(certificate.anchor, sample.x)
        white = certificate.metric.whiten(sample.x)
        margin = _margins(residual, dot(white, white))
        kept = room & (margin < certificate.radius)
        radius = jnp.where(kept, certificate.radius, jnp.minimum(certificate.radius, margin))
        size = self.size + kept.astype(jnp.int32)
        return self._replace(size=size, certificate=certificate._replace(radius=radius))

    def certifies(self, theta: Array, reg: Real) -> Bool[Array, ""]:
        """Whether `theta` is so near the anchor that no sample outside the set has changed sign."""
        if self.certificate is None:
            return jnp.array(True)
        anchor, gram, _, radius = self.certificate
        shift = theta - anchor
        return dot(shift, times(gram, shift) + reg * shift) <= radius**2

    def rebuilt(
        self, loss: Loss, history: History, block: Array | None, around: Certificate
    ) -> "WorkingSet":
        """A new set, holding the samples with the smallest margins around a new anchor.

        The radius in `around` is ignored, and replaced by the widest that there is room for.
        """
        near, capacity = history.members(block), len(self.y)
        predictions, certificate = history.x.predictions(around.anchor), None
        if self.certificate is not None:
            margins = _margins(history.y - predictions, history.x.squared_widths(around.metric))
            margins = jnp.where(near, margins, jnp.inf)
            radius = _widest_radius(margins, 3 * capacity // 4)  # The rest is room for new samples.
            near, certificate = margins < radius, around._replace(radius=radius)
        slots, size = _first_places(near, capacity)
        y, weight, predictions = pick((history.y, history.weight, predictions), slots)
        x = history.x.picked(slots)
        curvature = weight * loss.curvature(y, predictions)
        return WorkingSet(x, y, weight, curvature, jnp.minimum(size, capacity - 1), certificate)


def _margins(residuals: Array, squared_widths: Array) -> Array:
    known = squared_widths > 0
    margins = jnp.abs(residuals) * lax.rsqrt(jnp.where(known, squared_widths, 1))
    return jnp.where(known, margins, jnp.inf)


def _first_places(flags: Bool[Array, " n"], count: int) -> tuple[Array, Array]:
    """Where the first `count` true flags are, and how many there are in all."""
    ranks = jnp.cumsum(flags, dtype=jnp.int32)
    return jnp.searchsorted(ranks, jnp.arange(1, count + 1, dtype=jnp.int32)), ranks[-1]


def _widest_radius(margins: Array, room: int) -> Array:
    """The largest radius with at most `room` margins below it, to within 3%.

    It bisects on the exponent, between about 2⁻⁶⁴ and 2⁶⁴, because a sort would keep the round from
    being compiled as one CPU kernel.
    """

    def refine(step: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
        exponent, best = search
        radius = jnp.exp2(exponent)
        fits = jnp.sum(margins < radius, dtype=jnp.int32) <= room
        stride = jnp.exp2(5 - jnp.asarray(step, exponent.dtype))
        return exponent + jnp.where(fits, stride, -stride), jnp.where(fits, radius, best)

    zero = jnp.zeros((), margins.dtype)
    return lax.fori_loop(0, 12, refine, (zero, zero))[1]
