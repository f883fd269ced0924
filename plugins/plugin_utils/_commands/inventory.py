"""A cluster's hosts for the running inventory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...module_utils._base.errors import MusterError
from ...module_utils._clusters.hosts import cluster_group, hosts_of, usable_shared_groups
from ...module_utils._provision.types import ClusterInfo, Node
from ...module_utils._spec.model import ClusterSpec
from . import static_hosts, summary
from .request import Phase
from .session import Session


def run_group(run_id: str) -> str:
    """Hosts cannot leave a group, so each launch has one of its own."""
    return f"_muster_{run_id}"


def add_hosts(session: Session, cluster: ClusterInfo, *groups: str) -> None:
    """Puts the running nodes in the result, if the front end has an inventory."""
    if not (inventory := session.frontend.inventory):
        return
    names = {node.inventory_name for node in cluster.nodes}
    shared = usable_shared_groups(
        inventory.groups, lambda name: name in names or inventory.is_our_host(name), session.reporter.warn
    )
    hosts = [host for host in hosts_of([cluster], session.context, shared) if host.node.state == "running"]
    session.result.hosts += [replace(host, groups=(*host.groups, *groups)) for host in hosts]


def refuse_clashes(session: Session, spec: ClusterSpec, nodes: Sequence[Node]) -> None:
    """Raises MusterError if the nodes that the cluster will have cannot join the inventory, or be set up from it."""
    if not (inventory := session.frontend.inventory):
        return
    own, known = cluster_group(spec.name), set(inventory.groups.get("all", ()))
    for node in nodes:
        if not node.inventory_host and node.name in known and not inventory.is_our_host(node.name):
            raise MusterError(f"Your inventory has a host {node.name}, which a node would replace. Rename one of them.")
    roles = {node.inventory_name: "head" if node.role == "head" else "workers" for node in nodes}
    groups = {name: [own, f"{own}_{role}", role] for name, role in roles.items()}
    left_out = inventory.left_out_by_limit(groups) if Phase.SETUP in session.request.phases else []
    if left_out:
        raise MusterError(
            f"--limit leaves out {', '.join(left_out)}, which a launch must set up. Add `{own}` to it, or drop it."
        )


def connect(session: Session) -> None:
    """Puts the cluster's hosts in the result. Raises MusterError unless its head is running."""
    spec = session.locate()
    cluster = static_hosts.as_it_is(session, session.require(spec))
    if not cluster.exists:
        raise session.clusters.not_found(spec, cluster)
    session.head(cluster)
    add_hosts(session, cluster)
    session.sum_up(f"{summary.headline(cluster)}. Its hosts are in the group {cluster_group(cluster.name)}.")
