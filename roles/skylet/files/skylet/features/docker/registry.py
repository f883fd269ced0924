"""Pulling an image, with credentials that exist only for the length of the pull."""

from __future__ import annotations

import base64
import json
import re
import shutil

from ...base.call import Call, handles
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json, write_file, write_json
from ...host import cloud_services, system
from ...host.container import Container
from ...protocol.core import Empty
from ...protocol.docker import DOCKER_DIGEST, DOCKER_PASSWORD, DockerDigestRequest, DockerDigestResult, RegistryLogin
from ...protocol.steps import Settings
from ...steps.step import Step

# For a password that comes with no name, as a token may: such a registry takes any.
ANY_USERNAME = "muster"


@handles(DOCKER_PASSWORD)
def receive_password(call: Call[Empty]) -> Empty:
    """Keeps the password in the payload until the container step has run."""
    write_file(call.layout.root / "registry" / "password", call.payload)
    return {}


def forget_password(layout: Layout) -> None:
    """Deletes the password, and the client's settings that were made from it."""
    shutil.rmtree(layout.root / "registry", ignore_errors=True)


@handles(DOCKER_DIGEST)
def image_digest(call: Call[DockerDigestRequest]) -> DockerDigestResult:
    """Returns the digest by which another node can pull the very image that this node's container has."""
    container, image = Container.load(call.layout), call.args["image"]
    if not container or container.record["settings"]["image"] != image:
        return {"digest": None}
    if container.record.get("digest"):
        return {"digest": container.record["digest"]}
    made_from = system.attempt([*container.docker, "inspect", "--format", "{{.Image}}", container.id]).stdout.decode()
    listed = system.attempt(
        [*container.docker, "image", "inspect", "--format", "{{json .RepoDigests}}", made_from.strip()]
    )
    found = [entry.partition("@") for entry in (None if listed.returncode else json.loads(listed.stdout)) or []]
    # Docker leaves the default registry and `library/` out of the names that it lists.
    return {
        "digest": next((digest for name, __, digest in found if f"/{repository_of(image)}".endswith(f"/{name}")), None)
    }


def repository_of(image: str) -> str:
    """Returns an image's name without its tag and digest."""
    return re.sub(r"(:[^/:@]*)?(@.*)?$", "", image, count=1)


def registry_of(image: str) -> str | None:
    """Returns the server in an image's name, or None for the engine's default registry."""
    first, slash, __ = image.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else None


def pull(step: Step[Settings], docker: list[str], image: str, login: RegistryLogin | None) -> None:
    """Pulls an image, with `login` or the node's own rights in a cloud. Raises SkyletError."""
    server = (login["server"] if login else None) or registry_of(image)
    credentials = _credentials(step.layout, server or "", login)
    if credentials:
        folder = step.layout.root / "registry"
        entry = {"auth": base64.b64encode(credentials).decode()}
        write_json(folder / "config.json", {"auths": {_address(docker, server): entry}})
        docker = [*docker, "--config", str(folder)]
    try:
        step.run([*docker, "pull", image], f"docker pull {image}")
    except SkyletError as error:
        advice = "the user name and password" if credentials else "whether it needs `docker.login`"
        raise SkyletError(f"{error}. Check the image's name, the node's route to its registry, and {advice}.") from None


def _address(docker: list[str], server: str | None) -> str:
    """The default registry goes by an address of its own in the client's settings, and the engine knows it."""
    default = system.output_of([*docker, "info", "--format", "{{.IndexServerAddress}}"], "ask Docker").decode().strip()
    return default if not server or f"//index.{server.removeprefix('index.')}/" in default else server


def _credentials(layout: Layout, server: str, login: RegistryLogin | None) -> bytes | None:
    """As `user:password`. The user's own login goes before one that a provider can get."""
    known = cloud_services.registry(server)
    if login and login["password_env"]:
        username = login["username"] or (known["username"] if known else ANY_USERNAME)
        return f"{username}:".encode() + _password(layout, login["password_env"])
    try:
        return known["login"](server, cloud_services.variables(layout)) if known else None
    except OSError as error:
        raise SkyletError(str(error)) from None


def _password(layout: Layout, name: str) -> bytes:
    sent = layout.root / "registry" / "password"
    password: bytes = sent.read_bytes() if sent.exists() else read_json(layout.secrets, {}).get(name, "").encode()
    if not password:
        raise SkyletError(
            f"the registry's password is missing. Set {name} on the control machine, and launch again from the file."
        )
    return password
