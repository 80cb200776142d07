"""The steps of `tune`, and its default way of training a network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit._numerics import optimizers
from jaxbandit._study.objective import Measured
from jaxbandit._study.parameters import Free, Parameters

# How often a step that `build` refuses is halved. By then it is a millionth of itself, and dropped.
_MAX_RETREATS = 20


class Descent:
    """An optimiser with its state, whose steps stay among the values that `build` accepts."""

    def __init__(self, optimizer: Any, space: Parameters, build: Any, steps: int) -> None:
        self._optimizer = optimizers.as_optimizer(optimizer) or _default_optimizer(space, steps)
        self._arranged, self._state = _started(self._optimizer, space)
        self._space, self._build, self._size = space, build, 1.0

    def step(self, free: Free, gradient: Free, value: Array, cost: Callable[[Free], Array]) -> Free:
        space, arranged = self._space, self._arranged
        here = arranged(free), arranged(gradient), value, lambda at: cost(space.by_name(at))
        updates, self._state = optimizers.step(self._optimizer, self._state, *here)
        updates = space.by_name(updates)
        moves = (
            optax.tree.add_scale(free, self._size / 2**i, updates) for i in range(_MAX_RETREATS)
        )
        return next((to for to in moves if space.accepted_by(self._build, to)), free)

    def slow_down(self) -> None:
        self._size /= 2


class EntropyFloor(NamedTuple):
    """Pays a network for random choices, while their entropy is below a floor that falls to 0.

    Left alone, a network soon becomes sure of some arm. Its gradient then vanishes, however poor
    that arm is. The bonus is that of Williams and Peng (1991), and its aim at a target follows
    Haarnoja et al. (2018).
    """

    floor: float = 0.0
    price: float = 0.0  # Of a unit of entropy, when none is left.

    @classmethod
    def at(cls, start: Measured, done: float, for_mean: bool) -> "EntropyFloor":
        """After this share of the steps.

        A recurrent network learns best under a floor that stays high. But to any other measure than
        the mean, random choices are a risk in themselves, and under such a floor a policy for CVaR
        never learnt when to stop. A far lower price does not hold the floor.
        """
        left = max(0, 1 - done / 0.75) if for_mean else (1 - done) ** 3
        return cls(float(start.entropy) * left, 4 * float(jnp.std(start.outcomes)))

    def bonus(self, entropy: Array) -> Array:
        lack = jnp.maximum(self.floor - lax.stop_gradient(entropy), 0)
        return self.price * entropy * lack / jnp.maximum(self.floor, 1e-30)


def _default_optimizer(space: Parameters, steps: int) -> optax.GradientTransformation:
    of_numbers = optax.adam(optax.cosine_decay_schedule(0.3, steps))
    # Once the floor has gone, a network needs large steps to become sure of its choices.
    rate = optax.linear_schedule(0.025, 0, steps - steps // 2, transition_begin=steps // 2)
    of_weights = optax.chain(optax.stateless(_unit_length), optax.adam(rate, b2=0.99))
    labels = {name: name in space.weights for name in space.start}
    both = optax.partition({False: of_numbers, True: of_weights}, labels)
    return optax.GradientTransformation(both.init, jax.jit(both.update))


def _unit_length(gradient: Any, _: Any) -> Any:
    """A recurrent network's gradient has rare spikes, which would steer Adam for many steps."""
    return optax.tree.scale(1 / jnp.maximum(optax.tree.norm(gradient), 1e-30), gradient)


def _started(optimizer: Any, space: Parameters) -> tuple[Callable[[Free], Any], optax.OptState]:
    """How to arrange the parameters for this optimiser, and its first state.

    It is given a flat dict from their names, unless its labels or masks need the user's own form.
    """
    try:
        return dict, optimizers.first_state(optimizer, space.start)
    except (TypeError, ValueError, AttributeError, LookupError):
        params = space.in_users_form(space.start)
        return space.in_users_form, optimizers.first_state(optimizer, params)
