"""A policy's state, kept up to date with an agent's ledger."""

import functools
import math
from typing import Any

import jax
import numpy as np

from jaxbandit._agent.calls import Calls, Sizes, Step
from jaxbandit._agent.contexts import Context
from jaxbandit._agent.ledger import Ledger
from jaxbandit._core import faults
from jaxbandit._policies.base import Policy

# The steps in one compiled call. Fewer are padded to this many, so that one program serves both a
# single reward and the replay of a long log. A far larger block would slow the first, and a far
# smaller one the second.
_BLOCK = 32
# The final faults, such as a lock-in, are first looked for after this many steps, and then whenever
# the number of steps passes a power of two.
_FIRST_LOCK_IN_CHECK = 64
_ROWS = 256  # The contexts in one compiled call of `fitted`, unless there is only one.


class _Compiled:
    """The jitted calls for one structure of policy and sizes.

    JAX keeps a program for as long as its function lives. Each instance has lambdas of its own, so
    its programs are freed with it.
    """

    def __init__(self) -> None:
        self.start = jax.jit(lambda calls: calls.start())
        self.draw = jax.jit(lambda calls, *args: calls.draw(*args))
        self.fitted = jax.jit(
            lambda calls, state, rows: jax.vmap(calls.fitted, (None, 0))(state, rows)
        )
        self.answer = jax.jit(lambda calls, *args: calls.answer(*args))
        # The memory is donated, so that a history is not copied.
        self.follow = jax.jit(lambda calls, *args: calls.follow(*args), donate_argnums=1)


# Keep only a few. Each new arm brings new programs, and about 80 sets of them would use up the
# memory maps of a process.
@functools.lru_cache(maxsize=8)
def _compiled(structure: Any) -> _Compiled:
    return _Compiled()


class Learner:
    """Holds the policy's state, and feeds it the ledger's choices and rewards.

    Its arrays have fixed `sizes`. When the ledger outgrows them, the agent makes a new learner,
    which reads the ledger from the start. The policy knows only the arms at `places`.
    """

    def __init__(
        self, policy: Policy, seed: int, sizes: Sizes, places: list[int], ledger: Ledger
    ) -> None:
        self.places, self._indices = places, {place: index for index, place in enumerate(places)}
        self.sizes, self.revision, self._ledger = sizes, ledger.revision, ledger
        self._calls = Calls.of(policy, seed, sizes)
        self._compiled = _compiled(jax.tree.structure(self._calls))
        self._memory, self._taken = self._compiled.start(self._calls), 0
        self.faults: set[str] = set()
        self.finished = False

    def catch_up(self) -> None:
        """Feed the policy the steps that it has not had yet, and note its faults."""
        while steps := self._ledger.steps[self._taken : self._taken + _BLOCK]:
            before, after = self._taken, self._taken + len(steps)
            thorough = after >= _FIRST_LOCK_IN_CHECK and after.bit_length() > before.bit_length()
            if known := self._known(steps):
                self._memory, flags, finished = self._compiled.follow(
                    self._calls, self._memory, self._block(known), len(known), thorough
                )
                self.faults, self.finished = (
                    {kind for kind, flag in flags.items() if flag},
                    bool(finished),
                )
            self._taken = after

    def faults_alone(self, ids: list[int]) -> set[str]:
        """Those that these rewards cause in a new state. In the true one, old faults hide them."""
        memory, found = self._compiled.start(self._calls), set[str]()
        steps = self._known([(id, is_reward) for id in ids for is_reward in (False, True)])
        for first in range(0, len(steps), _BLOCK):
            some = steps[first : first + _BLOCK]
            memory, flags, _ = self._compiled.follow(
                self._calls, memory, self._block(some), len(some), False
            )
            found |= {kind for kind, flag in flags.items() if flag}
        return found

    def draw(self, context: Context, floor: float) -> tuple[int, float, list[float]]:
        """The place of the next choice's arm, its probability, and that of every place."""
        ledger = self._ledger
        shown = ledger.encoding.vector(context), ledger.mask(ledger.offered)[self.places], floor
        drawn = self._compiled.draw(self._calls, self._memory.state, len(ledger.choices), *shown)
        arm, probability, ok, *chances = drawn.tolist()
        if not ok:
            raise RuntimeError(
                f"the policy could not choose: {faults.explained(faults.BAD_CHOICE)}. If a wild "
                "reward or context is the cause, use correct or withdraw"
            )
        chances = self._by_place(np.array(chances), 0)
        return self.places[int(arm)], probability, [float(f"{each:.6g}") for each in chances]

    def recommended(self, context: Context) -> int | None:
        shown = (
            self._ledger.encoding.vector(context),
            self._ledger.mask(self._ledger.offered)[self.places],
        )
        place = self._compiled.answer(self._calls, self._memory.state, *shown)
        return None if place is None else self.places[int(place)]

    def fitted(self, contexts: list[Context]) -> np.ndarray | None:
        """A row for each context and a column for each place, or None if there is no model."""
        size, parts = 1 if len(contexts) == 1 else _ROWS, []
        for first in range(0, len(contexts), size):
            rows = np.zeros((size, self.sizes.context))
            for row, context in zip(rows, contexts[first : first + size], strict=False):
                row[:] = self._ledger.encoding.vector(context)
            parts.append(self._compiled.fitted(self._calls, self._memory.state, rows))
        return (
            None
            if parts[0] is None
            else self._by_place(np.concatenate(parts)[: len(contexts)], np.nan)
        )

    def _known(self, steps: list[tuple[int, bool]]) -> list[tuple[int, bool]]:
        places, choices = self._ledger.places, self._ledger.choices
        return [step for step in steps if places[choices[step[0]].arm] in self._indices]

    def _by_place(self, values: np.ndarray, filler: float) -> Any:
        """With a last axis over all of the ledger's places."""
        spread = np.full((*values.shape[:-1], len(self._ledger.places)), filler, float)
        spread[..., self.places] = values
        return spread

    def _block(self, steps: list[tuple[int, bool]]) -> Step:
        """These steps as arrays, padded with zeros to `_BLOCK` rows."""
        ledger = self._ledger
        numbers = [np.zeros(_BLOCK, kind) for kind in (bool, np.int32, np.int32, float, float)]
        contexts, masks = (np.zeros((_BLOCK, n)) for n in (self.sizes.context, self.sizes.arms))
        block = Step._make([*numbers, contexts, masks.astype(bool)])
        for index, (id, is_reward) in enumerate(steps):
            choice = ledger.choices[id]  # Its arm may have gone by then, as for `learn_from`.
            step = Step(
                is_reward,
                id,
                self._indices[ledger.places[choice.arm]],
                math.log(choice.probability or math.nan),
                ledger.rewards.get(id, 0.0),
                ledger.encoding.vector(choice.context),
                ledger.mask([*ledger.offers[id], ledger.places[choice.arm]])[self.places],
            )
            for column, value in zip(block, step, strict=True):
                column[index] = value
        return block
