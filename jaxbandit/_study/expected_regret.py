"""The expected regret, as a value whose gradient is unbiased."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._core import checks
from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine.behaviour import with_code_digest
from jaxbandit._engine.game import Game
from jaxbandit._engine.jax_settings import default_devices
from jaxbandit._engine.rollout import play_out
from jaxbandit._engine.strategy import in_lockstep
from jaxbandit._policies.base import Policy
from jaxbandit._study.guards import GuardedPolicy, ScoredEnv, first_order_only
from jaxbandit._study.void_choices import ScoredGame
from jaxbandit.envs import Env

_RECORD: Any = (
    "log_prob",
    {"log_likelihood": lambda _, env: env.reward, "voids": lambda _, env: env.voids},
)


def expected_regret(
    policy: Policy, env: Env, key: Array, horizon: int, runs: int, feedback_every: int = 1
) -> Array:
    """Estimate the expected final regret, as a value that you can differentiate.

    Its first derivatives, in the parameters of the policy and of the environment, are unbiased
    estimates of those of the true expected regret R::

        ∇ E[R] = E[∇R + Σₜ ∇log pₜ (Gₜ − bₜ)]

    The first term is pathwise: it holds the choices fixed. The second is a score function, which
    allows for their changing. Here pₜ is the probability of round t's choice, or of its reward
    under a discrete law. Gₜ is the regret from there on, and the baseline bₜ is the mean of Gₜ
    over the other runs. Higher derivatives would be wrong, so they are refused.

    The policy's probabilities must move smoothly with the parameter, so wrap an index policy in
    `Softmax`. The value itself can be computed for any policy. `tune` minimises it for you.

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
    Game.of(policy, env, horizon, feedback_every, record=())  # It checks them.
    checks.integer("runs", runs, minimum=1)
    game = ScoredGame.of(GuardedPolicy(policy), ScoredEnv(env), horizon, feedback_every, _RECORD)
    lockstep = in_lockstep(default_devices()[0])
    value = _expected_regret(with_code_digest(cast_floats(game)), key, int(runs), lockstep)
    return first_order_only(value)


@jax.jit(static_argnames=("runs", "lockstep"))
def _expected_regret(game: Game, key: Array, runs: int, lockstep: bool) -> Array:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(runs))
    played = jax.vmap(lambda key: play_out(game, key, lockstep))(keys)
    final = played.regret[:, -1]

    # A reward sways the rounds after it. A choice also decides the regret of its own round.
    after = lax.stop_gradient(final[:, None] - played.regret)
    from_now = jnp.concatenate([lax.stop_gradient(final[:, None]), after[:, :-1]], axis=1)
    score = _score(played.records["log_prob"] + played.records["voids"], from_now)
    score += _score(played.records["log_likelihood"], after)

    faulty = jnp.any(jnp.stack(list(played.faults.values())))
    return jnp.mean(final + score) * jnp.where(faulty, jnp.nan, 1)


def _score(log_probs: Array, regret_to_go: Array) -> Array:
    """For each run, a zero whose gradient is Σₜ ∇log pₜ × (regret-to-go − the other runs' mean)."""
    others = (jnp.sum(regret_to_go, axis=0)[None] - regret_to_go) / max(1, len(regret_to_go) - 1)
    log_probs = jnp.where(jnp.isnan(log_probs), 0, log_probs)  # Intractable, and so refused.
    return jnp.sum((log_probs - lax.stop_gradient(log_probs)) * (regret_to_go - others), axis=1)
