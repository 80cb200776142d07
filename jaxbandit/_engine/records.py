"""What a user asks to keep of each round."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._core import checks
from jaxbandit._core.pytrees import as_setting

Probe: TypeAlias = Callable[[Any, Any], Array | None]
_Probes: TypeAlias = Mapping[str, Probe | Mapping[str, Probe]]
Record: TypeAlias = str | _Probes | Iterable[str | _Probes]

RECORDABLE = ("action", "reward", "log_prob", "features")
_RESERVED = (*RECORDABLE, "regret", "faults", "policy", "run", "t")


def unplayed(like: Any) -> Any:
    """What one of `RECORDABLE` holds for the rounds after a run has finished."""
    return np.array(-1 if like.dtype.kind == "i" else np.nan, like.dtype)


def as_entries(record: Record) -> list[Any]:
    return [record] if isinstance(record, str | Mapping) else list(record)


def for_policy(record: Record, name: Any, names: Collection[Any]) -> list[Any]:
    """Where a record has a function for each of some policies, keep this policy's."""

    def own(probes: _Probes) -> dict[str, Any]:
        kept = {}
        for label, probe in probes.items():
            if not isinstance(probe, Mapping):
                kept[label] = probe
            elif not probe or set(probe) - set(names):
                raise ValueError(
                    f"record[{label!r}] must name some of the policies {list(names)}, "
                    f"got {list(probe)}"
                )
            elif name in probe:
                kept[label] = probe[name]
        return kept

    return [own(entry) if isinstance(entry, Mapping) else entry for entry in as_entries(record)]


def parse(record: Record) -> tuple[tuple[str, ...], dict[str, Probe]]:
    """Check a `record`, and split it into the built-in names and the functions by name."""
    names, probes = set(), {}
    for entry in as_entries(record):
        if not isinstance(entry, Mapping):
            checks.one_of("a name in record", entry, RECORDABLE)
            names.add(entry)
            continue
        for name, probe in entry.items():
            checks.instance("the name of a record", name, str, "'theta'")
            if name in _RESERVED:
                raise ValueError(f"the name {name!r} is taken; call this record something else")
            if not callable(probe):
                raise TypeError(f"record[{name!r}] must be a function of (policy_state, env_state)")
            probes[name] = as_setting(probe)
    return tuple(sorted(names)), probes


def probed(probes: Mapping[str, Probe], states: tuple[Any, Any], strict: bool) -> dict[str, Array]:
    """Call each recording function on the states of the policy and the environment.

    Unless `strict`, skip one that returns None or reads a field that is not there.
    """
    values = {}
    for name, probe in probes.items():
        try:
            value = probe(*states)
        except (AttributeError, LookupError, TypeError) as error:
            if not strict and isinstance(error, AttributeError | KeyError):
                continue
            error.add_note(
                f"In record[{name!r}]. To record it for some policies only, give a dict from "
                "their names to functions."
            )
            raise
        if isinstance(value, jax.Array | np.ndarray | np.number | int | float):
            values[name] = jnp.asarray(value)
        elif strict or value is not None:
            raise TypeError(f"record[{name!r}] must return one array, got {type(value).__name__}")
    return values
