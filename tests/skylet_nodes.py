"""Nodes for tests of the daemon: a home folder, a loopback address and some ports, with the real skylet and Ray."""

from __future__ import annotations

import itertools
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from importlib import metadata
from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import CONFIGURE, STATUS, TOKEN
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.steps import STEPS_START, STEPS_WAIT
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.ray_wait import wait_for_nodes
from skylet.base import processes
from skylet.base.layout import write_json

from tests.cloud.waiting import wait_until
from tests.job_nodes import FolderNode

PORT_COUNT = 100
_numbers = itertools.count(0)


class DaemonNode(FolderNode):
    """Configured as a local node is. Run under tests/isolate, where its ports are free."""

    def __init__(self, home: Path, name: str = "test-head", head: DaemonNode | None = None) -> None:
        super().__init__(home, name)
        self.layout.config.unlink()
        number = next(_numbers) % 70
        self.name, self.head = name, head or self
        self.address, self.first_port = f"127.0.1.{number + 2}", 25000 + number * PORT_COUNT
        self.socket_dir = Path(tempfile.mkdtemp(prefix="sky", dir="/tmp"))
        self.use_python(sys.executable)

    def use_python(self, interpreter: str, ray: str | None = None) -> None:
        """Records what the role dependencies would have, so that no test pays for an installation."""
        versions = {"python": platform.python_version(), "ray": ray or metadata.version("ray")}
        environment = {"interpreter": interpreter, "path_first": [str(Path(interpreter).parent)], "versions": versions}
        write_json(self.layout.environment, environment)

    def configure(self, workers: tuple[DaemonNode, ...] = (), node: dict[str, Any] | None = None, **more: Any) -> bool:
        described = {
            "cluster": "test",
            "provider": "local",
            "name": self.name,
            "role": "head" if self.head is self else "worker",
            "address": self.address,
            "head_address": self.head.address,
            "head_port": self.head.first_port,
            "peers": [{"name": peer.name, "ip": peer.address} for peer in (self, *workers)],
            "cpus": 1,
            "first_port": self.first_port,
            "port_count": PORT_COUNT,
            "socket_dir": str(self.socket_dir),
            **(node or {}),
        }
        token = self.head.client.call(TOKEN)["token"]
        return bool(self.client.call(CONFIGURE, {"node": described, "token": token, **more})["changed"])

    def begin_ray(self, **settings: Any) -> None:
        step = {"name": "ray", "settings": {"dashboard": False, "object_store_gb": 0.1, **settings}}
        self.client.call(STEPS_START, {"run": uuid.uuid4().hex, "steps": [step]})

    def finish_steps(self) -> dict[str, Any]:
        """What `ran`, and the `failure`."""
        wait_until(lambda: self.client.call(STEPS_WAIT, {"timeout": 30})["done"], "the steps to end", 400)
        return self.client.call(STEPS_WAIT, {"timeout": 0})

    def apply_ray(self, **settings: Any) -> dict[str, Any]:
        self.begin_ray(**settings)
        return self.finish_steps()

    def await_nodes(self) -> dict[str, Any]:
        return wait_for_nodes(self.client, self.context)

    def status(self) -> dict[str, Any]:
        return self.client.call(STATUS)

    def pids(self, tree: str, name: str | None = None) -> set[int]:
        return {entry.pid for entry in processes.members(self.layout.tree(tree)) if name in (None, entry.name)}

    def daemon_pid(self) -> int | None:
        return processes.living_pid((self.layout.root / "daemon.lock").read_text().strip())

    def kill_daemon(self) -> None:
        """Returns when it has come back by itself."""
        old = wait_until(self.daemon_pid, "the daemon")
        os.kill(old, signal.SIGKILL)
        wait_until(lambda: self.daemon_pid() not in (None, old) and self.status()["daemon"], "another daemon")

    def shell(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.layout.root / "shell", *argv], capture_output=True, text=True, check=False)

    def close(self) -> None:
        if self.layout.root.exists():
            self.layout.halted.touch()
        processes.end_tree(self.layout.node_id, grace=0)
        shutil.rmtree(self.socket_dir, ignore_errors=True)
