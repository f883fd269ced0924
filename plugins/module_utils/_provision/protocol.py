"""What a provider implements. Waiting, failover, rollback, rivals and guards are written once, above this.

Methods are called from several threads at once, and raise only the errors in errors.py. A provider without regions
has the one region None.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

from .._spec.model import ClusterSpec, NodeGroup
from .description import ProviderDescription, Traits
from .types import Batch, ClusterInfo, ForeignCluster, GroupRecord, Node, Offer, PowerOff, ProvisionConfig, Resource


class Provider(Protocol):
    """Knows which nodes exist, which is all that a provider of fixed hosts does. Every provider inherits from this."""

    description: ProviderDescription

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def traits(self) -> Traits:
        return self.description.traits

    @abstractmethod
    def listed_regions(self) -> Sequence[str | None]:
        """Where the spec launches, in the user's order. A search starts there."""

    @abstractmethod
    def enabled_regions(self) -> Sequence[str | None]:
        """Everywhere that a cluster could be."""

    @abstractmethod
    def query_instances(self, region: str | None, cluster: str | None) -> Sequence[Node]:
        """The nodes of one cluster, or of all, in any state. Changes nothing. See tags.node_from_tags."""


@runtime_checkable
class Provisioner(Provider, Protocol):
    """Creates and deletes nodes. Each verb returns once the request is accepted, and is safe to repeat."""

    def check_spec(self, spec: ClusterSpec) -> None:
        """Raises RequestError for what this provider cannot do. Makes no call."""

    def list_offers(
        self, region: str | None, group: NodeGroup, count: int, recorded: GroupRecord | None, existing: Sequence[Node]
    ) -> Sequence[Offer]:
        """What could serve as `count` more nodes of the group, the preferred first. Changes nothing.

        A `recorded` type and image are the only ones wanted. `existing` are the nodes that the new ones join.
        """

    def bootstrap_instances(self, config: ProvisionConfig) -> None:
        """Makes what nodes need before they exist, such as a security group. Called before every attempt."""

    def run_instances(self, config: ProvisionConfig, batch: Batch) -> Sequence[Node]:
        """Creates the batch. After an error, whatever carries the launch ID is looked up and terminated."""

    def start_instances(self, region: str | None, nodes: Sequence[Node]) -> None: ...

    def stop_instances(self, region: str | None, nodes: Sequence[Node]) -> None: ...

    def terminate_instances(self, region: str | None, nodes: Sequence[Node]) -> None: ...


@runtime_checkable
class Identifies(Protocol):
    """Several people share this provider, so clusters have owners."""

    def identity(self) -> str:
        """The caller, the same in every session."""


@runtime_checkable
class Retags(Protocol):
    """Tags can change after creation. Without this, no node may be `tentative`."""

    def tag_instances(self, region: str | None, nodes: Sequence[Node], tags: Mapping[str, str]) -> None:
        """Adds or overwrites the tags on each node. An empty value counts as no tag."""


@runtime_checkable
class Locks(Protocol):
    """Launches can take turns, so that rivals need not sort themselves out afterwards."""

    def launch_lock(self) -> AbstractContextManager[None]:
        """Waits for other launches. It must lapse by itself when its holder is killed."""


@runtime_checkable
class OpensPorts(Protocol):
    def open_ports(self, config: ProvisionConfig, nodes: Sequence[Node], *, check: bool = False) -> bool:
        """Opens and closes ports to match the spec, at every launch. Returns whether anything differed."""


@runtime_checkable
class Updates(Protocol):
    def update_instances(self, config: ProvisionConfig, nodes: Sequence[Node], *, check: bool = False) -> bool:
        """Applies the rest of what can change in place, at every launch. Returns whether anything differed."""


@runtime_checkable
class Delegates(Protocol):
    """Nodes can be given the right to launch clusters: see LaunchOptions.controls_clusters."""

    def update_controller(self, cluster: ClusterInfo) -> bool:
        """Brings that right up to date, if the cluster has it, with no launch. Returns whether it differed."""


@runtime_checkable
class ChecksNodes(Protocol):
    def check_nodes(self, spec: ClusterSpec, nodes: Sequence[Node]) -> None:
        """Raises ClusterConflictError if the provider's own settings ask for a change that cannot be made in place."""


@runtime_checkable
class KeepsResources(Protocol):
    """Makes things besides nodes, which must go when the cluster does."""

    def query_resources(self, region: str | None, cluster: str | None) -> Sequence[Resource]:
        """Those of one cluster, or of all. Region None asks for those that belong to no region."""

    def delete_resource(self, resource: Resource) -> None:
        """Raises NotYetError while it is in use. One that is gone already is no error."""


@runtime_checkable
class PowersOff(Protocol):
    """Nodes can stop or delete themselves."""

    def arm_power_off(self, cluster: ClusterInfo, terminate: bool, keep_disks: bool = False) -> Mapping[str, PowerOff]:
        """Prepares every node and checks that it will work. Keyed by node ID.

        With `keep_disks`, a node that is to delete itself must also be able to stop instead, wherever it can stop
        at all. Then its tag SELF_DELETING says ONCE_SAVED.
        """


@runtime_checkable
class Adopts(Protocol):
    """Other launchers' clusters can be taken over."""

    def query_foreign(self, region: str | None, name: str) -> Sequence[ForeignCluster]:
        """The clusters that their tool's user would know by this name."""

    def adopt_instances(self, cluster: ForeignCluster, tags: Mapping[str, Mapping[str, str]]) -> None:
        """Puts our tags, given by node ID, in the place of the other tool's."""
