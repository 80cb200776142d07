"""Taking up a sweep from its folder, without ever mixing the results of different code.

A job is one policy at one point of the grid, and is found in the folder by its labels. Its stored
runs are kept at once if its code traces as it did. If it does not, or a trace cannot tell, they are
played again and compared: the code may have been edited without changing what it does.
"""

import itertools
import json
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit._core.edits import may_be_edited
from jaxbandit._core.fingerprint import checksum
from jaxbandit._engine import behaviour
from jaxbandit._engine.jax_settings import is_set
from jaxbandit._engine.job import Job, Outcome, structure_of
from jaxbandit._storage import manifests
from jaxbandit._storage.folder import SweepFolder
from jaxbandit._storage.settings import describe, differences
from jaxbandit._study.jobs import playing
from jaxbandit._study.labels import as_stored, points_of, spellings
from jaxbandit._study.results import Results
from jaxbandit._study.timeline import Timeline

# After an upgrade, so many rounds of the stored runs are played as a check: a few seconds' worth.
_SAMPLE_ROUNDS = 2**22
# The relative difference that another version or machine may make to a run by rounding alone.
_OTHER_ROUNDING = {"float32": 1e-4, "float64": 1e-9}


def new_manifest(
    jobs: list[Job],
    games: list[Any],
    axes: dict[str, np.ndarray],
    timeline: Timeline,
    **shared: Any,
) -> dict[str, Any]:
    """The manifest of these jobs in an empty folder."""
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
        "dropped": [],
    }


class StoredSweep:
    """A sweep's folder during one call: `match`, `take_up`, `write` each chunk, and `commit`.

    Nothing in the folder changes before the first new chunk is there. So a call that is refused, or
    stopped early, leaves it as it was.
    """

    def __init__(self, path: Path) -> None:
        self._folder = SweepFolder(path)
        self._stored: Any = self._folder.manifest()
        self._entries = self._stored["jobs"] + self._stored["dropped"] if self._stored else []
        self._matched: dict[int, dict[str, Any]] = {}  # The entries whose runs may be kept.
        self._replaced: set[int] = set()  # The ids of those whose runs are to be set aside.
        self.manifest: dict[str, Any] = {}

    def labels(self, name: str, labels: np.ndarray) -> list[Any]:
        """Today's labels of an axis, each spelt as the folder has it."""
        stored = self._stored["axes"].get(name) if self._stored else None
        if isinstance(stored, dict):  # Format 1 kept only the checksum of a long axis.
            first = labels[: stored["shape"][0]]
            first = first.astype(float) if first.dtype.kind == "f" else np.array(first.tolist())
            if stored != describe(first):
                raise self._refusal(f"version 0.1 stored other values of {name}, but not which")
            self._stored["axes"][name] = listed = first.tolist()
            for entry in self._entries:
                entry["point"][name] = listed[entry["point"][name]]
        return as_stored(labels, [e["point"][name] for e in self._entries if name in e["point"]])

    def match(self, manifest: Any, axes: dict[str, np.ndarray], redo: Collection[Any]) -> None:
        """Find each job's stored entry, and make `manifest` one that loses nothing stored."""
        self.manifest, jobs = manifest, manifest["jobs"]
        points = points_of({name: self.labels(name, labels) for name, labels in axes.items()})
        for job, point in zip(jobs, points, strict=True):
            job["point"] = point
        if not self._stored:
            return self.commit()
        for difference in _shared_differences(self._stored, manifest):
            raise self._refusal(difference)
        played, changed = self._folder.played(), {}
        entries = {_key(entry): entry for entry in self._entries}
        for index, job in enumerate(jobs):
            old = entries.pop(_key(job), None)
            # Not a count, or two processes that extend one folder could take the same id.
            job["id"] = int(checksum(job, old and old["id"])[:12], 16)
            if old is None:
                continue
            if self._policy(index) in redo:
                self._replaced |= {old["id"]} & played
            elif not (difference := next(_game_differences(old["game"], job["game"]), "")):
                job["id"], self._matched[index] = old["id"], old
            elif old["id"] in played:
                changed[index] = f"at {job['point']}, {difference}"
        if changed:
            raise self._refusal(changed[min(changed)], changed)
        manifest["dropped"] = list(entries.values())
        manifest["runs"] = max(manifest["runs"], self._stored["runs"])

    def take_up(
        self, jobs: list[Job], results: Results, progress: bool | None, executor: Executor | None
    ) -> None:
        """Add the stored runs to `results`, unless today's code would not give them."""
        matched, now = self._matched, self.manifest["jobs"]
        upgraded = {i for i, old in matched.items() if old["toolchain"] != now[i]["toolchain"]}
        retraced = {i for i, old in matched.items() if old["traces"] != now[i]["traces"]}
        doubtful = retraced | {i for i, old in matched.items() if not all(old["traces"].values())}
        outdated = set()

        def mismatch(index: int) -> None:
            if index not in upgraded:
                edit = _edit(matched[index], now[index])
                raise self._refusal(edit, {index} | retraced - upgraded, " or other code")
            outdated.add(index)

        indices = {old["id"]: index for index, old in matched.items()}
        for job_id, runs, outcome in self._folder.read(indices, self.manifest["runs"]):
            if _fits(outcome, jobs[indices[job_id]]):
                results.add(indices[job_id], runs, outcome)
            else:
                mismatch(indices[job_id])

        in_full, sampled = np.zeros((2, *results.missing.shape), bool)
        for index in doubtful:
            held = np.flatnonzero(~results.missing[index])
            suspect = may_be_edited(jobs[index]) or manifests.rule_has_changed(matched[index])
            if index in upgraded and not suspect:
                count = max(2, _SAMPLE_ROUNDS // (len(doubtful) * jobs[index].game.horizon))
                sampled[index, held[:count]] = True
            else:
                in_full[index, held] = True
        rounding = _OTHER_ROUNDING[self.manifest["settings"]["dtype"]]
        for wanted, where in ((sampled, None), (in_full, executor)):
            with playing(jobs, wanted, progress, where) as outcomes:
                for index, runs, outcome in outcomes:
                    if not results.agrees(index, runs, outcome, rounding * (index in upgraded)):
                        mismatch(index)
        if outdated:
            self._replaced |= {matched[index]["id"] for index in outdated}
            results.missing[list(outdated)] = True
            warnings.warn(
                f"Some stored runs came from another version or machine, and today's code does not "
                f"give them. {len(outdated)} of {len(jobs)} jobs are played again, such as "
                f"{now[min(outdated)]['point']}. Their old runs are kept in {self._folder.aside}",
                stacklevel=3,
            )

    def write(self, index: int, runs: range, outcome: Outcome) -> None:
        self.commit()
        self._folder.write(self.manifest["jobs"][index]["id"], runs, outcome)

    def commit(self) -> None:
        """Make the folder this call's. Replaced runs go first, lest a crash leave them as new."""
        if self._replaced:
            self._folder.set_aside(self._replaced, self._stored)
        if self.manifest is not self._stored and self.manifest != self._stored:
            self._folder.write_manifest(self.manifest)
        self._stored, self._replaced = self.manifest, set()

    def _policy(self, index: int) -> Any:
        names = self.manifest["axes"]["policy"]
        return names[index * len(names) // len(self.manifest["jobs"])]

    def _refusal(self, difference: str, jobs: Collection[int] = (), also: str = "") -> ValueError:
        """If only these jobs differ, playing their policies again is a remedy."""
        names = list(dict.fromkeys(map(self._policy, sorted(jobs))))
        redo = f"pass redo={names} to play those policies again, " if names else ""
        return ValueError(
            f"{self._folder.path} holds a sweep with other settings{also}: {difference}. "
            f"Restore it, {redo}or give out= another folder"
        )


def _key(entry: dict[str, Any]) -> str:
    return json.dumps(entry["point"], sort_keys=True)


def _shared_differences(then: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """In what all the jobs of a folder must share."""
    if ("horizon" in then["settings"]) != ("horizon" in now["settings"]):
        was, wanted = (
            f"a list, {each['axes']['horizon']}"
            if "horizon" in each["settings"]
            else f"one number, {each['jobs'][0]['game']['horizon']}"
            for each in (then, now)
        )
        yield f"horizon was {was}, and is now {wanted} (a list, even of one, can gain horizons)"
    yield from differences(then["settings"], now["settings"], "", code=False)
    if set(then["axes"]) != set(now["axes"]):
        was, wanted = (str(list(each["axes"])[1:]) for each in (then, now))
        yield f"the grid's keys were {was}, and are now {wanted}"


def _game_differences(then: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    records = (sorted([*game["names"], *game["probes"]]) for game in (then, now))
    was, wanted = (", ".join(["the regret", *map(repr, names)]) for names in records)
    if was != wanted:
        yield f"the stored runs hold {was}, but record= now asks for {wanted}"
    yield from differences(then, now, "", code=False)


def _edit(then: dict[str, Any], now: dict[str, Any]) -> str:
    """What the traces and the descriptions can tell of why the runs differ."""
    traces = now["traces"].items()
    parts = [part for part, digest in traces if not digest or digest != then["traces"].get(part)]
    hint = next(differences(then["game"], now["game"], "", code=True), None)
    return (
        f"at {now['point']}, the stored runs are not what the code now gives. The "
        f"{(parts or ['code'])[0]} has changed, or something that it reads or calls"
        f"{f' ({hint})' if hint else ''}"
    )


def _fits(outcome: Outcome, job: Job) -> bool:
    shapes = {name: like.shape for name, like in job.shapes(lockstep=False)[1].records.items()}
    return shapes == {name: values.shape[1:] for name, values in outcome.records.items()}
