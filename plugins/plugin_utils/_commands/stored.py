"""The head's record of its cluster, and the spec that follows from it when a command gives only a name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...module_utils._base.files import write_if_different
from ...module_utils._cache import cluster_folder, locating_part
from ...module_utils._providers.registry import ACCOUNTS
from ...module_utils._provision.types import ClusterInfo, Node
from ...module_utils._spec.model import ClusterSpec, merge_mappings
from ...module_utils._spec.parse import parse_part, parse_spec, spec_to_mapping, stored_mapping
from .._node.client import NodeClient, NotInstalled
from .session import Session

FILE_KEYS = frozenset({"workdir", "file_mounts", "requirements", "setup_inputs"})
# They say how one controller gets in, and a proxy command would run on whichever read it.
_CONTROLLERS_OWN = {
    **{cloud: account.own_keys for cloud, account in ACCOUNTS.items()},
    "ssh": ("private_key_file", "proxy_command"),
}


@dataclass(frozen=True)
class Record:
    spec: Mapping[str, Any] = field(default_factory=dict)
    recorded: Mapping[str, Any] = field(default_factory=dict)  # the versions chosen at creation
    members: tuple[Node, ...] = ()  # of a static cluster
    autostop_by_hand: bool = False  # it was set by the autostop playbook, so a file without one leaves it


@dataclass(frozen=True)
class Resolved:
    spec: ClusterSpec
    has_files: bool  # whether the spec's local paths are this controller's to read and write


def read_record(head: NodeClient) -> Record:
    try:
        found = head.call("spec_read")
    except NotInstalled:
        return Record()
    members = tuple(map(Node.from_mapping, found.get("members", ())))
    return Record(found.get("spec", {}), found.get("recorded", {}), members, found.get("autostop_by_hand", False))


def store_spec(session: Session, head: NodeClient, resolved: Resolved, record: Record, **more: Any) -> bool:
    spec = resolved.spec
    mapping = _shared_part(stored_mapping(spec))
    if resolved.has_files:
        try:
            write_if_different(_paths_file(session, spec), json.dumps(_local_paths(spec)))
        except OSError as error:
            session.output.warn_unwritable(error)
    if mapping == record.spec and not more:
        return False
    return bool(head.call("spec_write", {"spec": mapping, **more})["changed"])


def resolve(
    session: Session, located: ClusterSpec, cluster: ClusterInfo, record: Record, as_it_was: bool = False
) -> Resolved:
    """A file is taken as it is. A name alone stands for what was applied, and never for the defaults."""
    if not session.inputs.by_name_only and not as_it_was:
        return Resolved(located, has_files=True)
    stored = _shared_part(record.spec) or _shape_of(cluster)
    # Paths that the head names are followed only on the controller that put them there.
    paths, file = _local_paths(parse_part(stored)), _paths_file(session, located)
    has_files = not paths or (file.exists() and json.loads(file.read_text()) == paths)
    if not has_files and not as_it_was and session.inputs.stated & (FILE_KEYS | {"outputs"}):
        unstated = sorted(paths.keys() - session.inputs.stated)
        if unstated:
            session.output.warn(f"{', '.join(unstated)}: left out, as they are paths on another controller.")
        stored, has_files = {key: value for key, value in stored.items() if key not in paths}, True
    way_in = {
        key: value for key, value in locating_part(located).items() if key not in stored or key in _CONTROLLERS_OWN
    }
    if "workers" in way_in and record.spec:
        del way_in["workers"]
    merged = merge_mappings(stored, way_in)
    return Resolved(parse_spec(merged) if as_it_was else session.inputs.resolve(stored=merged), has_files)


def _shared_part(spec: Mapping[str, Any]) -> dict[str, Any]:
    shared = dict(spec)
    for section, keys in _CONTROLLERS_OWN.items():
        kept = {key: value for key, value in shared.pop(section, {}).items() if key not in keys}
        shared |= {section: kept} if kept else {}
    return shared


def _shape_of(cluster: ClusterInfo) -> dict[str, Any]:
    """For a cluster whose launch was cut off before it stored a spec: what its nodes show."""
    if cluster.provider == "static":
        return {}
    spot = {node.group for node in (*cluster.nodes, *cluster.ended) if node.spot}
    groups = {group.name: {"nodes": group.count, "spot": group.name in spot} for group in cluster.groups}
    groups.pop("head", None)
    return {"head": {"spot": "head" in spot}, "workers": groups}


def _local_paths(spec: ClusterSpec) -> dict[str, Any]:
    local = {
        "workdir": spec.workdir,
        "file_mounts": any(mount.is_local for mount in spec.file_mounts),
        "outputs": any(output.is_local for output in spec.outputs),
        "requirements": spec.requirements,
        "setup_inputs": spec.setup_inputs,
    }
    mapping = spec_to_mapping(spec)
    return {key: mapping[key] for key, used in local.items() if used}


def _paths_file(session: Session, spec: ClusterSpec) -> Path:
    return cluster_folder(session.context, spec.provider, spec.name) / "paths.json"
