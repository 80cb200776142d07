"""The folder in which a sweep keeps its manifest and its finished chunks."""

import json
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from jaxbandit._engine.job import Outcome
from jaxbandit._storage import archives, manifests
from jaxbandit._storage.atomic import replacing, sync_folder

_MANIFEST = "sweep.json"
_CHUNK = re.compile(r"job(\d+)-runs(\d+)-(\d+)\.npz")
# What file managers and our own drafts leave in a folder that is otherwise empty.
_LITTER = re.compile(r"\..*|Thumbs\.db|desktop\.ini|Icon\r|__MACOSX|lost\+found", re.IGNORECASE)


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.aside = path, path / f"replaced-{time.time_ns()}"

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
                summed = stored["format_version"] >= 3 or "checksum" in stored
                if summed and stored.pop("checksum") != manifests.checksum(stored):
                    raise ValueError("its checksum does not agree")
                return manifests.migrated(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{file} is damaged; give out= another folder") from error
        raise ValueError(f"{file} was written by a newer jaxbandit, or is damaged")

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        sync_folder(self.path.parent)
        with replacing(self.path / _MANIFEST) as draft:
            summed = manifest | {"checksum": manifests.checksum(manifest)}
            draft.write_text(json.dumps(summed), encoding="utf-8")

    def write(self, job: int, runs: range, outcome: Outcome) -> None:
        arrays = {
            f"{part}/{name}": values
            for part, named in outcome._asdict().items()
            for name, values in named.items()
        }
        archives.write(self.path / f"job{job}-runs{runs.start}-{runs.stop}.npz", arrays)

    def played(self) -> set[int]:
        """The jobs that have a chunk."""
        return {job for _, job, _ in self._chunks()}

    def read(self, jobs: Collection[int], most: int) -> Iterator[tuple[int, range, Outcome]]:
        """These jobs' chunks among the first `most` runs. A damaged one counts as missing."""
        for path, job, runs in self._chunks():
            if job not in jobs or runs.stop > most:
                continue
            parts: dict[str, dict[str, Any]] = {part: {} for part in Outcome._fields}
            try:
                for key, values in archives.read(path).items():
                    part, name = key.split("/", 1)
                    parts[part][name] = values
            except (KeyError, ValueError):
                continue
            yield job, runs, Outcome(**parts)

    def set_aside(self, jobs: Collection[int], manifest: dict[str, Any]) -> None:
        """Move these jobs' chunks to the folder `aside`, with the manifest that describes them."""
        SweepFolder(self.aside).write_manifest(manifest)
        for path, job, _ in self._chunks():
            if job in jobs:
                path.rename(self.aside / path.name)
        sync_folder(self.aside)
        sync_folder(self.path)

    def _chunks(self) -> Iterator[tuple[Path, int, range]]:
        for path in sorted(self.path.glob("*.npz")):
            if match := _CHUNK.fullmatch(path.name):
                job, first, stop = map(int, match.groups())
                yield path, job, range(first, stop)
