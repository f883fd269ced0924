"""Many clusters at once, each made reachable with what the cache knows of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._base.context import Context
from .._base.errors import MusterError
from .._base.parallel import try_in_parallel
from .._base.sockets import short_name
from .._providers.opening import open_for
from .._providers.registry import ACCOUNTS
from .._providers.static.provider import InventoryHost, PatternResolver
from .._provision.protocol import Identifies
from .._provision.search import Listing, find_cluster, list_clusters, not_of_jobs
from .._provision.types import ClusterInfo
from .._spec.model import ANY_REGION, ClusterSpec, merge_mappings
from .._spec.parse import parse_part, spec_to_mapping
from .._transport.registry import transport_for
from . import cache

_ACCOUNT_VARIABLES = tuple(prefix for account in ACCOUNTS.values() for prefix in account.variable_prefixes)


def query_provider(spec: ClusterSpec, context: Context, leftovers: bool = False) -> Listing:
    """What the provider itself says: one listing a region, in the spec's regions or else in all."""
    regions = spec.regions if spec.regions and ANY_REGION not in spec.regions else None
    return list_clusters(open_for(spec, context), context, regions=regions, leftovers=leftovers)


def account_of(spec: ClusterSpec) -> ClusterSpec:
    """A spec with nothing but the provider and what chooses its account."""
    whole = spec_to_mapping(spec)
    blocks = {
        cloud: {key: value for key, value in whole[cloud].items() if key in account.keys}
        for cloud, account in ACCOUNTS.items()
        if cloud in whole
    }
    return replace(parse_part(blocks), name="all", provider=spec.provider)


def account_key(spec: ClusterSpec, context: Context) -> str:
    """Differs wherever query_provider's answer may. It asks who the caller is, since a profile can be redefined."""
    provider = open_for(spec, context)
    identity = provider.identity() if isinstance(provider, Identifies) else None
    endpoints = sorted(item for item in context.environ.items() if item[0].startswith(_ACCOUNT_VARIABLES))
    return short_name(spec.provider, identity, spec.regions, account_of(spec), endpoints)


def reach_listed(spec: ClusterSpec, cluster: ClusterInfo, context: Context) -> ClusterInfo:
    """Each cluster may have been launched with its own key or proxy. What `spec` states goes first."""
    entry = cache.entry_of(context, cluster.provider, cluster.name)
    if entry and "ssh" in entry.spec:
        ssh = merge_mappings(entry.spec["ssh"], spec_to_mapping(spec).get("ssh", {}))
        spec = replace(spec, ssh=parse_part({"ssh": ssh}, context.state_dir).ssh)
    return transport_for(cluster.provider, context).reach(spec, cluster)


def list_provider(
    spec: ClusterSpec, context: Context, resolve_pattern: PatternResolver | None = None, leftovers: bool = False
) -> Listing:
    if spec.provider == "static":
        entries = [entry for entry in cache.entries(context) if entry.spec["provider"] == "static"]
        return Listing(tuple(_static_cluster(entry, context, resolve_pattern) for entry in entries))
    listing = query_provider(spec, context, leftovers)
    if listing.leftovers and spec.provider != "local":  # A job controller on this machine can use any cloud.
        on_this_machine = query_provider(ClusterSpec(name="all"), context).clusters
        listing = replace(listing, leftovers=not_of_jobs(listing.leftovers, on_this_machine))
    return replace(listing, clusters=tuple(reach_listed(spec, cluster, context) for cluster in listing.clusters))


def list_all(context: Context, resolve_pattern: PatternResolver | None = None) -> Listing:
    """Local clusters, and those of every account in the cache. An account that fails hides none of the others."""
    accounts = [ClusterSpec(name="all")]
    for entry in cache.entries(context):
        account = account_of(parse_part(entry.spec, context.state_dir))
        accounts += [] if account in accounts else [account]
    results = try_in_parallel(lambda spec: list_provider(spec, context, resolve_pattern, leftovers=True), accounts)
    return _combine(
        Listing((), notes=(f"{spec.provider} was not listed: {result}",), unanswered=(spec.provider,))
        if isinstance(result, MusterError)
        else result
        for spec, result in zip(accounts, results, strict=True)
    )


def _combine(each: Iterable[Listing]) -> Listing:
    """Two profiles may lead to the same account."""
    listings = list(each)
    clusters = {
        (cluster.provider, cluster.name, *(node.id for node in cluster.nodes)): cluster
        for listing in listings
        for cluster in listing.clusters
    }
    leftovers = dict.fromkeys(item for listing in listings for item in listing.leftovers)
    return Listing(
        clusters=tuple(clusters.values()),
        leftovers=not_of_jobs(list(leftovers), clusters.values()),
        notes=tuple(dict.fromkeys(note for listing in listings for note in listing.notes)),
        unanswered=tuple(place for listing in listings for place in listing.unanswered),
    )


def _static_cluster(entry: cache.Entry, context: Context, resolve_pattern: PatternResolver | None) -> ClusterInfo:
    """No API lists static clusters. Without their inventory, patterns stand for what they matched at launch."""

    def resolve(pattern: str) -> Sequence[InventoryHost]:
        live = resolve_pattern(pattern) if resolve_pattern else ()
        return live or [InventoryHost(**host) for host in entry.matches.get(pattern, ())]

    spec = parse_part(entry.spec, context.state_dir)
    cluster = find_cluster(open_for(spec, context, resolve), spec.name, context)
    return transport_for(spec.provider, context).reach(spec, cluster)
