"""EC2's instances as nodes, and the calls on those that exist."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._base.parallel import in_parallel
from ..._provision import tags
from ..._provision.errors import NotYetError
from ..._provision.types import ClusterInfo, Node, NodeState, PowerOff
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
_TAKEN_BACK = ("Server.SpotInstance", "Server.InsufficientInstanceCapacity")
_POWER_OFF = PowerOff(stop=("poweroff",), terminate=("poweroff",))


def ours(cluster: str | None) -> list[Json]:
    """The filters for what belongs to one cluster, or to any."""
    return filters({f"tag:{tags.CLUSTER}": [literal(cluster)]} if cluster else {"tag-key": [tags.CLUSTER]})


def describe(api: Api, region: str | None, wanted: list[Json]) -> list[Json]:
    batches = api.pages("ec2", region, "DescribeInstances", "Reservations", Filters=wanted, MaxResults=1000)
    return list({each["InstanceId"]: each for batch in batches for each in batch["Instances"]}.values())


def query(api: Api, region: str | None, cluster: str | None) -> list[Node]:
    return [to_node(each, region, tags_of(each)) for each in describe(api, region, ours(cluster))]


def to_node(instance: Json, region: str | None, node_tags: Mapping[str, str]) -> Node:
    return tags.node_from_tags(node_tags, position=instance.get("AmiLaunchIndex", 0), **facts(instance, region))


def facts(instance: Json, region: str | None) -> dict[str, Any]:
    """The fields of a Node that do not come from our tags."""
    reason, groups = instance.get("StateReason", {}), instance.get("SecurityGroups", ())
    state = _STATES[instance["State"]["Name"]]
    disks = [disk["Ebs"]["VolumeId"] for disk in instance.get("BlockDeviceMappings", ()) if "Ebs" in disk]
    is_down = state not in ("pending", "running")
    return {
        "id": instance["InstanceId"],
        "state": state,
        "region": region,
        "zone": instance["Placement"]["AvailabilityZone"],
        "instance_type": instance["InstanceType"],
        "image": instance["ImageId"],
        "spot": instance.get("InstanceLifecycle") == "spot",
        "internal_ip": instance.get("PrivateIpAddress"),
        "external_ip": instance.get("PublicIpAddress"),
        "end_reason": reason.get("Message") if is_down else None,
        "preempted": is_down and reason.get("Code", "").startswith(_TAKEN_BACK),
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


def terminate(api: Api, region: str | None, nodes: Sequence[Node]) -> None:
    # Another tool's spot request may be a persistent one, which would launch a replacement.
    adopted = [node for node in nodes if ADOPTED_FROM in node.tags]
    for ids in chunks([node.details["spot_request"] for node in adopted if node.details.get("spot_request")]):
        gone = ("InvalidSpotInstanceRequestID.NotFound",)
        api.ec2(region, "CancelSpotInstanceRequests", ok=gone, SpotInstanceRequestIds=ids)
    change_state(api, region, "TerminateInstances", nodes)


def set_tags(api: Api, region: str | None, ids: Sequence[str], new: Mapping[str, str]) -> None:
    for some in chunks(ids):
        api.ec2(region, "CreateTags", Resources=some, Tags=tag_list(new))


def delete_tags(api: Api, region: str | None, ids: Sequence[str], keys: Iterable[str]) -> None:
    named = [{"Key": key} for key in keys]
    for some in chunks(ids) if named else ():  # With no tag named, EC2 would delete them all.
        api.ec2(region, "DeleteTags", Resources=some, Tags=named)


def arm_power_off(api: Api, cluster: ClusterInfo, terminate_itself: bool) -> dict[str, PowerOff]:
    """A power-off needs no credentials. An attribute of the instance decides whether it stops or deletes it."""
    if not terminate_itself and any(head.spot for head in cluster.heads):
        return {}
    nodes = [node for node in cluster.nodes if not node.spot]  # A spot instance always terminates.
    marked = [node.id for node in nodes if node.tags.get(tags.SELF_DELETING)]
    if terminate_itself:
        # The tag comes first and goes last, so that it is there whenever the attribute says terminate.
        unmarked, mark = [node.id for node in nodes if node.id not in marked], {tags.SELF_DELETING: "yes"}
        api.patiently(f"EC2 to see the nodes of {cluster.name}", lambda: set_tags(api, cluster.region, unmarked, mark))
    in_parallel(lambda node: _set_shutdown(api, node, "terminate" if terminate_itself else "stop"), nodes)
    if not terminate_itself:
        delete_tags(api, cluster.region, marked, [tags.SELF_DELETING])
    return dict.fromkeys((node.id for node in cluster.nodes), _POWER_OFF)


def _set_shutdown(api: Api, node: Node, behaviour: str) -> None:
    def set_and_read_back() -> None:
        if _read_shutdown(api, node) != behaviour:
            change = {"InstanceInitiatedShutdownBehavior": {"Value": behaviour}}
            api.ec2(node.region, "ModifyInstanceAttribute", InstanceId=node.id, **change)
            if _read_shutdown(api, node) != behaviour:
                raise NotYetError("It did not change, so autostop is not armed. Try again.")

    api.patiently(f"the shutdown behaviour of {node.label} to be {behaviour}", set_and_read_back, limit=30)


def _read_shutdown(api: Api, node: Node) -> str:
    attribute = "instanceInitiatedShutdownBehavior"
    reply = api.ec2(node.region, "DescribeInstanceAttribute", InstanceId=node.id, Attribute=attribute)
    return str(reply["InstanceInitiatedShutdownBehavior"]["Value"])
