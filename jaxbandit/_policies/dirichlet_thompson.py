"""Thompson sampling on whole laws, for any risk measure."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxbandit._core import checks, faults
from jaxbandit._core.pytrees import Real, put, setting, take
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.gamma import exponential, gamma
from jaxbandit._numerics.risk import rising_order, risk_of_sorted
from jaxbandit._numerics.tallies import LEAST_WINDOW
from jaxbandit._policies.base import Policy
from jaxbandit._policies.choice import Choice, nan_if_overflowed
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.pulls import most_played
from jaxbandit._policies.tallied import TallyState
from jaxbandit.losses import Loss, check_measure, checked_reward, without_link
from jaxbandit.risks import Risk

# How far a reward may miss the support or exceed `upper`, relative to their size, without being a
# fault. It is a few roundings of float32, so that 0.1 * 3 is on a support that has 0.3.
_ROUNDING = 1e-6


class Histograms(NamedTuple):
    """Counts of each possible reward, which replace `Tallies` when the support is known."""

    support: Float[Array, " m"]  # In rising order.
    counts: Int[Array, "K m"]

    @property
    def full(self) -> Array:
        return jnp.array(False)

    def add(self, arm: Array, value: Array, wanted: Array) -> "Histograms":
        counts = take(self.counts, arm) + (wanted & (self.support == value))
        return self._replace(counts=put(self.counts, arm, counts))


class DirichletThompson(Policy):
    """Thompson sampling for any risk measure, on arms without features.

    Each round it draws a plausible law of rewards for every arm, and plays the arm whose draw has
    the best risk. A drawn law is the arm's past rewards under random (Dirichlet) weights, together
    with one imagined good reward, which keeps an unlucky arm in play. Choose it for a tail measure
    such as CVaR, or for a measure of your own. If the actions have features, use `AutoBandit`.

    Tell it what you know of the rewards, by at most one of `upper` and `support`. With `upper`,
    that is the imagined reward. With `support`, each possible value is imagined once. These are the
    policies B-CVTS and M-CVTS, which are proved optimal for CVaR. With neither, the imagined reward
    is guessed from the data. That has no proof for a tail measure, and can miss an arm that is best
    only through rare outcomes.

    A round costs in proportion to the number of distinct rewards so far, over all arms. So a run on
    a continuous law is quadratic in the horizon, and one on a discrete law is linear. The
    probability of a choice has no formula, so `log_prob` is NaN.

    Args:
        risk: The measure to maximise: one from `risks`, such as `risks.CVaR(0.1)`, or a loss.
        upper: The largest reward that there can be. In a simulation, a larger one is clipped and
            reported as a fault. Called directly, `learn` refuses it.
        support: Every reward that there can be, as an array. In a simulation, any other counts as
            the nearest and is reported as a fault. Called directly, `learn` refuses it.

    Examples:
        Arm 0 always pays 0.4. Arm 1 has the better mean, but pays nothing three times in ten.

        >>> import jaxbandit as jb
        >>> cvar = jb.risks.CVaR(0.25)
        >>> env = jb.envs.Discrete([0.0, 0.4, 1.0], [[0, 1, 0], [0.3, 0, 0.7]], cvar)
        >>> policy = jb.DirichletThompson(cvar, upper=1)
        >>> results = jb.simulate(policy, env, horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 75  # Always playing arm 1 has 200.
        True

    References:
        Baudry, Gautron, Kaufmann and Maillard, *Optimal Thompson sampling strategies for
        support-aware CVaR bandits*, ICML 2021, for `upper` and `support`.

        Baudry, Saux and Maillard, *From optimality to robustness: Dirichlet sampling strategies in
        stochastic bandits*, NeurIPS 2021, for the guessed reward.
    """

    risk: Loss | Risk
    upper: Real | None = setting(default=None)
    support: Any = setting(default=None)

    def __check_init__(self) -> None:
        check_measure("risk", self.risk)
        if self.upper is not None:
            checks.number("upper", self.upper)
        if self.support is None:
            return
        if self.upper is not None:
            raise ValueError("give upper or support, not both: a support has its own upper bound")
        checks.array("support", self.support, values=None)
        if not checks.is_traced(self.support) and len(np.unique(self.support)) < len(self.support):
            raise ValueError(f"support must name each value once, got {self.support}")

    def start(self, spec: Spec) -> TallyState:
        if self.support is None:
            return TallyState.start(spec, faults.ABOVE_UPPER)
        state = TallyState.start(spec, faults.OFF_SUPPORT)
        support = jnp.asarray(self.support, spec.dtype)
        counts = jnp.zeros((spec.arms, len(support)), jnp.int32)
        return state._replace(tallies=Histograms(support[rising_order(support)], counts))

    def choose(self, state: TallyState, key: Array, features: Array, mask: Array) -> Choice:
        draw = self._draw_on_rewards if self.support is None else self._draw_on_support
        scores = nan_if_overflowed(draw(state, jax.random.fold_in(key, 0)))
        if self.upper is None and self.support is None:
            # One unlucky reward would leave an arm no hope, so try each √(ln t) times.
            least = jnp.sqrt(jnp.log(2 + jnp.sum(state.pulls.chosen).astype(scores.dtype)))
            mask = state.pulls.warm_up(jnp.ceil(least).astype(jnp.int32), mask)
        return Choice.argmax(jax.random.fold_in(key, 1), scores, mask)

    def commit(self, state: TallyState, features: Array, choice: Choice) -> TallyState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(
        self, state: TallyState, features: Array, choice: Choice, reward: Array
    ) -> TallyState:
        self._check_reward(reward)
        reward, possible = checked_reward(self.risk, reward, state.risks.dtype)
        reward = jnp.where(possible, reward, jnp.inf)
        return state.learn(choice.arm, reward, self._allowed, self._risk)

    def recommend(self, state: Any, features: Array, mask: Array | None = None) -> Array | None:
        """The arm that it has played most."""
        return most_played(state, mask)

    def declare(self) -> Declaration:
        return super().declare()._replace(ignores_features=True)

    def _draw_on_support(self, state: TallyState, key: Array) -> Array:
        """Each arm's risk, under Dirichlet weights on the whole support."""
        support, counts = state.tallies
        weights = gamma(key, 1 + counts.ravel()).reshape(counts.shape).astype(support.dtype)
        return jax.vmap(self._measure, (None, 0))(support, weights)

    def _draw_on_rewards(self, state: TallyState, key: Array) -> Array:
        """Each arm's risk, under Dirichlet weights on its rewards and one imagined reward."""
        tallies, arms = state.tallies, jnp.arange(len(state.risks), dtype=jnp.int32)
        leaders = take(state.risks, jnp.argmax(state.pulls.learnt))
        keys = [jax.random.fold_in(key, use) for use in range(3)]

        def of_law(luck: Array, values: Array, counts: Array, weights: Array) -> Array:
            imagined = self._imagined(values, counts.astype(values.dtype), leaders)
            insert = _inserted if self.upper is None else _appended
            law = insert((values, weights), counts > 0, (imagined, luck))
            return self._measure(law[0], law[1].astype(values.dtype))

        def all_arms_at_once() -> Array:
            values, counts = jax.vmap(tallies.window, (0, None))(arms, LEAST_WINDOW)
            # The last place of each window is spare, and draws the imagined reward's weight.
            shapes = counts + (jnp.arange(LEAST_WINDOW) == LEAST_WINDOW - 1)[None]
            weights = gamma(keys[2], shapes.ravel()).reshape(shapes.shape)
            return jax.vmap(of_law)(
                weights[:, -1], values, counts, jnp.where(counts > 0, weights, 0)
            )

        def arm_by_arm(gammas: Array) -> Array:
            def of_arm(arm: Array, luck: Array) -> Array:
                return tallies.reduce(partial(of_law, luck), arm, gammas)

            return lax.map(lambda pair: of_arm(*pair), (arms, exponential(keys[1], len(arms))))

        few = jnp.max(tallies.sizes) < LEAST_WINDOW
        return lax.cond(few, all_arms_at_once, lambda: tallies.with_gammas(arm_by_arm, keys[0]))

    def _imagined(self, values: Array, counts: Array, leaders: Array) -> Array:
        """The imagined good reward: `upper`, or else a guess.

        The guess is the risk of the most played arm, `leaders`, plus √(ln n) times the mean by
        which this arm's n rewards fall short of it.
        """
        if self.upper is not None:
            return jnp.asarray(self.upper, values.dtype)
        n = jnp.maximum(jnp.sum(counts), 1)
        shortfall = jnp.sum(counts * jnp.maximum(leaders - values, 0)) / n
        return leaders + jnp.sqrt(jnp.log(n)) * shortfall

    def _measure(self, values: Array, weights: Array) -> Array:
        return risk_of_sorted(without_link(self.risk), values, weights)

    def _risk(self, state: TallyState, arm: Array) -> Array:
        if self.upper is not None or self.support is not None:  # Only the imagined reward needs it.
            return take(state.risks, arm)

        def of_window(values: Array, counts: Array) -> Array:
            return self._measure(values, jnp.where(counts[0] > 0, counts, 1).astype(values.dtype))

        return state.tallies.reduce(of_window, arm)

    def _allowed(self, reward: Array) -> tuple[Array, Array]:
        if self.support is not None:
            support = jnp.asarray(self.support, reward.dtype)
            nearest = take(support, jnp.argmin(jnp.abs(support - reward)))
            return nearest, jnp.abs(nearest - reward) > _ROUNDING * jnp.max(jnp.abs(support))
        upper = jnp.inf if self.upper is None else self.upper
        return jnp.minimum(reward, upper), reward > upper + _ROUNDING * jnp.abs(upper)

    def _check_reward(self, reward: Array) -> None:
        """Refuse a plain reward that `_allowed` would have to move."""
        if checks.is_traced((self, reward)) or not np.isfinite(reward).all():
            return
        with jax.ensure_compile_time_eval():
            if not self._allowed(jnp.asarray(reward, float))[1].any():
                return
        wanted = f"at most upper={self.upper}" if self.support is None else "one of support="
        shown = "" if self.support is None else np.asarray(self.support).tolist()
        raise ValueError(f"the reward must be {wanted}{shown}, got {reward}")


def _appended(law: tuple[Array, ...], used: Array, atom: tuple[Array, ...]) -> tuple[Array, Array]:
    """`_inserted`, for an atom that is above all values."""
    last = jnp.arange(len(used)) == len(used) - 1
    return jnp.where(used, law[0], atom[0]), jnp.where(last, atom[1], law[1])


def _inserted(law: tuple[Array, ...], used: Array, atom: tuple[Array, ...]) -> tuple[Array, Array]:
    """Insert an atom, a value and its weight, into a law whose values stay in rising order."""
    places, place = jnp.arange(len(used)), jnp.sum(used & (law[0] <= atom[0]))
    values, weights = (
        jnp.where(places < place, old, jnp.where(places == place, new, jnp.roll(old, 1)))
        for old, new in zip(law, atom, strict=True)
    )
    return jnp.where(place == jnp.sum(used), jnp.where(used, values, atom[0]), values), weights
