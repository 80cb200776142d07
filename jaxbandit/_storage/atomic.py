"""Replacing a file in one step."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path

DRAFT_SUFFIX = ".draft"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the writing succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
