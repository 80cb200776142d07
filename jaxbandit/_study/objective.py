"""A risk of a run's regret or total reward, as a value that can be differentiated."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.derivatives import first_order_only, forward_if_few
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine.behaviour import with_code_digest
from jaxbandit._engine.game import Game
from jaxbandit._engine.jax_settings import default_devices
from jaxbandit._engine.scan import scan_among
from jaxbandit._engine.strategy import in_lockstep
from jaxbandit._numerics.risk import risk as risk_of
from jaxbandit._policies.base import Policy
from jaxbandit._study.guards import GuardedPolicy, ScoredEnv
from jaxbandit._study.measure_guards import guard_measure
from jaxbandit._study.scored_game import ScoredGame, slope_only
from jaxbandit.envs import Env
from jaxbandit.losses import Loss, check_measure, is_mean, without_link
from jaxbandit.risks import Risk

SIGNS = {"regret": -1, "reward": 1}  # What turns each outcome into a gain.
_RECORD: Any = (
    "reward",
    "log_prob",
    {
        "likelihood": lambda _, env: slope_only(env.reward),
        "draws": lambda policy, env: policy.draws + env.draws,
    },
)


def objective(
    policy: Policy,
    env: Env,
    key: Array,
    horizon: int,
    runs: int,
    of: str = "regret",
    risk: Loss | Risk | None = None,
    *,
    feedback_every: int = 1,
) -> Array:
    """Estimate a risk of a run's final regret or total reward, as a value to differentiate.

    It has first derivatives in the parameters of the policy, the environment and the measure. For
    the runs' outcomes x, the estimate is::

        ∇ risk(x) + Σᵢ cᵢ ∇ℓᵢ

    The first term holds the draws fixed. The second allows for their changing: ℓᵢ is the
    log-density of all the choices and discrete draws of run i, and cᵢ is the derivative of the
    risk in that run's weight. For the mean it is unbiased. For any other measure, both the value
    and its gradient have a bias that falls as 1/runs. Give CVaR at least 50 runs in its tail.

    The policy's choices need a law that moves smoothly with the parameter. So wrap an index policy
    in `Softmax`, and declare a draw of your own with `with_density`. The value itself can be
    computed for any policy. `tune` improves it for you.

    Args:
        policy: The policy that chooses.
        env: The environment that shows the actions and pays the rewards.
        key: A JAX random key. Run i has the key `jax.random.fold_in(key, i)`.
        horizon: The number of rounds in a run.
        runs: The number of runs. With more, the value and its gradient are less noisy.
        of: The outcome of a run: its final "regret", or its total "reward".
        risk: A loss or a risk measure, by default the mean. For the regret it is −risk(−regret),
            so a cautious measure stays cautious: `CVaR(0.1)` gives the mean of the worst tenth.
        feedback_every: This many choices are made before any of their rewards is learnt.

    Returns:
        A scalar array. It is NaN if any round had a fault, and `simulate` will then say which.

    Raises:
        ValueError: If it is differentiated in a way that would be silently wrong, such as
            through an argmax or a quantile, or twice. The message gives the remedy.

    Examples:
        Random play earns 5 on average here, and far less in its worst tenth of the runs.

        >>> import jax
        >>> import jaxbandit as jb
        >>> game = jb.Uniform(), jb.envs.Bernoulli([0.1, 0.9]), jax.random.key(0), 10, 4000
        >>> round(float(jb.objective(*game, of="reward")))
        5
        >>> round(float(jb.objective(*game, of="reward", risk=jb.risks.CVaR(0.1))))
        2

    References:
        Tamar, Glassner and Mannor, *Optimizing the CVaR via sampling*, AAAI 2015, for CVaR.
    """
    return measure(policy, env, key, horizon, runs, of, risk, feedback_every).value


def expected_regret(
    policy: Policy, env: Env, key: Array, horizon: int, runs: int, feedback_every: int = 1
) -> Array:
    """Estimate the expected final regret, as a value that you can differentiate.

    It is the default case of `objective`, which explains the method. Its first derivatives, in the
    parameters of the policy and of the environment, are unbiased estimates of the true ones.

    Args:
        policy: The policy that chooses.
        env: The environment that shows the actions and pays the rewards.
        key: A JAX random key. Run i has the key `jax.random.fold_in(key, i)`.
        horizon: The number of rounds in a run.
        runs: The number of runs. With more, the value and its gradient are less noisy.
        feedback_every: This many choices are made before any of their rewards is learnt.

    Returns:
        The mean final regret of the runs, as a scalar array. It is NaN if any round had a
        fault, and `simulate` will then say which.

    Raises:
        ValueError: If it is differentiated in a way that would be silently wrong, such as
            through an argmax. The message gives the remedy.

    Examples:
        One arm is far better than the other, so a higher temperature only adds regret.

        >>> import jaxbandit as jb
        >>> import jax
        >>> env = jb.envs.Bernoulli([0.1, 0.9])
        >>> def regret(temperature):
        ...     policy = jb.Softmax(jb.UCB(), temperature)
        ...     return jb.expected_regret(policy, env, jax.random.key(0), horizon=30, runs=200)
        >>> bool(jax.jacfwd(regret)(0.5) > 0)
        True
    """
    return objective(policy, env, key, horizon, runs, feedback_every=feedback_every)


class Measured(NamedTuple):
    value: Array  # What `objective` returns.
    outcomes: Array  # Of each run.
    entropy: Array  # Of a choice, on average. Its derivative holds the earlier rounds fixed.


def measure(
    policy: Policy,
    env: Env,
    key: Array,
    horizon: int,
    runs: int,
    of: str,
    risk: Loss | Risk | None,
    feedback_every: int,
) -> Measured:
    Game.of(policy, env, horizon, feedback_every, record=())  # It checks them.
    checks.integer("runs", runs, minimum=1)
    checks.random_key(key)
    checks.one_of("of", of, SIGNS)
    risk = other_than_mean(risk)
    game = ScoredGame.of(GuardedPolicy(policy), ScoredEnv(env), horizon, feedback_every, _RECORD)
    game, lockstep = with_code_digest(cast_floats(game)), in_lockstep(default_devices()[0])

    def measured() -> Measured:
        gains, scores, advantages, entropy, sound = _played(game, key, int(runs), of, lockstep)
        if risk is None:
            gain = jnp.mean(gains + advantages)
        else:
            guard_measure(risk, gains, scores)
            gain = risk_of(risk, jnp.where(sound, gains, 0), weights=1 + scores)
        value = gain * jnp.where(sound, SIGNS[of], jnp.nan)
        return Measured(value, SIGNS[of] * lax.stop_gradient(gains), entropy)

    found = forward_if_few(measured)
    return found._replace(value=first_order_only(found.value))


def other_than_mean(risk: Loss | Risk | None) -> Loss | Risk | None:
    """A user's measure of outcomes, or None if it is the mean."""
    if risk is None:
        return None
    check_measure("risk", risk)
    return None if is_mean(without_link(risk)) else risk


class _Played(NamedTuple):
    """The second and the third are zeros, which matter only for their derivatives."""

    gains: Array  # Each run's total reward, or minus its regret.
    scores: Array  # The sum of ∇log p over each run's draws.
    advantages: Array  # The same, each weighted by the gain that followed less the other runs'.
    entropy: Array
    sound: Array  # Whether no run had a fault.


@jax.jit(static_argnames=("runs", "of", "lockstep"))
def _played(game: Game, key: Array, runs: int, of: str, lockstep: bool) -> _Played:
    def play_one(run: Array) -> tuple[Any, ...]:
        position, rounds_key = game.start(jax.random.fold_in(key, run), lockstep)
        position, seen = scan_among(runs, lockstep, game, rounds_key, position)
        return seen, sum(game.final_faults(rounds_key, position).values())

    seen, faults = jax.vmap(play_one)(jnp.arange(runs))
    totals = jnp.cumsum(_or_zero(seen["reward"]), axis=1) if of == "reward" else -seen["regret"]
    gains, draws = totals[:, -1], jnp.diff(seen["draws"], prepend=0)
    after = lax.stop_gradient(gains[:, None] - totals)
    from_now = jnp.concatenate([lax.stop_gradient(gains[:, None]), after[:, :-1]], axis=1)
    advantages = _weighted(draws, from_now)
    # A reward has no part in the regret of its own round.
    advantages += _weighted(seen["likelihood"], from_now if of == "reward" else after)
    scores = seen["draws"][:, -1] + jnp.sum(seen["likelihood"], axis=1)
    surprise = -jnp.nan_to_num(lax.stop_gradient(seen["log_prob"]))
    entropy = jnp.mean(surprise) + jnp.mean(_weighted(draws, surprise)) / game.horizon
    return _Played(gains, scores, advantages, entropy, jnp.all(faults == 0))


def _or_zero(rewards: Array) -> Array:
    """A run that has finished is paid nothing. Any other NaN is a fault."""
    return jnp.where(jnp.isnan(rewards), 0, rewards)


def _weighted(scores: Array, to_go: Array) -> Array:
    """For each run, Σₜ score × (the gain to go − the other runs' mean)."""
    others = (jnp.sum(to_go, axis=0)[None] - to_go) / max(1, len(to_go) - 1)
    return jnp.sum(scores * (to_go - others), axis=1)
