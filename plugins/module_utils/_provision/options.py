"""How a launch is to go, beyond what the spec says."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from .types import ClusterInfo, Node


@dataclass(frozen=True)
class LaunchOptions:
    force: Collection[str] = frozenset()  # the guards to pass: owner, shrink, busy
    retry_until_up: float = 0  # seconds to keep looking for capacity
    public_keys: tuple[str, ...] = ()
    busy_nodes: Callable[[ClusterInfo], Collection[str]] | None = None  # IDs of those that run a job; asked to shrink
    before_remove: Callable[[ClusterInfo, Sequence[Node]], None] | None = None
    zones_last: tuple[str, ...] = ()
    must_be_new: bool = False
    controls_clusters: bool = False  # its nodes get the right to launch clusters themselves
    hint: str | None = None  # the region where it was last seen
    found: ClusterInfo | None = None  # what find_cluster has just returned
