"""The folder in which a sweep keeps its settings and its finished chunks."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit._engine.job import Outcome
from jaxbandit._storage.atomic import DRAFT_SUFFIX, replacing

FORMAT_VERSION = 1
_MANIFEST = "sweep.json"
_CHUNK = re.compile(r"job(\d+)-runs(\d+)-(\d+)\.npz")


class SweepFolder:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        """Start a folder, or reopen one that was started with the same settings."""
        self._path, manifest = path, path / _MANIFEST
        text = json.dumps({"format_version": FORMAT_VERSION, **settings}, indent=1)
        path.mkdir(parents=True, exist_ok=True)
        if manifest.exists():
            _check_same(manifest, json.loads(text))
        elif any(entry.suffix != DRAFT_SUFFIX for entry in path.iterdir()):
            raise ValueError(f"{path} holds files but no {_MANIFEST}; give out= an empty folder")
        else:
            with replacing(manifest) as draft:
                draft.write_text(text)

    def write(self, job: int, runs: range, outcome: Outcome) -> None:
        arrays = {
            f"{part}/{name}": values
            for part, named in outcome._asdict().items()
            for name, values in named.items()
        }
        with (
            replacing(self._path / f"job{job}-runs{runs.start}-{runs.stop}.npz") as draft,
            draft.open("wb") as file,
        ):
            np.savez(file, **arrays)

    def read(self) -> Iterator[tuple[int, range, Outcome]]:
        """Every chunk that is whole. The zip format's checksums show which are not."""
        for path in sorted(self._path.iterdir()):
            if not (match := _CHUNK.fullmatch(path.name)):
                continue
            parts: dict[str, dict[str, Any]] = {part: {} for part in Outcome._fields}
            try:
                with path.open("rb") as file, np.load(file) as arrays:
                    for key, values in arrays.items():
                        part, name = key.split("/", 1)
                        parts[part][name] = values
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                continue
            job, first, stop = map(int, match.groups())
            yield job, range(first, stop), Outcome(**parts)


def _check_same(manifest: Path, settings: dict[str, Any]) -> None:
    try:
        stored = json.loads(manifest.read_text())
    except ValueError as error:
        raise ValueError(f"{manifest} is damaged; give out= another folder") from error
    if stored.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError(f"{manifest.parent} was written by a newer jaxbandit")
    if difference := next(_differences(stored, settings, "settings"), None):
        raise ValueError(
            f"{manifest.parent} holds a sweep with other settings: {difference}. "
            "Restore them, or give out= another folder"
        )


def _differences(stored: Any, wanted: Any, where: str) -> Iterator[str]:
    if isinstance(stored, list) and isinstance(wanted, list) and len(stored) == len(wanted):
        stored, wanted = dict(enumerate(stored)), dict(enumerate(wanted))
    if isinstance(stored, dict) and isinstance(wanted, dict) and list(stored) == list(wanted):
        for name in stored:
            yield from _differences(stored[name], wanted[name], f"{where}.{name}")
    elif json.dumps(stored) != json.dumps(wanted):
        yield f"{where} was {stored!s:.200}, and is now {wanted!s:.200}"
