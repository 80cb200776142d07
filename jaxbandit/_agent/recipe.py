"""One of our policies as plain data, by public names, from which any later release can build it."""

import dataclasses
import importlib
from typing import Any

import equinox as eqx
import numpy as np

from jaxbandit._core.edits import may_be_edited

_MODULES = "", ".losses", ".risks", ".projections", ".estimators"


def recipe_of(policy: Any) -> Any:
    """The policy as plain data, or None if a part cannot be stored, such as a user's code."""
    try:
        return None if may_be_edited(policy) else _as_data(policy)
    except LookupError:
        return None


def built(recipe: Any) -> Any:
    """The policy that a recipe describes."""
    if not isinstance(recipe, dict):
        return recipe
    if (kind := _classes().get(recipe["class"])) is None:
        raise ValueError(f"the log names {recipe['class']}, which this jaxbandit does not have")
    return kind(**{name: built(value) for name, value in recipe["fields"].items()})


def _as_data(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if eqx.is_array_like(value):
        return np.asarray(value).tolist()
    name = {kind: name for name, kind in _classes().items()}[type(value)]
    fields = {each.name: _as_data(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return {"class": name, "fields": fields}


def _classes() -> dict[str, type]:
    """The public classes that a recipe may name, by their full names."""
    modules = [importlib.import_module(f"jaxbandit{name}") for name in _MODULES]
    public = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return {name: kind for name, kind in public.items() if isinstance(kind, type(eqx.Module))}
