"""Turns the environment of a node, or of its Ray, into that of one job. It runs where the job does.

A recipe travels through the queue and through Ray, so it holds no secret's value. It has:

submission  the job's folder on each node, if a controller made one
head_folder the head's node folder
env         the variables to set
secrets     the names of the job's secrets; `own` are those that differ from the cluster's
unset       the names that the cluster has or had, and the job has not
"""

from __future__ import annotations

import base64
import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

RECIPE = "MUSTER_JOB_RECIPE"
# The folder of the sitecustomize that each of a job's Python processes loads.
SITE = "code/current/skylet/jobs/programs/site"


def encode(recipe: Mapping[str, Any]) -> str:
    """Ray would expand each `$` in a plain value."""
    return base64.b64encode(zlib.compress(json.dumps(recipe).encode())).decode()


def decode(text: str) -> dict[str, Any]:
    return dict(json.loads(zlib.decompress(base64.b64decode(text))))


def changes(recipe: Mapping[str, Any], node_folder: str) -> dict[str, str | None]:
    """None removes a variable."""
    folder = f"{node_folder}/submissions/{recipe['submission']}"
    stored = _read(f"{folder}/submission.json") if recipe["submission"] else {}
    defaults = stored.get("defaults", {})
    found: dict[str, str | None] = {name: defaults.get(name) for name in recipe["unset"] if name != "PATH"}
    if stored:
        # The nodes of a local cluster share one disk, and Ray has them all import from the head's workdir.
        folders = dict.fromkeys([node_folder, recipe["head_folder"]])
        modules = "\n".join(f"{each}/submissions/{recipe['submission']}/modules" for each in folders)
        found.update(stored["secrets"], PATH=stored["full_path"], MUSTER_JOB_MODULES=modules)
    else:
        # A job without a submission, or a detached actor that starts again after its job has ended.
        shared = _read(f"{node_folder}/secrets.json")
        found.update({name: None if name in recipe["own"] else shared.get(name) for name in recipe["secrets"]})
        found.update({} if recipe["submission"] else shared)
    return {**found, **recipe["env"]}


def applied(environ: Mapping[str, str], wanted: Mapping[str, str | None]) -> dict[str, str]:
    result = {name: value for name, value in {**environ, **wanted}.items() if value is not None}
    site = os.path.join(environ["MUSTER_NODE_DIR"], SITE)
    others = [entry for entry in result.get("PYTHONPATH", "").split(":") if entry != site]
    return {**result, "PYTHONPATH": ":".join([site, *others]) if any(others) else site, "MUSTER_JOB_SITE": site}


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}
