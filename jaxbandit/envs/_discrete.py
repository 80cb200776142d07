"""Arms that each pay one of a few outcomes, judged by any risk measure."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.containers import Aligned
from jaxbandit._core.pytrees import setting, take
from jaxbandit._numerics.gamma import exponential
from jaxbandit._numerics.risk import risk as risk_of
from jaxbandit.envs import _draws
from jaxbandit.envs._base import Round
from jaxbandit.envs._multi_armed import MultiArmedEnv, one_hot_round
from jaxbandit.envs._noise import check_laws
from jaxbandit.losses import Loss, Mean, check_measure, check_rewards, without_link
from jaxbandit.risks import Risk

_TENTHS = tuple(np.arange(11) / 10)


class Laws(NamedTuple):
    theta: Array  # The risks, which are θ* for one-hot actions.
    probabilities: Array
    cumulative: Array


class Discrete(MultiArmedEnv, Aligned):
    """Arms that each pay one of a few outcomes, judged by a risk measure of your choice.

    Arm k pays outcome i with probability `probabilities[k, i]`. Regret is against the arm with the
    best risk, and the state holds each arm's true risk as `theta`. Actions are one-hot.

    Args:
        outcomes: The m possible rewards, of shape (m,), or (K, m) if each of the K arms has its
            own.
        probabilities: Of shape (K, m), with rows that sum to 1. It can also be a prior, a function
            `key -> (K, m)` that is drawn from once a run.
        risk: What judges an arm: a measure from `risks`, or a loss from `losses`. By default, the
            mean.

    Examples:
        The second arm has the better mean, but it averages 0 over the worse half of its rewards.

        >>> import jax
        >>> import jaxbandit as jb
        >>> odds = [[0.0, 1.0, 0.0], [0.5, 0.0, 0.5]]
        >>> env = jb.envs.Discrete([0.0, 1.0, 4.0], odds, risk=jb.risks.CVaR(0.5))
        >>> [round(risk, 2) for risk in env.start(jax.random.key(0)).theta.tolist()]
        [1.0, 0.0]
    """

    outcomes: Any = setting()
    probabilities: Any = setting()
    risk: Loss | Risk = eqx.field(default_factory=Mean)

    def __check_init__(self) -> None:
        check_measure("risk", self.risk)
        if not callable(self.probabilities):
            checks.array("probabilities", self.probabilities, arms=None, outcomes=None)
            check_laws(self.probabilities)
        shape = _draws.shape_of(self.probabilities)
        if len(shape) != 2 or np.shape(self.outcomes) not in (shape, shape[1:]):
            raise ValueError(
                "probabilities must have shape (K, m), and outcomes (m,) or (K, m), "
                f"got {shape} and {np.shape(self.outcomes)}"
            )
        checks.finite("outcomes", self.outcomes)
        check_rewards("outcomes", self.outcomes, self.risk)

    @property
    def comparator_name(self) -> str:
        return "the arm with the best risk"

    def start(self, key: Array) -> Laws:
        odds = _draws.given_or_drawn(self.probabilities, key)
        risks = jax.vmap(risk_of, (None, 0, 0))(without_link(self.risk), self._outcomes(odds), odds)
        cumulative = jnp.cumsum(odds, axis=1)
        # A prior can give an impossible law, and the NaN then gets reported.
        each, total = lax.stop_gradient((odds, cumulative[:, -1]))
        valid = jnp.all(each >= 0) & jnp.all(jnp.abs(total - 1) < 1e-3)
        risks += jnp.sqrt(jnp.where(valid, 0, -1).astype(risks.dtype))
        return Laws(risks, odds, cumulative / cumulative[:, -1:])

    def observe(self, state: Laws, key: Array, t: Array) -> Round:
        return one_hot_round(state.theta)

    def respond(self, state: Laws, key: Array, round: Round, arm: Array) -> tuple[Laws, Array]:
        outcomes, cumulative = take((self._outcomes(state.cumulative), state.cumulative), arm)
        return state, take(outcomes, jnp.sum(cumulative[:-1] <= _draws.uniform(key)))

    def log_likelihood(self, state: Laws, round: Round, arm: Array, reward: Array) -> Array:
        outcomes, odds = take((self._outcomes(state.probabilities), state.probabilities), arm)
        return jnp.log(jnp.sum(jnp.where(outcomes == reward, odds, 0)))

    def undifferentiable(self, state: Laws, round: Round) -> Any:
        return ()

    def _outcomes(self, like: Array) -> Array:
        return jnp.broadcast_to(jnp.asarray(self.outcomes, like.dtype), like.shape)


def random_discrete(risk: Loss | Risk, *, arms: int = 5, outcomes: Any = _TENTHS) -> Discrete:
    """Arms with a few outcomes, whose probabilities are drawn afresh for each run.

    Every arm's law is drawn uniformly from all laws on `outcomes`, so an average over runs is also
    an average over problems. The defaults are the setting of Baudry et al.

    Args:
        risk: What judges an arm: a measure from `risks`, or a loss from `losses`.
        arms: The number of arms.
        outcomes: The possible rewards, which all arms share. By default, 0, 0.1, …, 1.

    Returns:
        A `Discrete` environment.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> env = jb.envs.random_discrete(jb.risks.CVaR(0.1), arms=3)
        >>> env.start(jax.random.key(0)).theta.shape  # The true risk of each arm, in one run.
        (3,)

    References:
        Baudry, Gautron, Kaufmann and Maillard, Optimal Thompson sampling strategies for
        support-aware CVaR bandits, ICML, 2021.
    """
    checks.integer("arms", arms, minimum=1)
    checks.shape("outcomes", outcomes, m=None)
    return Discrete(outcomes, _OnSimplex(arms, len(outcomes)), risk)


class _OnSimplex(eqx.Module):
    arms: int = eqx.field(static=True)
    outcomes: int = eqx.field(static=True)

    def __call__(self, key: Array) -> Array:
        draws = exponential(key, self.arms * self.outcomes).reshape(self.arms, -1).astype(float)
        return draws / jnp.sum(draws, axis=1, keepdims=True)
