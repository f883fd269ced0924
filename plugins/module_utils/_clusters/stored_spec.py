"""The one reader of the spec that a head keeps. Whoever can log in to a node can edit it, so it is not trusted."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base.context import Context
from .._base.errors import MusterError
from .._base.files import write_if_different
from .._base.state import cluster_folder
from .._providers.registry import PROVIDERS, describe
from .._provision import tags
from .._provision.types import ClusterInfo, Node
from .._skylet.client import NodeCaller, NotInstalled
from .._spec.model import ClusterSpec, merge_mappings
from .._spec.parse import parse_part, spec_to_mapping, stored_mapping
from .cache import OWN_SSH_KEYS, locating_part

# They say how one controller gets in, or which of its credentials to send. A proxy command would run on it.
_CONTROL_MACHINE_KEYS = {
    **{name: provider.account.control_machine_keys for name, provider in PROVIDERS.items()},
    "ssh": OWN_SSH_KEYS,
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
    own = ("name", "provider", *_CONTROL_MACHINE_KEYS)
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


def own_password_variables(stated: ClusterSpec, context: Context) -> list[str]:
    """Those that this controller's user has named for the cluster's registries, now or in an earlier launch."""
    file, names = cluster_folder(context, stated.provider, stated.name) / "password-variables.json", set()
    with suppress(OSError, ValueError):
        names = set(json.loads(file.read_bytes()))
    logins = [docker.login for docker in (stated.docker, *(g.docker for g in stated.groups)) if docker and docker.login]
    if new := {login.password_env for login in logins if login.password_env} - names:
        with suppress(OSError):
            write_if_different(file, json.dumps(sorted(names | new)))
    return sorted(names | new)


def check_rights(record: Record, cluster: ClusterInfo) -> None:
    """Before a launch gives the nodes what a stored spec asks for. Only a controller can have written the tag."""
    granted = next((head.tags.get(tags.RIGHTS) for head in cluster.heads), None)
    if granted and record.spec and granted != describe(cluster.provider).rights_digest(parse_part(record.spec)):
        raise MusterError(
            f"The spec on the head of {cluster.name} names other buckets, images or roles than its last launch gave "
            "it rights for. It was edited there, or that launch was cut short. Launch the cluster from its file."
        )


def _paths_file(spec: ClusterSpec, context: Context) -> Path:
    return cluster_folder(context, spec.provider, spec.name) / "paths.json"


def _shared_part(spec: Mapping[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in spec.items() if key not in _NEVER_STORED}
    for section, keys in _CONTROL_MACHINE_KEYS.items():
        kept = {key: value for key, value in shared.pop(section, {}).items() if key not in keys}
        shared |= {section: kept} if kept else {}
    return shared
