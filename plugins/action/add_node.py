"""Ansible's add_host, for plays of any strategy."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action.add_host import ActionModule as AddHost


class ActionModule(AddHost):
    # The free strategy refuses a task that bypasses its loop, which would end the run with nodes made and billed.
    BYPASS_HOST_LOOP = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        # Inside one option a host's variables keep their nulls.
        self._task.args = dict(self._task.args["host"])
        return super().run(tmp, task_vars)
