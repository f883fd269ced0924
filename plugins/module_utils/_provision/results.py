"""Nodes, clusters and offers as modules and playbooks return them."""

from __future__ import annotations

from typing import Literal, TypedDict

NodeState = Literal["pending", "running", "stopping", "stopped", "terminating", "terminated", "error", "planned"]
NodeRole = Literal["head", "worker"]
ClusterStatus = Literal["up", "degraded", "starting", "stopped", "absent", "planned"]


class NodeResult(TypedDict):
    """A node as modules and playbooks return it."""

    id: str
    name: str
    role: NodeRole
    group: str
    state: NodeState
    instance_type: str | None
    spot: bool
    internal_ip: str | None
    external_ip: str | None
    price: float | None


class ClusterResult(TypedDict):
    """A cluster as modules and playbooks return it."""

    name: str
    provider: str
    status: ClusterStatus
    region: str | None
    zone: str | None
    owner: str | None
    price: float | None
    nodes: list[NodeResult]
    notes: list[str]


class OfferResult(TypedDict):
    """An offer for one group's nodes, as the module `offers_info` returns it."""

    group: str
    nodes: int
    region: str | None
    zone: str | None
    instance_type: str | None
    spot: bool
    price: float | None
    image: str | None
    cpus: float | None
    memory_gb: float | None
    gpus: float
    gpu_name: str | None
    gpu_memory_gb: float | None


class ResourceResult(TypedDict):
    """A resource other than a node, as a list of leftovers has it."""

    cluster: str
    kind: str
    id: str
    region: str | None
    holds_nodes: bool
    orphaned: bool
