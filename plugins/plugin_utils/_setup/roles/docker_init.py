"""The role docker_init: the user's script for the host, then the container."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ....module_utils._skylet.protocol.docker import (
    CONTAINER_STEP,
    DOCKER_PASSWORD,
    ContainerHints,
    ContainerSettings,
    RegistryLogin,
)
from ....module_utils._skylet.protocol.packages import HOST_SETUP_STEP
from ....module_utils._skylet.protocol.steps import StepEntry, StepName
from ..change import Change
from ..part import Launch, Part, RoleVariables
from ..steps import Target, pending_steps

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node
    from ....module_utils._spec.model import Docker


@dataclass(frozen=True)
class DockerPart(Part):
    host_setup: str | None
    docker: Docker | None
    # With no `docker`: whether a container that the node has is removed, or left as it is.
    removes_container: bool
    object_store_gb: float | None
    password: str | None = field(default=None, repr=False)
    # What the image's tag stands for on the cluster's other nodes.
    digest: str | None = None

    @classmethod
    def for_launch(cls, launch: Launch, node: Node) -> DockerPart:
        group = launch.spec.group(node.group)
        return cls(
            launch.spec.host_setup,
            group.docker,
            removes_container=True,
            object_store_gb=group.ray.object_store_gb,
            password=launch.passwords.get(_password_variable(group.docker)),
            digest=launch.images.get(group.docker.image) if group.docker else None,
        )

    @classmethod
    def from_variables(cls, given: RoleVariables) -> DockerPart:
        spec = given.checked({**given.pick("host_setup"), "ray": given.pick("object_store_gb")})
        keys = given.pick("image", "run_options", "login")
        docker = given.checked({"docker": keys}).docker if keys["image"] else None
        variable = _password_variable(docker)
        return cls(
            spec.host_setup,
            docker,
            removes_container=keys["image"] is False,
            object_store_gb=spec.ray.object_store_gb,
            password=given.secrets.get(variable) or given.environ.get(variable),
        )

    def steps(self, target: Target) -> list[StepEntry]:
        forced = "setup" in target.force
        steps = [HOST_SETUP_STEP.entry({"scripts": [self.host_setup]}, forced)] if self.host_setup else []
        guards: ContainerHints = {"even_if_busy": target.even_if_busy, "even_if_unsaved": "unsaved" in target.force}
        if docker := self.docker:
            settings: ContainerSettings = {
                "image": docker.image,
                "run_options": list(docker.run_options),
                "object_store_gb": self.object_store_gb,
                "hints": {**guards, "login": _login(docker), "digest": self.digest},
            }
            steps.append(CONTAINER_STEP.entry(settings))
        elif self.removes_container:
            steps.append(CONTAINER_STEP.entry({"image": None, "hints": guards}))
        return steps

    def start(self, target: Target) -> list[Change]:
        if self.password and StepName.CONTAINER in pending_steps(target, self.steps(target)):
            target.client.exchange(DOCKER_PASSWORD, {}, self.password.encode())
        return super().start(target)


def _login(docker: Docker) -> RegistryLogin | None:
    if not (login := docker.login):
        return None
    return {"server": login.server, "username": login.username, "password_env": login.password_env}


def _password_variable(docker: Docker | None) -> str:
    return (docker and docker.login and docker.login.password_env) or ""
