"""What to tell a user whose command has failed and left a cluster behind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._base.errors import MusterError
from .._base.table import format_price
from .._providers.registry import describe
from .._provision.types import ClusterInfo


@contextmanager
def billed_on_error(cluster: ClusterInfo) -> Iterator[None]:
    """Adds what is still billed to any MusterError. For the steps after provisioning, which leave the nodes up."""
    try:
        yield
    except MusterError as error:
        if describe(cluster.provider).traits.is_billed:
            which = f"-e muster_name={cluster.name} -e muster_provider={cluster.provider}"
            error.still_billed = still_billed(cluster, f"ansible-playbook muster.cluster.down {which}")
        raise


def still_billed(cluster: ClusterInfo, down_command: str) -> str:
    """A sentence that says what the cluster goes on costing, and gives the command that ends it."""
    if not describe(cluster.provider).traits.is_billed:
        return f"The cluster is kept. Take it down with: {down_command}"
    running = [node.id for node in (*cluster.nodes, *cluster.strays) if node.state != "stopped"]
    if not running:
        return f"The nodes are stopped, and their disks are still billed. Delete them with: {down_command}"
    price = f" at {format_price(cluster.price)} an hour" if cluster.price else ""
    return f"Still running and billed{price}: {', '.join(running)}. Take it down with: {down_command}"
