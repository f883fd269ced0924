"""A cluster's one security group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..._provision import tags
from ..._provision.errors import NotYetError
from .client import Client, Json, Refused, ScpError
from .names import group_name, is_group_name
from .rules import GROUPS, TIMEOUT
from .tagging import as_request, encode, read_tags


def find_group(client: Client, cluster: str, vpc_id: str) -> Json | None:
    groups = client.items(GROUPS, vpcId=vpc_id, securityGroupName=group_name(cluster))
    return next((group for group in groups if group["securityGroupName"] == group_name(cluster)), None)


def list_groups(client: Client, cluster: str | None, vpc_id: str) -> Iterator[tuple[str, str]]:
    """Yields the cluster and the ID of each of our groups in a VPC."""
    if cluster:
        group = find_group(client, cluster, vpc_id)
        yield from [(cluster, group["securityGroupId"])] if group else []
        return
    for group in client.items(GROUPS, vpcId=vpc_id):
        if is_group_name(group["securityGroupName"]) and group["securityGroupState"] != "TERMINATING":
            owner = read_tags(client, group["securityGroupId"]).get(tags.CLUSTER, "")
            if group_name(owner) == group["securityGroupName"]:
                yield owner, group["securityGroupId"]


def ensure_group(client: Client, cluster: str, zone_id: str, vpc_id: str, user_tags: Mapping[str, str]) -> str:
    """Creates or finds the cluster's group, waits until it is active, and returns its ID."""
    body = {
        "serviceZoneId": zone_id,
        "vpcId": vpc_id,
        "securityGroupName": group_name(cluster),
        "securityGroupDescription": f"muster cluster {cluster}"[:50],
        "loggable": False,
        "tags": as_request(encode({**user_tags, tags.VERSION: str(tags.FORMAT), tags.CLUSTER: cluster})),
    }
    group: Json = {}

    def pending() -> list[str]:
        group.update(find_group(client, cluster, vpc_id) or _create(client, cluster, vpc_id, body))
        state = group["securityGroupState"]
        if state == "ERROR":
            raise ScpError(f"Security group {group['securityGroupId']} is in the state ERROR")
        return [] if state == "ACTIVE" else [f"{group['securityGroupId']} is {state}"]

    client.wait("the security group", pending, TIMEOUT)
    return str(group["securityGroupId"])


def _create(client: Client, cluster: str, vpc_id: str, body: Json) -> Json:
    def find() -> Json | None:
        return find_group(client, cluster, vpc_id)

    try:
        return client.create("/security-group/v3/security-groups", body, find)
    except Refused:
        # The name is unique in the VPC: another launch may just have taken it.
        group = client.look_for(find)
        if group is None:
            raise
        return group


def delete_group(client: Client, cluster: str, group_id: str) -> None:
    """Deletes a group and waits until it is gone. Raises NotYetError while it is in use."""

    def state() -> str | None:
        groups = client.items(GROUPS, securityGroupName=group_name(cluster))
        return next((group["securityGroupState"] for group in groups if group["securityGroupId"] == group_id), None)

    def is_ending() -> bool:
        return state() in (None, "TERMINATING")

    try:
        client.change("DELETE", f"{GROUPS}/{group_id}", None, is_ending)
    except Refused as error:
        if not is_ending():
            if error.is_bad_credentials or error.status == 403:
                raise
            # How SCP says "still in use" is unconfirmed, so any other refusal may pass.
            raise NotYetError(f"{error}.") from error
    client.wait("the security group to go", lambda: [group_id] if state() else [], TIMEOUT)
