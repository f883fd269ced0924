"""The order that takes a worker out of Ray, and the process that carries it out. The order outlasts a reboot."""

from __future__ import annotations

import json
import subprocess
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypedDict

from ...base import processes
from ...base.config import Config
from ...base.layout import Layout, is_locked, locked, read_json, write_json
from ...host import trees
from ...host.runtime import Runtime
from ...protocol.ray import DrainState

PROGRAM = Path(__file__).resolve().parent / "programs" / "drain.py"
TREE = "ray/drain"
# Lines of that program's output.
MARKER, BEGUN = "@muster ", "@muster-begun"
RETRY_SECONDS = 5


class Order(TypedDict):
    """The file drain.json. Ray cannot call a drain off, so once it has begun one, the file stays until it has ended."""

    stay_out: bool


def _path(layout: Layout) -> Path:
    return layout.root / "drain.json"


def _lock(layout: Layout) -> AbstractContextManager[int]:
    return locked(layout.root / "drain.lock")


def log_path(layout: Layout) -> Path:
    return layout.logs / "drain.log"


def load(layout: Layout) -> Order | None:
    """Returns None on a node that is active."""
    order: Order | None = read_json(_path(layout))
    return order


def store(layout: Layout, drained: bool) -> None:
    """Has the node leave Ray and stay out, or join it again."""
    with _lock(layout):
        if drained and not load(layout):
            log_path(layout).unlink(missing_ok=True)
        if drained or load(layout):
            write_json(_path(layout), Order(stay_out=drained))


def finish(layout: Layout) -> None:
    """Once Ray has ended, or was never asked to drain: removes the order, unless the node is to stay out."""
    with _lock(layout):
        if (order := load(layout)) and not order["stay_out"]:
            _path(layout).unlink()


def explain(state: DrainState) -> str:
    return f"it is {state}, for maintenance. The module ray_node with `state: active` brings it back."


def work_left(layout: Layout) -> list[str]:
    """Returns what programs/drain.py last said that the node waits for."""
    with suppress(ValueError, IndexError):
        return list(json.loads([line for line in _output(layout) if line.startswith(MARKER)][-1][len(MARKER) :]))
    return []


def has_begun(layout: Layout) -> bool:
    """Says whether Ray may have been asked to drain the node."""
    return BEGUN in _output(layout)


def _output(layout: Layout) -> list[str]:
    with suppress(FileNotFoundError):
        return log_path(layout).read_text(errors="replace").splitlines()
    return []


class Watcher:
    """Keeps programs/drain.py running. It is part of Ray's tree, so it ends with Ray and outlives the daemon."""

    def __init__(self, layout: Layout, config: Config) -> None:
        self.layout, self.config = layout, config
        self._child: subprocess.Popen[bytes] | None = None
        self._retry_at = 0.0

    def call_off(self) -> bool:
        """Ends the program unless it has asked Ray already. Says whether Ray was never asked."""
        if has_begun(self.layout):
            return False
        trees.end(Runtime(self.layout), TREE)
        return not is_locked(log_path(self.layout)) and not has_begun(self.layout)

    def ensure(self) -> None:
        if self._child:
            self._child.poll()
        if is_locked(log_path(self.layout)) or time.monotonic() < self._retry_at:
            return
        self._retry_at = time.monotonic() + RETRY_SECONDS
        runtime = Runtime(self.layout)
        argv, env, cwd = runtime.command(
            [runtime.python, str(PROGRAM), self.config.address], {processes.MARK: self.layout.tree(TREE)}
        )
        # The child keeps the lock for as long as it has its output.
        with locked(log_path(self.layout)) as log:
            self._child = subprocess.Popen(
                argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
