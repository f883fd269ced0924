"""A private container registry: Debian's docker-registry behind a login, which also answers as ECR."""

import base64
import hashlib
import http.client
import json
import platform
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from tests.cloud.aws.api import DEFAULT_REGION, Aws
from tests.cloud.container_images import own_layer, packed, system_layer
from tests.cloud.hosts.host import SYSTEM_PATH
from tests.cloud.hosts.network import GATEWAY
from tests.cloud.waiting import wait_until
from tests.cloud.web import Handler, Server

PORT, OPEN_PORT, ECR_PORT = 5000, 5002, 80
PORTS = (PORT, OPEN_PORT, ECR_PORT)
BACKEND = ("127.19.0.1", 5001)
MEDIA_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


def ecr_server(account_id: str, region: str = DEFAULT_REGION) -> str:
    return f"{account_id}.dkr.ecr.{region}.amazonaws.com"


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Registry:
    server = f"{GATEWAY}:{PORT}"
    open_server = f"{GATEWAY}:{OPEN_PORT}"
    """The same images with no login."""
    username = "tester"
    password = "registry-password-of-the-test-cloud"

    def __init__(self, folder: Path, aws: Aws, default_files: Mapping[str, str]) -> None:
        self.ecr_server = ecr_server(aws.account_id)
        self._aws, self._default_files = aws, default_files
        self._pushed: dict[str, str] = {}
        folder.mkdir()
        settings = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": "{}:{}".format(*BACKEND), "relativeurls": True},
        }
        (folder / "config.yml").write_text(json.dumps(settings))
        with (folder / "log").open("wb") as log:
            argv = ["docker-registry", "serve", folder / "config.yml"]
            self._process = subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True)
        wait_until(_backend_listens, "docker-registry to listen", detail=(folder / "log").read_text)
        self._servers = [Server(GATEWAY, port, self._handler()) for port in PORTS]

    def close(self) -> None:
        for server in self._servers:
            server.close()
        self._process.kill()
        self._process.wait()

    def add_image(
        self,
        name: str,
        *,
        user: str = "root",
        entrypoint: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        files: Mapping[str, str] | None = None,
        python: bool = True,
    ) -> str:
        """Pushes `repository:tag` and returns its full name.

        It has bash, the usual small tools and python3, and no sudo, sshd, rsync or pip.
        """
        repository, _, tag = name.partition(":")
        layers = [system_layer(python), own_layer(user, {**self._default_files, **(files or {})})]
        variables = [f"{key}={value}" for key, value in {"PATH": SYSTEM_PATH, **(env or {})}.items()]
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"User": user * (user != "root"), "Entrypoint": entrypoint, "Cmd": ["bash"], "Env": variables},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MEDIA_TYPE,
            "config": self._push(repository, "container.image.v1+json", json.dumps(config).encode()),
            "layers": [self._push(repository, "image.rootfs.diff.tar.gzip", packed(layer)) for layer in layers],
        }
        path = f"/v2/{repository}/manifests/{tag or 'latest'}"
        status, _, body = _ask("PUT", path, json.dumps(manifest).encode(), {"Content-Type": MEDIA_TYPE})
        assert status == 201, body
        return f"{self.server}/{name}"

    def _push(self, repository: str, kind: str, content: bytes) -> dict[str, object]:
        digest = _digest(content)
        source = self._pushed.setdefault(digest, repository)
        status, headers, _ = _ask("POST", f"/v2/{repository}/blobs/uploads/?mount={digest}&from={source}")
        if status != 201:
            upload = urlsplit(headers["Location"])
            _ask("PUT", f"{upload.path}?{upload.query}&digest={digest}", content)
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(content), "digest": digest}

    def _accepts(self, authorization: str, port: int) -> bool:
        username, _, password = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        if port == ECR_PORT:
            return username == "AWS" and self._aws.ecr_passwords.get(password, 0) > self._aws.clock.monotonic()
        return port == OPEN_PORT or (username, password) == (self.username, self.password)

    def _handler(self) -> type[Handler]:
        registry = self

        class LoginHandler(Handler):
            def answer(self) -> None:
                body = self.read_body()
                if not registry._accepts(self.headers.get("Authorization", ""), self.server.server_address[1]):
                    refusal = json.dumps({"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]})
                    headers = {"WWW-Authenticate": 'Basic realm="test cloud"', "Content-Type": "application/json"}
                    self.reply(401, refusal.encode(), headers)
                    return
                headers = {"Accept": ", ".join(self.headers.get_all("Accept", [MEDIA_TYPE]))}
                headers["Content-Type"] = self.headers.get("Content-Type", "application/octet-stream")
                status, reply_headers, content = _ask(self.command, self.path, body, headers)
                reply_headers.pop("Transfer-Encoding", None)
                self.reply(status, content, reply_headers)

        return LoginHandler


def _backend_listens() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(BACKEND) == 0


def _ask(method: str, path: str, body: bytes = b"", headers: Mapping[str, str] | None = None):
    connection = http.client.HTTPConnection(*BACKEND, timeout=120)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, dict(response.headers), response.read()
    finally:
        connection.close()
