"""What should be true of one node, as a part for each role. Building a plan reads no node and changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from .part import Launch, Part, RoleVariables
from .roles.dependencies import DependenciesPart
from .roles.docker_init import DockerPart
from .roles.file_mounts import FilesPart
from .roles.ray import RayHeadPart, RayWorkerPart
from .roles.skylet import SkyletPart

if TYPE_CHECKING:
    from ...module_utils._provision.types import Node


class Role(Enum):
    """The node roles, in the order in which their parts are applied."""

    SKYLET = "skylet"
    DOCKER_INIT = "docker_init"
    FILE_MOUNTS = "file_mounts"
    DEPENDENCIES = "dependencies"
    RAY_HEAD = "ray_head"
    RAY_WORKER = "ray_worker"


@dataclass(frozen=True)
class NodePlan:
    host: str  # the node's name in the inventory
    parts: Mapping[Role, Part]


_FROM_VARIABLES: Mapping[Role, Callable[[RoleVariables], Part]] = {
    Role.SKYLET: SkyletPart.from_variables,
    Role.DOCKER_INIT: DockerPart.from_variables,
    Role.FILE_MOUNTS: FilesPart.from_variables,
    Role.DEPENDENCIES: DependenciesPart.from_variables,
    Role.RAY_HEAD: RayHeadPart.from_variables,
    Role.RAY_WORKER: RayWorkerPart.from_variables,
}


def plan(launch: Launch, node: Node) -> NodePlan:
    """Returns the whole plan for one node of a launch."""
    parts: dict[Role, Part] = {
        Role.SKYLET: SkyletPart.for_launch(launch, node),
        Role.DOCKER_INIT: DockerPart.for_launch(launch, node),
        Role.FILE_MOUNTS: FilesPart.for_launch(launch, node),
        Role.DEPENDENCIES: DependenciesPart.for_launch(launch, node),
    }
    if node.role == "head":
        parts[Role.RAY_HEAD] = RayHeadPart.for_launch(launch, node)
    else:
        parts[Role.RAY_WORKER] = RayWorkerPart.for_launch(launch, node)
    return NodePlan(node.inventory_name, parts)


def plan_role(role: Role, variables: RoleVariables) -> NodePlan:
    """Returns the plan of one role in the user's own play. Raises MusterError for variables that are wrong."""
    return NodePlan(variables.host, {role: _FROM_VARIABLES[role](variables)})
