"""The folder in which a sweep keeps its manifest and its finished chunks."""

import json
import re
import time
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit._engine.job import Outcome
from jaxbandit._storage import manifests
from jaxbandit._storage.atomic import replacing

_MANIFEST = "sweep.json"
_CHUNK = re.compile(r"job(\d+)-runs(\d+)-(\d+)\.npz")
_LITTER = re.compile(r"\..*|Thumbs\.db|desktop\.ini|Icon\r|__MACOSX|lost\+found", re.IGNORECASE)


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any] | None:
        """In the current format, or None for a folder that is new or as good as empty."""
        file = self.path / _MANIFEST
        if not file.exists():
            entries = self.path.iterdir() if self.path.exists() else ()
            if not all(_LITTER.fullmatch(entry.name) for entry in entries):
                raise ValueError(f"{self.path} holds files but no {_MANIFEST}, so it is no sweep's")
            return None
        try:
            stored = json.loads(file.read_text(encoding="utf-8"))
            if stored["format_version"] <= manifests.FORMAT_VERSION:
                return manifests.migrated(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{file} is damaged; give out= another folder") from error
        raise ValueError(f"{self.path} was written by a newer jaxbandit")

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with replacing(self.path / _MANIFEST) as draft:
            draft.write_text(json.dumps(manifest), encoding="utf-8")

    def write(self, job: int, runs: range, outcome: Outcome) -> None:
        arrays = {
            f"{part}/{name}": values
            for part, named in outcome._asdict().items()
            for name, values in named.items()
        }
        with (
            replacing(self.path / f"job{job}-runs{runs.start}-{runs.stop}.npz") as draft,
            draft.open("wb") as file,
        ):
            np.savez(file, **arrays)

    def read(self) -> Iterator[tuple[int, range, Outcome]]:
        """Every chunk that is whole. The zip format's checksums show which are not."""
        for path, job, runs in self._chunks():
            parts: dict[str, dict[str, Any]] = {part: {} for part in Outcome._fields}
            try:
                with path.open("rb") as file, np.load(file) as arrays:
                    for key, values in arrays.items():
                        part, name = key.split("/", 1)
                        parts[part][name] = values
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                continue
            yield job, runs, Outcome(**parts)

    def set_aside(self, jobs: Collection[int]) -> Path:
        """Move these jobs' chunks to a folder of their own, which `load` can read."""
        aside = self.path / f"replaced-{time.time_ns()}"
        aside.mkdir()
        (aside / _MANIFEST).write_bytes((self.path / _MANIFEST).read_bytes())
        for path, job, _ in self._chunks():
            if job in jobs:
                path.rename(aside / path.name)
        return aside

    def _chunks(self) -> Iterator[tuple[Path, int, range]]:
        for path in sorted(self.path.iterdir()):
            if match := _CHUNK.fullmatch(path.name):
                job, first, stop = map(int, match.groups())
                yield path, job, range(first, stop)
