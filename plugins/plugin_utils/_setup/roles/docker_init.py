"""The role docker_init: the user's script for the host, then the container."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..apply import pending_steps
from ..role import Launch, NodeRun, Role, Step
from .common import busy_hint, checked

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node
    from ....module_utils._spec.model import Docker


class DockerInit(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any]:
        group = launch.spec.group(node.group)
        docker = group.docker
        return {
            "docker_init_image": docker.image if docker else False,
            "docker_init_run_options": list(docker.run_options) if docker else None,
            "docker_init_login": asdict(docker.login) if docker and docker.login else None,
            "docker_init_object_store_gb": group.ray.object_store_gb,
            "docker_init_host_setup": launch.spec.host_setup,
            "password_variables": list(launch.password_variables),
            "digest": launch.images.get(docker.image) if docker else None,
        }

    def steps(self, run: NodeRun) -> list[Step]:
        given = run.variables
        keys = {"object_store_gb": given.get("docker_init_object_store_gb")}
        spec = checked(run, {"host_setup": given.get("docker_init_host_setup"), "ray": keys})
        steps = [Step("host_setup", {"scripts": [spec.host_setup]}, "setup" in run.force)] if spec.host_setup else []
        guards = {**busy_hint(run), "even_if_unsaved": "unsaved" in run.force}
        if docker := _docker(run):
            settings = {
                "image": docker.image,
                "run_options": list(docker.run_options),
                "object_store_gb": spec.ray.object_store_gb,
                "hints": {
                    **guards,
                    "login": asdict(docker.login) if docker.login else None,
                    "digest": given.get("digest"),
                },
            }
            steps.append(Step("container", settings))
        elif given.get("docker_init_image") is False:
            steps.append(Step("container", {"image": None, "hints": guards}))
        return steps

    def start(self, run: NodeRun) -> bool:
        docker = _docker(run)
        if docker and docker.login and (name := docker.login.password_env):
            secrets = run.variable("muster_secrets", None)
            password = secrets.get(name) if isinstance(secrets, dict) else None
            if not password and name in run.variables.get("password_variables", [name]):
                password = run.context.environ.get(name)
            if password and "container" in pending_steps(run, self.steps(run)):
                run.client.exchange("docker_password", payload=str(password).encode())
        return super().start(run)


def _docker(run: NodeRun) -> Docker | None:
    keys = {key: run.variables.get(f"docker_init_{key}") for key in ("image", "run_options", "login")}
    return checked(run, {"docker": keys}).docker if keys["image"] else None


ROLE = DockerInit()
