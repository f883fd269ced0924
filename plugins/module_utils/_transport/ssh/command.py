"""From a cluster's node to the command that reaches it."""

from __future__ import annotations

import shlex
from pathlib import Path

from ..._base.context import Completed, Context
from ..._base.errors import MusterError
from ..._base.sockets import short_name
from ..._clusters.cache import cluster_folder
from ..._provision.types import ClusterInfo, Node
from ..._skylet.client import Channel
from .keys import state_is_thrown_away
from .target import Hop, Target, parse_jump


def uses_our_ssh(node: Node) -> bool:
    return node.sandbox is None and node.inventory_host is None


def config_path(cluster: ClusterInfo, context: Context) -> Path:
    return cluster_folder(context, cluster.provider, cluster.name) / "ssh_config"


def address_of(cluster: ClusterInfo, node: Node) -> str | None:
    """Where ssh goes. Behind a jump host or a proxy, a cloud's node is on its private network."""
    connection = cluster.connection
    if connection.ssm:
        return node.id
    behind = cluster.provider != "static" and (connection.jump or connection.proxy_command)
    if connection.internal_ips or behind:
        return node.internal_ip or node.external_ip
    return node.external_ip or node.internal_ip


def target_of(cluster: ClusterInfo, node: Node, context: Context) -> Target:
    connection = cluster.connection
    # A node with no address gets one that can never resolve, so that no other machine answers in its place.
    address = address_of(cluster, node) or f"{short_name(node.id)}.{node.state}.invalid"
    port = node.ssh_port or connection.port
    return Target(
        name=node.name,
        address=address,
        known_hosts=cluster_folder(context, cluster.provider, cluster.name) / "host_keys" / short_name(node.id),
        user=node.ssh_user or connection.user,
        port=port,
        key_file=connection.private_key_file,
        only_that_key=connection.identities_only,
        jump=_hops_to(address, port, connection.jump),
        proxy_command=connection.proxy_command,
        key_alias=None if cluster.provider == "static" else node.id.lower(),
        pinned=bool(node.host_key),
    )


def _hops_to(address: str, port: int | None, jump: str | None) -> tuple[Hop, ...]:
    """A head that is its workers' jump host is reached directly."""
    hops = parse_jump(jump) if jump else []
    if hops and (hops[-1].host, hops[-1].port or 22) == (address, port or 22):
        hops.pop()
    return tuple(hops)


def node_command(cluster: ClusterInfo, node: Node, context: Context, shell_command: str) -> list[str]:
    """The program that runs a shell command on the node, in its home, passing input and output through."""
    if node.sandbox:
        return [node.sandbox.shell, "-c", shell_command]
    if node.inventory_host:
        raise MusterError(f"{node.inventory_host} is a host of your inventory, which only a play on it can reach.")
    return target_of(cluster, node, context).command(context, shell_command)


def channel_to(cluster: ClusterInfo, node: Node, context: Context) -> Channel:
    def channel(command: str, stdin: bytes, timeout: float) -> Completed:
        return context.run(node_command(cluster, node, context, command), stdin=stdin, timeout=timeout)

    return channel


def login_command(
    cluster: ClusterInfo,
    node: Node,
    context: Context,
    shell_command: str | None = None,
    forward: tuple[int, str] | None = None,
) -> str:
    """For people to paste: a shell on the node, a command with a terminal, or a tunnel from a local port."""
    if node.sandbox:
        return shlex.join([node.sandbox.shell, *(["-c", shell_command] if shell_command else [])])
    if state_is_thrown_away(context):
        *options, destination = target_of(cluster, node, context).without_our_files()
    else:
        options, destination = ["-F", str(config_path(cluster, context))], node.name
    if forward:
        return shlex.join(["ssh", *options, "-N", "-L", f"{forward[0]}:{forward[1]}", destination])
    return shlex.join(["ssh", *options, *(["-t", destination, shell_command] if shell_command else [destination])])


def close_connections(cluster: ClusterInfo, context: Context) -> None:
    """A shared connection to a node that has gone would make the next caller wait for its time-out."""
    for node in filter(uses_our_ssh, cluster.nodes):
        close_connection(target_of(cluster, node, context), context)


def close_connection(target: Target, context: Context) -> None:
    if target.control_path.exists():
        context.run(["ssh", "-F", "none", "-S", str(target.control_path), "-O", "exit", target.address], timeout=10)
