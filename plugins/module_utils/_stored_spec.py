"""The one reader of the spec that a head keeps. Whoever can log in to a node can edit it, so it is not trusted."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._base.context import Context
from ._base.files import write_if_different
from ._cache import cluster_folder, locating_part
from ._node_calls import NodeCaller, NotInstalled
from ._providers.registry import ACCOUNTS
from ._provision.types import Node
from ._spec.model import ClusterSpec, merge_mappings
from ._spec.parse import spec_to_mapping, stored_mapping

# They say how one controller gets in, or which of its credentials to send. A proxy command would run on it.
_CONTROLLERS_OWN = {
    **{cloud: account.own_keys for cloud, account in ACCOUNTS.items()},
    "ssh": ("private_key_file", "proxy_command"),
}
# The first names variables to send from the controller's environment. No launch stores either.
_NEVER_STORED = ("secrets", "run")


@dataclass(frozen=True)
class Record:
    spec: Mapping[str, Any] = field(default_factory=dict)
    recorded: Mapping[str, Any] = field(default_factory=dict)  # the versions chosen at creation
    members: tuple[Node, ...] = ()  # of a static cluster
    autostop_by_hand: bool = False  # it was set by the autostop playbook, so a file without one leaves it


def read_record(head: NodeCaller) -> Record:
    try:
        found = head.call("spec_read")
    except NotInstalled:
        return Record()
    # A sandbox names a program to run on the controller.
    members = tuple(Node.from_mapping({**member, "sandbox": None}) for member in found.get("members", ()))
    spec = _shared_part(found.get("spec", {}))
    return Record(spec, found.get("recorded", {}), members, found.get("autostop_by_hand", False))


def to_store(spec: ClusterSpec) -> dict[str, Any]:
    return _shared_part(stored_mapping(spec))


def completed(stored: Mapping[str, Any], located: ClusterSpec) -> dict[str, Any]:
    """A stored spec with what only this controller can say: which cluster it is, and how to get in."""
    own = ("name", "provider", *_CONTROLLERS_OWN)
    way_in = {key: value for key, value in locating_part(located).items() if key not in stored or key in own}
    return merge_mappings(stored, way_in)


def local_paths(spec: ClusterSpec) -> dict[str, Any]:
    """The keys that name something on a controller."""
    local = {
        "workdir": spec.workdir,
        "file_mounts": any(mount.is_local for mount in spec.file_mounts),
        "outputs": any(output.is_local for output in spec.outputs),
        "requirements": spec.requirements,
        "setup_inputs": spec.setup_inputs,
    }
    mapping = spec_to_mapping(spec)
    return {key: mapping[key] for key, used in local.items() if used}


def remember_paths(spec: ClusterSpec, context: Context) -> None:
    write_if_different(_paths_file(spec, context), json.dumps(local_paths(spec)))


def own_paths(spec: ClusterSpec, context: Context) -> dict[str, Any]:
    """The `local_paths` of this controller's last launch of the cluster."""
    with suppress(OSError, ValueError):
        return dict(json.loads(_paths_file(spec, context).read_bytes()))
    return {}


def _paths_file(spec: ClusterSpec, context: Context) -> Path:
    return cluster_folder(context, spec.provider, spec.name) / "paths.json"


def _shared_part(spec: Mapping[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in spec.items() if key not in _NEVER_STORED}
    for section, keys in _CONTROLLERS_OWN.items():
        kept = {key: value for key, value in shared.pop(section, {}).items() if key not in keys}
        shared |= {section: kept} if kept else {}
    return shared
