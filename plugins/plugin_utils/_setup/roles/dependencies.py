"""The role dependencies: the node's Python environment, then `setup`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....module_utils._base.context import Context
from ....module_utils._base.waiting import waiting_for
from ....module_utils._spec.local import check_local_inputs
from ....module_utils._spec.model import ClusterSpec
from .. import versions, wheels
from ..apply import queue, wait_for_earlier_steps
from ..client import NotInstalled
from ..once import key_of, once
from ..requirements import Requirements
from ..role import Launch, NodeRun, Role, Step
from ..sync.local import LocalSource
from ..sync.scan import Selection
from ..sync.selections import local_targets
from ..sync.send import send
from .common import busy_hint, checked, host_with_the_files

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

SPEC_KEYS = ("python", "pip", "requirements", "setup_inputs")
SENT_UV = "~/.muster/node/python/uv"
SENT_WHEELS = "~/.muster/node/python/wheels"
PROBE_PATIENCE = 1200


class Dependencies(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any]:
        spec, group = launch.spec, launch.spec.group(node.group)
        return {
            "dependencies_python": spec.python,
            "dependencies_pip": list(spec.pip),
            "dependencies_requirements": spec.requirements,
            "dependencies_ray_version": group.ray.version,
            "dependencies_setup": [script for script in (spec.setup, group.setup) if script],
            "dependencies_setup_inputs": list(spec.setup_inputs),
            "output_targets": local_targets(spec),
            "dependencies_recorded": dict(launch.recorded),
            "dependencies_from_host": host_with_the_files(launch),
        }

    def steps(self, run: NodeRun) -> list[Step]:
        packages, setup = _settings(run)
        packages["hints"] = {
            **busy_hint(run),
            "has_setup": bool(setup["scripts"]),
            "recorded": run.variables.get("dependencies_recorded") or {},
            "user_home": str(Path.home()),
            "uv": {"version": versions.UV_VERSION, "wheels": versions.UV_WHEELS},
            "ray": {
                "version": versions.RAY_VERSION,
                "oldest_python": versions.RAY_PYTHONS[0],
                "pythons": ">={},<{}.99".format(*versions.RAY_PYTHONS),
                "fallback_python": versions.FALLBACK_PYTHON,
            },
        }
        forced = "setup" in run.force and bool(setup["scripts"])
        return [Step("packages", packages), Step("setup", setup, forced), Step("versions", packages)]

    def start(self, run: NodeRun) -> bool:
        steps = _hinted(
            self.steps(run), public_index=once(run.scratch, "index", lambda: wheels.public_index(run.context))
        )
        reach = _ask(run, "packages_reach", steps)
        if (reach["uv"] or not reach["index"]) and reach["unsettled"]:
            if not wait_for_earlier_steps(run):
                return False
            reach = _ask(run, "packages_reach", _hinted(steps, settle=True))
        if not reach["index"]:
            steps = _supply(run, _hinted(steps, offline=True), reach["uv"])
        elif reach["uv"]:
            _send_folder(run, SENT_UV, wheels.fetch_uv(reach["uv"], run.context))
        queue(run, steps)
        return False


def _settings(run: NodeRun) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the steps `packages` and `setup`."""
    given = run.variables
    keys = {key: given.get(f"dependencies_{key}") for key in SPEC_KEYS}
    spec = checked(run, {**keys, "ray": {"version": given.get("dependencies_ray_version")}})
    scripts = given.get("dependencies_setup") or []
    scripts = [checked(run, {"setup": text}).setup for text in (scripts if isinstance(scripts, list) else [scripts])]
    packages = {"python": spec.python, "ray_version": spec.ray.version}
    setup = {"scripts": list(filter(None, scripts))}
    if all(value is None for value in given.values()):
        # Another role brought this one in, and must not undo what an earlier use of it asked for.
        before = _applied(run, run.host)
        packages, setup = before["packages"] or packages, before["setup"] or setup
        return {**asdict(Requirements()), **packages}, {"inputs": None, **setup}
    source = given.get("dependencies_from_host") if spec.requirements or spec.setup_inputs else None
    before = once(run.scratch, ["applied", source], lambda: _applied(run, source)) if source else {}
    if before.get("packages"):
        lines = {key: before["packages"][key] for key in ("requirements", "constraints")}
        return {**packages, **lines}, {**setup, "inputs": (before["setup"] or {}).get("inputs")}
    check_local_inputs(spec, ("requirements", "setup_inputs"))
    inputs = digest_inputs(spec.setup_inputs, given.get("output_targets", ()), run.scratch, run.context)
    return {**packages, **asdict(_requirements(spec))}, {**setup, "inputs": inputs}


def _applied(run: NodeRun, host: str) -> dict[str, Any]:
    try:
        return (run.client if host == run.host else run.client_for(host)).call("packages_applied")
    except NotInstalled:
        return {"packages": None, "setup": None}


def _requirements(spec: ClusterSpec) -> Requirements:
    found = Requirements(list(spec.pip))
    if spec.requirements:
        found.add_file(Path(spec.requirements))
    return found


def digest_inputs(paths: Sequence[str], targets: Sequence[str], scratch: Path, context: Context) -> str | None:
    """Of contents alone: another checkout of the project has other paths, and may have other modes."""
    selections = [Selection(path, exclude=["__pycache__", ".git"], targets=targets) for path in paths]
    manifests = [LocalSource(selection, scratch, context).manifest() for selection in selections]
    contents = [{path: signature.rpartition(":")[2] for path, signature in manifest.items()} for manifest in manifests]
    return key_of(contents) if contents else None


def _hinted(steps: list[Step], **hints: object) -> list[Step]:
    return [
        replace(step, settings={**step.settings, "hints": {**step.settings.get("hints", {}), **hints}})
        for step in steps
    ]


def _ask(run: NodeRun, verb: str, steps: list[Step]) -> dict[str, Any]:
    with waiting_for(f"{run.host} to finish booting and look at its package index", run.context):
        return run.client.call(verb, {"settings": dict(steps[0].settings)}, PROBE_PATIENCE)


def _supply(run: NodeRun, steps: list[Step], uv: dict[str, str] | None) -> list[Step]:
    """Send a node with no route to an index all that it will install. Returns the steps still to be queued."""
    needed = _ask(run, "packages_needed", steps)
    if needed["needs"] == "setup":
        queue(run, steps[:2])
        steps = steps[2:]
        if not wait_for_earlier_steps(run):
            return []
        needed = _ask(run, "packages_needed", steps)
    if uv and (needed["needs"] == "uv" or needed.get("requirements")):
        _send_folder(run, SENT_UV, wheels.fetch_uv(uv, run.context))
        needed = _ask(run, "packages_needed", steps) if needed["needs"] else needed
    if needed.get("requirements"):
        run.context.progress(f"{run.host} reaches no package index, so it is sent its wheels")
        folder = wheels.fetch(needed["requirements"], needed["constraints"], needed["interpreter"], run.context)
        _send_folder(run, SENT_WHEELS, folder)
    return steps


def _send_folder(run: NodeRun, target: str, folder: Path) -> None:
    send(run.client, target, LocalSource(Selection(str(folder)), run.scratch, run.context), run.context)


ROLE = Dependencies()
