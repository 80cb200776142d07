import re
import shlex

import pandas as pd
import pytest

from helpers import ROOT, needs_data
from jaxbandit._cli import main

pytestmark = pytest.mark.slow
PAGES = sorted(
    page for folder in (".", "docs", "notebooks") for page in ROOT.glob(f"{folder}/*.md")
)


def run_examples(text):
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": __name__})


# A page takes long, so any free worker may take the next.
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.xdist_group(page.stem)) for page in PAGES],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_pages_links_lead_somewhere_and_its_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().replace("`", ""), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    monkeypatch.chdir(tmp_path)
    run_examples(text)


@needs_data
@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_a_pages_commands_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    text = (ROOT / page).read_text()
    monkeypatch.chdir(tmp_path)
    if page == "README.md":
        trial = {"treatment": ["a", "b"] * 6, "yield": range(12), "year": sorted([1, 2, 3] * 4)}
        pd.DataFrame(trial).to_csv("trial.csv", index=False)
    else:
        run_examples(text)
    for block, shown in re.findall(r"```sh\n(.*?)```(?:\n\n[^`#]*```text\n(.*?)```)?", text, re.S):
        for program, *arguments in (
            shlex.split(line, comments=True) for line in block.splitlines()
        ):
            if program == "python":
                exec(arguments[1], {})
            elif program == "jaxbandit":
                main(arguments + ["--runs", "2"] * (arguments[0] == "trial" and not shown))
                printed = capsys.readouterr().out
                assert "chance best" in printed
                # In float32, another machine may rehearse a run differently.
                ignored = r"[\s\d]" if "rehearsal" in shown else r"\s"
                assert re.sub(ignored, "", shown) in re.sub(ignored, "", printed)
