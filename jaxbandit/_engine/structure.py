"""Noticing one-hot features, on which our linear policies can do with O(d) where they need O(d²).

They make the same choices either way. Only `simulate` and `sweep` take the shortcut, because a
state that is handed to the user, as `rollout`'s is, must be able to learn from any features.
"""

import dataclasses
from typing import Any

from jaxbandit._core.edits import is_our_class
from jaxbandit._core.pytrees import children, nodes_of
from jaxbandit._engine.game import Game
from jaxbandit._policies.base import Policy


def with_structure(game: Game) -> Game:
    known = is_our_class(game.env) and is_ours_throughout(game.policy)
    return dataclasses.replace(game, one_hot=known and game.env._is_one_hot())


def is_ours_throughout(policy: Any) -> bool:
    inner = nodes_of(Policy, children(policy))
    return is_our_class(policy) and all(map(is_ours_throughout, inner))
