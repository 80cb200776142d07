"""Any Equinox model, trained by optax on any loss."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbandit._core import checks, containers, faults
from jaxbandit._core.pytrees import as_setting, blank, cast_floats, pick, put, select, take
from jaxbandit._core.rarely import before_writing
from jaxbandit._core.spec import Spec
from jaxbandit._numerics import optimizers
from jaxbandit._numerics.optimizers import as_optimizer
from jaxbandit.estimators._sample import Sample
from jaxbandit.losses import Loss, check_loss


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Fixed:
    """Holds a model's field that is no array. Left as a leaf, a number would become a weight."""

    value: Any


def as_model(model: Any) -> Any:
    if not isinstance(model, eqx.Module):
        return as_setting(model) if callable(model) else model
    return jax.tree.map(lambda leaf: leaf if eqx.is_array(leaf) else _Fixed(leaf), model)


def plain_model(model: Any) -> Any:
    """The inverse of `as_model`: the module as its user made it."""

    def is_fixed(node: Any) -> bool:
        return isinstance(node, _Fixed)

    return jax.tree.map(lambda n: n.value if is_fixed(n) else n, model, is_leaf=is_fixed)


class Training(NamedTuple):
    """The state of `Gradient`. `state.model` is the model as trained so far."""

    weights: Any
    optimizer: optax.OptState
    samples: Sample  # The latest samples, a row for each, from which batches are drawn.
    size: Int[Array, ""]  # How many samples have been learnt.
    arms: _Fixed
    rejected: Bool[Array, ""]
    diverged: Bool[Array, ""]

    @property
    def model(self) -> Any:
        return plain_model(self.weights)

    def fault_flags(self) -> dict[str, Array]:
        return {faults.REJECTED: self.rejected, faults.DIVERGED: self.diverged}


class Gradient(eqx.Module):
    """Fits any Equinox model, such as a neural network, by gradient steps on any loss.

    Use it when the risk is not linear in the features. Each new sample brings one step of the
    optimiser, on a batch of that sample and some older ones.

    It has the `start`, `update`, `predict` and `faults` of the linear estimators, but no widths,
    so it does not say how uncertain it is. `state.model` is the model as trained so far.
    Standardise the features and rewards first, as for any network.

    Args:
        loss: The loss ℒ(y, model(x)) of a reward y and features x. It decides which risk is
            estimated.
        model: An Equinox module, from one action's features to one number. All its floating
            arrays are trained. It can also be a function `key -> module`, which gives each run
            new weights.
        optimizer: An optax optimiser. Its parameters are `eqx.filter(model, eqx.is_inexact_array)`,
            so labels and masks take that form. One that asks for `value`, `grad` or `value_fn` gets
            those of the batch. `optax.lookahead`, which needs two sets of weights, does not fit.
        per_arm: If true, the model returns a number for each arm, and arm k uses number k.
        replay: How many older samples join each step. They are drawn from the last
            `spec.horizon` samples.

    Examples:
        With this step size, a line fits a single sample in one step.

        >>> import jaxbandit as jb
        >>> import equinox as eqx
        >>> import jax
        >>> import optax
        >>> line = eqx.nn.Linear(1, "scalar", key=jax.random.key(0))
        >>> gradient = jb.estimators.Gradient(jb.losses.Mean(), line, optax.sgd(0.5))
        >>> state = gradient.start(jb.Spec(arms=1, dim=1, horizon=9))
        >>> state = gradient.update(state, x=[1.0], y=3.0)
        >>> round(float(gradient.predict(state, [[1.0]])[0]), 4)
        3.0
    """

    loss: Loss
    model: Any = eqx.field(converter=as_model)
    optimizer: optax.GradientTransformation = eqx.field(converter=as_optimizer)
    _: KW_ONLY
    per_arm: bool = eqx.field(default=False, static=True)
    replay: int = eqx.field(default=31, static=True)

    def __check_init__(self) -> None:
        check_loss(self.loss)
        checks.integer("replay", self.replay, minimum=0)
        checks.instance(
            "optimizer", self.optimizer, optax.GradientTransformation, "optax.adam(1e-3)"
        )
        if not callable(self.model):
            raise TypeError(
                f"model must be an Equinox module that can be called, got {self.model!r}"
            )

    def start(self, spec: Spec, key: PRNGKeyArray | None = None) -> Training:
        """The state before any sample. `key` is for a function that makes the model."""
        model = self.model
        if not isinstance(model, eqx.Module):
            model = model(jax.random.key(0) if key is None else key)
            checks.instance("what `model(key)` returns", model, eqx.Module, "eqx.nn.MLP")
        weights = cast_floats(as_model(model))
        trained = eqx.filter(plain_model(weights), eqx.is_inexact_array)
        if not jax.tree.leaves(trained):
            raise ValueError("the model has no floating array to train")
        zero, no = jnp.zeros((), spec.dtype), jnp.array(False)
        sample = Sample(jnp.zeros(spec.dim, spec.dtype), zero, zero, jnp.int32(0), None)
        samples = blank(sample, spec.horizon if self.replay else 1)
        optimizer, arms = optimizers.first_state(self.optimizer, trained), _Fixed(spec.arms)
        state = Training(weights, optimizer, samples, jnp.int32(0), arms, no, no)
        jax.eval_shape(lambda: self._value(state, sample.x, sample.arm))
        return state

    def update(
        self,
        state: Training,
        x: ArrayLike,
        y: ArrayLike,
        arm: ArrayLike | None = None,
        weight: ArrayLike = 1.0,
    ) -> Training:
        """Learn from one sample, and return the new state.

        A bad sample, such as one with a NaN, raises ValueError. Under `jit` it is left out
        instead, and `faults` says so.

        Args:
            state: What `start` or the last `update` returned.
            x: The features of the action that was played, of shape (d,).
            y: Its reward.
            arm: The index of that action. It is needed only with `per_arm`.
            weight: How much the sample counts. It must not be negative.
        """
        arms = state.arms.value if self.per_arm else None
        sample, ok = Sample.checked(self.loss, x, y, arm, weight, like=state.samples.x, arms=arms)
        sample, capacity = sample._replace(block=None), len(state.samples.y)
        used = sample.weight > 0

        place = state.size % capacity
        entry = select(used, sample, take(state.samples, place))
        # The draws follow from the count, so that `update` needs no key.
        key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), state.size)
        kept = jnp.minimum(state.size + 1, capacity).astype(jnp.uint32)
        older = jax.random.bits(key, (self.replay,), jnp.uint32) % kept
        rows = jnp.append(place, older.astype(jnp.int32))
        batch = jax.vmap(select, (0, None, 0))(rows == place, entry, pick(state.samples, rows))
        entry, batch = before_writing((entry, batch), place)
        samples = put(state.samples, place, entry)

        weights, optimizer, finite = self._step(state, batch)
        weights, optimizer = select(used, (weights, optimizer), (state.weights, state.optimizer))
        flags = state.rejected | ~ok, state.diverged | (used & ~finite)
        return Training(weights, optimizer, samples, state.size + used, state.arms, *flags)

    def predict(self, state: Training, features: ArrayLike) -> Float[Array, " K"]:
        """The model's value for each row of `features`. With `per_arm`, row k is arm k's."""
        features = jnp.asarray(containers.plain("features", features), state.samples.x.dtype)
        arms = state.arms.value if self.per_arm else None
        checks.shape("features", features, K=arms, d=state.samples.x.shape[1])
        return jax.vmap(self._value, (None, 0, 0))(state, features, jnp.arange(len(features)))

    def faults(self, state: Training) -> dict[str, Bool[Array, ""]]:
        """Named flags that are true when the state cannot be trusted."""
        return state.fault_flags()

    def _step(self, state: Training, batch: Sample) -> tuple[Any, optax.OptState, Array]:
        trained, rest = eqx.partition(state.model, eqx.is_inexact_array)

        def objective(trained: Any) -> Array:
            at = state._replace(weights=eqx.combine(trained, rest))
            values = jax.vmap(self._value, (None, 0, 0))(at, batch.x, batch.arm)
            return jnp.mean(batch.weight * jax.vmap(self.loss)(batch.y, values))

        value, gradient = jax.value_and_grad(objective)(trained)
        steps, optimizer = optimizers.step(
            self.optimizer, state.optimizer, trained, gradient, value, objective
        )
        return as_model(eqx.apply_updates(state.model, steps)), optimizer, jnp.isfinite(value)

    def _value(self, state: Training, x: Array, arm: Array) -> Float[Array, ""]:
        try:
            values = jnp.asarray(state.model(x))
        except (TypeError, ValueError) as error:
            error.add_note(f"The model was given one action's features, of shape {x.shape}.")
            raise
        arms = state.arms.value
        if values.shape not in (((arms,),) if self.per_arm else ((), (1,))):
            raise ValueError(
                f"the model must return one number, or with per_arm=True one for each of the "
                f"{arms} arms. per_arm is {self.per_arm}, and it returned shape {values.shape}"
            )
        return jnp.sum(jnp.where(jnp.arange(arms) == arm, values, 0) if self.per_arm else values)
