"""One trajectory, as a pure function."""

import dataclasses
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbandit._core.pytrees import cast_floats
from jaxbandit._engine.behaviour import with_code_digest
from jaxbandit._engine.game import Game
from jaxbandit._engine.jax_settings import default_devices
from jaxbandit._engine.records import Record
from jaxbandit._engine.scan import scan_rounds
from jaxbandit._engine.strategy import in_lockstep
from jaxbandit._policies.base import Policy
from jaxbandit.envs import Env


class _Rounds(NamedTuple):
    regret: Float[Array, " T"]
    reward: Float[Array, " T"]
    action: Int[Array, " T"]
    state: Any
    env_state: Any
    records: dict[str, Array]
    faults: dict[str, Array]


_ENDING = "rounds", "recommended", "simple_regret", "cut_short"


@jax.tree_util.register_pytree_with_keys_class
class Trajectory(_Rounds):
    """The result of `rollout`: one run, round by round.

    It is a named tuple of the first seven attributes, so it unpacks into those. The other four are
    beside them, and are None for a policy that has no such thing. After a run has finished, its
    action is −1 and its reward NaN.

    Attributes:
        regret: The cumulative regret after each round.
        reward: The reward of each round.
        action: The index of the action that was played in each round.
        state: The policy's final state.
        env_state: The environment's final state.
        records: A dict of whatever `record` named, with a row for each round.
        faults: For each kind of fault, the number of rounds that had it, or 1 for a run that
            ends "locked_in". All should be 0.
        rounds: How many rounds were played.
        recommended: The arm that the policy takes for the best at the end.
        simple_regret: How far that arm's true value is below the best arm's, in the last round.
        cut_short: Whether the horizon came before the policy had finished.
    """

    rounds: Any = None
    recommended: Any = None
    simple_regret: Any = None
    cut_short: Any = None

    def _with_ending(self, ending: dict[str, Any]) -> "Trajectory":
        vars(self).update(ending)
        return self

    def _replace(self, **changes: Any) -> "Trajectory":
        return super()._replace(**changes)._with_ending(vars(self))

    def tree_flatten_with_keys(self) -> tuple[list[Any], None]:
        names = *self._fields, *_ENDING
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> "Trajectory":
        ending = zip(_ENDING, children[len(cls._fields) :], strict=True)
        return cls(*children[: len(cls._fields)])._with_ending(dict(ending))


def rollout(
    policy: Policy,
    env: Env,
    key: PRNGKeyArray,
    horizon: int,
    feedback_every: int = 1,
    record: Record = (),
) -> Trajectory:
    """Play one run of a policy in an environment, as a pure JAX function.

    Use it inside your own `jit`, `vmap` or `grad`, or to get the policy's final state. To compare
    policies over many runs, use `simulate`. Unlike that, `rollout` does not warn of faults, so
    look at `faults` in its result.

    Its derivatives hold the choices fixed, so they are not those of the expected regret. For
    those, use `objective`. Under `jit`, `horizon`, `feedback_every` and `record` are static.

    Args:
        policy: The policy that chooses.
        env: The environment that shows the actions and pays the rewards.
        key: A JAX random key. Run i of `simulate(..., seed=s)` has the key
            `jax.random.fold_in(jax.random.key(s), i)`.
        horizon: The number of rounds.
        feedback_every: This many choices are made before any of their rewards is learnt.
        record: What else to keep of each round. Give names among "log_prob" and "features" (both
            of the played action), or a dict of functions `(policy_state, env_state) -> array`,
            which are called after each round.

    Returns:
        A `Trajectory`.

    Examples:
        >>> import jaxbandit as jb
        >>> import jax
        >>> env = jb.envs.Bernoulli([0.2, 0.8])
        >>> run = jb.rollout(jb.UCB(), env, jax.random.key(0), horizon=50)
        >>> run.regret.shape, run.action.shape
        ((50,), (50,))
        >>> any(run.faults.values())
        False
    """
    game = Game.of(policy, env, horizon, feedback_every, record)
    return play_out(with_code_digest(cast_floats(game)), key, in_lockstep(default_devices()[0]))


@jax.jit(static_argnames="lockstep")
def play_out(game: Game, key: Array, lockstep: bool) -> Trajectory:
    full = dataclasses.replace(game, names=tuple(sorted({"action", "reward", *game.names})))
    position, rounds_key = full.start(key, lockstep)
    position, seen = scan_rounds(full, rounds_key, position)
    records = {name: seen[name] for name in (*game.names, *game.probes)}
    played = seen["regret"], seen["reward"], seen["action"]
    faults = game.final_faults(rounds_key, position)
    run = Trajectory(*played, position.policy, position.env, records, faults)
    return run._with_ending(game.ending(rounds_key, position))
