"""The role file_mounts: the workdir, local files, buckets and EFS."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ....module_utils._base.errors import MusterError
from ....module_utils._spec.local import check_local_inputs
from ....module_utils._spec.model import ClusterSpec, FileMount, GitWorkdir
from ....module_utils._spec.parse import spec_to_mapping
from ..apply import queue, wait_for_earlier_steps
from ..once import once
from ..role import Launch, NodeRun, Role, Step
from ..sync.git import check_out
from ..sync.local import LocalSource
from ..sync.scan import OWN_IGNORE_FILE, Selection, workdir_ignore_files
from ..sync.send import NodeSource, Source, send
from .common import busy_hint, checked, host_with_the_files

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

WORKDIR = "~/workdir"
SKY_WORKDIR = "~/sky_workdir"
SPEC_KEYS = ("workdir", "file_mounts", "exclude", "follow_links", "outputs", "compat")


class FileMounts(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any]:
        stated = {"file_mounts": {}, **spec_to_mapping(launch.spec)}
        return {
            **{f"file_mounts_{key}": stated.get(key) for key in SPEC_KEYS},
            "file_mounts_region": launch.cluster.region,
            "file_mounts_from_host": host_with_the_files(launch),
        }

    def steps(self, run: NodeRun) -> list[Step]:
        plan = _Plan(run)
        return [*plan.steps_before(), *plan.steps_after()]

    def start(self, run: NodeRun) -> bool:
        plan = _Plan(run)
        queue(run, plan.steps_before())
        changed = False
        for target in _stale_targets(run, plan.digests):
            if source := plan.source(target):
                changed |= send(run, target, source)
        queue(run, plan.steps_after())
        return changed


class _Plan:
    def __init__(self, run: NodeRun) -> None:
        self.run = run
        self.spec = _spec(run)
        self.from_host: str | None = run.variables.get("file_mounts_from_host")
        targets = [WORKDIR] * bool(self.spec.workdir) + [
            mount.target for mount in self.spec.file_mounts if mount.is_local
        ]
        if not self.from_host:
            check_local_inputs(self.spec, ("workdir", "file_mounts"))
        # A folder comes before the targets inside it.
        self._local = {} if self.from_host else {target: self._local_source(target) for target in sorted(targets)}
        self.digests = {target: self._local[target].digest if self._local else None for target in sorted(targets)}

    def source(self, target: str) -> Source | None:
        if not self.from_host:
            return self._local[target]
        source = None if self.from_host == self.run.host else NodeSource(self.run.client_for(self.from_host), target)
        if source and source.manifest():
            return source
        self.run.context.warn(f"{self.run.host} lacks {target}. Launch the cluster from its file to send it again.")
        return None

    def _local_source(self, target: str) -> LocalSource:
        spec = self.spec
        inside = [
            mount.target[len(target) + 1 :] for mount in spec.file_mounts if mount.target.startswith(f"{target}/")
        ]
        selection = Selection("", exclude=spec.exclude, follow_links=spec.follow_links, supplied=inside)
        if mount := next((mount for mount in spec.file_mounts if mount.target == target), None):
            return LocalSource(self.run, replace(selection, source=mount.source), mount.source)
        if isinstance(spec.workdir, GitWorkdir):
            folder = once(self.run.scratch, ["git", repr(spec.workdir)], self._checker_out(spec.workdir))
            # What is committed is wanted, even if .gitignore names it.
            return LocalSource(self.run, replace(selection, source=folder, ignore_files=[OWN_IGNORE_FILE]), "workdir")
        selection = replace(selection, source=str(spec.workdir), ignore_files=workdir_ignore_files(spec.compat))
        return LocalSource(self.run, selection, "workdir")

    def _checker_out(self, git: GitWorkdir) -> Callable[[], str]:
        beside = os.path.join(self.run.base_dir, git.url)
        return lambda: str(check_out(beside if os.path.isdir(beside) else git.url, git.ref, self.run.context))

    def steps_before(self) -> list[Step]:
        """Mounts come first, since a local source may have its target inside one."""
        steps = [Step("sky_workdir", {})] if self.spec.compat == "skypilot" else []
        remote = sorted(
            (mount for mount in self.spec.file_mounts if not mount.is_local), key=lambda mount: mount.target
        )
        buckets = [mount for mount in remote if mount.source.startswith("s3://")]
        if buckets or not all(output.is_local for output in self.spec.outputs):
            steps.append(Step("rclone", {"mounts": any(mount.mode == "mount" for mount in buckets)}))
        copies = [mount for mount in buckets if mount.mode == "copy"]
        # Left unset, as when another role brings this one in, it unmounts nothing.
        if self.run.variables.get("file_mounts_file_mounts") is not None:
            mounts = self._described([mount for mount in remote if mount not in copies])
            steps.append(Step("mounts", {"mounts": mounts, "hints": busy_hint(self.run)}))
        if copies:
            steps.append(Step("bucket_copies", {"copies": self._described(copies)}, "setup" in self.run.force))
        return steps

    def steps_after(self) -> list[Step]:
        settings = {"targets": list(self.digests), "hints": {"digests": self.digests}}
        return [Step("files", settings)] if self.digests else []

    def _described(self, mounts: Sequence[FileMount]) -> list[dict[str, Any]]:
        region = self.run.variables.get("file_mounts_region")
        if not region and any(mount.source.startswith("efs://") for mount in mounts):
            raise MusterError("An efs:// mount needs its AWS region. Use provider aws, or set file_mounts_region.")
        return [
            {"target": mount.target, "source": mount.source, "region": region if "efs://" in mount.source else None}
            for mount in mounts
        ]


def _spec(run: NodeRun) -> ClusterSpec:
    spec = checked(run, {key: run.variables.get(f"file_mounts_{key}") for key in SPEC_KEYS})
    if spec.compat == "skypilot":
        moved = [replace(mount, target=_without_sky_workdir(mount.target)) for mount in spec.file_mounts]
        spec = replace(spec, file_mounts=tuple(moved))
    if spec.workdir and any(mount.target == WORKDIR for mount in spec.file_mounts):
        raise MusterError(f"`workdir` and `file_mounts` both have the target {WORKDIR}. Keep one of them.")
    return spec


def _without_sky_workdir(target: str) -> str:
    return WORKDIR + target.removeprefix(SKY_WORKDIR) if f"{target}/".startswith(f"{SKY_WORKDIR}/") else target


def _stale_targets(run: NodeRun, digests: dict[str, str | None]) -> list[str]:
    while digests:
        reply = run.client.call("files_stale", {"digests": digests, "run": run.run_id})
        if "stale" in reply:
            return list(reply["stale"])
        wait_for_earlier_steps(run)
    return []


ROLE = FileMounts()
