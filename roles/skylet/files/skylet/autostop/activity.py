"""What keeps this node busy."""

from __future__ import annotations

import math
import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .. import processes, steps
from ..config import Config
from ..jobs import hooks
from ..layout import Layout
from ..loop import log
from ..ray.supervisor import Supervisor
from . import leases
from .policy import Policy, policy_path

RAY_JOB = "a Ray job"
SETUP = "setup"
LOGIN = "an SSH login"
LEASES = {leases.LAUNCH: "a launch", "exec": "an exec", "files": "a file sync", "submission": "a submission"}
# Ray and the process table cost more to ask than files do.
COSTLY_SECONDS = 5
# How long Ray's last answer stands while it is too loaded to give another.
RAY_SILENCE_SECONDS = 300


class Activity(NamedTuple):
    busy: list[str]
    held: bool
    # Differs from the last one if something came and went between two looks.
    traces: tuple[Any, ...]


class Observer:
    def __init__(self, layout: Layout, config: Config, ray: Supervisor) -> None:
        self.layout, self.config, self.ray = layout, config, ray
        self._looked_at = self._ray_answered_at = -math.inf
        self._ray_jobs = {"active": 0, "all": 0}
        self._has_login = False
        self._last_error = ""

    def look(self, policy: Policy, closely: bool = False) -> Activity:
        if policy.idle is not None and (closely or time.monotonic() - self._looked_at > COSTLY_SECONDS):
            self._looked_at = time.monotonic()
            self._ask_ray()
            # A local node is on the machine where its user works anyway.
            self._has_login = policy.ssh and not self.config.is_local and has_ssh_login()
        leased = leases.current(self.layout)
        reasons = [
            self._ask_queue(hooks.busy),
            RAY_JOB if self._ray_jobs["active"] else None,
            SETUP if steps.is_running(self.layout) else None,
            *(LEASES.get(name, name) for name in leased),
            LOGIN if self._has_login else None,
        ]
        written = (policy_path(self.layout), leases.leases_path(self.layout), self.layout.steps / "progress.json")
        traces = (self._ask_queue(hooks.last_activity), self._ray_jobs["all"], *map(_modified, written))
        return Activity(list(filter(None, reasons)), any(terms["hold"] for terms in leased.values()), traces)

    def _ask_ray(self) -> None:
        if self.config.is_head:
            with suppress(OSError, KeyError):
                self._ray_jobs, self._ray_answered_at = self.ray.ask(jobs=True)["jobs"], time.monotonic()
                return
        if self.ray.state != "running" or time.monotonic() - self._ray_answered_at > RAY_SILENCE_SECONDS:
            self._ray_jobs = {**self._ray_jobs, "active": 0}

    def _ask_queue(self, hook: Callable[[Layout], Any]) -> Any:
        """A queue that cannot be read must not keep the cluster up for ever, nor hide a job that is running."""
        try:
            return hook(self.layout)
        except Exception as error:
            if repr(error) != self._last_error:
                self._last_error = repr(error)
                log(traceback.format_exc())
            return "a job" if processes.members(self.layout.tree("job-runner")) else None


def has_ssh_login() -> bool:
    """Whether the login user has a terminal that sshd opened."""
    table = processes.read_table()
    for entry in table.values():
        parent = table.get(entry.parent)
        if entry.has_terminal and parent and parent.name.startswith("sshd"):
            with suppress(OSError):
                if os.stat(f"/proc/{entry.pid}").st_uid == os.getuid():
                    return True
    return False


def _modified(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None
