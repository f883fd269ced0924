"""The role ray_head."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..ray_wait import wait_for_nodes
from ..role import Launch, NodeRun, Role, Step
from .ray_settings import KEYS, ray_step, ray_variables

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

HEAD_KEYS = (*KEYS, "dashboard")


class RayHead(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any] | None:
        return ray_variables("ray_head", HEAD_KEYS, launch, node) if node.role == "head" else None

    def steps(self, run: NodeRun) -> list[Step]:
        return [ray_step("ray_head", HEAD_KEYS, run)]

    def start(self, run: NodeRun) -> bool:
        changed = False
        if not run.variable("_muster_launch", None):
            # With no name given, the cluster is called after its head.
            arguments = {"node": {"role": "head"}, "defaults": {"cluster": run.host}}
            changed = run.client.call("configure", arguments)["changed"]
        return super().start(run) or changed

    def finish(self, run: NodeRun) -> bool:
        wait_for_nodes(run.client, run.context, run.client.call("status")["peers"][:1])
        return False


ROLE = RayHead()
