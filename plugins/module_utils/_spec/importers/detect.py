"""Whose format a file is in, told by its keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from ..keys import SPEC

_RAY_KEYS = {
    "available_node_types",
    "head_node_type",
    "head_node",
    "worker_nodes",
    "head_start_ray_commands",
    "worker_start_ray_commands",
}
_SKYPILOT_KEYS = {"resources", "num_nodes", "envs", "service", "volumes", "pool"}
_ONLY_OURS = {key.name for key in SPEC.keys} - {"name", "workdir", "file_mounts", "secrets", "setup", "run"}


def detect(tree: Mapping[str, Any]) -> Literal["ray", "skypilot"] | None:
    """None is our own format. So is a mixture, where the error for each unknown key is the most help."""
    provider = tree.get("provider")
    if isinstance(provider, dict) and ("type" in provider or "cluster_name" in tree):
        return "ray"
    if "name" not in tree and _RAY_KEYS & tree.keys():
        return "ray"
    if _SKYPILOT_KEYS & tree.keys() and not _ONLY_OURS & tree.keys():
        return "skypilot"
    # Some tasks carry keys that SkyPilot never had, or had at the top level once.
    if isinstance(tree.get("resources"), dict) and not {"provider", "nodes", "workers", "hosts"} & tree.keys():
        return "skypilot" if {"cloud", "infra"} & tree["resources"].keys() else None
    return None
