"""EC2's instances as nodes, and the calls on those that exist, their tags included."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from ..._provision import tags
from ..._provision.types import POWERED_OFF, Node, NodeState
from ..._spec.model import ClusterSpec
from .api import Api, Json, chunks, filters, literal, tag_list, tags_of

# Digests of the keys that came from the spec, so that one which leaves the spec can leave the instance.
_APPLIED = "muster-user-tags"

ADOPTED_FROM = "muster-adopted-from"

_STATES: dict[str, NodeState] = {
    "pending": "pending",
    "running": "running",
    "stopping": "stopping",
    "stopped": "stopped",
    "shutting-down": "terminating",
    "terminated": "terminated",
}
_INTERRUPTED, _NO_ROOM = "Server.SpotInstance", "Server.InsufficientInstanceCapacity"
_MAX_FILTER_VALUES = 190  # of the 200 that a call takes


def ours(cluster: str | None) -> list[Json]:
    """The filters for what belongs to one cluster, or to any."""
    return filters({f"tag:{tags.CLUSTER}": [literal(cluster)]} if cluster else {"tag-key": [tags.CLUSTER]})


def describe(api: Api, region: str | None, wanted: list[Json]) -> list[Json]:
    batches = api.pages("ec2", region, "DescribeInstances", "Reservations", Filters=wanted, MaxResults=1000)
    return list({each["InstanceId"]: each for batch in batches for each in batch["Instances"]}.values())


def describe_by(api: Api, region: str | None, name: str, values: Sequence[str]) -> list[Json]:
    """Describes instances by a filter, for which an unknown value is no error."""
    return [
        each for some in chunks(values, _MAX_FILTER_VALUES) for each in describe(api, region, filters({name: some}))
    ]


def query(api: Api, region: str | None, cluster: str | None) -> list[Node]:
    return [to_node(each, region, tags_of(each)) for each in describe(api, region, ours(cluster))]


def to_node(instance: Json, region: str | None, node_tags: Mapping[str, str]) -> Node:
    return tags.node_from_tags(node_tags, position=instance.get("AmiLaunchIndex", 0), **facts(instance, region))


def facts(instance: Json, region: str | None) -> tags.NodeFacts:
    """The fields of a Node that do not come from our tags."""
    reason, groups = instance.get("StateReason", {}), instance.get("SecurityGroups", ())
    state = _STATES[instance["State"]["Name"]]
    disks = [disk["Ebs"]["VolumeId"] for disk in instance.get("BlockDeviceMappings", ()) if "Ebs" in disk]
    code, spot = reason.get("Code", ""), instance.get("InstanceLifecycle") == "spot"
    is_down, is_stopped = state not in ("pending", "running"), state in ("stopping", "stopped")
    # A spot instance whose start found no room can be started again, unlike one that was interrupted.
    taken_back = code.startswith(_INTERRUPTED) or (code == _NO_ROOM and not (spot and is_stopped))
    why = POWERED_OFF if is_stopped and code == "Client.InstanceInitiatedShutdown" else reason.get("Message")
    return {
        "id": instance["InstanceId"],
        "state": state,
        "region": region,
        "zone": instance["Placement"]["AvailabilityZone"],
        "instance_type": instance["InstanceType"],
        "image": instance["ImageId"],
        "spot": spot,
        "internal_ip": instance.get("PrivateIpAddress"),
        "external_ip": instance.get("PublicIpAddress"),
        "end_reason": why if is_down else None,
        "preempted": is_down and taken_back,
        "created_at": instance["LaunchTime"].timestamp(),
        "details": {
            "vpc": instance.get("VpcId", ""),
            "subnet": instance.get("SubnetId", ""),
            "groups": " ".join(group["GroupId"] for group in groups),
            "profile": instance.get("IamInstanceProfile", {}).get("Arn", "").rpartition("/")[2],
            "volumes": " ".join(disks),
            "spot_request": instance.get("SpotInstanceRequestId", ""),
            **{f"group {group['GroupName']}": group["GroupId"] for group in groups},
        },
    }


def change_state(api: Api, region: str | None, action: str, nodes: Sequence[Node]) -> None:
    for ids in chunks([node.id for node in nodes]):
        api.ec2(region, action, InstanceIds=ids)


def set_tags(api: Api, region: str | None, ids: Sequence[str], new: Mapping[str, str]) -> None:
    for some in chunks(ids):
        api.ec2(region, "CreateTags", Resources=some, Tags=tag_list(new))


def delete_tags(api: Api, region: str | None, ids: Sequence[str], keys: Iterable[str]) -> None:
    named = [{"Key": key} for key in keys]
    for some in chunks(ids) if named else ():  # With no tag named, EC2 would delete them all.
        api.ec2(region, "DeleteTags", Resources=some, Tags=named)


def user_tags(spec: ClusterSpec) -> dict[str, str]:
    """Returns the spec's `tags`, with one of ours that records their keys."""
    return {**spec.tags, _APPLIED: " ".join(sorted(map(_digest, spec.tags)))} if spec.tags else {}


def update_user_tags(api: Api, spec: ClusterSpec, nodes: Sequence[Node], check: bool) -> bool:
    """Makes the spec's `tags` hold on instances and volumes, and returns whether any differed. Others' tags stay."""
    wanted = user_tags(spec)
    dropped = {key for node in nodes for key in _applied_keys(node) if key not in wanted}
    stale = [node for node in nodes if dropped & node.tags.keys() or not wanted.items() <= node.tags.items()]
    if stale and not check:
        # Volumes first: the instances' tags are what tells the next launch that there is work left.
        volumes = [volume for node in stale for volume in node.details["volumes"].split()]
        for ids in (volumes, [node.id for node in stale]):
            delete_tags(api, nodes[0].region, ids, sorted(dropped))
            if wanted:
                set_tags(api, nodes[0].region, ids, wanted)
    return bool(stale)


def _applied_keys(node: Node) -> list[str]:
    digests = node.tags.get(_APPLIED, "").split()
    return [key for key in node.tags if key == _APPLIED or _digest(key) in digests] if digests else []


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:7]
