"""What `help()` and the site's reference show of each public name."""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxbandit as jb
from helpers import ROOT, needs_data

# Users meet these as what a function returns, whose example shows them.
RETURNED = {
    "Evaluation",
    "Fit",
    "Rehearsal",
    "Trajectory",
    "Tuned",
    "estimators.Estimate",
    "experiments.Experiment",
    "experiments.Reproduction",
    "theory.BayesOptimum",
}


def public(module, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value, f"{name}.")
        elif callable(value) and not (prefix and getattr(jb, name, None) is value):
            yield prefix + name, value


def examples(name, value):
    """Each runs in an empty namespace, as it would when pasted."""
    return [each for each in doctest.DocTestFinder().find(value, name, globs={}) if each.examples]


def reads_real_data(name, value):
    source = "".join(line.source for each in examples(name, value) for line in each.examples)
    return re.search(r"datasets\.(?!synthetic)|envs\.(mushroom|king_county)", source)


PUBLIC = dict(public(jb))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_each_argument_and_has_an_example(name):
    value = PUBLIC[name]
    text = inspect.cleandoc(value.__doc__ or "")
    assert text
    listed = {
        each.strip("* ")
        for names in re.findall(r"^    (\*{0,2}\w+(?:, \w+)*):", text, re.M)
        for each in names.split(",")
    }
    parameters = {each for each in inspect.signature(value).parameters if each[0] != "_"}
    assert parameters - listed == set()
    assert name in RETURNED or "\nExamples:\n" in text
    if inspect.isclass(value) and issubclass(value, jb.Policy) and not inspect.isabstract(value):
        assert "\nReferences:\n" in text


def test_the_sites_reference_has_every_public_name():
    pages = (ROOT / "docs" / "reference").glob("*.rst")
    entries = re.findall(r"auto\w+:: (?:jaxbandit\.)?(\w+)", "".join(map(Path.read_text, pages)))
    assert set(jb.__all__) - set(entries) == {"__version__", "Env", "Round"}  # Those are in `envs`.


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_data] if reads_real_data(name, value) else [])
        for name, value in PUBLIC.items()
        if examples(name, value)
    ],
)
def test_the_examples_of_a_public_name_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for each in examples(name, PUBLIC[name]):
        runner.run(each, out=report.append)
    plt.close("all")
    assert not runner.failures, "".join(report)
