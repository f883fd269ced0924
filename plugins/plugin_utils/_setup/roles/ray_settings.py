"""What ray_head and ray_worker share: their variables are the role's name plus a key of the spec's `ray`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ....module_utils._spec.parse import parse_part
from ..role import Launch, NodeRun, Step

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

KEYS = ("port", "resources", "start_options", "temp_dir", "env", "object_store_gb")


def ray_variables(role: str, keys: Sequence[str], launch: Launch, node: Node) -> dict[str, Any]:
    from ....module_utils._spec.keys import RAY

    stated = RAY.dump(launch.spec.group(node.group).ray)
    return {**{f"{role}_{key}": stated.get(key) for key in keys}, "has_jobs": launch.has_jobs}


def ray_step(role: str, keys: Sequence[str], run: NodeRun, **fallbacks: Any) -> Step:
    given = {key: run.variables.get(f"{role}_{key}") for key in keys}
    stated = {**fallbacks, **{key: value for key, value in given.items() if value is not None}}
    ray = parse_part({"ray": stated}, run.base_dir).ray
    state = {"even_if_busy": "busy" in run.force, "has_jobs": bool(run.variables.get("has_jobs"))}
    return Step("ray", {**{key: getattr(ray, key) for key in keys}, **state})
