"""The interface of an environment."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._core.overrides import Declares, overridden
from jaxbandit._core.pytrees import as_setting
from jaxbandit._core.traces import reaching


class Round(NamedTuple):
    """What an environment offers in one round: the actions, and what each is truly worth.

    `Env.observe` returns one, and usually builds it with `Round.of`. A policy sees `features` and
    `mask`, and never the rest.

    Args:
        features: The actions, of shape (K, d), with one row for each arm.
        mask: Which arms are available, as K booleans.
        values: The true value of each arm, which is its mean or its risk.
        best: The value that regret is measured against. Playing an arm adds `best - values[arm]` to
            the regret.
        context: Anything else that `Env.respond` needs.

    Examples:
        The last arm is not available, so regret is measured against the second.

        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> offer = jb.Round.of(jnp.eye(3), jnp.array([1.0, 2.0, 5.0]), mask=[True, True, False])
        >>> float(offer.best)
        2.0
    """

    features: Float[Array, "K d"]
    mask: Bool[Array, " K"]
    values: Float[Array, " K"]
    best: Float[Array, ""]
    context: Any = None

    @classmethod
    def of(
        cls, features: Array, values: Array, mask: Array | None = None, context: Any = None
    ) -> "Round":
        """A round in which regret is measured against the best available arm.

        Args:
            features: The actions, of shape (K, d).
            values: The true value of each arm.
            mask: Which arms are available. By default, all.
            context: Anything else that `Env.respond` needs.
        """
        mask = jnp.ones(len(values), bool) if mask is None else jnp.asarray(mask, bool)
        return cls(features, mask, values, jnp.max(jnp.where(mask, values, -jnp.inf)), context)

    @classmethod
    def over(
        cls, actions: Any, value: Callable[[Array], Array], best: Array, context: Any = None
    ) -> "Round":
        """A round that offers infinitely many actions.

        Once the policy has chosen a point x, `Env.respond` gets a round whose only arm is that x.

        Args:
            actions: A set from `jaxbandit.actions`.
            value: A function that gives the true value of a point x.
            best: The value that regret is measured against, such as that of the best point.
            context: Anything else that `Env.respond` needs.
        """
        return cls(actions, jnp.ones(1, bool), as_setting(value), best, context)


class Status(NamedTuple):
    """What an environment reports of its last `respond`. Keep it anywhere in the state.

    It travels in the state, which every wrapper must carry, so none can lose it. Give `start` one
    with the same entries.

    Args:
        void: Whether the choice does not count. The policy then learns nothing and gains no regret,
            and the round is played again with new keys. Every round must count in the end.
        faults: A dict of flags, by name, that are true if the round cannot be trusted. `simulate`
            counts them, and warns.

    Examples:
        Here every third attempt is dropped, so ten rounds take fourteen.

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> class Lossy(jb.Env):
        ...     def start(self, key):
        ...         return jnp.int32(0), jb.envs.Status(void=False)
        ...
        ...     def observe(self, state, key, t):
        ...         return jb.Round.of(jnp.eye(2), values=jnp.array([0.0, 1.0]))
        ...
        ...     def respond(self, state, key, round, arm):
        ...         tries = state[0] + 1
        ...         return (tries, jb.envs.Status(void=tries % 3 == 0)), round.values[arm]
        >>> int(jb.rollout(jb.Uniform(), Lossy(), jax.random.key(0), horizon=10).env_state[0])
        14
    """

    void: Any = None
    faults: dict[str, Any] | None = None

    def fault_flags(self) -> dict[str, Any]:
        return self.faults or {}


class Env(Declares):
    """The base class of environments. Subclass it to write a bandit problem of your own.

    Declare the problem's parameters as fields, and write three methods: `start` begins a run,
    `observe` makes each round's offer, and `respond` pays for the arm that was played. Regret comes
    from the true values in the offer, and never from the rewards.

    Write the methods for a single run, as pure JAX functions. They are compiled and batched for
    you. Whatever changes during a run goes in the state, a pytree whose shapes and dtypes stay the
    same. To change a part of another environment, see `EnvWrapper`.

    Examples:
        A safe arm pays 1. A gamble pays `prize` or nothing, with equal odds.

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> class Gamble(jb.Env):
        ...     prize: float
        ...
        ...     def start(self, key):
        ...         return None  # This problem needs no state.
        ...
        ...     def observe(self, state, key, t):
        ...         return jb.Round.of(jnp.eye(2), values=jnp.array([1.0, self.prize / 2]))
        ...
        ...     def respond(self, state, key, round, arm):
        ...         return state, jnp.where(arm == 0, 1.0, self.prize * jax.random.bernoulli(key))
        >>> run = jb.rollout(jb.Uniform(), Gamble(prize=3.0), jax.random.key(0), horizon=100)
        >>> sorted(set(run.reward.tolist()))
        [0.0, 1.0, 3.0]
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for promise in ("fixed_actions", "one_hot_actions"):
            if promise not in vars(cls) and "observe" in overridden(cls, since=promise):
                setattr(cls, promise, getattr(Env, promise))

    @abc.abstractmethod
    def start(self, key: PRNGKeyArray) -> Any:
        """Begin a run.

        Args:
            key: For whatever is drawn once a run, such as the true parameter θ*.

        Returns:
            The state before the first round. It can be any pytree, or None.
        """

    @abc.abstractmethod
    def observe(self, state: Any, key: PRNGKeyArray, t: Int[Array, ""]) -> Round:
        """Make a round's offer.

        Args:
            state: The state after the rounds so far.
            key: For whatever is drawn before the policy chooses, such as new actions.
            t: The number of the round, which counts from 0.

        Returns:
            The actions and their true values, as a `Round`.
        """

    @abc.abstractmethod
    def respond(
        self, state: Any, key: PRNGKeyArray, round: Round, arm: Int[Array, ""]
    ) -> tuple[Any, Float[Array, ""]]:
        """Pay for the arm that was played.

        Args:
            state: The state that `observe` was given.
            key: For the reward's noise.
            round: What `observe` returned.
            arm: The index of the played arm.

        Returns:
            The next state, and the reward.
        """

    def log_likelihood(
        self, state: Any, round: Round, arm: Int[Array, ""], reward: Float[Array, ""]
    ) -> Float[Array, ""]:
        """The log-probability of a reward that comes from a discrete law. By default, 0.

        Only `objective` uses it. A discrete reward cannot be differentiated, so the gradient
        goes through its probability instead.

        Args:
            state: The environment's state.
            round: What `observe` returned.
            arm: The index of the played arm.
            reward: What `respond` paid.
        """
        return jnp.zeros(())

    def undifferentiable(self, state: Any, round: Round) -> Any:
        """The values in which `objective` must refuse to take a gradient.

        Return those with which a random draw may jump, unless `log_likelihood` or `with_density`
        accounts for the jump, or `()` if there are none. The default is all the values that the
        environment uses outside `with_density`.

        Args:
            state: The environment's state.
            round: What `observe` returned.
        """
        key, zero = jax.random.key(0), jnp.int32(0)
        return reaching(
            lambda: (self.observe(state, key, zero), self.respond(state, key, round, zero))
        )

    @property
    def comparator_name(self) -> str:
        """What regret is measured against, in words. Results carry it."""
        return "each round's best available action"

    @property
    def fixed_actions(self) -> bool:
        """A promise that every round of a run shows the same features.

        A subclass that overrides `observe` does not inherit it.
        """
        return False

    @property
    def one_hot_actions(self) -> bool:
        """A promise that no action has two features that are not 0, nor a feature two such values.

        It opens a shortcut in `simulate` and `sweep`, which read it outside compiled code. A
        subclass that overrides `observe` does not inherit it.
        """
        return False

    @property
    def max_horizon(self) -> int | None:
        """The number of rounds on offer, if there is a limit."""
        return None


def are_one_hot(actions: np.ndarray) -> bool:
    """Whether no row has two entries that are not 0, and no column two such values."""
    used = actions != 0
    firsts = actions[used.argmax(axis=0), np.arange(actions.shape[1])]
    return bool(used.sum(axis=1).max() <= 1 and np.all(actions == firsts, where=used))


def until(rounds: int, t: Array, values: Array) -> Array:
    """Past its last round a table has no values, which is a fault that no wrapper can hide."""
    return jnp.where(t < rounds, values, -jnp.inf)
