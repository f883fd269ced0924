"""The roles ray_head and ray_worker. Their variables are the keys of the spec's `ray`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....module_utils._base.errors import MusterError
from ....module_utils._skylet.protocol.node import CONFIGURE, STATUS, TOKEN, ConfigureRequest, NodeSettings
from ....module_utils._skylet.protocol.ray import RAY_STEP, RaySettings
from ....module_utils._skylet.protocol.steps import StepEntry
from ....module_utils._spec.parse import parse_part
from ..change import Change
from ..client import NodeClient, NotInstalled
from ..part import Launch, Part, RoleVariables
from ..ray_wait import wait_for_nodes
from ..steps import Target, wait_for_earlier_steps
from ..submissions import copy_from_head

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node
    from ....module_utils._spec.model import Ray

_WORKER_KEYS = ("port", "resources", "start_options", "temp_dir", "env", "object_store_gb")
_HEAD_KEYS = (*_WORKER_KEYS, "dashboard")


@dataclass(frozen=True)
class RayHeadPart(Part):
    ray: Ray
    has_jobs: bool = False
    # Whether the node is yet to be told that it is a head. A launch has told it in skylet's part.
    assigns_role: bool = False

    @classmethod
    def for_launch(cls, launch: Launch, node: Node) -> RayHeadPart:
        return cls(launch.spec.group(node.group).ray, launch.has_jobs)

    @classmethod
    def from_variables(cls, given: RoleVariables) -> RayHeadPart:
        return cls(_read_ray(given, _HEAD_KEYS), assigns_role=True)

    def steps(self, target: Target) -> list[StepEntry]:
        settings = _settings(target, self.ray, self.ray.port, self.has_jobs)
        return [RAY_STEP.entry({**settings, "dashboard": self.ray.dashboard})]

    def start(self, target: Target) -> list[Change]:
        changed = False
        if self.assigns_role:
            # With no name given, the cluster is called after its head.
            arguments: ConfigureRequest = {"node": {"role": "head"}, "defaults": {"cluster": target.host}}
            changed = target.client.call(CONFIGURE, arguments)["changed"]
        return super().start(target) + ([Change("skylet", "the node became a head")] if changed else [])

    def verify(self, target: Target) -> None:
        wait_for_nodes(target.client, target.context, target.client.call(STATUS)["peers"][:1])


@dataclass(frozen=True)
class RayWorkerPart(Part):
    ray: Ray
    head: str
    has_jobs: bool = False
    # The keys of what the head keeps for unfinished jobs, which a new worker needs too.
    submissions: Sequence[str] = ()
    # Whether to ask the head for its address, port and token. A launch has given them in skylet's part.
    asks_head: bool = False

    @classmethod
    def for_launch(cls, launch: Launch, node: Node) -> RayWorkerPart:
        head = launch.cluster.head.inventory_name
        return cls(launch.spec.group(node.group).ray, head, launch.has_jobs, launch.submissions)

    @classmethod
    def from_variables(cls, given: RoleVariables) -> RayWorkerPart:
        head = given.values.get("head")
        if not head and len(given.heads) != 1:
            raise MusterError(
                "Set ray_worker_head to the head's name in the inventory: "
                f"the group `head` has {len(given.heads)} hosts."
            )
        head = head or given.heads[0]
        if head == given.host:
            raise MusterError(f"{head} is the head, so it cannot be a worker too. Leave it out of this play's hosts.")
        return cls(_read_ray(given, _WORKER_KEYS), head, asks_head=True)

    def steps(self, target: Target) -> list[StepEntry]:
        port = self.ray.port or (self._port_of_head(target) if self.asks_head else None)
        return [RAY_STEP.entry(_settings(target, self.ray, port, self.has_jobs))]

    def start(self, target: Target) -> list[Change]:
        changed = self.asks_head and self._join(target)
        # A node must have what the unfinished jobs need before Ray can give it their work.
        if self.submissions and not target.client.call(STATUS)["ray"]["address"] and wait_for_earlier_steps(target):
            copy_from_head(self._head(target), target.client, self.submissions, target.context)
        return super().start(target) + ([Change("skylet", "the node became a worker")] if changed else [])

    def verify(self, target: Target) -> None:
        own = target.client.call(STATUS)
        wait_for_nodes(self._head(target), target.context, [{"name": own["name"], "ip": own["address"]}])

    def _head(self, target: Target) -> NodeClient:
        head = target.client_for(self.head)
        # A worker's role must not put skylet on a host that turns out not to be a head.
        head.install = head.install and not self.asks_head
        return head

    def _port_of_head(self, target: Target) -> int | None:
        try:
            address = self._head(target).call(STATUS)["ray"]["address"]
        except NotInstalled:  # in check mode
            return None
        return int(address.rpartition(":")[2]) if address else None

    def _join(self, target: Target) -> bool:
        head = self._head(target)
        try:
            status = head.call(STATUS)
        except NotInstalled:
            status = None
        if not status or status["role"] != "head" or not status["ray"]["address"]:
            raise MusterError(f"{head.name} is not a Ray head yet. Apply the role muster.cluster.ray_head to it first.")
        node: NodeSettings = {
            "cluster": status["cluster"],
            "role": "worker",
            "head_address": status["address"],
            "head_port": status["first_port"],
        }
        return target.client.call(CONFIGURE, {"node": node, "token": head.call(TOKEN, {})["token"]})["changed"]


def _read_ray(given: RoleVariables, keys: Sequence[str]) -> Ray:
    stated = {key: value for key, value in given.pick(*keys).items() if value is not None}
    return parse_part({"ray": stated}, given.base_dir).ray


def _settings(target: Target, ray: Ray, port: int | None, has_jobs: bool) -> RaySettings:
    return {
        "port": port,
        "resources": ray.resources,
        "start_options": ray.start_options,
        "temp_dir": ray.temp_dir,
        "env": ray.env,
        "object_store_gb": ray.object_store_gb,
        "even_if_busy": target.even_if_busy,
        "has_jobs": has_jobs,
    }
