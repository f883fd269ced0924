"""Runs one of the provisioning modules, and shows its progress while it runs on the control machine."""

from __future__ import annotations

import sys
import tempfile
import threading
from typing import IO, Any

from ansible.plugins.action.normal import ActionModule as NormalAction

from ...module_utils._modules.progress import PROGRESS_FILE
from .action import display


class ModuleAction(NormalAction):  # type: ignore[misc]
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        if self._connection.transport != "local":
            return super().run(tmp, task_vars)
        task_vars = _with_own_python(task_vars or {}, self._task.delegate_to)
        if self._task.async_val or self._task.no_log or self._connection.become:
            return super().run(tmp, task_vars)
        environment = self._task.environment or []
        done = threading.Event()
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace", prefix="muster-progress-") as file:
            layers = environment if isinstance(environment, list) else [environment]
            self._task.environment = [*layers, {PROGRESS_FILE: file.name}]
            follower = threading.Thread(target=_show_lines, args=(file, done), daemon=True)
            follower.start()
            try:
                return super().run(tmp, task_vars)
            finally:
                self._task.environment = environment
                done.set()
                follower.join()


def _with_own_python(task_vars: dict[str, Any], delegate: str | None) -> dict[str, Any]:
    """A localhost that the inventory lists would get the system's Python, which lacks boto3."""
    default = {"ansible_python_interpreter": sys.executable}
    delegated = task_vars.get("ansible_delegated_vars", {})
    if delegate in delegated:
        return {**task_vars, "ansible_delegated_vars": {**delegated, delegate: {**default, **delegated[delegate]}}}
    return {**default, **task_vars}


def _show_lines(file: IO[str], done: threading.Event) -> None:
    pending, last_round = "", False
    while not last_round:
        last_round = done.wait(0.1)
        *lines, pending = (pending + file.read()).split("\n")
        for line in lines:
            display.display(line)
