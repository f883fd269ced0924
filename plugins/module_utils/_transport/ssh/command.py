"""To be deleted: use `transport_for`."""

from __future__ import annotations

from ..._base.context import Context
from ..._provision.types import ClusterInfo, Node
from ..channel import Channel
from ..registry import transport_for


def channel_to(cluster: ClusterInfo, node: Node, context: Context) -> Channel:
    return transport_for(cluster.provider, context).channel(cluster, node)


def login_command(
    cluster: ClusterInfo,
    node: Node,
    context: Context,
    shell_command: str | None = None,
    forward: tuple[int, str] | None = None,
) -> str:
    transport = transport_for(cluster.provider, context)
    tunnel = forward and transport.tunnel_command(cluster, node, forward[0], int(forward[1].rpartition(":")[2]))
    return tunnel or transport.login_command(cluster, node, shell_command)


def close_connections(cluster: ClusterInfo, context: Context) -> None:
    transport_for(cluster.provider, context).close(cluster)
