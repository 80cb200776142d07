"""The interface of a policy."""

import abc
import itertools
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._core import faults
from jaxbandit._core.overrides import Declares, overridden
from jaxbandit._core.pytrees import Real, children, nodes_of
from jaxbandit._core.spec import Spec
from jaxbandit._core.traces import reaching
from jaxbandit._policies.asking import (
    final_faults_of,
    finished_of,
    may_change_features,
    recommendation_of,
    takes,
)
from jaxbandit._policies.choice import Choice, best_of, choose_best, choose_by_odds
from jaxbandit._policies.declaration import Declaration, surviving
from jaxbandit._policies.forwarding import only_forwards
from jaxbandit.actions import Ellipsoid
from jaxbandit.estimators import Estimator, Gradient
from jaxbandit.losses import Loss
from jaxbandit.risks import Risk


class Policy(Declares):
    """The base class of policies. Subclass it to write a learner of your own.

    Write it for one run, in plain JAX, and `simulate` compiles it and plays many. A policy is a
    frozen dataclass (an Equinox module) that holds only settings. All that it learns is in a
    *state*, any pytree of arrays, which its methods take and return. A subclass defines three
    methods:

    - `start(spec)` makes the first state.
    - `choose(state, key, features, mask)` picks an arm, and returns a `Choice`.
    - `learn(state, features, choice, reward)` returns the state after that arm's reward.

    The other methods are optional. `IndexPolicy` and `RandomisedPolicy` write `choose` for you,
    from scores or from probabilities. To change a part of another policy, see `PolicyWrapper`.

    If your `start` or `learn` has a further argument named `key`, it is given a random key. If
    `learn` has one named `mask`, it is given the mask under which the choice was made. With
    `**extras`, it is given those that the method which it overrides takes. Give numeric settings as
    floats, and declare those that shape the program, such as a size, with
    `equinox.field(static=True)`.

    Examples:
        This policy plays the best mean, after adding noise that shrinks as an arm is played.

        >>> import jaxbandit as jb
        >>> import jax
        >>> import jax.numpy as jnp
        >>> class Noisy(jb.Policy):
        ...     scale: float = 1.0
        ...
        ...     def start(self, spec):
        ...         return jnp.zeros(spec.arms), jnp.ones(spec.arms)
        ...
        ...     def choose(self, state, key, features, mask):
        ...         (totals, counts), (draw, tie) = state, jax.random.split(key)
        ...         noise = self.scale * jax.random.normal(draw, counts.shape) / jnp.sqrt(counts)
        ...         return jb.Choice.argmax(tie, totals / counts + noise, mask)
        ...
        ...     def learn(self, state, features, choice, reward):
        ...         totals, counts = state
        ...         played = jnp.arange(len(counts)) == choice.arm
        ...         return totals + played * reward, counts + played
        >>> results = jb.simulate(Noisy(), jb.envs.Bernoulli([0.2, 0.8]), horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has 150.
        True
    """

    @abc.abstractmethod
    def start(self, spec: Spec) -> Any:
        """The state before the first round, which is any pytree of arrays, sized for `spec`."""

    @abc.abstractmethod
    def choose(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Choice:
        """Pick one of the available arms.

        Args:
            state: What the policy has learnt so far. Choosing does not change it.
            key: A JAX random key.
            features: A row of d features for each of the K arms. The rows of arms that are not
                available can hold anything, NaN included.
            mask: For each arm, whether it is available.

        Returns:
            A `Choice`, which is later given to `commit` and `learn`.
        """

    def choose_action(
        self, state: Any, key: PRNGKeyArray, actions: Ellipsoid
    ) -> Float[Array, " d"]:
        """Pick a point of the infinite set `actions`. By default a policy refuses to.

        `learn` then gets the point as the only row of `features`, with a choice of arm 0.
        """
        raise TypeError(
            f"{type(self).__name__} cannot choose among infinitely many actions. LinUCB, "
            "ConvexLinUCB, LinUCBOGD, Thompson, Optimism, Sampling and Uniform can, and so can "
            "your own policy if it has choose_action. Or give the environment many points of the "
            "set, as an array"
        )

    def commit(self, state: Any, features: Float[Array, "K d"], choice: Choice) -> Any:
        """Note a choice whose reward is still to come, and return the new state.

        It lets a policy spread a batch of choices over the arms. By default it changes nothing.
        """
        return state

    @abc.abstractmethod
    def learn(
        self, state: Any, features: Float[Array, "K d"], choice: Choice, reward: Float[Array, ""]
    ) -> Any:
        """Take in the reward of a choice, and return the new state.

        Args:
            state: The latest state, which may be later than the one that made the choice.
            features: The rows of all arms, as they were when the choice was made.
            choice: What `choose` returned.
            reward: What the chosen arm paid. Higher is better.
        """

    def faults(self, state: Any) -> dict[str, Bool[Array, ""]]:
        """Named flags that are true when the state cannot be trusted. `simulate` warns of them.

        By default they come from every part of the state that has a method `fault_flags()`, as the
        states of the built-in policies and estimators do. So no wrapper can lose them.
        """
        return faults.flags_in(state)

    def final_faults(
        self, state: Any, features: Float[Array, "K d"], mask: Bool[Array, " K"], slack: Real = 0
    ) -> dict[str, Bool[Array, ""]]:
        """Named flags that are looked for only once, when a run is over. By default there are none.

        Args:
            state: The last state.
            features: Those of the last round.
            mask: That of the last round.
            slack: How far below the best score a wrapper such as `Softmax` still explores. Your
                method may leave this argument out.
        """
        inner = self._inner()
        return {} if inner is None else final_faults_of(inner, state, features, mask, slack)

    def estimates(self, state: Any, features: Float[Array, "K d"]) -> Float[Array, " K"] | None:
        """Each arm's fitted risk in units of reward, with no exploration added, or else None."""
        inner = self._inner()
        return None if inner is None else estimates_of(inner, state, features)

    def recommend(
        self, state: Any, features: Float[Array, "K d"], mask: Bool[Array, " K"] | None = None
    ) -> Int[Array, ""] | None:
        """The arm that it takes for the best, or else None. By default, the best of `estimates`.

        Your method may leave out `mask`, which says which arms are available.
        """
        if (inner := self._inner()) is not None:
            return recommendation_of(inner, state, features, mask)
        values = estimates_of(self, state, features)
        return None if values is None else best_of(values, mask)

    def finished(self, state: Any) -> Bool[Array, ""] | None:
        """Whether it has its answer, which ends the run. The default, None, is never to stop."""
        inner = self._inner()
        return None if inner is None else finished_of(inner, state)

    def undifferentiable(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Any:
        """The values in which `objective` must refuse to take a gradient.

        Return those with which the choice may jump, unless its `log_prob` accounts for the jump, or
        `()` if there are none. The default is all the values that `choose` uses, but for those
        that reach the choice only through a draw that `with_density` declares.
        """
        if (inner := self._inner()) is not None:
            return inner.undifferentiable(state, key, features, mask)
        return reaching(lambda: self.choose(state, key, features, mask))

    def declare(self) -> Declaration:
        """Say what kind of policy this is. Write this method, and read `declaration`.

        The default goes by the fields: the measure and the estimators among them, and `per_arm`.
        """
        if (inner := self._inner()) is not None:
            return inner.declaration()
        fields, radius = vars(self), getattr(self, "radius", None)
        held = nodes_of(Policy | Estimator | Gradient, children(self))
        estimators = [p.declaration().estimators if isinstance(p, Policy) else [p] for p in held]
        measures = (getattr(self, name, None) for name in ("loss", "risk", *fields))
        return Declaration(
            measure=next((each for each in measures if isinstance(each, Loss | Risk)), None),
            estimators=tuple(itertools.chain(*estimators)),
            per_arm=bool(getattr(self, "per_arm", False)),
            radius=radius if callable(radius) else None,
        )

    def declaration(self) -> Declaration:
        """What `declare` returns, less the claims that a subclass's overrides could make false."""
        return surviving(self.declare(), overridden(type(self), since="declare"))

    def _inner(self) -> "Policy | None":
        """The policy that this one hands its calls to, whose declarations it then has."""
        held = [name for name, field in vars(self).items() if isinstance(field, Policy)]
        return getattr(self, held[0]) if len(held) == 1 and only_forwards(self, held[0]) else None


class IndexPolicy(Policy):
    """The base class of policies that give each arm a score, and play the highest.

    A subclass defines `start` and `learn`, as any `Policy` does, and `scores(state, features)` in
    place of `choose`. Arms that are not available are left out, and ties are broken at random.
    Scores that differ only by rounding count as tied.

    The highest score changes in jumps, so the regret has no useful gradient in the settings. To
    tune them by gradient, wrap the policy in `Softmax`.

    Examples:
        This policy adds a bonus to each arm's mean, which shrinks as the arm is played.

        >>> import jaxbandit as jb
        >>> import jax.numpy as jnp
        >>> class Optimist(jb.IndexPolicy):
        ...     bonus: float = 1.0
        ...
        ...     def start(self, spec):
        ...         return jnp.zeros(spec.arms), jnp.ones(spec.arms)
        ...
        ...     def scores(self, state, features):
        ...         totals, counts = state
        ...         return totals / counts + self.bonus / jnp.sqrt(counts)
        ...
        ...     def learn(self, state, features, choice, reward):
        ...         totals, counts = state
        ...         played = jnp.arange(len(counts)) == choice.arm
        ...         return totals + played * reward, counts + played
        >>> results = jb.simulate(Optimist(), jb.envs.Bernoulli([0.2, 0.8]), horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has 150.
        True
    """

    @abc.abstractmethod
    def scores(self, state: Any, features: Float[Array, "K d"]) -> Float[Array, " K"]:
        """A score for every arm. It may be +∞, as for an untried arm, or −∞. NaN is a fault."""

    def candidates(self, state: Any, mask: Bool[Array, " K"]) -> Bool[Array, " K"]:
        """The available arms that may be played now. A warm-up narrows them to one."""
        return mask

    def choose(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Choice:
        return choose_best(key, *checked_scores(self, state, features, mask))

    def undifferentiable(self, state: Any, key: Array, features: Array, mask: Array) -> Any:
        return self.scores(state, features)


class RandomisedPolicy(Policy):
    """The base class of policies that give each arm a probability, and draw one.

    A subclass defines `start` and `learn`, as any `Policy` does, and `probabilities(state,
    features, mask)` in place of `choose`. They must sum to 1 over the available arms, or the round
    is reported as a fault. Each `Choice` then carries its exact `log_prob`.

    If the probabilities are continuous in the settings and the state, the expected regret has a
    gradient, which `objective` estimates and `tune` follows.

    Examples:
        This policy prefers the arms with the higher means, and more firmly at a low temperature.

        >>> import jaxbandit as jb
        >>> import jax
        >>> import jax.numpy as jnp
        >>> class Boltzmann(jb.RandomisedPolicy):
        ...     temperature: float = 0.2
        ...
        ...     def start(self, spec):
        ...         return jnp.zeros(spec.arms), jnp.ones(spec.arms)
        ...
        ...     def probabilities(self, state, features, mask):
        ...         totals, counts = state
        ...         return jax.nn.softmax(totals / counts / self.temperature, where=mask)
        ...
        ...     def learn(self, state, features, choice, reward):
        ...         totals, counts = state
        ...         played = jnp.arange(len(counts)) == choice.arm
        ...         return totals + played * reward, counts + played
        >>> results = jb.simulate(Boltzmann(), jb.envs.Bernoulli([0.2, 0.8]), horizon=500, runs=20)
        >>> float(results.regret.isel(t=-1).median()) < 50  # Random play has 150.
        True
    """

    @abc.abstractmethod
    def probabilities(
        self, state: Any, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Float[Array, " K"]:
        """The probability of every arm, which is 0 where the mask is false."""

    def choose(
        self, state: Any, key: PRNGKeyArray, features: Float[Array, "K d"], mask: Bool[Array, " K"]
    ) -> Choice:
        mask = jnp.asarray(mask, bool)
        return choose_by_odds(key, self.probabilities(state, features, mask), mask)

    def undifferentiable(self, state: Any, key: Array, features: Array, mask: Array) -> Any:
        return ()


def checked_scores(
    policy: IndexPolicy, state: Any, features: Array, mask: Array
) -> tuple[Float[Array, " K"], Bool[Array, " K"]]:
    """The policy's scores, and the arms that they decide between."""
    scores, mask = policy.scores(state, features), jnp.asarray(mask, bool)
    if not jnp.shape(scores) == mask.shape == (len(features),):
        raise ValueError(
            f"scores and mask must have one entry for each of the {len(features)} arms, "
            f"got shapes {jnp.shape(scores)} and {mask.shape}"
        )
    candidates = jnp.asarray(policy.candidates(state, mask), bool)
    return jnp.asarray(scores, jnp.result_type(scores, 0.0)), candidates


def with_field(part: Any, name: str, value: Any) -> Any:
    """A copy of a policy, with this field set in it and in the policies and estimators inside."""
    if not isinstance(part, Policy | Estimator):
        return part
    changed = object.__new__(type(part))  # A subclass may have an `__init__` of its own.
    for field, old in vars(part).items():
        vars(changed)[field] = value if field == name else with_field(old, name, value)
    return changed


def estimates_of(policy: Policy, state: Any, features: Array) -> Array | None:
    """An `estimates` with another meaning, in a class that is older than ours, is passed over."""
    if may_change_features(policy, since="estimates"):
        return None
    if not takes(policy.estimates, state, features):
        return Policy.estimates(policy, state, features)
    values = policy.estimates(state, features)
    fits = values is None or getattr(values, "shape", None) == (len(features),)
    return values if fits else Policy.estimates(policy, state, features)
