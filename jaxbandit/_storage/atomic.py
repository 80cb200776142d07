"""Replacing a file in one step, so that a crash or a power cut leaves the old one or the new."""

import contextlib
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the writing succeeds."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: its folder does not exist")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        yield draft
        _sync(draft, os.O_RDWR)  # Or the new name could reach the disk before the content does.
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Put its list of names on the disk, except on Windows and other systems that offer no way."""
    with contextlib.suppress(OSError):
        _sync(path, os.O_RDONLY)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
            import fcntl

            with contextlib.suppress(OSError):  # Network drives refuse it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)
