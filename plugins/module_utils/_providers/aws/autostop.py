"""How nodes end themselves.

A power-off needs no credentials, and an attribute of the instance decides whether it stops or deletes it. A node that
may hold results must be able to do either, so its power-off stops it, and it deletes itself through the API.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from ..._base.parallel import in_parallel
from ..._provision import tags
from ..._provision.errors import NotYetError
from ..._provision.types import ClusterInfo, Node, PowerOff, ProvisionConfig
from . import terminate_self
from .api import Api
from .instances import delete_tags, set_tags

_POWER_OFF = ("poweroff",)
_PROGRAM = "terminate_self.py"


def holds_results(config: ProvisionConfig) -> bool:
    """Whether a node's disk may have the only copy of a result, by the spec or by an earlier launch."""
    return config.spec.holds_results or tags.have_outputs(config.existing)


def has_timer(config: ProvisionConfig) -> bool:
    return bool(config.spec.autostop and config.spec.autostop.enabled)


def deletes_itself(config: ProvisionConfig) -> bool:
    return bool(has_timer(config) and config.spec.autostop and config.spec.autostop.down)


def deletion_mark(terminate: bool, keep_disks: bool, spot: bool, can_stop: bool) -> str:
    """Returns the value of the tag SELF_DELETING. A spot instance's shutdown behaviour cannot be changed."""
    if not (terminate and can_stop):
        return ""
    return tags.ONCE_SAVED if keep_disks or spot else tags.BY_POWER_OFF


def needing_the_api(nodes: Sequence[Node], keep_disks: bool) -> list[Node]:
    """Returns the nodes that can only delete themselves through the API, since a power-off stops them."""
    return [node for node in nodes if deletion_mark(True, keep_disks, node.spot, node.can_stop) == tags.ONCE_SAVED]


def arm_power_off(api: Api, cluster: ClusterInfo, terminate: bool, keep_disks: bool) -> dict[str, PowerOff]:
    """Sets each node's shutdown behaviour and tag, and returns its commands. Empty if the head cannot stop."""
    if not (by_node := commands(cluster, terminate, keep_disks)):
        return {}
    marks = {node.id: deletion_mark(terminate, keep_disks, node.spot, node.can_stop) for node in cluster.nodes}

    def mark(value: str) -> None:
        ids = [n.id for n in cluster.nodes if marks[n.id] == value != n.tags.get(tags.SELF_DELETING, "")]
        if value:
            new = {tags.SELF_DELETING: value}
            api.retry_until_ready(
                f"EC2 to see the nodes of {cluster.name}", lambda: set_tags(api, cluster.region, ids, new)
            )
        else:
            delete_tags(api, cluster.region, ids, [tags.SELF_DELETING])

    def set_behaviour(node: Node) -> None:
        _set_shutdown(api, node, "terminate" if marks[node.id] == tags.BY_POWER_OFF else "stop")

    # This value comes first and goes last, so that it is there whenever the attribute says terminate.
    mark(tags.BY_POWER_OFF)
    in_parallel(set_behaviour, [node for node in cluster.nodes if not node.spot])
    mark(tags.ONCE_SAVED)
    mark("")
    return by_node


def commands(cluster: ClusterInfo, terminate: bool, keep_disks: bool) -> dict[str, PowerOff]:
    """Returns what `arm_power_off` does, and changes nothing."""
    if not terminate and not all(head.can_stop for head in cluster.heads):
        return {}
    # Whatever `terminate` says: a launch may hand out the commands before it lets nodes delete themselves.
    through_api = {node.id: _through_api(node) for node in needing_the_api(cluster.nodes, keep_disks)}
    return {node.id: through_api.get(node.id) or PowerOff(_POWER_OFF, _POWER_OFF) for node in cluster.nodes}


def _through_api(node: Node) -> PowerOff:
    which = filter(None, (node.region, node.id, node.details["spot_request"]))
    files = {_PROGRAM: inspect.getsource(terminate_self)}
    return PowerOff(_POWER_OFF, ("python3", "-I", _PROGRAM, *which), files=files, terminate_as_user=True)


def _set_shutdown(api: Api, node: Node, behaviour: str) -> None:
    def set_and_read_back() -> None:
        if _read_shutdown(api, node) != behaviour:
            change = {"InstanceInitiatedShutdownBehavior": {"Value": behaviour}}
            api.ec2(node.region, "ModifyInstanceAttribute", InstanceId=node.id, **change)
            if _read_shutdown(api, node) != behaviour:
                raise NotYetError("It did not change, so autostop is not armed. Try again.")

    api.retry_until_ready(f"the shutdown behaviour of {node.label} to be {behaviour}", set_and_read_back, limit=30)


def _read_shutdown(api: Api, node: Node) -> str:
    attribute = "instanceInitiatedShutdownBehavior"
    reply = api.ec2(node.region, "DescribeInstanceAttribute", InstanceId=node.id, Attribute=attribute)
    return str(reply["InstanceInitiatedShutdownBehavior"]["Value"])
