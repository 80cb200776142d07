"""The manifest of a sweep's folder, and the migration of older ones.

format_version
settings    seed, every, dtype and generator, which all jobs share; and horizon, if it is an axis
runs        the most that were asked for
axes        the labels of the policies, and of each key of the grid, in the latest call
label_types the NumPy type of each axis
attrs       the rest of what results say of themselves
jobs        those of the latest call, in row-major order over the axes, each with
    id          its chunks are named by this
    point       its label on each axis, spelt as when that label was first played
    game        the settings of its policy, environment and records
    traces      digests of what their code computed, where a trace can tell
    toolchain   a digest of jaxbandit, its libraries and the backend
    rules       how many of `RULE_CHANGES` had been made
dropped     the jobs that only earlier calls asked for, in the same form
checksum    of all the above, as `checksum` computes it
"""

import hashlib
import itertools
import json
from typing import Any

FORMAT_VERSION = 3
DEFAULT_GENERATOR = "threefry2x32"

# Add an entry in each release that changes how some classes play, if only on rare inputs. All
# stored runs of those classes are then checked, where otherwise a sample is.
RULE_CHANGES = [
    {"AutoBandit", "BetaThompson", "Exp3", "Scripted", "Thompson", "TsallisINF"},
    {"AutoBandit", "BetaThompson", "DirichletThompson"},
]


def checksum(manifest: dict[str, Any]) -> str:
    """It leaves out the digests of code. If one is damaged, runs are only checked once more."""
    jobs = [
        {n: job[n] for n in job if n not in ("traces", "toolchain")} for job in manifest["jobs"]
    ]
    covered = manifest | {"jobs": jobs, "checksum": None}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format_version"] == 1:
        settings = {name: manifest[name] for name in ("seed", "every", "dtype")}
        unknown: dict[str, Any] = {"traces": {}, "toolchain": None, "rules": 0}
        manifest = manifest | {
            "settings": settings | {"generator": DEFAULT_GENERATOR},
            "label_types": {},
            "attrs": {"jaxbandit_version": "0.1.0"},
            "jobs": [{"id": i, "game": g, **unknown} for i, g in enumerate(manifest["games"])],
        }
    if manifest["format_version"] < 3:
        axes = manifest["axes"]
        points = (dict(zip(axes, each, strict=True)) for each in itertools.product(*labels(axes)))
        jobs = [job | {"point": p} for job, p in zip(manifest["jobs"], points, strict=True)]
        manifest = manifest | {"jobs": jobs, "dropped": []}
    return manifest


def labels(axes: dict[str, Any]) -> list[Any]:
    """Of more than 64 labels, format 1 kept only a checksum. Their places stand in for them."""
    return [range(each["shape"][0]) if isinstance(each, dict) else each for each in axes.values()]


def rule_has_changed(job: dict[str, Any]) -> bool:
    described = json.dumps(job["game"])
    changed = set().union(*RULE_CHANGES[job["rules"] :])
    return any(f'"class": "{name}"' in described for name in changed)
