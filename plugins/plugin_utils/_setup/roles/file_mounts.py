"""The role file_mounts: the workdir, local files, buckets and network file systems."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....module_utils._base.errors import MusterError
from ....module_utils._providers.registry import storage_of
from ....module_utils._spec.local import check_local_inputs
from ....module_utils._spec.model import ClusterSpec, FileMount
from ..part import Launch, Part, RoleVariables
from ..steps import Step, Target, pending_steps, queue, wait_for_earlier_steps
from ..sync import copies
from ..sync.local import LocalSource
from ..sync.selections import WORKDIR, local_sources, mounts_of
from ..sync.send import NodeSource, Source, explaining_a_full_disk, send

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

_KEYS = ("workdir", "file_mounts", "exclude", "follow_links", "outputs", "compat")


@dataclass(frozen=True)
class FilesPart(Part):
    # Of the spec, only _KEYS are read.
    spec: ClusterSpec
    base_dir: Path
    region: str | None
    # A node that the files come from, in the place of the control machine.
    from_host: str | None
    # Whether mounts that the spec does not name are unmounted.
    unmounts: bool
    # For a worker, the node whose copy of a bucket it must end up with.
    head: str | None = None

    @classmethod
    def for_launch(cls, launch: Launch, node: Node) -> FilesPart:
        head = None if node.role == "head" else launch.cluster.head.inventory_name
        return cls(launch.spec, launch.base_dir, launch.cluster.region, launch.host_with_the_files, True, head)

    @classmethod
    def from_variables(cls, given: RoleVariables) -> FilesPart:
        """With `file_mounts` left unset, as when another role brings this one in, nothing is unmounted."""
        spec, values = given.checked(given.pick(*_KEYS)), given.values
        unmounts = values.get("file_mounts") is not None
        return cls(spec, given.base_dir, values.get("region"), values.get("from_host"), unmounts)

    def steps(self, target: Target) -> list[Step]:
        return [*self._bucket_steps(target), *_files_steps(self._digests(self._local_sources(target)))]

    def start(self, target: Target) -> bool:
        local, changed = self._local_sources(target), False
        digests = self._digests(local)
        with explaining_a_full_disk():
            # They come first, since a local source may have its destination inside a mount.
            self.start_buckets(target)
            for path in _stale_paths(target, digests):
                if source := local.get(path) or self._source_on_node(target, path):
                    changed |= send(target.client, path, source, target.context)
            queue(target, _files_steps(digests))
        return changed

    def start_buckets(self, target: Target) -> None:
        """Queues the steps for remote sources. A worker gets the head's copy of a bucket, if the head has one."""
        steps, head = self._bucket_steps(target), self.head
        last = steps[-1:]
        will_copy = bool(head and last and last[0].name == "bucket_copies" and pending_steps(target, last))
        if not (head and will_copy) or pending_steps(replace(target, client=target.client_for(head)), last):
            queue(target, steps)
            return
        settings = last[0].settings
        following = replace(last[0], settings={**settings, "hints": {**settings["hints"], "follows": True}})
        queue(target, [*steps[:-1], following])
        if wait_for_earlier_steps(target):
            for copy in settings["copies"]:
                copies.align(target.client_for(head), target.client, copy["target"], target.context)

    def _local_sources(self, target: Target) -> Mapping[str, LocalSource]:
        if self.from_host:
            return {}
        check_local_inputs(self.spec, ("workdir", "file_mounts"))
        return local_sources(self.spec, target.scratch, self.base_dir, target.context)

    def _digests(self, local: Mapping[str, LocalSource]) -> dict[str, str | None]:
        """By path on the node, with a folder before the paths inside it. None where the files come from a node."""
        paths = [WORKDIR] if self.spec.workdir else []
        paths += [mount.target for mount in mounts_of(self.spec) if mount.is_local]
        return {path: local[path].digest if local else None for path in sorted(paths)}

    def _source_on_node(self, target: Target, path: str) -> Source | None:
        if self.from_host and self.from_host != target.host:
            source = NodeSource(target.client_for(self.from_host), path)
            if source.manifest():
                return source
        target.context.warn(f"{target.host} lacks {path}. Launch the cluster from its file to send it again.")
        return None

    def _bucket_steps(self, target: Target) -> list[Step]:
        spec, hints = self.spec, {"even_if_busy": target.even_if_busy}
        steps = [Step("sky_workdir", {})] if spec.compat == "skypilot" else []
        remote = sorted((mount for mount in mounts_of(spec) if not mount.is_local), key=lambda mount: mount.target)
        buckets = [mount for mount in remote if not _is_file_system(mount)]
        if buckets or not all(output.is_local for output in spec.outputs):
            steps.append(Step("rclone", {"mounts": any(mount.mode == "mount" for mount in buckets)}))
        copied = [mount for mount in buckets if mount.mode == "copy"]
        if self.unmounts:
            mounts = self._described([mount for mount in remote if mount not in copied])
            steps.append(Step("mounts", {"mounts": mounts, "hints": hints}))
        if copied:
            settings = {"copies": self._described(copied), "hints": hints}
            steps.append(Step("bucket_copies", settings, "setup" in target.force))
        return steps

    def _described(self, mounts: Sequence[FileMount]) -> list[dict[str, Any]]:
        if not self.region and (lacking := next(filter(_is_file_system, mounts), None)):
            raise MusterError(
                f"The mount {lacking.source} needs its region. Launch in its cloud, or set file_mounts_region."
            )
        return [
            {"target": mount.target, "source": mount.source, "region": self.region if _is_file_system(mount) else None}
            for mount in mounts
        ]


def needs_steps(spec: ClusterSpec) -> bool:
    """Says whether the spec asks more of this role than local files."""
    is_local = all(mount.is_local for mount in spec.file_mounts) and all(output.is_local for output in spec.outputs)
    return spec.compat == "skypilot" or not is_local


def _is_file_system(mount: FileMount) -> bool:
    storage = storage_of(mount.source)
    return bool(storage and storage.is_file_system)


def _files_steps(digests: dict[str, str | None]) -> list[Step]:
    return [Step("files", {"targets": list(digests), "hints": {"digests": digests}})] if digests else []


def _stale_paths(target: Target, digests: dict[str, str | None]) -> list[str]:
    while digests:
        reply = target.client.call("files_stale", {"digests": digests, "run": target.run_id})
        if "stale" in reply:
            return list(reply["stale"])
        wait_for_earlier_steps(target)
    return []
