"""Successive halving (Karnin, Koren and Somekh, Almost optimal exploration, 2013)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import checks, faults, feedback
from jaxbandit._core.pytrees import pick, put, take
from jaxbandit._core.rarely import rarely
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.risk import risk_of_sorted
from jaxbandit._policies.base import IndexPolicy
from jaxbandit._policies.choice import Choice, best_of
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.pulls import Pulls
from jaxbandit.losses import Loss, check_measure, checked_reward, without_link
from jaxbandit.risks import Risk


class HalvingState(NamedTuple):
    pulls: Pulls
    # The rewards that are kept, as they came. The last place takes those that are left out.
    rewards: Float[Array, " room"]
    arms: Int[Array, " room"]  # That of each reward, or K where there is none.
    kept: Int[Array, " K"]  # How many of them each arm has.
    places: Int[Array, " K"]  # Each arm's place when it was last ranked. The best has 0.
    phase: Int[Array, ""]
    rejected: Bool[Array, ""]

    def fault_flags(self) -> dict[str, Array]:
        return {faults.REJECTED: self.rejected}


class SuccessiveHalving(IndexPolicy):
    """Spends a fixed number of draws on finding the arm with the best risk. It ignores features.

    It has ⌈log₂ K⌉ phases, which share the budget evenly. In each, every arm that is left gets the
    same number of draws. The better half, rounded up, then stays, by the risk of all their rewards.

    Choose it when the number of draws is fixed beforehand, or when the rewards have no bounds. It
    takes any measure, but does not say how sure its answer is.

    Args:
        risk: The risk measure: a loss, or any from `risks`.
        budget: The most draws, which must be at least K⌈log₂ K⌉. By default, the horizon.

    Examples:
        >>> import jaxbandit as jb
        >>> env = jb.envs.Gaussian([0.0, 0.2, 1.0, 0.1])
        >>> results = jb.simulate(jb.SuccessiveHalving(jb.losses.Mean()), env, horizon=800, runs=4)
        >>> results.recommended.values.tolist(), int(results.rounds.max())
        ([[2, 2, 2, 2]], 800)

    References:
        Karnin, Koren and Somekh, *Almost optimal exploration in multi-armed bandits*, ICML 2013.
    """

    risk: Loss | Risk
    _: KW_ONLY
    budget: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        check_measure("risk", self.risk)
        if self.budget is not None:
            checks.integer("budget", self.budget, minimum=1)

    def start(self, spec: Spec) -> HalvingState:
        budget = self.budget or spec.budget or spec.horizon
        phases = len(_survivors(spec.arms)) - 1
        if budget < spec.arms * phases:
            raise ValueError(
                f"a budget of {budget} is too small for {spec.arms} arms: each of the {phases} "
                f"phases needs a draw of each, so give a budget or horizon of {spec.arms * phases}"
            )
        room, zeros = 2 * budget + 1, jnp.zeros(spec.arms, jnp.int32)
        buffers = jnp.zeros(room, spec.dtype), jnp.full(room, spec.arms, jnp.int32)
        return HalvingState(
            Pulls.start(spec.arms), *buffers, zeros, zeros, jnp.int32(0), jnp.array(False)
        )

    def scores(self, state: HalvingState, features: Array) -> Array:
        return -state.pulls.chosen.astype(state.rewards.dtype)

    def candidates(self, state: HalvingState, mask: Array) -> Array:
        left = jnp.asarray(mask, bool) & _left(state)
        return jnp.where(jnp.any(left), left, jnp.asarray(mask, bool))

    def commit(self, state: HalvingState, features: Array, choice: Choice) -> HalvingState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(
        self,
        state: HalvingState,
        features: Array,
        choice: Choice,
        reward: Array,
        key: Array | None = None,
    ) -> HalvingState:
        """Take in a reward. The optional `key` breaks ties between arms at the end of a phase."""
        count, budget = len(state.places), len(state.rewards) // 2
        arm, known = feedback.known_arm(choice.arm, count)
        reward, possible = checked_reward(self.risk, reward, state.rewards.dtype)
        sound, going_on, survivors = known & possible, ~self.finished(state), _survivors(count)
        quotas = np.cumsum(budget // (survivors * (len(survivors) - 1)))
        quota, used = take(jnp.asarray(quotas), state.phase), jnp.sum(state.kept, dtype=jnp.int32)
        # A batch can give one arm more than its quota, which must leave room for the others'.
        keeps = (
            sound & going_on & ((used < budget) | (take(_left(state) & (state.kept < quota), arm)))
        )
        entry = jnp.where(keeps, reward, 0), jnp.where(keeps, arm, count)
        rewards, arms = put((state.rewards, state.arms), jnp.where(keeps, used, 2 * budget), entry)
        kept = state.kept + (keeps & (jnp.arange(count) == arm))
        pulls = state.pulls.learn(jnp.where(sound, arm, -1))
        state = HalvingState(pulls, rewards, arms, kept, *state[4:6], state.rejected | ~sound)

        # Batches can use the budget up before the last phase ends.
        spent = (jnp.sum(pulls.learnt) >= budget) & jnp.all(kept >= quotas[0])
        due = going_on & (spent | jnp.all(~_left(state) | (kept >= quota)))
        # Only a seed is drawn in every round, since there may be many arms.
        seed = jnp.uint32(0) if key is None else jax.random.bits(key, dtype=jnp.uint32)
        places = rarely(due, _ranked, state.places, self._seen(state, seed), one_in=1)
        return state._replace(
            places=places, phase=jnp.where(spent, len(survivors) - 1, state.phase + due)
        )

    def finished(self, state: HalvingState) -> Array:
        return state.phase >= len(_survivors(len(state.places))) - 1

    def recommend(self, state: HalvingState, features: Array, mask: Array | None = None) -> Array:
        so_far = _ranked(state.places, self._seen(state, jnp.uint32(0)))
        return best_of(-jnp.where(self.finished(state), state.places, so_far), mask)

    def undifferentiable(
        self, state: HalvingState, key: Array, features: Array, mask: Array
    ) -> Any:
        return state.rewards, self.risk

    def declare(self) -> Declaration:
        return super().declare()._replace(ignores_features=True)

    def _seen(self, state: HalvingState, seed: Array) -> Any:
        return lax.stop_gradient(
            (without_link(self.risk), state.rewards, state.arms, _left(state), seed)
        )


def _survivors(arms: int) -> np.ndarray:
    """How many arms there are in each phase, and after the last."""
    return -(-arms // 2 ** np.arange(max((arms - 1).bit_length(), 1) + 1))


def _left(state: HalvingState) -> Bool[Array, " K"]:
    return state.places < take(jnp.asarray(_survivors(len(state.places))), state.phase)


def _ranked(places: Array, seen: Any) -> Array:
    """Each arm's place by its risk. Those that are out keep theirs."""
    measure, rewards, arms, left, seed = seen
    arms, rewards = lax.sort((arms, rewards), num_keys=2)
    starts = jnp.searchsorted(arms, jnp.arange(len(places) + 1), method="scan_unrolled")
    window = jnp.arange(len(rewards))

    def risk_of(arm: Array) -> Array:
        first, size = take(starts, arm), take(jnp.diff(starts), arm)
        own = pick(rewards, first + jnp.minimum(window, size - 1))
        value = risk_of_sorted(measure, own, (window < jnp.maximum(size, 1)).astype(own.dtype))
        return jnp.where(size > 0, value, -jnp.inf)

    risks = jnp.where(left, lax.map(risk_of, jnp.arange(len(places))), 0)
    luck = jax.random.uniform(jax.random.key(seed, impl="threefry2x32"), places.shape, jnp.float32)
    order = jnp.lexsort((luck, -risks, jnp.where(left, -1, places)))
    return jnp.argsort(order).astype(jnp.int32)
