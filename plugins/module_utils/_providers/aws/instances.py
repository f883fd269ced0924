"""EC2's instances as nodes, and the calls on those that exist."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..._provision import tags
from ..._provision.types import POWERED_OFF, Node, NodeState
from .api import Api, Json, chunks, filters, literal, tag_list, tags_of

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
    """By a filter, for which an unknown value is no error."""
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
