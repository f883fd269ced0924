"""As much of Ray as a launch touches: a head that lists the nodes that have called it. It runs no task.

stand_in_wheel.py packs this file as the package `ray`, for more hosts than the machine could run Ray on.
"""

from __future__ import annotations

import json
import socket
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def main() -> None:
    options = dict(word.split("=", 1) for word in sys.argv if "=" in word)
    own, temp = options["--node-ip-address"], Path(options["--temp-dir"])
    address = options.get("--address") or f"{own}:{options['--port']}"
    if "--head" in sys.argv:
        threading.Thread(target=_serve, args=(socket.create_server((own, int(options["--port"]))),)).start()
    _call(address, own)
    (temp / "session_stand_in" / "logs").mkdir(parents=True, exist_ok=True)
    (temp / "session_latest").unlink(missing_ok=True)
    (temp / "session_latest").symlink_to("session_stand_in")
    (temp / "ray_current_cluster").write_text(address)
    threading.Event().wait()


class GcsClient:
    def __init__(self, address: str) -> None:
        self.address = address

    def get_all_node_info(self, **_options: Any) -> dict[str, SimpleNamespace]:
        alive = {"state": 0, "resources_total": {"CPU": 2}}
        return {ip: SimpleNamespace(node_manager_address=ip, **alive) for ip in _call(self.address)}

    def get_all_job_info(self, **_options: Any) -> dict[str, Any]:
        return {}

    def internal_kv_keys(self, _prefix: bytes, **_options: Any) -> list[bytes]:
        return []


def _serve(server: socket.socket) -> None:
    nodes: set[str] = set()
    while True:
        with server.accept()[0] as caller, caller.makefile() as lines:
            if line := lines.readline():
                nodes.update(line.split())
                caller.sendall(json.dumps(sorted(nodes)).encode())


def _call(address: str, joining: str = "") -> list[str]:
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port))) as head, head.makefile() as reply:
        head.sendall(f"{joining}\n".encode())
        return json.load(reply)
