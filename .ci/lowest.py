"""Print the lower bounds of pyproject.toml as exact versions, for pip's --constraint."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
print(*(requirement.replace(">=", "==") for requirement in project["dependencies"]), sep="\n")
