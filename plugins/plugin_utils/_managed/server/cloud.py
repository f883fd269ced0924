"""The job controller's dealings with providers. All jobs in a region share one listing of it."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ....module_utils._base.context import Context
from ....module_utils._base.errors import MusterError
from ....module_utils._clusters import cache
from ....module_utils._clusters.listing import account_of
from ....module_utils._providers.opening import open_for
from ....module_utils._providers.registry import ACCOUNTS
from ....module_utils._provision import launch, lifecycle, tags, teardown
from ....module_utils._provision.errors import ClusterNotFoundError
from ....module_utils._provision.fleet import Fleet
from ....module_utils._provision.options import LaunchOptions
from ....module_utils._provision.protocol import Provider, Provisioner
from ....module_utils._provision.types import ClusterInfo, Node
from ....module_utils._spec.model import ClusterSpec
from ....module_utils._transport.ssh import access, keys
from ....module_utils._transport.ssh.command import close_connections
from ..model import RETIRED

LISTING_SECONDS = 4.0
_WORKING = ("running", "pending")


@dataclass
class _Listing:
    asked: float = float("-inf")
    answered: float = float("-inf")  # when the call began that gave `states`
    states: Mapping[str, str] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cloud:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._lock = threading.Lock()
        self._accounts: dict[tuple[object, ...], Provider] = {}
        self._listings: dict[tuple[int, str | None], _Listing] = {}

    def account(self, spec: ClusterSpec) -> Provisioner:
        """One for each set of credentials, for what concerns no single cluster's spec."""
        # Every job asks every second, which is too often to build the account's spec.
        names = ACCOUNTS[spec.provider].keys if spec.provider in ACCOUNTS else ()
        key = (spec.provider, *(getattr(getattr(spec, spec.provider), name) for name in names))
        with self._lock:
            if key not in self._accounts:
                # A job controller in the cloud has no default region to start from.
                self._accounts[key] = open_for(replace(account_of(spec), regions=spec.regions), self.context)
        provider = self._accounts[key]
        if not isinstance(provider, Provisioner):
            raise MusterError(f"The provider {spec.provider} cannot make nodes, so it cannot run a managed job.")
        return provider

    def provision(
        self, spec: ClusterSpec, zones_last: Sequence[str], region: str | None, context: Context
    ) -> ClusterInfo:
        """Makes what the cluster lacks. Its nodes run, and may not answer yet."""
        own_keys = () if spec.provider == "local" else keys.public_keys_for_launch(spec.ssh.private_key_file, context)
        options = LaunchOptions(public_keys=own_keys, zones_last=tuple(zones_last), hint=region)
        cluster = launch.launch(open_for(spec, context), spec, context, options).cluster
        return access.reach(spec, replace(cluster, ended=()), context)

    def has_nodes(self, spec: ClusterSpec, region: str | None) -> bool:
        return any(node.alive for node in self.account(spec).query_instances(region, spec.name))

    def looks_whole(self, spec: ClusterSpec, cluster: ClusterInfo, since: float) -> bool:
        """By the region's shared listing. It takes one made after `since` to say no, and a failed call says nothing."""
        provider = self.account(spec)
        with self._lock:
            listing = self._listings.setdefault((id(provider), cluster.region), _Listing())
        if listing.lock.acquire(blocking=False):
            try:
                self._refresh(listing, provider, cluster.region)
            finally:
                listing.lock.release()
        return listing.answered <= since or all(listing.states.get(node.id) in _WORKING for node in cluster.nodes)

    def _refresh(self, listing: _Listing, provider: Provider, region: str | None) -> None:
        now = self.context.monotonic()
        if now < listing.asked + LISTING_SECONDS:
            return
        listing.asked = now
        try:
            listing.states = {node.id: node.state for node in provider.query_instances(region, None)}
        except MusterError as error:
            self.context.warn(f"Cannot list {region or provider.name}: {error}")
        else:
            listing.answered = now

    def lost_nodes(self, spec: ClusterSpec, cluster: ClusterInfo, since: float) -> list[Node]:
        """Asks now. The nodes were known to run at `since`; one that is not listed so soon may be lagging."""
        provider = self.account(spec)
        may_lag = self.context.monotonic() < since + provider.traits.read_lag
        listed = {node.id: node for node in provider.query_instances(cluster.region, spec.name)}
        if any(node.id not in listed for node in cluster.nodes):
            listed |= {node.id: node for node in provider.query_instances(cluster.region, spec.name + RETIRED)}
        now = [listed.get(node.id) or (node if may_lag else _unlisted(node)) for node in cluster.nodes]
        return [node for node in now if node.state not in _WORKING]

    def retire(self, spec: ClusterSpec, nodes: Sequence[Node], context: Context) -> None:
        """Takes nodes out of the cluster and leaves them running, so that they can save while their successors boot."""
        fleet, ids = Fleet(self.account(spec), spec.name, context), {node.id for node in nodes}

        def members() -> list[Node]:
            return [node for node in fleet.query(node.region for node in nodes) if node.id in ids and node.alive]

        fleet.tag(members(), {tags.CLUSTER: spec.name + RETIRED})
        for _ in fleet.ticks("the provider to show the change", 2 * fleet.provider.traits.read_lag + 5):
            if not members():
                return
        fleet.terminate(members())

    def terminate_nodes(self, spec: ClusterSpec, nodes: Sequence[Node], context: Context) -> None:
        ids = {node.id for node in nodes}
        for name in (spec.name + RETIRED, spec.name) if nodes else ():
            fleet = Fleet(self.account(spec), name, context)
            fleet.terminate([node for node in fleet.query(node.region for node in nodes) if node.id in ids])

    def stop(self, spec: ClusterSpec, last_seen: ClusterInfo | None, region: str | None, context: Context) -> None:
        if last_seen:
            close_connections(last_seen, context)
        with suppress(ClusterNotFoundError):
            lifecycle.stop(self.account(spec), spec, context, force=["owner"], hint=region)

    def resume(self, spec: ClusterSpec, cluster: ClusterInfo, context: Context) -> ClusterInfo:
        """Its nodes run, and may not answer yet."""
        found = lifecycle.resume(self.account(spec), spec, context, force=["owner"], hint=cluster.region).cluster
        return access.reach(spec, replace(found, ended=()), context)

    def delete(self, spec: ClusterSpec, last_seen: ClusterInfo | None, region: str | None, context: Context) -> None:
        teardown.terminate(self.account(spec), spec, context, force=["owner"], hint=region)
        if last_seen:
            close_connections(last_seen, context)
        cache.forget(context, spec.provider, spec.name)


def _unlisted(node: Node) -> Node:
    return replace(node, state="terminated", end_reason="the provider no longer lists it")
