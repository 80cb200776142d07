"""Taking up a sweep from its folder, without ever mixing the results of different code.

Stored runs are kept at once if the code traces as it did. If it does not, or a trace cannot tell,
they are played again and compared: the code may have been edited without changing what it does.
"""

import itertools
import warnings
from concurrent.futures import Executor
from typing import Any

import numpy as np

from jaxbandit._core.edits import may_be_edited
from jaxbandit._core.fingerprint import checksum
from jaxbandit._engine import behaviour
from jaxbandit._engine.jax_settings import is_set
from jaxbandit._engine.job import Job, structure_of
from jaxbandit._storage import manifests
from jaxbandit._storage.folder import SweepFolder
from jaxbandit._storage.settings import describe, differences
from jaxbandit._study.jobs import playing
from jaxbandit._study.labels import spellings
from jaxbandit._study.results import Results
from jaxbandit._study.timeline import Timeline

_SAMPLE_ROUNDS = 2**22  # A few seconds of play.
_OTHER_ROUNDING = {"float32": 1e-4, "float64": 1e-9}  # What another toolchain may differ by.


def new_manifest(
    jobs: list[Job],
    games: list[Any],
    axes: dict[str, np.ndarray],
    timeline: Timeline,
    **shared: Any,
) -> dict[str, Any]:
    traces: dict[Any, Any] = {}
    code = {"toolchain": behaviour.toolchain(), "rules": len(manifests.RULE_CHANGES)}

    def entry(index: int, job: Job) -> dict[str, Any]:
        if (structure := structure_of(job)) not in traces:
            traces[structure] = behaviour.trace_in_full(job.game)
        digests = behaviour.digests(job.game, traces[structure])
        digests["seed"] = checksum(job.seed.words)
        return {"id": index, "game": games[index], "traces": digests, **code}

    generator = jobs[0].seed.generator
    generator += "" if is_set("threefry_partitionable", True) else ", not partitionable"
    settings = {"seed": shared["seed"], "every": timeline.every, "dtype": shared["attrs"]["dtype"]}
    settings |= {"horizon": "a list"} if timeline.varies else {}
    return {
        "format_version": manifests.FORMAT_VERSION,
        "settings": settings | {"generator": generator},
        "runs": shared["runs"],
        "axes": {name: [spellings(label)[0] for label in labels] for name, labels in axes.items()},
        "label_types": {name: labels.dtype.str for name, labels in axes.items()},
        "attrs": shared["attrs"],
        "jobs": list(itertools.starmap(entry, enumerate(jobs))),
    }


def match_jobs(
    folder: SweepFolder, stored: dict[str, Any], wanted: dict[str, Any], axes: dict[str, np.ndarray]
) -> dict[int, dict[str, Any]]:
    """The stored entry of each job that has one. Gives `wanted` the ids and runs to go on with."""

    def refuse(difference: str) -> None:
        raise ValueError(
            f"{folder.path} holds a sweep with other settings: {difference}. "
            "Restore them, or give out= another folder"
        )

    for difference in differences(stored["settings"], wanted["settings"], "", code=False):
        refuse(difference)
    if set(stored["axes"]) != set(axes):
        refuse(f"the grid's keys were {list(stored['axes'])[1:]}, and are now {list(axes)[1:]}")
    places = {name: _places(labels, axes[name]) for name, labels in stored["axes"].items()}
    for name, found in places.items():
        if None in found:
            refuse(
                f"{name} was {stored['axes'][name]!s:.200}, and a sweep can gain values but lose "
                "none (load reads the folder as it is)"
            )
    matched, sizes = {}, [len(labels) for labels in axes.values()]
    for entry, point in zip(stored["jobs"], itertools.product(*places.values()), strict=True):
        place: dict[str, Any] = dict(zip(places, point, strict=True))
        index = int(np.ravel_multi_index([place[name] for name in axes], sizes))
        for difference in differences(entry["game"], wanted["jobs"][index]["game"], "", code=False):
            refuse(f"at {_point(axes, index)}, {difference}")
        matched[index] = entry
    for index, job in enumerate(wanted["jobs"]):
        # Not a count, or two processes that extend one folder could take the same id.
        own = int(checksum(str(_point(axes, index)), job["game"], job["traces"])[:12], 16)
        job["id"] = matched[index]["id"] if index in matched else own
    wanted["runs"] = max(wanted["runs"], stored["runs"])
    return matched


def take_up(
    folder: SweepFolder,
    matched: dict[int, dict[str, Any]],
    manifest: dict[str, Any],
    jobs: list[Job],
    results: Results,
    progress: bool | None,
    executor: Executor | None,
) -> None:
    """Add the stored runs to `results`, unless today's code would not give them."""
    indices, now = {entry["id"]: index for index, entry in matched.items()}, manifest["jobs"]
    for job_id, runs, outcome in folder.read():
        if job_id in indices and runs.stop <= manifest["runs"]:
            if _fits(outcome, jobs[indices[job_id]]):
                results.add(indices[job_id], runs, outcome)
            else:
                matched[indices[job_id]]["misfit"] = True

    doubtful = [
        index
        for index, entry in matched.items()
        if entry["traces"] != now[index]["traces"] or not all(entry["traces"].values())
    ]
    in_full, sampled = np.zeros((2, *results.missing.shape), bool)
    for index in doubtful:
        entry, stored_runs = matched[index], np.flatnonzero(~results.missing[index])
        upgraded = entry["toolchain"] != now[index]["toolchain"]
        if upgraded and not (may_be_edited(jobs[index]) or manifests.rule_has_changed(entry)):
            count = max(2, _SAMPLE_ROUNDS // (len(doubtful) * jobs[index].game.horizon))
            sampled[index, stored_runs[:count]] = True
        else:
            in_full[index, stored_runs] = True

    outdated = set()

    def mismatch(index: int) -> None:
        if matched[index]["toolchain"] == now[index]["toolchain"]:
            raise ValueError(_edited(folder, matched[index], now[index], results.axes, index))
        outdated.add(index)

    for index in (index for index, entry in matched.items() if entry.get("misfit")):
        mismatch(index)
    for wanted, where in ((sampled, None), (in_full, executor)):
        with playing(jobs, wanted, progress, where) as outcomes:
            for index, runs, outcome in outcomes:
                upgraded = matched[index]["toolchain"] != now[index]["toolchain"]
                tolerance = upgraded * _OTHER_ROUNDING[manifest["settings"]["dtype"]]
                if not results.agrees(index, runs, outcome, tolerance):
                    mismatch(index)
    if outdated:
        aside = folder.set_aside({matched[index]["id"] for index in outdated})
        results.missing[list(outdated)] = True
        warnings.warn(
            f"Some stored runs came from another version or machine, and today's code does not "
            f"give them. {len(outdated)} of {len(jobs)} jobs are played again, such as "
            f"{_point(results.axes, min(outdated))}. Their old runs are kept in {aside}",
            stacklevel=3,
        )


def _fits(outcome: Any, job: Job) -> bool:
    shapes = {name: like.shape for name, like in job.shapes(lockstep=False)[1].records.items()}
    return shapes == {name: values.shape[1:] for name, values in outcome.records.items()}


def _places(stored: Any, labels: np.ndarray) -> list[int | None]:
    """Where each stored label is among today's."""
    if isinstance(stored, dict):  # Format 1 kept only the checksum of a long axis.
        first = labels[: stored["shape"][0]]
        first = first.astype(float) if first.dtype.kind == "f" else np.array(first.tolist())
        return [*range(len(first))] if stored == describe(first) else [None]
    places = {each: i for i, label in enumerate(labels) for each in spellings(label)}
    return [places.get(label, places.get(str(label))) for label in stored]


def _point(axes: Any, index: int) -> dict[str, Any]:
    place = np.unravel_index(index, [len(labels) for labels in axes.values()])
    return {name: spellings(axes[name][i])[0] for name, i in zip(axes, place, strict=True)}


def _edited(folder: SweepFolder, then: Any, now: Any, axes: Any, index: int) -> str:
    digests = now["traces"].items()
    parts = [part for part, digest in digests if digest is None or digest != then["traces"][part]]
    hint = next(differences(then["game"], now["game"], "", code=True), None)
    return (
        f"{folder.path} holds a sweep with other settings or other code: at {_point(axes, index)}, "
        f"the stored runs are not what the code now gives. The {(parts or ['code'])[0]} has "
        f"changed, or something that it reads or calls{f' ({hint})' if hint else ''}. "
        "Restore it, or give out= another folder"
    )
