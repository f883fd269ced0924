"""The role ray_worker. In anyone's play it learns the address, port and token from the head itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ....module_utils._base.errors import MusterError
from ..apply import wait_for_earlier_steps
from ..client import NodeClient, NotInstalled
from ..ray_wait import wait_for_nodes
from ..role import Launch, NodeRun, Role, Step
from ..submissions import copy_from_head
from .ray_settings import KEYS, ray_step, ray_variables

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node


class RayWorker(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any] | None:
        if node.role == "head":
            return None
        queue = {"head": launch.cluster.head.inventory_name, "submissions": list(launch.submissions)}
        return {**ray_variables("ray_worker", KEYS, launch, node), "ray_worker_head": None, **queue}

    def steps(self, run: NodeRun) -> list[Step]:
        head = _head(run)
        if head is None:
            return [ray_step("ray_worker", KEYS, run)]
        try:
            address = head.call("status")["ray"]["address"]
        except NotInstalled:  # in check mode
            address = None
        return [ray_step("ray_worker", KEYS, run, port=address and int(address.rpartition(":")[2]))]

    def start(self, run: NodeRun) -> bool:
        head = _head(run)
        changed = head is not None and _join(run, head)
        # A node must have what the unfinished jobs need before Ray can give it their work.
        keys = run.variables.get("submissions")
        if keys and not run.client.call("status")["ray"]["address"] and wait_for_earlier_steps(run):
            copy_from_head(run.client_for(run.variables["head"]), run.client, keys, run.context)
        return super().start(run) or changed

    def finish(self, run: NodeRun) -> bool:
        if head := _head(run):
            own = run.client.call("status")
            wait_for_nodes(head, run.context, [{"name": own["name"], "ip": own["address"]}])
        return False


def _head(run: NodeRun) -> NodeClient | None:
    """None in a launch, which has told every node of its head already."""
    if run.variable("_muster_launch", None):
        return None
    name = run.variables.get("ray_worker_head")
    if not name:
        group = run.variable("groups", {}).get("head", [])
        if len(group) != 1:
            raise MusterError(
                f"Set ray_worker_head to the head's name in the inventory: the group `head` has {len(group)} hosts."
            )
        name = group[0]
    if name == run.host:
        raise MusterError(f"{name} is the head, so it cannot be a worker too. Leave it out of this play's hosts.")
    head = run.client_for(name)
    head.install = False
    return head


def _join(run: NodeRun, head: NodeClient) -> bool:
    try:
        status = head.call("status")
    except NotInstalled:
        status = None
    if not status or status["role"] != "head" or not status["ray"]["address"]:
        raise MusterError(f"{head.name} is not a Ray head yet. Apply the role muster.cluster.ray_head to it first.")
    node = {
        "cluster": status["cluster"],
        "role": "worker",
        "head_address": status["address"],
        "head_port": status["first_port"],
    }
    return bool(run.client.call("configure", {"node": node, "token": head.call("token")["token"]})["changed"])


ROLE = RayWorker()
