"""Top-two sampling, with a stopping rule that bets on any risk measure."""

import math
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbandit._core import checks, faults, feedback
from jaxbandit._core.pytrees import Real, computed_once, put, repeat, select, setting, take
from jaxbandit._core.rarely import before_writing
from jaxbandit._core.spec import Spec
from jaxbandit._numerics import betting
from jaxbandit._numerics.betting import Shortfalls, Wealth
from jaxbandit._numerics.risk import risk_of_sorted
from jaxbandit._policies.base import RandomisedPolicy
from jaxbandit._policies.choice import Choice, best_arms, best_of
from jaxbandit._policies.declaration import Declaration
from jaxbandit._policies.multi_armed import out_of_range
from jaxbandit._policies.pulls import Pulls
from jaxbandit.losses import Loss, check_measure, without_link
from jaxbandit.risks import CVaR, Quantile, Risk

_LEVELS = 8  # CVaR's evidence from above is found to within one of so many steps.
_ALONE = 0.15  # The share of the wealth that is staked on each of two arms alone.


class Bets(NamedTuple):
    """What is known of one arm, or with a leading axis, of each."""

    wealth: Wealth
    shortfalls: Shortfalls | None  # For CVaR.
    histogram: Float[Array, " cells+1"]  # The rewards, shared between the two nearest points.
    risk: Float[Array, ""]  # That of the histogram.


class TopTwoState(NamedTuple):
    pulls: Pulls
    bets: Bets
    evidence: Float[Array, " K"]  # That each arm is not better than the leader by over ε.
    answer: Int[Array, ""]  # −1 until it has one.
    strayed: Bool[Array, ""]
    rejected: Bool[Array, ""]

    def fault_flags(self) -> dict[str, Array]:
        return {faults.OUT_OF_BOUNDS: self.strayed, faults.REJECTED: self.rejected}


class TopTwo(RandomisedPolicy):
    """Finds the arm with the best risk, and stops. It ignores features.

    Half of the time it plays the leader, and otherwise the arm that is the hardest to tell from it.
    It stops once the bets of `confidence_sequence` have shown that no other arm is better than the
    leader by more than `epsilon`. The answer is then wrong with a chance of at most `delta`,
    whatever the arms' laws are.

    Choose it when the right answer matters more than the rewards on the way, for any loss, a
    quantile or CVaR.

    Args:
        risk: A loss, such as `losses.Expectile(0.1)`, or `risks.Quantile` or `risks.CVaR`.
        delta: The most chance that it stops with a wrong answer.
        bounds: (low, high), the least and the greatest reward. The tighter they are, the sooner it
            stops. A reward outside them is clipped, and reported as a fault.
        epsilon: An arm whose risk is within this of the best counts as a right answer. At 0, it
            never stops if the two best arms are equal.
        cells: The risks are told apart on a grid of so many cells between the bounds. It cannot
            stop unless the gap to the best arm, plus `epsilon`, is over a cell or two.

    Examples:
        The first arm pays more on average, but now and then nothing.

        >>> import jaxbandit as jb
        >>> cvar = jb.risks.CVaR(0.25)
        >>> env = jb.envs.Discrete([0, 0.5, 1], [[0.2, 0, 0.8], [0, 1, 0]], cvar)
        >>> results = jb.simulate(jb.TopTwo(cvar, 0.05, bounds=(0, 1)), env, horizon=5000, runs=4)
        >>> results.recommended.values.tolist()
        [[1, 1, 1, 1]]

    References:
        Russo, *Simple Bayesian algorithms for best arm identification*, COLT 2016. The challenger
        is that of EB-TCI, in Jourdan et al., *Top two algorithms revisited*, NeurIPS 2022.
    """

    risk: Loss | Risk
    delta: Real = setting()
    bounds: Any = setting(default=(0.0, 1.0))
    epsilon: Real = setting(default=0.0)
    _: KW_ONLY
    cells: int = eqx.field(default=256, static=True)

    def __check_init__(self) -> None:
        check_measure("risk", self.risk)
        betting.check_has_bets("risk", self.risk)
        checks.open_unit_interval("delta", self.delta)
        checks.interval("bounds", self.bounds)
        checks.non_negative("epsilon", self.epsilon)
        checks.integer("cells", self.cells, minimum=2)

    def start(self, spec: Spec) -> TopTwoState:
        tail = Shortfalls.start(self.cells + 1, spec.dtype) if isinstance(self.risk, CVaR) else None
        histogram, zeros = (jnp.zeros(n, spec.dtype) for n in (self.cells + 1, spec.arms))
        bets = Bets(Wealth.start(self.cells, spec.dtype), tail, histogram, zeros[0] - jnp.inf)
        no = jnp.array(False)
        return TopTwoState(
            Pulls.start(spec.arms), repeat(bets, spec.arms), zeros, jnp.int32(-1), no, no
        )

    def probabilities(self, state: TopTwoState, features: Array, mask: Array) -> Array:
        mask, risks = jnp.asarray(mask, bool), state.bets.risk
        chosen, learnt = (each.astype(risks.dtype) for each in state.pulls)
        leaders = best_arms(risks, mask)
        # Choices that await their rewards are taken to add evidence as the earlier ones did.
        hardness = jnp.maximum(state.evidence, 0) * chosen / jnp.maximum(learnt, 1) + jnp.log1p(
            chosen
        )
        rivals = mask & ~(leaders & (jnp.sum(leaders) == 1) & (jnp.sum(mask) > 1))
        unbeaten = rivals & (state.evidence < self._threshold(len(mask)))
        rivals = jnp.where(jnp.any(unbeaten), unbeaten, rivals)
        top_two = (_evenly(leaders) + _evenly(best_arms(-hardness, rivals))) / 2
        answer = mask & (jnp.arange(len(mask)) == state.answer)
        odds = jnp.where(jnp.any(mask & (learnt == 0)), _evenly(best_arms(-chosen, mask)), top_two)
        return jnp.where(jnp.any(answer), answer, odds)

    def commit(self, state: TopTwoState, features: Array, choice: Choice) -> TopTwoState:
        return state._replace(pulls=state.pulls.commit(choice.arm))

    def learn(
        self, state: TopTwoState, features: Array, choice: Choice, reward: Array
    ) -> TopTwoState:
        arm, known = feedback.known_arm(choice.arm, len(state.evidence))
        reward, finite = feedback.finite("the reward", reward, (), state.evidence.dtype)
        (low, high), sound = jnp.asarray(self.bounds, reward.dtype), known & finite
        own = before_writing(take(state.bets, arm), arm)
        after = self._settled(
            own, jnp.clip(jnp.where(sound, reward, low), low, high), arm, len(state.evidence)
        )
        bets = put(state.bets, arm, computed_once(select(sound, after, own), arm))

        leader = jnp.argmax(bets.risk).astype(jnp.int32)
        leads, logs = jnp.arange(len(bets.risk)) == leader, bets.wealth.log
        # The product of two arms' wealths is a martingale too. In each cell that, or one of the two
        # alone, must be large.
        above, below = take(logs, leader)[:1], logs[:, 1]
        alone = jnp.maximum(above, below) + math.log(_ALONE)
        evidence = jnp.min(jnp.maximum(above + below + math.log(1 - 2 * _ALONE), alone), axis=1)
        passed = jnp.all(leads | (evidence >= self._threshold(len(leads))))
        # A leader that ties is as hard to tell as the arms that it ties with.
        tied = jnp.min(jnp.where((bets.risk == jnp.max(bets.risk)) & ~leads, evidence, jnp.inf))
        return TopTwoState(
            state.pulls.learn(jnp.where(sound, arm, -1)),
            bets,
            jnp.where(leads, jnp.where(tied < jnp.inf, tied, 0), evidence),
            jnp.where(sound & passed & (state.answer < 0), leader, state.answer),
            state.strayed | (sound & out_of_range((reward - low) / (high - low))),
            state.rejected | ~sound,
        )

    def estimates(self, state: TopTwoState, features: Array) -> Array:
        """Each arm's risk so far, to within a cell. It is NaN for an arm without a reward."""
        return jnp.where(state.pulls.learnt > 0, state.bets.risk, jnp.nan)

    def finished(self, state: TopTwoState) -> Array:
        return state.answer >= 0

    def recommend(self, state: TopTwoState, features: Array, mask: Array | None = None) -> Array:
        return jnp.where(self.finished(state), state.answer, best_of(state.bets.risk, mask))

    def undifferentiable(self, state: TopTwoState, key: Array, features: Array, mask: Array) -> Any:
        return state.bets.risk, state.evidence

    def declare(self) -> Declaration:
        return super().declare()._replace(ignores_features=True)

    def _threshold(self, arms: int) -> Array:
        """To be a wrong answer, one of the other K − 1 arms must beat the best."""
        return jnp.log(max(arms - 1, 1) / self.delta)

    def _settled(self, bets: Bets, reward: Array, arm: Array, arms: int) -> Bets:
        """For each cell: the bets that the risk is above its top, and below its bottom plus ε."""
        measure, bounds = without_link(self.risk), jnp.asarray(self.bounds, reward.dtype)
        shares = jnp.linspace(0, 1, self.cells + 1, dtype=reward.dtype)
        points, span = bounds[0] + shares * (bounds[1] - bounds[0]), betting.span(measure, bounds)
        edges = span[0] + shares * (span[1] - span[0])
        grid = jnp.stack([edges[1:], edges[:-1] + self.epsilon]).astype(reward.dtype)

        edge, tail = bounds[0], bets.shortfalls
        if tail is not None:
            edge = risk_of_sorted(
                Quantile(betting.tail_level(measure)), points, bets.histogram + 1e-9
            )
        worst = betting.worst_losses(measure, grid, bounds)
        gains = betting.gains(measure, grid, jnp.stack([reward, reward]), worst, edge, bounds[0])
        wealth = bets.wealth.after(computed_once(gains.astype(reward.dtype), arm))
        if tail is not None:
            tail = tail.after(points, reward, jnp.ones_like(reward))
            levels = (
                (self._threshold(arms) - math.log(_ALONE) + 0.01)
                * jnp.arange(1, _LEVELS + 1)
                / _LEVELS
            )
            most = jax.vmap(partial(tail.most_cvar, betting.tail_level(measure), points))(levels)
            shown = jnp.max(jnp.where(most[:, None] < grid[1:], levels[:, None], -jnp.inf), axis=0)
            wealth = wealth._replace(log=jnp.stack([wealth.log[0], shown]))
        place = (reward - bounds[0]) / (bounds[1] - bounds[0])
        histogram = bets.histogram + jnp.maximum(1 - jnp.abs(shares - place) * self.cells, 0)
        return Bets(wealth, tail, histogram, risk_of_sorted(measure, points, histogram))


def _evenly(arms: Bool[Array, " K"]) -> Float[Array, " K"]:
    return arms / jnp.maximum(jnp.sum(arms), 1)
