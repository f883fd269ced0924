"""Hosts that the user already has. This provider only names them; what is on them is skylet's to tell."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Sequence
from dataclasses import replace

from ..._base.parallel import in_parallel
from ..._provision.description import InventoryHost, PatternResolver
from ..._provision.errors import RequestError
from ..._provision.protocol import Provider
from ..._provision.types import GUESSED_INTERNAL_IP, Node
from ..._spec.model import DEFAULT_WORKER_GROUP, HEAD, ClusterSpec, HostPatterns, StaticHost
from .description import STATIC


class StaticProvider(Provider):
    """Lists the spec's `hosts` as running nodes. Raises RequestError for a pattern that cannot be resolved."""

    description = STATIC

    def __init__(self, spec: ClusterSpec, resolve_pattern: PatternResolver | None = None) -> None:
        self._spec = spec
        self._resolve_pattern = resolve_pattern

    def listed_regions(self) -> Sequence[str | None]:
        return [None]

    def enabled_regions(self) -> Sequence[str | None]:
        return [None]

    def query_instances(self, region: str | None, cluster: str | None) -> Sequence[Node]:
        hosts = self._spec.hosts
        if not hosts or cluster not in (None, self._spec.name):
            return []
        nodes = self._from_inventory(hosts) if isinstance(hosts, HostPatterns) else self._from_list(hosts)
        return in_parallel(lambda node: _with_internal_ip(node, alone=len(nodes) == 1), nodes)

    def _from_list(self, hosts: Sequence[StaticHost]) -> list[Node]:
        return [
            Node(
                id=f"{host.address}:{host.port}" if host.port not in (None, 22) else host.address,
                cluster=self._spec.name,
                group=DEFAULT_WORKER_GROUP if index else HEAD,
                index=index,
                state="running",
                external_ip=host.address,
                internal_ip=host.internal_ip,
                ssh_user=host.user,
                ssh_port=host.port,
            )
            for index, host in enumerate(hosts)
        ]

    def _from_inventory(self, patterns: HostPatterns) -> list[Node]:
        head, *others = self._matches("head", patterns.head)
        if others:
            names = ", ".join(host.name for host in (head, *others))
            raise RequestError(
                f"hosts.head: {patterns.head!r} matches several hosts ({names}), and a cluster has one head. "
                f"Name one, such as {head.name} or {patterns.head}[0]."
            )
        workers = self._matches("workers", patterns.workers) if patterns.workers else []
        hosts = [head, *(host for host in workers if host.name != head.name)]
        return [
            Node(
                id=host.name,
                cluster=self._spec.name,
                group=DEFAULT_WORKER_GROUP if index else HEAD,
                index=index,
                state="running",
                external_ip=host.address or host.name,
                internal_ip=host.internal_ip,
                inventory_host=host.name,
            )
            for index, host in enumerate(hosts)
        ]

    def _matches(self, key: str, pattern: str) -> Sequence[InventoryHost]:
        if self._resolve_pattern is None:
            raise RequestError("hosts: a module cannot see your inventory. List addresses, or use the playbooks.")
        hosts = self._resolve_pattern(pattern)
        if not hosts:
            raise RequestError(f"hosts.{key}: {pattern!r} matches no host. Check it, and pass your inventory with -i.")
        return hosts


def _with_internal_ip(node: Node, *, alone: bool) -> Node:
    if node.internal_ip or not node.external_ip:
        return node
    return replace(node, internal_ip=_ip_of(node.external_ip, alone), details={GUESSED_INTERNAL_IP: "yes"})


def _ip_of(address: str, alone: bool) -> str | None:
    """Resolves a name. None if only ssh knows it, or if it leads to the loopback, which no peer can reach."""
    try:
        return str(ipaddress.ip_address(address))
    except ValueError:
        pass
    try:
        found = socket.gethostbyname(address)
    except (OSError, UnicodeError):
        return None
    return found if alone or not ipaddress.ip_address(found).is_loopback else None
