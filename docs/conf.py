"""The site that `make docs` builds. Its source is the root of the repository."""

import re
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx

import jaxbandit

SIDEBAR = {
    "Start here": "docs/tutorial docs/choosing docs/figures notebooks/README",
    "Policies and problems": "docs/policies docs/tail-risk docs/clicks-and-counts docs/forgetting "
    "docs/best-arm docs/action-sets docs/environments docs/supervised",
    "Simulation": "docs/simulating docs/gradients docs/extending docs/protocol",
    "Real experiments": "docs/command-line docs/trials docs/live-data docs/logs",
    "Evidence": "docs/mathematics docs/reproductions docs/gauntlet docs/performance docs/peers",
    "Reference": "docs/api CHANGELOG CONTRIBUTING",
}
SUBPAGES = {"notebooks/README": "*", "docs/api": "reference/*"}

project, release = "jaxbandit", jaxbandit.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/**", "notebooks/*"]
exclude_patterns = ["**/.ipynb_checkpoints"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # The tests run the notebooks.

default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_attr_annotations = False

html_theme, html_title = "furo", project
html_math_renderer = "mathml"  # Browsers typeset it themselves, so the site works offline.
html_static_path = html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """The pages themselves stay plain Markdown, which reads well in the repository too."""
    trees = SIDEBAR if page == root_doc else {"": SUBPAGES[page]} if page in SUBPAGES else {}
    for caption, pages in trees.items():
        options = [":hidden:", ":glob:", *[f":caption: {caption}"] * bool(caption)]
        source[0] += "\n".join(["\n```{toctree}", *options, *pages.split(), "```\n"])


def skip_fields(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """A class's own docstring describes its fields."""
    return (member.__doc__ or "").startswith("Alias for field") or None


def write_formula(writer: Any, node: nodes.Element) -> None:
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    # In MathML these bars would stretch to the height of the whole formula.
    tex = re.sub(r"\\[lr]vert", "|", re.sub(r"\\[lr]Vert", r"\\|", node.astext()))
    spaced = r'<mo lspace="0.17em" rspace="0.17em">\1</mo>'
    writer.body.append(re.sub("<mi>(log|exp)</mi>", spaced, convert(tex, display=display)))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-skip-member", skip_fields)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
