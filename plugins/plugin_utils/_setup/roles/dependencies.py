"""The role dependencies: the node's Python environment, then `setup`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....module_utils._base.context import Context
from ....module_utils._base.waiting import waiting_for
from ....module_utils._spec.local import check_local_inputs
from ....module_utils._spec.model import ClusterSpec
from .. import versions, wheels
from ..client import NotInstalled
from ..once import key_of, once
from ..part import Launch, Part, RoleVariables
from ..requirements import Requirements
from ..steps import Step, Target, queue, wait_for_earlier_steps
from ..sync.local import LocalSource
from ..sync.scan import Selection
from ..sync.selections import local_targets
from ..sync.send import send

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

SENT_UV = "~/.muster/node/python/uv"
SENT_WHEELS = "~/.muster/node/python/wheels"
PROBE_TIMEOUT = 1200


@dataclass(frozen=True)
class DependenciesPart(Part):
    # Of the spec, only `python`, `pip`, `requirements` and `setup_inputs` are read.
    spec: ClusterSpec
    ray_version: str | None
    scripts: Sequence[str]
    # The versions that the cluster's first nodes chose.
    recorded: Mapping[str, Any] = field(default_factory=dict)
    # A node whose requirements and inputs count in the place of the control machine's files.
    from_host: str | None = None
    # Another role brought this one in with no variables, which must not undo what an earlier use asked for.
    keeps_applied: bool = False

    @classmethod
    def for_launch(cls, launch: Launch, node: Node) -> DependenciesPart:
        spec, group = launch.spec, launch.spec.group(node.group)
        scripts = [script for script in (spec.setup, group.setup) if script]
        return cls(spec, group.ray.version, scripts, launch.recorded, launch.host_with_the_files)

    @classmethod
    def from_variables(cls, given: RoleVariables) -> DependenciesPart:
        keys = given.pick("python", "pip", "requirements", "setup_inputs")
        spec = given.checked({**keys, "ray": {"version": given.values.get("ray_version")}})
        texts = given.values.get("setup") or []
        scripts = [given.checked({"setup": text}).setup for text in (texts if isinstance(texts, list) else [texts])]
        return cls(
            spec,
            spec.ray.version,
            list(filter(None, scripts)),
            recorded=given.values.get("recorded") or {},
            from_host=given.values.get("from_host"),
            keeps_applied=all(value is None for value in given.values.values()),
        )

    def steps(self, target: Target) -> list[Step]:
        packages, setup = self._settings(target)
        packages["hints"] = {
            "even_if_busy": target.even_if_busy,
            "has_setup": bool(setup["scripts"]),
            "recorded": self.recorded,
            "user_home": str(Path.home()),
            "uv": {"version": versions.UV_VERSION, "wheels": versions.UV_WHEELS},
            "ray": {
                "version": versions.RAY_VERSION,
                "oldest_python": versions.RAY_PYTHONS[0],
                "pythons": ">={},<{}.99".format(*versions.RAY_PYTHONS),
                "fallback_python": versions.FALLBACK_PYTHON,
            },
        }
        forced = "setup" in target.force and bool(setup["scripts"])
        return [Step("packages", packages), Step("setup", setup, forced), Step("versions", packages)]

    def start(self, target: Target) -> bool:
        steps = _hinted(
            self.steps(target), public_index=once(target.scratch, "index", lambda: wheels.public_index(target.context))
        )
        reach = _ask(target, "packages_reach", steps)
        if (reach["uv"] or not reach["index"]) and reach["unsettled"]:
            if not wait_for_earlier_steps(target):
                return False
            reach = _ask(target, "packages_reach", _hinted(steps, settle=True))
        if not reach["index"]:
            steps = _supply(target, _hinted(steps, offline=True), reach["uv"])
        elif reach["uv"]:
            _send_folder(target, SENT_UV, wheels.fetch_uv(reach["uv"], target.context))
        queue(target, steps)
        return False

    def _settings(self, target: Target) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the settings of the steps `packages` and `setup`."""
        spec = self.spec
        packages, setup = {"python": spec.python, "ray_version": self.ray_version}, {"scripts": list(self.scripts)}
        if self.keeps_applied:
            before = _applied(target, target.host)
            packages, setup = before["packages"] or packages, before["setup"] or setup
            return {**asdict(Requirements()), **packages}, {"inputs": None, **setup}
        source = self.from_host if spec.requirements or spec.setup_inputs else None
        before = once(target.scratch, ["applied", source], lambda: _applied(target, source)) if source else {}
        if before.get("packages"):
            lines = {key: before["packages"][key] for key in ("requirements", "constraints")}
            return {**packages, **lines}, {**setup, "inputs": (before["setup"] or {}).get("inputs")}
        check_local_inputs(spec, ("requirements", "setup_inputs"))
        inputs = digest_inputs(spec.setup_inputs, local_targets(spec), target.scratch, target.context)
        return {**packages, **asdict(_requirements(spec))}, {**setup, "inputs": inputs}


def _applied(target: Target, host: str) -> dict[str, Any]:
    try:
        return (target.client if host == target.host else target.client_for(host)).call("packages_applied")
    except NotInstalled:
        return {"packages": None, "setup": None}


def _requirements(spec: ClusterSpec) -> Requirements:
    found = Requirements(list(spec.pip))
    if spec.requirements:
        found.add_file(Path(spec.requirements))
    return found


def digest_inputs(paths: Sequence[str], targets: Sequence[str], scratch: Path, context: Context) -> str | None:
    """Returns a digest of the files' contents alone: another checkout has other paths, and may have other modes."""
    selections = [Selection(path, exclude=["__pycache__", ".git"], targets=targets) for path in paths]
    manifests = [LocalSource(selection, scratch, context).manifest() for selection in selections]
    contents = [{path: signature.rpartition(":")[2] for path, signature in manifest.items()} for manifest in manifests]
    return key_of(contents) if contents else None


def _hinted(steps: list[Step], **hints: object) -> list[Step]:
    return [
        replace(step, settings={**step.settings, "hints": {**step.settings.get("hints", {}), **hints}})
        for step in steps
    ]


def _ask(target: Target, verb: str, steps: list[Step]) -> dict[str, Any]:
    with waiting_for(f"{target.host} to finish booting and look at its package index", target.context):
        return target.client.call(verb, {"settings": dict(steps[0].settings)}, PROBE_TIMEOUT)


def _supply(target: Target, steps: list[Step], uv: dict[str, str] | None) -> list[Step]:
    """Send a node with no route to an index all that it will install. Returns the steps still to be queued."""
    needed = _ask(target, "packages_needed", steps)
    if needed["needs"] == "setup":
        queue(target, steps[:2])
        steps = steps[2:]
        if not wait_for_earlier_steps(target):
            return []
        needed = _ask(target, "packages_needed", steps)
    if uv and (needed["needs"] == "uv" or needed.get("requirements")):
        _send_folder(target, SENT_UV, wheels.fetch_uv(uv, target.context))
        needed = _ask(target, "packages_needed", steps) if needed["needs"] else needed
    if needed.get("requirements"):
        target.context.progress(f"{target.host} reaches no package index, so it is sent its wheels")
        folder = wheels.fetch(needed["requirements"], needed["constraints"], needed["interpreter"], target.context)
        _send_folder(target, SENT_WHEELS, folder)
    return steps


def _send_folder(target: Target, destination: str, folder: Path) -> None:
    send(
        target.client, destination, LocalSource(Selection(str(folder)), target.scratch, target.context), target.context
    )
