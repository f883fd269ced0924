"""Pulling an image, with credentials that exist only for the length of the pull."""

from __future__ import annotations

import base64
import json
import re
import shutil
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json, write_file, write_json
from ...host import system
from ...host.container import Container
from ...protocol.steps import Settings
from ...steps.step import Step

ECR_HOST = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)\.(?P<domain>amazonaws\.com(?:\.cn)?)")


def receive_password(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """It comes apart from the step's settings, which are stored."""
    write_file(call.layout.root / "registry" / "password", call.payload)
    return {}


def forget_password(layout: Layout) -> None:
    shutil.rmtree(layout.root / "registry", ignore_errors=True)


def image_digest(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """By which another node can pull what this node's container was made from, if that is `image`."""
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
        "digest": next((digest for name, _, digest in found if f"/{repository_of(image)}".endswith(f"/{name}")), None)
    }


def repository_of(image: str) -> str:
    return re.sub(r"(:[^/:@]*)?(@.*)?$", "", image, count=1)


def registry_of(image: str) -> str | None:
    """None for the engine's default registry."""
    first, slash, _ = image.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else None


def pull(step: Step[Settings], docker: list[str], image: str, login: dict[str, Any] | None) -> None:
    server = (login or {}).get("server") or registry_of(image)
    credentials = _credentials(step.layout, server, login or {})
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


def _credentials(layout: Layout, server: str | None, login: dict[str, Any]) -> bytes | None:
    """As `user:password`."""
    if name := login.get("password_env"):
        sent = layout.root / "registry" / "password"
        password = sent.read_bytes() if sent.exists() else read_json(layout.secrets, {}).get(name, "").encode()
        if not password:
            raise SkyletError(
                f"the registry's password is missing. Set {name} on the controller, and launch again from the file."
            )
        return f"{login.get('username') or 'AWS'}:".encode() + password
    if ecr := ECR_HOST.fullmatch(server or ""):
        from .ecr import login_token

        return login_token(layout, ecr["region"], ecr["domain"])
    return None
