"""Our tags: the state that a provider keeps for us on each node."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

from .._spec.model import ClusterSpec
from .errors import ClusterConflictError
from .types import BY_POWER_OFF as BY_POWER_OFF
from .types import ENDING as ENDING
from .types import ONCE_SAVED as ONCE_SAVED
from .types import SELF_DELETING as SELF_DELETING
from .types import STOP_ASKED as STOP_ASKED
from .types import STOPPABLE as STOPPABLE
from .types import Connection, GroupRecord, Hardware, Node, NodeState, Offer

FORMAT = 1
MAX_VALUE = 256

PREFIX = "muster-"
VERSION = "muster-format"
CLUSTER = "muster-cluster"
GROUP = "muster-group"
INDICES = "muster-indices"
LAUNCH = "muster-launch"
TENTATIVE = "muster-tentative"
OWNER = "muster-owner"
OFFER = "muster-offer"
GROUPS = "muster-groups"
CONNECTION = "muster-connection"
HOST_KEY = "muster-host-key"
OUTPUTS = "muster-outputs"  # outputs were declared, so the node must be asked before it is deleted
MOUNTS = "muster-mounts"  # a bucket was mounted, so a stopped node may have writes that it has yet to upload
RIGHTS = "muster-rights"  # a digest of what in the spec gives the nodes rights in the cloud
CONTROLS = "muster-controls-clusters"  # the node is a controller of managed jobs

# A managed job's cluster is named after the job, its number and its controller's token.
_JOB_CLUSTER = re.compile(r".+-[0-9a-z]+-[0-9a-f]{4}")
RETIRED = "-old"  # ends the cluster's name on nodes that a job controller has replaced

_SHARED_CONNECTION = ("user", "port", "jump", "internal_ips", "ssm", "needs_proxy_command")


def node_tags(cluster: str, group: str, indices: Iterable[int], launch_id: str, offer: Offer) -> dict[str, str]:
    """What is fixed at creation. One call gives its nodes the same tags, so they name all of its indices."""
    facts = {**asdict(offer.hardware), "price": offer.price, "disk_gb": offer.disk_gb, "user": offer.user}
    return {
        VERSION: str(FORMAT),
        CLUSTER: cluster,
        GROUP: group,
        INDICES: format_indices(indices),
        LAUNCH: launch_id,
        OFFER: _compact({key: value for key, value in facts.items() if value is not None}),
    }


def cluster_tags(owner: str | None, connection: Connection, groups: Iterable[GroupRecord]) -> dict[str, str]:
    """What a later launch may change. Every node carries it, and the head's copy counts."""
    return {
        **({OWNER: owner} if owner else {}),
        **_split(CONNECTION, _compact(_shared(asdict(connection)))),
        **_split(GROUPS, _compact({group.name: [group.count, group.instance_type, group.image] for group in groups})),
    }


def is_named_like_a_job(cluster: str) -> bool:
    return bool(_JOB_CLUSTER.fullmatch(cluster))


def rights_digest(spec: ClusterSpec) -> str:
    """Empty for a provider whose nodes get no rights."""
    mounts = {f"{mount.mode} {mount.source}" for mount in spec.file_mounts if not mount.is_local}
    buckets = {output.target for output in spec.outputs if not output.is_local}
    groups = [
        [group.docker and group.docker.image, group.aws.instance_profile, group.aws.run_instances]
        for group in spec.groups
    ]
    parts = sorted(
        {json.dumps(part, sort_keys=True) for part in [*groups, sorted(mounts | buckets), bool(spec.aws.ssm)]}
    )
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:32] if spec.provider == "aws" else ""


def have_outputs(nodes: Iterable[Node]) -> bool:
    return any(node.tags.get(OUTPUTS) for node in nodes)


def lacking(nodes: Iterable[Node], wanted: Mapping[str, str]) -> list[Node]:
    return [node for node in nodes if any(node.tags.get(key, "") != value for key, value in wanted.items())]


def host_key_tags(key: str) -> dict[str, str]:
    return _split(HOST_KEY, key)


def node_from_tags(tags: Mapping[str, str], *, id: str, state: NodeState, position: int = 0, **known: Any) -> Node:
    """A node from its tags and the fields that the provider knows. `position` is its place in its batch."""
    try:
        stored = _stored_fields(tags, position)
    except (ValueError, TypeError, AttributeError):
        # Edited by hand, or of a newer format. It must still be listed, or it would be taken for gone.
        stored = {"index": 0}
    stored |= {"cluster": tags[CLUSTER], "group": tags.get(GROUP) or "worker", "tags": dict(tags)}
    return Node(id=id, state=state, **{**stored, **known})


def check_format(tags: Mapping[str, str]) -> None:
    version = tags.get(VERSION, "")
    if version.isdecimal() and int(version) > FORMAT:
        raise ClusterConflictError(
            f"Cluster {tags[CLUSTER]} was made by a newer muster.cluster (tag format {version}; this one reads "
            f"{FORMAT}). Upgrade the collection."
        )


def _stored_fields(tags: Mapping[str, str], position: int) -> dict[str, Any]:
    indices = parse_indices(tags.get(INDICES, "0"))
    offer = _read_mapping(tags, OFFER)
    return {
        "index": indices[min(position, len(indices) - 1)],
        "launch_id": tags.get(LAUNCH),
        "tentative": bool(tags.get(TENTATIVE)),
        "host_key": _join(tags, HOST_KEY) or None,
        "price": offer.get("price"),
        "disk_gb": offer.get("disk_gb"),
        "hardware": Hardware(**_only_fields(Hardware, offer)),
    }


def read_connection(tags: Mapping[str, str]) -> Connection:
    return Connection(**_shared(_read_mapping(tags, CONNECTION)))


def read_image_user(tags: Mapping[str, str]) -> str | None:
    return _read_mapping(tags, OFFER).get("user")


def read_groups(tags: Mapping[str, str]) -> tuple[GroupRecord, ...]:
    return tuple(
        GroupRecord(name, *record)
        for name, record in _read_mapping(tags, GROUPS).items()
        if isinstance(record, list) and len(record) == 3 and isinstance(record[0], int)
    )


def format_indices(indices: Iterable[int]) -> str:
    """Ascending numbers as ranges, such as `1-3 7`."""
    runs = ([index for _, index in run] for _, run in itertools.groupby(enumerate(indices), lambda at: at[1] - at[0]))
    return " ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def parse_indices(text: str) -> list[int]:
    bounds = [[int(number) for number in part.split("-")] for part in text.split(" ")]
    if not all(0 <= bound[-1] - bound[0] <= 100_000 for bound in bounds):
        raise ValueError(text)
    return [index for bound in bounds for index in range(bound[0], bound[-1] + 1)]


def _shared(connection: Mapping[str, Any]) -> dict[str, Any]:
    return {key: connection[key] for key in _SHARED_CONNECTION if connection.get(key)}


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _only_fields(kind: type[Any], mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: mapping[field.name] for field in fields(kind) if field.name in mapping}


def _read_mapping(tags: Mapping[str, str], key: str) -> dict[str, Any]:
    try:
        value = json.loads(_join(tags, key))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _part_key(key: str, number: int) -> str:
    return f"{key}-{number + 1}" if number else key


def _split(key: str, text: str) -> dict[str, str]:
    """A long value goes on in `key-2`, `key-3`. The last part is never full, so older parts after it do no harm."""
    starts = range(0, len(text) + 1, MAX_VALUE)
    return {_part_key(key, number): text[start : start + MAX_VALUE] for number, start in enumerate(starts)}


def _join(tags: Mapping[str, str], key: str) -> str:
    parts = [tags.get(key, "")]
    while len(parts[-1]) == MAX_VALUE:
        parts.append(tags.get(_part_key(key, len(parts)), ""))
    return "".join(parts)
