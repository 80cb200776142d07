"""The progress bar."""

import sys
from typing import Any


def progress_bar(total: int, unit: str, shown: bool | None) -> Any:
    """By default it shows in terminals and notebooks, as text that needs no widgets."""
    from tqdm import tqdm

    if shown is None:
        shown = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(total=total, unit=unit, disable=not shown, leave=False)
