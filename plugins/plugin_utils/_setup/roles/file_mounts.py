"""The role file_mounts: the workdir, local files, buckets and EFS."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ....module_utils._base.errors import MusterError
from ....module_utils._spec.local import check_local_inputs
from ....module_utils._spec.model import ClusterSpec, FileMount
from ....module_utils._spec.parse import spec_to_mapping
from ..apply import pending_steps, queue, wait_for_earlier_steps
from ..role import Launch, NodeRun, Role, Step
from ..sync import copies
from ..sync.selections import WORKDIR, local_sources, mounts_of
from ..sync.send import NodeSource, Source, explaining_a_full_disk, send
from .common import busy_hint, checked, host_with_the_files

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

SPEC_KEYS = ("workdir", "file_mounts", "exclude", "follow_links", "outputs", "compat")


class FileMounts(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any]:
        stated = {"file_mounts": {}, **spec_to_mapping(launch.spec)}
        return {
            **{f"file_mounts_{key}": stated.get(key) for key in SPEC_KEYS},
            "file_mounts_region": launch.cluster.region,
            "file_mounts_from_host": host_with_the_files(launch),
            "head": None if node.role == "head" else launch.cluster.head.inventory_name,
        }

    def steps(self, run: NodeRun) -> list[Step]:
        return [*_bucket_steps(run, _spec(run)), *_Plan(run).steps()]

    def start(self, run: NodeRun) -> bool:
        plan, changed = _Plan(run), False
        with explaining_a_full_disk():
            # They come first, since a local source may have its target inside a mount.
            start_buckets(run)
            for target in _stale_targets(run, plan.digests):
                if source := plan.source(target):
                    changed |= send(run.client, target, source, run.context)
            queue(run, plan.steps())
        return changed


class _Plan:
    """The targets whose files come from the controller, or from the host that has them in its place."""

    def __init__(self, run: NodeRun) -> None:
        self.run, spec = run, _spec(run)
        self.from_host: str | None = run.variables.get("file_mounts_from_host")
        targets = [WORKDIR] * bool(spec.workdir) + [mount.target for mount in spec.file_mounts if mount.is_local]
        if not self.from_host:
            check_local_inputs(spec, ("workdir", "file_mounts"))
        self._local = {} if self.from_host else local_sources(spec, run.scratch, run.base_dir, run.context)
        # A folder comes before the targets inside it.
        self.digests = {target: self._local[target].digest if self._local else None for target in sorted(targets)}

    def source(self, target: str) -> Source | None:
        if not self.from_host:
            return self._local[target]
        source = None if self.from_host == self.run.host else NodeSource(self.run.client_for(self.from_host), target)
        if source and source.manifest():
            return source
        self.run.context.warn(f"{self.run.host} lacks {target}. Launch the cluster from its file to send it again.")
        return None

    def steps(self) -> list[Step]:
        settings = {"targets": list(self.digests), "hints": {"digests": self.digests}}
        return [Step("files", settings)] if self.digests else []


def needs_steps(spec: ClusterSpec) -> bool:
    """Whether the spec asks more of this role than local files."""
    is_local = all(mount.is_local for mount in spec.file_mounts) and all(output.is_local for output in spec.outputs)
    return spec.compat == "skypilot" or not is_local


def start_buckets(run: NodeRun) -> None:
    """Queues the steps. A worker that copies a bucket which the head has copied already ends up with the head's."""
    steps = _bucket_steps(run, _spec(run))
    last, head = steps[-1:], run.variables.get("head")
    follows = bool(head and last and last[0].name == "bucket_copies" and pending_steps(run, last))
    if not (head and follows) or pending_steps(replace(run, client=run.client_for(head)), last):
        queue(run, steps)
        return
    settings = last[0].settings
    queue(run, [*steps[:-1], replace(last[0], settings={**settings, "hints": {**settings["hints"], "follows": True}})])
    if wait_for_earlier_steps(run):
        for copy in settings["copies"]:
            copies.align(run.client_for(head), run.client, copy["target"], run.context)


def _bucket_steps(run: NodeRun, spec: ClusterSpec) -> list[Step]:
    steps = [Step("sky_workdir", {})] if spec.compat == "skypilot" else []
    remote = sorted((mount for mount in spec.file_mounts if not mount.is_local), key=lambda mount: mount.target)
    buckets = [mount for mount in remote if mount.source.startswith("s3://")]
    if buckets or not all(output.is_local for output in spec.outputs):
        steps.append(Step("rclone", {"mounts": any(mount.mode == "mount" for mount in buckets)}))
    copied = [mount for mount in buckets if mount.mode == "copy"]
    # Left unset, as when another role brings this one in, it unmounts nothing.
    if run.variables.get("file_mounts_file_mounts") is not None:
        mounts = _described(run, [mount for mount in remote if mount not in copied])
        steps.append(Step("mounts", {"mounts": mounts, "hints": busy_hint(run)}))
    if copied:
        settings = {"copies": _described(run, copied), "hints": busy_hint(run)}
        steps.append(Step("bucket_copies", settings, "setup" in run.force))
    return steps


def _described(run: NodeRun, mounts: Sequence[FileMount]) -> list[dict[str, Any]]:
    region = run.variables.get("file_mounts_region")
    if not region and any(mount.source.startswith("efs://") for mount in mounts):
        raise MusterError("An efs:// mount needs its AWS region. Use provider aws, or set file_mounts_region.")
    return [
        {"target": mount.target, "source": mount.source, "region": region if "efs://" in mount.source else None}
        for mount in mounts
    ]


def _spec(run: NodeRun) -> ClusterSpec:
    spec = checked(run, {key: run.variables.get(f"file_mounts_{key}") for key in SPEC_KEYS})
    return replace(spec, file_mounts=tuple(mounts_of(spec)))


def _stale_targets(run: NodeRun, digests: dict[str, str | None]) -> list[str]:
    while digests:
        reply = run.client.call("files_stale", {"digests": digests, "run": run.run_id})
        if "stale" in reply:
            return list(reply["stale"])
        wait_for_earlier_steps(run)
    return []


ROLE = FileMounts()
