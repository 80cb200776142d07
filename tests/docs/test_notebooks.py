import os

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import ROOT

pytestmark = pytest.mark.slow
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
ON_REAL_DATA = "agriculture", "pricing"


def figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


# Each has a process of its own, so any free worker may take the next.
@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=pytest.mark.xdist_group(path.name)) for path in NOTEBOOKS],
    ids=lambda path: path.stem,
)
def test_a_notebook_draws_its_stored_figures_at_a_small_size(path):
    notebook = nbformat.read(path, as_version=4)
    if path.stem in ON_REAL_DATA and not os.environ.get("JAXBANDIT_DATA"):
        pytest.skip("set JAXBANDIT_DATA to a folder of the real files")
    stored = figures(notebook)
    (sizes,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    sizes.source = "HORIZON, RUNS = 40, 8"
    NotebookClient(notebook, timeout=300).execute()
    assert figures(notebook) == stored > 0
