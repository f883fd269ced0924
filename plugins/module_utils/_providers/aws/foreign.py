"""Clusters that `ray up` or SkyPilot made, as their tags describe them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._base.parallel import in_parallel
from ..._provision import tags
from ..._provision.types import ForeignCluster, Hardware, Node
from ..._spec.model import DEFAULT_WORKER_GROUP, HEAD
from . import catalog, images, instances, prices
from .api import Api, filters, literal, tags_of

_NAME, _ROLE = "ray-cluster-name", "ray-node-type"
_SKYPILOT_HEAD = "skypilot-head-node"
_SKYPILOT_MARKS = {"skypilot-user", "skypilot-cluster-name"}
_THEIR_TAGS = (
    *(_NAME, _ROLE, "ray-user-node-type", "ray-node-status", "ray-node-name", "ray-launch-config"),
    *("ray-launch-request", "ray-runtime-config", "ray-file-mounts-contents"),
    *(_SKYPILOT_HEAD, "skypilot-cluster-name", "skypilot-user"),
)


def query_foreign(api: Api, region: str, name: str) -> list[ForeignCluster]:
    """Returns the region's clusters of `ray up` or SkyPilot that their user would know by this name."""
    on_cloud = re.sub(r"[._]", "-", name.lower())  # as SkyPilot spells it, before the user's hash
    wanted = {
        f"tag:{_NAME}": dict.fromkeys((literal(name), literal(on_cloud), f"{literal(on_cloud)}-*")),
        "instance-state-name": ("pending", "running", "stopping", "stopped"),
    }
    by_name = defaultdict(list)
    for instance in instances.describe(api, region, filters(wanted)):
        found = tags_of(instance)
        hashed = re.fullmatch(rf"{re.escape(on_cloud)}(-[0-9a-f]{{4}}|-[0-9a-f]{{8}})?", found[_NAME])
        if found[_NAME] == name or (hashed and _SKYPILOT_MARKS & found.keys()):
            node = Node(cluster=found[_NAME], group="", index=0, tags=found, **instances.facts(instance, region))
            by_name[node.cluster].append(node)
    clusters = (_to_cluster(api, region, nodes) for nodes in by_name.values())
    return [cluster for cluster in clusters if cluster]


def adopt_instances(api: Api, foreign: ForeignCluster, new_tags: Mapping[str, Mapping[str, str]]) -> None:
    """Sets our tags, and then removes the other tool's in one call, so that an interruption can be repeated."""

    def retag(node: Node) -> None:
        instances.set_tags(api, foreign.region, [node.id], {**new_tags[node.id], instances.ADOPTED_FROM: foreign.name})

    head, *workers = foreign.nodes
    retag(head)
    in_parallel(retag, workers)
    instances.delete_tags(api, foreign.region, [node.id for node in foreign.nodes], _THEIR_TAGS)


def _to_cluster(api: Api, region: str, found: Sequence[Node]) -> ForeignCluster | None:
    unmanaged = [node for node in found if node.tags.get(_ROLE) == "unmanaged"]
    nodes = sorted((node for node in found if node not in unmanaged), key=_claim_to_be_head, reverse=True)
    if not nodes:
        return None
    head, workers = nodes[0], sorted(nodes[1:], key=lambda node: node.id)
    notes = [f"{node.id} is marked unmanaged, and is left as it is." for node in unmanaged]
    notes += [f"{node.id} is also tagged as a head, and becomes a worker." for node in workers if _is_head(node)]
    if not _is_head(head):
        notes.append(f"No node is tagged as the head. {head.id} becomes it.")
    members = _described(api, region, [replace(head, group=HEAD), *_numbered(workers)])
    is_skypilot = any(_SKYPILOT_MARKS & node.tags.keys() for node in nodes)
    return ForeignCluster(head.cluster, "skypilot" if is_skypilot else "ray", region, tuple(members), tuple(notes))


def _is_head(node: Node) -> bool:
    return node.tags.get(_ROLE) == "head" or node.tags.get(_SKYPILOT_HEAD) == "1"


def _claim_to_be_head(node: Node) -> tuple[bool, bool, bool, bool, bool, float, str]:
    chosen_before, named = node.tags.get(tags.GROUP) == HEAD, node.tags.get("Name", "").endswith("-head")
    return chosen_before, _is_head(node), named, node.state == "running", not node.spot, -node.created_at, node.id


def _numbered(workers: Sequence[Node]) -> list[Node]:
    """Puts workers into one group if they are alike, and else into a group for each type and market."""
    kinds = [f"{node.instance_type}{'-spot' if node.spot else ''}".replace(".", "-") for node in workers]
    counts: Counter[str] = Counter()
    numbered = []
    for node, kind in zip(workers, kinds, strict=True):
        group = kind if len(set(kinds)) > 1 else DEFAULT_WORKER_GROUP
        counts[group] += 1
        numbered.append(replace(node, group=group, index=counts[group]))
    return numbered


def _described(api: Api, region: str, nodes: Sequence[Node]) -> list[Node]:
    """Adds the hardware, price and login that a node of ours has in its tags."""
    names = sorted({node.instance_type or "" for node in nodes})
    hardware = {each.name: each.hardware for each in catalog.named_types(api, region, names)}

    def describe(node: Node) -> Node:
        name, image = node.instance_type or "", images.read_image_if_any(api, region, node.image or "")
        price = prices.read_prices(api, region, names, node.spot).get((name, node.zone if node.spot else None))
        user = image.user if image else None
        return replace(node, hardware=hardware.get(name, Hardware()), price=price, ssh_user=user)

    return in_parallel(describe, nodes)
