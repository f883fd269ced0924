"""The spec's `tags` on instances and volumes. Tags that others put there stay."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from ..._provision.types import Node
from ..._spec.model import ClusterSpec
from .api import Api
from .instances import delete_tags, set_tags

# Digests of the keys that came from the spec, so that one which leaves the spec can leave the instance.
_APPLIED = "muster-user-tags"


def user_tags(spec: ClusterSpec) -> dict[str, str]:
    return {**spec.tags, _APPLIED: " ".join(sorted(map(_digest, spec.tags)))} if spec.tags else {}


def update_user_tags(api: Api, spec: ClusterSpec, nodes: Sequence[Node], check: bool) -> bool:
    wanted = user_tags(spec)
    dropped = {key for node in nodes for key in _applied_keys(node) if key not in wanted}
    stale = [node for node in nodes if dropped & node.tags.keys() or not wanted.items() <= node.tags.items()]
    if stale and not check:
        # Volumes first: the instances' tags are what tells the next launch that there is work left.
        volumes = [volume for node in stale for volume in node.details["volumes"].split()]
        for ids in (volumes, [node.id for node in stale]):
            delete_tags(api, nodes[0].region, ids, sorted(dropped))
            if wanted:
                set_tags(api, nodes[0].region, ids, wanted)
    return bool(stale)


def _applied_keys(node: Node) -> list[str]:
    digests = node.tags.get(_APPLIED, "").split()
    return [key for key in node.tags if key == _APPLIED or _digest(key) in digests] if digests else []


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:7]
