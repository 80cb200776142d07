"""Migrating the state of the first `AutoBandit`: the samples that it kept are learnt again."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._core.pytrees import nodes_of
from jaxbandit._policies.auto.policy import AutoBandit, AutoState
from jaxbandit._policies.choice import Choice
from jaxbandit._storage.state_schema import joined, leaf_names
from jaxbandit.losses import Loss

_MARK = "units/length"
_SAMPLES = [f"estimate/fit/samples/{name}" for name in ("features", "rewards", "blocks", "count")]


def migrated(arrays: dict[str, np.ndarray], policy: Any, like: Any) -> dict[str, np.ndarray]:
    """`like` is a fresh state of the policy, which may be a user's wrapper."""
    prefixes = [n.removesuffix(_MARK).rstrip("/") for n in arrays if f"/{n}".endswith(f"/{_MARK}")]
    states = nodes_of(AutoState, like)
    if not prefixes or len(prefixes) != len(states):
        return arrays
    losses = [each.loss for each in nodes_of(AutoBandit, policy)] or nodes_of(Loss, policy)
    if len(losses) not in (1, len(states)):
        raise ValueError(
            "it is of the first AutoBandit, whose samples must be learnt again, so each AutoBandit "
            "that your policy uses must be one of its fields"
        )
    for prefix, state, loss in zip(prefixes, states, losses * len(states), strict=False):
        stored = [arrays[joined(prefix, name)] for name in (*_SAMPLES, _MARK, "units/origin")]
        fresh = state.estimate.fit.history.x.array
        if state.estimate.theta.ndim == fresh.ndim:
            raise ValueError("per_arm was False, and is now True")
        if (stored[0].shape, stored[0].dtype) != (fresh.shape, fresh.dtype):
            raise ValueError(
                f"its samples are {stored[0].dtype}{list(stored[0].shape)}, where the spec's "
                f"dtype, dim and horizon give {fresh.dtype}{list(fresh.shape)}"
            )
        relearn = _relearn
        for _ in stored[-1].shape:  # A wrapper may keep a stack of states.
            relearn = jax.vmap(relearn, (None, 0, 0))
        state = relearn(AutoBandit(loss), state, stored)
        arrays = {n: a for n, a in arrays.items() if prefix and not n.startswith(f"{prefix}/")}
        leaves = zip(leaf_names(state), jax.tree.leaves(state), strict=True)
        arrays |= {joined(prefix, name): np.asarray(leaf) for name, leaf in leaves}
    return arrays


def _relearn(policy: AutoBandit, state: AutoState, stored: list[Any]) -> AutoState:
    features, rewards, blocks, count, length, origin = map(jnp.asarray, stored)

    def learn(index: Array, state: AutoState) -> AutoState:
        x, y = features[None, :-1, index] * length, rewards[index] + origin
        arm = jnp.minimum(blocks[index], 0)  # A sample that was left out stays so.
        return policy.learn(state, x, Choice(arm, 0.0, True), y)

    return lax.fori_loop(0, count, learn, state)
